//! The fold of all earlier tiles, within one launch.
//!
//! After Merrill and Garland (2016), but no tile waits for another's prefix. The tiles form a Fenwick tree of radix 32:
//! each publishes once, the fold of the 1, 32, 32² or 32³ tiles that end with it, and four warps each gather one digit's
//! worth of those. So no wait is more than four deep, and floats are grouped alike in every run. Like CUB, it trusts
//! blocks to start in order.
//!
//! Every status word holds a flag beside 32 bits of the value, so a value of any width needs no fence.

use gc_ir::{Monoid, Scalar};
use gc_plan::Expr;

use super::warp::{LANES, pack, unpack};
use crate::builder::{Leaves, Pointer, Value};
use crate::frame::Frame;
use crate::host::Arithmetic;

/// A block needs a warp for each.
pub const LEVELS: usize = 4;
const DIGIT: usize = 5;
const WRITTEN: u64 = 1 << 32;
/// Tiles that share a 32-byte sector slow each other down.
const SECTOR_WORDS: usize = 4;

pub struct Lookback<'a> {
    pub monoid: Monoid,
    status: Pointer<'a>,
    words: usize,
}

impl<'a> Lookback<'a> {
    pub fn new(frame: &Frame<'a, '_>, monoid: Monoid, tiles: &Expr) -> Self {
        let words = pack(&frame.identity(&monoid)).len();
        let status = frame.scratch(
            "status",
            Scalar::U64,
            tiles.clone().times(words.next_multiple_of(SECTOR_WORDS) as i64),
            true,
        );
        Self { monoid, status, words }
    }

    fn slot(&self, tile: Value<'a>) -> Pointer<'a> {
        self.status.at(tile.cast(Scalar::I64) * self.words.next_multiple_of(SECTOR_WORDS))
    }

    fn publish(&self, tile: Value<'a>, value: &[Value<'a>]) {
        for (index, word) in pack(value).into_iter().enumerate() {
            self.slot(tile).at(index).store_atomic(word.cast(Scalar::U64) | WRITTEN);
        }
    }

    fn wait_for(&self, frame: &Frame<'a, '_>, tile: Value<'a>) -> Leaves<'a> {
        let words = frame.repeat(&[], |_| {
            let words: Vec<_> = (0..self.words).map(|index| self.slot(tile).at(index).load_atomic()).collect();
            let flags = words.iter().fold(frame.constant(Scalar::U64, WRITTEN), |flags, &word| flags & word);
            (flags.eq(0), words.into_iter().map(|word| word.cast(Scalar::U32)).collect())
        });
        unpack(&words, &self.monoid.types())
    }

    /// Call this as soon as the fold of the block's own tile is known.
    pub fn announce(&self, frame: &Frame<'a, '_>, total: &[Value<'a>]) {
        let tile = frame.block().cast(Scalar::U32);
        frame.when(frame.thread().eq(0) & !ends_group(tile, 1), || self.publish(tile, total));
    }

    /// After `announce`: the fold of the tiles of all lower blocks. Every thread must arrive, and holds the result.
    pub fn prefix(&self, frame: &Frame<'a, '_>, total: &[Value<'a>]) -> Leaves<'a> {
        let (monoid, tile, level) = (&self.monoid, frame.block().cast(Scalar::U32), frame.warp());
        let levels = frame.shared_columns(&monoid.types(), LEVELS);
        frame.when(level.lt(LEVELS), || {
            let earlier = self.gather(frame, tile, level);
            frame.when(frame.lane().eq(0), || levels.at(level).store(&earlier));
            let ends_smallest = frame.thread().eq(0) & ends_group(tile, 1) & !ends_group(tile, 2);
            frame.when(ends_smallest, || self.publish(tile, &frame.combine(monoid, &earlier, total)));
        });
        frame.barrier();

        let mut prefix = levels.load();
        for level in 1..LEVELS {
            let is_last = frame.boolean(level == LEVELS - 1);
            if level > 1 {
                let ends_here =
                    frame.thread().eq(0) & ends_group(tile, level) & (is_last | !ends_group(tile, level + 1));
                frame.when(ends_here, || self.publish(tile, &frame.combine(monoid, &prefix, total)));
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
            let value = frame.either(
                group.lt(own),
                || self.wait_for(frame, ((group + 1) << shift) - 1),
                || frame.identity(monoid),
            );
            frame.combine(monoid, &earlier, &frame.warp_fold(monoid, value))
        })
    }
}

/// Whether a tile is the last of a group of 32^`level`.
fn ends_group(tile: Value, level: usize) -> Value {
    ((tile + 1) % (1usize << (level * DIGIT))).eq(0)
}
