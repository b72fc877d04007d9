//! Block-wide folds, scans and broadcasts, through shared memory. All threads of the block must call them together.

use gc_ir::{Binary, Monoid, Scalar};

use super::warp::{LANES, Shuffle};
use crate::builder::{Leaves, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;

/// What a scan of one value from each warp, or each lane, gives to a thread.
pub struct Scanned<'a> {
    /// The fold of the values before the thread's own.
    pub before: Leaves<'a>,
    /// The fold of all the values.
    pub all: Leaves<'a>,
}

/// As [`Scanned`], for the sum of one integer from each thread.
pub struct ExclusiveSum<'a> {
    pub before: Value<'a>,
    pub all: Value<'a>,
}

impl<'a> Frame<'a, '_> {
    pub fn warps(&self) -> usize {
        self.threads as usize / LANES
    }

    pub fn shared_columns(&self, types: &[Scalar], len: usize) -> Columns<'a> {
        Columns(types.iter().map(|&ty| self.shared(ty, len)).collect())
    }

    /// Shared arrays of `len` elements that are private to this thread's warp.
    pub fn warp_columns(&self, types: &[Scalar], len: usize) -> Columns<'a> {
        self.shared_columns(types, len * self.warps()).at(self.warp() * len)
    }

    /// Scans the values of each warp's lane 0. Every thread holds a result. In a loop, a barrier must come between two
    /// calls.
    pub fn warp_totals(&self, monoid: &Monoid, value: &[Value<'a>]) -> Scanned<'a> {
        let values = self.shared_columns(&monoid.types(), self.warps());
        self.when(self.lane().eq(0), || values.at(self.warp()).store(value));
        self.barrier();
        let (range, leaves) = ((self.u32(1), self.u32(self.warps() as u32)), monoid.identity.len());
        let mut state = self.fold_around(monoid, range, self.warp(), &values.load(), |warp| values.at(warp));
        Scanned { all: state.split_off(leaves), before: state }
    }

    /// Folds a range of values onto `start`. Gives the fold of what comes before number `own` (the identity if `own` is
    /// not in the range), followed by the fold of all.
    pub fn fold_around(
        &self,
        monoid: &Monoid,
        range: (Value<'a>, Value<'a>),
        own: Value<'a>,
        start: &[Value<'a>],
        value: impl Fn(Value<'a>) -> Columns<'a>,
    ) -> Leaves<'a> {
        self.fold_range(range, 1, &[&self.identity(monoid), start].concat(), |index, state| {
            let ((before, all), value) = (state.split_at(start.len()), value(index));
            [index.eq(own).choose(all, before), self.combine(monoid, all, &value.load())].concat()
        })
    }

    /// Scans one value from each thread. Gives the fold through the thread's own within its warp, and the warps'
    /// totals.
    pub fn block_scan(&self, monoid: &Monoid, value: Leaves<'a>) -> (Leaves<'a>, Scanned<'a>) {
        let through_lane = self.warp_scan(monoid, self.lane(), value);
        let warps = self.warp_totals(monoid, &self.shuffle(Shuffle::From, &through_lane, LANES - 1));
        (through_lane, warps)
    }

    /// Sums one integer from each thread, in thread order.
    pub fn exclusive_sum(&self, value: Value<'a>) -> ExclusiveSum<'a> {
        let (through_lane, warps) = self.block_scan(&Monoid::leafwise(&[(value.ty, Binary::Add)]), vec![value]);
        ExclusiveSum { before: warps.before[0] + through_lane[0] - value, all: warps.all[0] }
    }

    /// Combines one value from each thread, in thread order. Every thread holds the result.
    pub fn block_fold(&self, monoid: &Monoid, value: Leaves<'a>) -> Leaves<'a> {
        self.warp_totals(monoid, &self.warp_fold(monoid, value)).all
    }

    /// The values that thread 0 computes, for every thread.
    pub fn broadcast_first(&self, types: &[Scalar], compute: impl FnOnce() -> Leaves<'a>) -> Leaves<'a> {
        let cell = self.shared_columns(types, 1);
        self.when(self.thread().eq(0), || cell.store(&compute()));
        self.barrier();
        cell.load()
    }
}
