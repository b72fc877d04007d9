//! The look-back of a single-pass scan: gives each tile the fold of all earlier tiles, within one launch.
//!
//! After Merrill and Garland (2016), except that no tile waits for another's prefix. The tiles form a Fenwick tree of
//! radix 32: each publishes one value, the fold of the 1, 32, 32² or 32³ tiles that end with it, and four warps each
//! gather one level's values. So no chain of waits is more than four long, and floats are grouped the same way in every
//! run. As in CUB, blocks are assumed to start in order.

use gc_ir::{Monoid, Scalar};
use gc_plan::Expr;

use super::status::Status;
use super::warp::LANES;
use crate::builder::{Leaves, Value};
use crate::frame::Frame;

/// The levels of the tree. A block needs a warp for each.
pub const LEVELS: usize = 4;
const DIGIT: usize = 5;

pub struct Lookback<'a> {
    pub monoid: Monoid,
    status: Status<'a>,
}

impl<'a> Lookback<'a> {
    pub fn new(frame: &Frame<'a, '_>, monoid: Monoid, tiles: &Expr) -> Self {
        Self { status: Status::new(frame, monoid.types(), tiles), monoid }
    }

    /// Publishes the fold of the block's own tile. Call it as soon as that is known, so that later tiles wait less.
    pub fn announce(&self, frame: &Frame<'a, '_>, total: &[Value<'a>]) {
        let tile = frame.block().cast(Scalar::U32);
        frame.when(frame.thread().eq(0) & !ends_group(tile, 1), || self.status.publish(tile, total));
    }

    /// After `announce`: the fold of the tiles of all lower blocks. All threads must call it, and hold the result.
    pub fn prefix(&self, frame: &Frame<'a, '_>, total: &[Value<'a>]) -> Leaves<'a> {
        let (monoid, tile, level) = (&self.monoid, frame.block().cast(Scalar::U32), frame.warp());
        let levels = frame.shared_columns(&monoid.types(), LEVELS);
        frame.when(level.lt(LEVELS), || {
            let earlier = self.gather(frame, tile, level);
            frame.when(frame.lane().eq(0), || levels.at(level).store(&earlier));
            let ends_smallest = frame.thread().eq(0) & ends_group(tile, 1) & !ends_group(tile, 2);
            frame.when(ends_smallest, || self.status.publish(tile, &frame.combine(monoid, &earlier, total)));
        });
        frame.barrier();

        let mut prefix = levels.load();
        for level in 1..LEVELS {
            let is_last = frame.boolean(level == LEVELS - 1);
            if level > 1 {
                let ends_here =
                    frame.thread().eq(0) & ends_group(tile, level) & (is_last | !ends_group(tile, level + 1));
                frame.when(ends_here, || self.status.publish(tile, &frame.combine(monoid, &prefix, total)));
            }
            prefix = frame.combine(monoid, &levels.at(level).load(), &prefix);
        }
        prefix
    }

    /// The fold of the groups of 32^`level` tiles before this tile's, within the next larger group.
    fn gather(&self, frame: &Frame<'a, '_>, tile: Value<'a>, level: Value<'a>) -> Leaves<'a> {
        let (monoid, shift) = (&self.monoid, level * DIGIT);
        let own = tile >> shift;
        let first = level.eq(LEVELS - 1).select(frame.u32(0), own - own % LANES);
        frame.fold_range((first, own), LANES, &frame.identity(monoid), |window, earlier| {
            let group = window + frame.lane();
            let last = ((group + 1) << shift) - 1;
            frame.combine(monoid, &earlier, &self.status.fold(frame, monoid, group.lt(own), last))
        })
    }
}

/// Whether a tile is the last of a group of 32^`level`.
fn ends_group(tile: Value, level: usize) -> Value {
    ((tile + 1) % (1usize << (level * DIGIT))).eq(0)
}
