//! The CPU's look-back, a chained scan: each block waits for the running total of the block before it, adds its own and
//! passes it on. Few blocks run at once, so the chain of waits is short.

use gc_ir::{Monoid, Scalar};
use gc_plan::Expr;

use crate::builder::{Leaves, Pointer, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;

/// After this many polls the thread yields, since the one that it waits for may have no core.
const POLLS_BEFORE_YIELD: u32 = 1 << 12;

/// Waits for another thread, and then sees all that it stored before a fence.
pub fn wait_until<'a>(frame: &Frame<'a, '_>, is_ready: impl FnOnce() -> Value<'a>) {
    frame.repeat(&[frame.u32(0)], |polls| {
        frame.when(polls[0].ge(POLLS_BEFORE_YIELD), || _ = frame.call("sched_yield", Scalar::I32, &[]));
        (!is_ready(), vec![(polls[0] + 1).min(POLLS_BEFORE_YIELD)])
    });
    frame.fence();
}

pub struct Chain<'a> {
    pub monoid: Monoid,
    ready: Pointer<'a>,
    totals: Columns<'a>,
}

impl<'a> Chain<'a> {
    pub fn new(frame: &Frame<'a, '_>, monoid: Monoid, blocks: &Expr) -> Self {
        let totals = frame.scratch_columns("running totals", &monoid.types(), blocks);
        Self { monoid, ready: frame.scratch("status", Scalar::U8, blocks.clone(), true), totals }
    }

    /// Takes the fold of this block, and gives that of the lower ones.
    pub fn prefix(&self, frame: &Frame<'a, '_>, total: &[Value<'a>]) -> Leaves<'a> {
        let block = frame.block();
        let wait = || {
            wait_until(frame, || self.ready.at(block - 1).load_atomic().ne(0));
            self.totals.at(block - 1).load()
        };
        let before = frame.either(block.gt(0), wait, || frame.identity(&self.monoid));
        self.totals.at(block).store(&frame.combine(&self.monoid, &before, total));
        frame.fence();
        self.ready.at(block).store_atomic(frame.constant(Scalar::U8, 1));
        before
    }
}
