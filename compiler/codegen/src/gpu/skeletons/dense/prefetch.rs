//! Software prefetching for a group of threads that loops along a row or a column. It covers
//! two cases in which no other warp would hide a cache miss: all warps load the same addresses, or one block with long
//! rows has the multiprocessor to itself.

use gc_ir::{Accesses, Inner, Scalar, Stride};

use super::group::Group;
use crate::builder::{Cache, Value};
use crate::element::body::Item;
use crate::gpu::tile::ContiguousLoad;
use crate::primitives::LINE_BYTES;

/// The prefetch distance for the loads that all warps share.
const AHEAD_BYTES: usize = 256;
/// The most bytes that a block prefetches of its next rows. Those of all blocks must stay in L2 until they are used.
const NEXT_ROWS_BYTES: usize = 96 << 10;

impl<'a> Group<'a, '_> {
    /// Prefetches into L1 ahead of contiguous loads that all warps share, where one miss would stall them all.
    pub(super) fn prefetch_ahead(&self, item: &Item<'a>, inner: &Inner, first: Value<'a>) {
        for load in inner.body.statements.iter().filter_map(ContiguousLoad::of) {
            let source = self.frame.source(load.array);
            source.word(item.get(load.start) + first + AHEAD_BYTES / source.words.ty.bytes()).prefetch(Cache::L1);
        }
    }

    /// Prefetches into L2 the rows that the next wave will take. A block with long rows has its multiprocessor to
    /// itself, so DRAM would otherwise be idle during the block's later passes over its own.
    pub(super) fn prefetch_next_row(&self, item: &Item<'a>, inner: &Inner) {
        let (frame, accesses) = (self.frame, Accesses::of_kernel(self.kernel, &self.frame.host.symbols.sizes));
        let loads = inner.body.statements.iter().filter_map(ContiguousLoad::of);
        let rows: Vec<_> =
            loads.filter(|load| accesses.across(&accesses.form(load.start), self.kernel) != Stride::Zero).collect();
        let [extent, lane, lanes, groups] =
            [frame.size(inner.extent), self.lane, self.lanes, self.groups].map(|count| count.cast(Scalar::I64));
        let ahead = frame.argument(&frame.resident()) * groups;
        frame.when((item.position + ahead).lt(frame.size(self.kernel.count)), || {
            for load in &rows {
                let (source, start) = (frame.source(load.array), item.get(load.start) + ahead * extent);
                let [line, most] =
                    [LINE_BYTES, NEXT_ROWS_BYTES / rows.len()].map(|bytes| bytes / source.words.ty.bytes());
                let most = frame.i64(most as i64) >> (groups - 1).count_ones();
                frame.for_short_range((lane * line, extent.min(most)), lanes * line, |offset| {
                    source.word(start + offset).prefetch(Cache::L2)
                });
            }
        });
    }
}
