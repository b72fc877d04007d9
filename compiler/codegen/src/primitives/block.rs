//! What the threads of a block do together. All of them must arrive.

use gc_ir::{Binary, Monoid, Scalar};

use super::warp::{LANES, Shuffle};
use crate::builder::{Leaves, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;

/// The folds of one value from each warp. Every thread holds them.
pub struct WarpTotals<'a> {
    /// Of the warps before the thread's own.
    pub before: Leaves<'a>,
    pub all: Leaves<'a>,
}

impl<'a> Frame<'a, '_> {
    pub fn warps(&self) -> usize {
        self.threads as usize / LANES
    }

    pub fn shared_columns(&self, types: &[Scalar], len: usize) -> Columns<'a> {
        Columns(types.iter().map(|&ty| self.shared(ty, len)).collect())
    }

    /// Those of this thread's warp, of which each has its own.
    pub fn warp_columns(&self, types: &[Scalar], len: usize) -> Columns<'a> {
        self.shared_columns(types, len * self.warps()).at(self.warp() * len)
    }

    /// Takes the value of each warp's lane 0. In a loop, a barrier must come between two rounds.
    pub fn warp_totals(&self, monoid: &Monoid, value: &[Value<'a>]) -> WarpTotals<'a> {
        let values = self.shared_columns(&monoid.types(), self.warps());
        self.when(self.lane().eq(0), || values.at(self.warp()).store(value));
        self.barrier();
        let (range, leaves) = ((self.u32(1), self.u32(self.warps() as u32)), monoid.identity.len());
        let mut state = self.fold_around(monoid, range, self.warp(), &values.load(), |warp| values.at(warp));
        WarpTotals { all: state.split_off(leaves), before: state }
    }

    /// Folds a range of values onto `start`. Gives the fold before the `own` one, or the identity, and then that of all.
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

    /// Scans one value from each thread. Gives the fold through the thread's own within its warp, and the warps' totals.
    pub fn block_scan(&self, monoid: &Monoid, value: Leaves<'a>) -> (Leaves<'a>, WarpTotals<'a>) {
        let through_lane = self.warp_scan(monoid, self.lane(), value);
        let warps = self.warp_totals(monoid, &self.shuffle(Shuffle::From, &through_lane, LANES - 1));
        (through_lane, warps)
    }

    /// The sum of an integer over the threads before this one, and over all.
    pub fn exclusive_sum(&self, value: Value<'a>) -> (Value<'a>, Value<'a>) {
        let (through_lane, warps) = self.block_scan(&Monoid::leafwise(&[(value.ty, Binary::Add)]), vec![value]);
        (warps.before[0] + through_lane[0] - value, warps.all[0])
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
