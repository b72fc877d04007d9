//! Writes a sorted tile to global memory, one digit's run at a time, so that no warp-wide store straddles two cache
//! lines.
//!
//! The warps get equal shares of the work, in which starting a run counts as much as some items do. Shares of equal
//! length would leave all the short runs of skewed keys to one warp.

use gc_ir::Scalar;

use crate::builder::{Pointer, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;
use crate::portable::sort::DIGITS;
use crate::primitives::warp::LANES;

/// What starting a run costs, in items.
const RUN_COST: usize = 64;

pub struct Runs<'a> {
    /// For each digit: where its run ends in the tile.
    ends: Pointer<'a>,
    /// For each digit: how far its run moves from the tile to the array.
    displacements: Pointer<'a>,
    /// For each warp: the item and the digit with which its share starts.
    shares: Columns<'a>,
    tile: usize,
}

impl<'a> Runs<'a> {
    pub fn new(frame: &Frame<'a, '_>, ends: Pointer<'a>, tile: usize) -> Self {
        let displacements = frame.shared(Scalar::U64, DIGITS);
        Self { ends, displacements, shares: frame.shared_columns(&[Scalar::U32; 2], frame.warps()), tile }
    }

    /// Thread `d` tells the warps whose shares start in the run of digit `d`, which has `count` items from `start`.
    pub fn share_out(&self, frame: &Frame<'a, '_>, start: Value<'a>, count: Value<'a>) {
        let each = (self.tile + DIGITS * RUN_COST).div_ceil(frame.warps());
        let before = start + frame.thread() * RUN_COST;
        let warps = (before.div_ceil(each), (before + count + RUN_COST).div_ceil(each));
        frame.for_short_range(warps, 1, |warp| {
            self.shares.at(warp).store(&[start + (warp * each - before).min(count), frame.thread()]);
        });
    }

    /// Thread `d` records that the run of digit `d` goes from `start` in the tile to `destination` in the array.
    pub fn set_destination(&self, frame: &Frame<'a, '_>, start: Value<'a>, destination: Value<'a>) {
        self.displacements.at(frame.thread()).store(destination - start.cast(Scalar::U64));
    }

    /// After a barrier: writes the first `count` items of one column.
    pub fn write(&self, frame: &Frame<'a, '_>, staged: Pointer<'a>, count: Value<'a>, to: Pointer<'a>) {
        let (share, next) = (self.shares.at(frame.warp()).load(), (frame.warp() + 1) % frame.warps());
        let last = next.eq(0).select(count, self.shares.0[0].at(next).load().min(count));
        frame.when(share[0].lt(last), || {
            frame.repeat(&share, |state| {
                let (start, digit) = (state[0], state[1]);
                let (end, displacement) = (self.ends.at(digit).load().min(last), self.displacements.at(digit).load());
                let copy = |item: Value<'a>| to.at(displacement).at(item).store(staged.at(item).load());
                let item = start + frame.lane() - (displacement.cast(Scalar::U32) + start) % LANES;
                frame.when((item - start).lt(end - start), || copy(item));
                frame.for_short_range((item + LANES, end), LANES, copy);
                (end.lt(last), vec![end, digit + 1])
            });
        });
    }
}
