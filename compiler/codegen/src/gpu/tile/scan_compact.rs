//! A fused scan and compaction, for a scan of which only the elements that pass a mask are stored, such as the ends of
//! runs in `ReduceByKey`. No item is touched twice, and only the survivors' prefixes are completed.
//!
//! Each thread scans each of its vectors separately, into shared memory. With each vector it stores the fold of what
//! lies before that vector in the warp, and a list gives the survivors' positions. After the look-back, a lane puts
//! each survivor's prefix together from those parts.

use gc_ir::{Function, Prefix, Scalar, Sink, Statement, Var};

use super::Tile;
use super::compact::{Outputs, Survivors};
use super::scan::{before_lane, before_warp};
use crate::builder::{Leaves, Pointer, Value};
use crate::element::phases::Phase;
use crate::frame::Frame;
use crate::primitives::lookback::Lookback;
use crate::primitives::warp::LANES;

pub struct ScanCompact<'a> {
    prefix: &'a Prefix,
    /// The values that the compaction stores.
    values: &'a [Var],
    /// Those of `values` that are not results of the scan.
    others: Vec<Var>,
}

impl<'a> ScanCompact<'a> {
    /// Applies if the last scan is followed only by a compaction, whose mask is computed just before that scan.
    pub fn of(phases: &[Phase<'a>]) -> Option<Self> {
        let is_compaction = |statement: &Statement| matches!(statement, Statement::Sink { sink, .. } if matches!(**sink, Sink::Compact { .. }));
        let [.., scanning, Phase { statements: [last @ Statement::Sink { mask, values, .. }], .. }] = phases else {
            return None;
        };
        let prefix = scanning.prefix?;
        let others = values.iter().copied().filter(|value| !prefix.results.contains(value)).collect();
        let is_masked = scanning.statements.iter().any(|statement| statement.results().contains(mask));
        let is_alone = !phases[..phases.len() - 1].iter().flat_map(|phase| phase.statements).any(is_compaction);
        (is_compaction(last) && is_masked && is_alone).then_some(Self { prefix, values, others })
    }

    /// About what an item takes of shared memory, with its share of what its vector has there.
    pub fn item_bytes(&self, function: &Function, vector: usize) -> usize {
        let types = || self.staged().map(|var| function.types[var]);
        let own: usize = types().filter(|&ty| ty != Scalar::Bool).map(Scalar::bytes).sum();
        let flags = types().filter(|&ty| ty == Scalar::Bool).count();
        let before: usize = self.prefix.monoid.types().into_iter().map(Scalar::bytes).sum();
        own + (before + Scalar::U16.bytes() * flags).div_ceil(vector)
    }

    /// The variables that each item keeps in shared memory.
    fn staged(&self) -> impl Iterator<Item = Var> {
        self.prefix.results.iter().chain(&self.others).copied()
    }

    pub fn run(
        &self,
        frame: &Frame<'a, '_>,
        tile: &Tile<'a>,
        lookback: &Lookback<'a>,
        survivors: &Survivors<'a>,
        outputs: Outputs,
    ) {
        let (monoid, rows, vector) = (&self.prefix.monoid, tile.rows.len(), tile.rows[0].items.len());
        let others = tile.rows[0].items[0].get_all(&self.others).into_iter().map(|leaf| leaf.ty);
        let items = Items::new(frame, monoid.types().into_iter().chain(others).collect(), rows, vector);
        let before_vectors = frame.warp_columns(&monoid.types(), rows * LANES);

        let mut running = frame.identity(monoid);
        for (number, row) in tile.rows.iter().enumerate() {
            let (mut own, mut staged) = (None::<Leaves>, Vec::new());
            for item in &row.items {
                let value = frame.masked(monoid, row.exists, &item.get_all(&self.prefix.values));
                let through = own.as_ref().map_or(value.clone(), |own| frame.combine(monoid, own, &value));
                let before = own.replace(through.clone()).unwrap_or_else(|| frame.identity(monoid));
                staged
                    .push([if self.prefix.inclusive { through } else { before }, item.get_all(&self.others)].concat());
            }
            items.store(frame, number, &staged);
            let before = before_lane(frame, monoid, &mut running, own.expect("a row has items"));
            before_vectors.at(frame.lane() + number * LANES).store(&before);
        }
        let list = || survivors.list(frame, rows, vector);
        let (before_warp, starts, list) = before_warp(frame, monoid, &running, lookback, &[survivors.in_tile], list);

        survivors.store_listed(frame, starts[0], outputs, &list, |position| {
            let mut own = items.load(position);
            let others = own.split_off(before_warp.len());
            let before = frame.combine(monoid, &before_warp, &before_vectors.at(position / vector).load());
            let leaves = [frame.combine(monoid, &before, &own), others].concat();
            let leaf =
                |&var| leaves[self.staged().position(|staged| staged == var).expect("all that is stored is staged")];
            self.values.iter().map(leaf).collect()
        });
    }
}

/// A warp's items in shared memory. The more of them fit, the more tiles can wait at once, so a flag takes one bit.
struct Items<'a> {
    types: Vec<Scalar>,
    vector: usize,
    /// For each leaf, a number for each item or a word of flags for each vector.
    columns: Vec<Pointer<'a>>,
}

impl<'a> Items<'a> {
    fn new(frame: &Frame<'a, '_>, types: Vec<Scalar>, rows: usize, vector: usize) -> Self {
        let column = |&ty: &Scalar| match ty {
            Scalar::Bool => frame.warp_columns(&[Scalar::U16], rows * LANES).0[0],
            _ => frame.warp_columns(&[ty], rows * LANES * vector).0[0],
        };
        Self { columns: types.iter().map(column).collect(), types, vector }
    }

    /// The items in one piece of a vector. The lanes' vectors are interleaved in such pieces, to avoid bank conflicts.
    fn piece(&self) -> usize {
        self.vector.min(4)
    }

    fn store(&self, frame: &Frame<'a, '_>, row: usize, items: &[Leaves<'a>]) {
        for (leaf, (&column, &ty)) in self.columns.iter().zip(&self.types).enumerate() {
            let values: Vec<_> = items.iter().map(|item| item[leaf]).collect();
            if ty == Scalar::Bool {
                column
                    .at(frame.lane() + row * LANES)
                    .store(frame.bit_word(values.into_iter().enumerate()).cast(Scalar::U16));
                continue;
            }
            for (first, piece) in (row * self.vector..).step_by(self.piece()).zip(values.chunks(self.piece())) {
                column.at(frame.lane() * self.piece()).at(first * LANES).store_vector(piece);
            }
        }
    }

    fn load(&self, position: Value<'a>) -> Leaves<'a> {
        let (vector, item, piece) = (position / self.vector, position % self.vector, self.piece());
        let index =
            (vector / LANES * self.vector + item - item % piece) * LANES + vector % LANES * piece + item % piece;
        let leaf = |(column, &ty): (&Pointer<'a>, &Scalar)| match ty {
            Scalar::Bool => ((column.at(vector).load().cast(Scalar::U32) >> item) & 1).ne(0),
            _ => column.at(index).load(),
        };
        self.columns.iter().zip(&self.types).map(leaf).collect()
    }
}
