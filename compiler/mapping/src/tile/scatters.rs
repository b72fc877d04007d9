//! A tile's scatters. In a mapping with vectors, the terms for adjacent positions of a sum go in one vector reduction.

use gc_ir::*;
use indexmap::IndexMap;

use super::Tile;

impl Tile<'_> {
    /// `None` if the mapping has vectors that the items' positions do not fill.
    pub(super) fn scatter(&mut self, items: &[usize], mask: Var, values: &[Var], sink: &Sink) -> Option<()> {
        let (len, mut rows) = (self.mapping.vector(), IndexMap::<_, Vec<_>>::new());
        for &item in items {
            let (mask, position) = (self.var(item, mask), self.index(item, values[0]));
            let mask = self.builder.binary(Binary::And, mask, self.items[item].is_fresh);
            rows.entry((mask, position.with_offset(0))).or_default().push((position.offset(), item));
        }
        let sink = self.in_vectors(sink, len);
        for ((mask, start), mut row) in rows {
            row.sort();
            (self.alignment(&start) >= len as i64).then(|| self.assume_aligned(&start, len as i64))?;
            for vector in row.chunks(len) {
                let first = vector[0].0 & -(len as i64);
                vector.iter().map(|&(offset, _)| offset).eq(first..=first + (len as i64 - 1)).then_some(())?;
                let mut sent = vec![self.emit_index(&start.with_offset(first))];
                vector.iter().for_each(|&(_, item)| sent.extend(self.vars(item, &values[1..])));
                self.builder.push(Statement::Sink { mask, values: sent, sink: Box::new(sink.clone()) });
            }
        }
        Some(())
    }

    /// The scatter that takes `len` adjacent positions at once, as the leaves of one value.
    fn in_vectors(&mut self, sink: &Sink, len: usize) -> Sink {
        let mut sink = sink.clone();
        if let Sink::Scatter { combiner, wide, row, vector, .. } = &mut sink
            && len > 1
        {
            let sums = |ty| Some(Combiner::leafwise(&vec![(ty, Binary::Add); len]));
            (*combiner, *wide, *vector) = (sums(Scalar::F32), sums(Scalar::F64), len);
            *row = row.map(|row| self.symbols.sizes.apply_constant(Operator::Div, row, len as i64));
        }
        sink
    }
}
