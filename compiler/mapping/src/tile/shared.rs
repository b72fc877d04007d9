//! Tiles an inner space that stays shared among threads. Each position of the new inner space is a tile of the old one's
//! positions, for all items, and gives each item's fold of them.

use gc_ir::*;
use itertools::Itertools;

use super::grid::LIMIT;
use super::{Item, Tile, Value};
use crate::mapping::Split;

impl<'a> Tile<'a> {
    pub(super) fn share(&mut self, items: &[usize], inner: &'a Inner, split: Split) -> Option<()> {
        self.assume(Operator::Less, inner.extent, LIMIT);
        let extent = self.symbols.sizes.apply_constant(Operator::DivCeil, inner.extent, split.span() as i64);
        let outer = (std::mem::take(&mut self.stores), std::mem::take(&mut self.terms));
        self.builder.open();
        let position = self.builder.variables(&[Scalar::I64])[0];
        let (tile, thread) = (self.builder.cast(position, Scalar::U32), self.builder.constant(Scalar::U32, 0));
        let (places, first) = (self.places(split, inner.extent, tile, thread), self.items.len());
        for (&item, place) in itertools::iproduct!(items, &places) {
            let is_fresh = self.builder.binary(Binary::And, self.items[item].is_fresh, place.is_fresh);
            self.items.push(Item { position: place.index.clone(), is_fresh, ..self.items[item].clone() });
            self.set_all(self.items.len() - 1, &[inner.position], [Value::Index(place.index.clone())]);
        }
        let nested = (first..self.items.len()).collect_vec();
        self.block(&nested, &inner.body)?;
        self.send_stores();
        self.send_terms();

        // An item that an earlier tile has too must still get its whole totals, since it stores them again.
        nested.iter().zip(places.iter().cycle()).for_each(|(&item, place)| self.items[item].is_fresh = place.is_fresh);
        let (mut values, counts) = (Vec::new(), self.builder.boolean(true));
        for nested in nested.chunks(places.len()) {
            let mut results = inner.body.results.iter().copied();
            for Reduction { monoid, .. } in &inner.folds {
                let results = results.by_ref().take(monoid.identity.len()).collect_vec();
                let terms = nested.iter().map(|&item| self.term(item, counts, &results, monoid)).collect_vec();
                values.extend(self.combine_all(monoid, &terms));
            }
        }
        self.items.truncate(first);
        (self.stores, self.terms) = outer;

        let (body, types) =
            (self.builder.close(values), inner.results.iter().map(|&var| self.source.types[var]).collect_vec());
        let mut results = Vec::new();
        for &item in items {
            let totals = self.builder.variables(&types);
            self.set_all(item, &inner.results, self.values(&totals));
            results.extend(totals);
        }
        let folds = items.iter().flat_map(|_| inner.folds.clone()).collect();
        let inner = Inner { extent, position, body, folds, results, contiguous: inner.contiguous, segments: None };
        self.builder.push(Statement::Inner(Box::new(inner)));
        Some(())
    }
}
