//! A group whose threads each take a vector of adjacent elements, as for sums of columns, sliding windows and matrix
//! products.
//!
//! The elements run as a register tile, so what they have in common is loaded and checked once. An index that is known
//! to be a multiple of the vector's length is masked to one anyway, so that the code itself proves the alignment that
//! vector loads need.

use gc_ir::{Inner, Op, Scalar, Statement};

use super::{Element, Group, Range};
use crate::builder::Value;
use crate::element::body::Item;
use crate::element::reduce::Accumulator;
use crate::gpu::tile::{Row, Tile};
use crate::gpu::tuning::Strategy;

impl<'a> Group<'a, '_> {
    /// Whether the elements of each group of a unit are a whole vector.
    pub(super) fn is_register_tile(&self, unit: Value<'a>) -> Value<'a> {
        let (frame, vector) = (self.frame, self.variant.tuning.elements);
        if self.variant.strategy != Strategy::RegisterTile || self.variant.needs_whole_rows() {
            return frame.boolean(self.variant.strategy == Strategy::RegisterTile);
        }
        let count = frame.size(self.variant.kernel.count);
        (count.bits() % vector).eq(0) | ((unit + 1) * (self.groups * vector).cast(Scalar::I64)).le(count)
    }

    pub(super) fn register_tile(&self, uniforms: &Item<'a>, slot: Value<'a>) -> Vec<Element<'a>> {
        let (frame, kernel, vector) = (self.frame, self.variant.kernel, self.variant.tuning.elements);
        let first = aligned(slot.min(frame.size(kernel.count) - vector), vector);
        let (mut leading, exists) = (frame.indices(&kernel.shape, first), slot.eq(first));
        let column = aligned(leading.pop().expect("a register tile has an axis"), vector);
        let mut uniforms = uniforms.clone();
        for statement in &kernel.function.body.statements {
            if let Statement::Let(var, Op::Size(size)) = *statement
                && kernel.shape.last() == Some(&size)
            {
                uniforms.set(&[var], &[aligned(frame.size(size), vector)]);
            }
        }
        let element = |index: usize| {
            let item = uniforms.at(first.advance(index), &[&leading[..], &[column.advance(index)]].concat());
            Element { item, slot: slot + index, exists }
        };
        (0..vector).map(element).collect()
    }

    pub(super) fn run_register_tile(&self, elements: &mut [Element<'a>], statements: &[Statement], sends: Value<'a>) {
        for statement in statements.chunks(1) {
            if let [Statement::Sink { .. }] = statement {
                let (items, Element { item, exists, .. }) =
                    (elements.iter().map(|element| element.item.clone()).collect(), &elements[0]);
                let runs = self.frame.boolean(true);
                let row = Row { items, first: item.position, exists: *exists & sends, runs };
                Tile { rows: vec![row], reversed: false }.run(self.frame, statement, &[], self.sink_state);
            } else {
                let mut items: Vec<_> = elements.iter_mut().map(|element| &mut element.item).collect();
                self.frame.run_register_tile(&mut items, statement);
            }
        }
    }

    /// Folds a lane's run in tiles, and what is left in tiles of half the size and less, so that none needs a mask.
    pub(super) fn fold_register_tile(
        &self,
        elements: &[Element<'a>],
        inner: &Inner,
        totals: &[Accumulator<'a, '_>],
        (from, to): Range<'a>,
    ) {
        let (frame, rows) = (self.frame, self.variant.tuning.layout.rows);
        let tile = |first: Value<'a>, rows: usize| {
            let positions: Vec<_> = (0..rows).map(|row| first.advance(row)).collect();
            let items = itertools::iproduct!(positions, elements).map(|(at, element)| element.item.within(inner, at));
            let mut items: Vec<_> = items.collect();
            frame.run_register_tile(&mut items.iter_mut().collect::<Vec<_>>(), &inner.body.statements);
            for (item, totals) in items.iter().zip(totals.chunks(inner.folds.len()).cycle()) {
                self.add(totals, inner, item, frame.boolean(true));
            }
            totals.iter().for_each(|total| total.flush(frame));
        };
        let (first, len) = (aligned(from, rows), to - from);
        frame.for_short_range((first, first + aligned(len, rows)), rows, |first| tile(first, rows));
        for rows in (0..rows.ilog2()).rev().map(|shift| 1 << shift) {
            frame.when((len & rows).ne(0), || tile(first + aligned(len, 2 * rows), rows));
        }
    }
}

/// Rounded down to a multiple of a power of two.
fn aligned(value: Value, multiple: usize) -> Value {
    value & -(multiple as i64)
}
