//! Asks the caches for what a group will soon wait for.

use gc_ir::{Inner, Scalar, Stride, Strides};

use super::Group;
use crate::builder::{Cache, Value};
use crate::element::body::Item;
use crate::gpu::tile::ContiguousLoad;
use crate::primitives::LINE_BYTES;

const AHEAD_BYTES: usize = 256;
/// Of the rows that one block will take next. Those of all blocks must stay in the second cache until then.
const NEXT_ROWS_BYTES: usize = 96 << 10;

impl<'a> Group<'a, '_> {
    /// For a stream that all warps take together, where a miss would stall them all.
    pub(super) fn prefetch_ahead(&self, item: &Item<'a>, inner: &Inner, first: Value<'a>) {
        for stream in inner.body.statements.iter().filter_map(ContiguousLoad::of) {
            let source = self.frame.source(stream.array);
            source.word(item.get(stream.start) + first + AHEAD_BYTES / source.words.ty.bytes()).prefetch(Cache::First);
        }
    }

    /// A block that has its multiprocessor to itself would leave the memory idle while it reads its rows again.
    pub(super) fn prefetch_next_row(&self, item: &Item<'a>, inner: &Inner) {
        let (frame, across) = (self.frame, Strides::across(self.variant.kernel));
        let loads = inner.body.statements.iter().filter_map(ContiguousLoad::of);
        let rows: Vec<_> = loads.filter(|stream| across.get(stream.start) != Stride::Zero).collect();
        let [extent, lane, lanes, groups] =
            [frame.size(inner.extent), self.lane, self.lanes, self.groups].map(|count| count.cast(Scalar::I64));
        let ahead = frame.argument(&frame.resident()) * groups;
        frame.when((item.position + ahead).lt(frame.size(self.variant.kernel.count)), || {
            for stream in &rows {
                let (source, start) = (frame.source(stream.array), item.get(stream.start) + ahead * extent);
                let [line, most] =
                    [LINE_BYTES, NEXT_ROWS_BYTES / rows.len()].map(|bytes| bytes / source.words.ty.bytes());
                frame.for_short_range((lane * line, extent.min(most)), lanes * line, |offset| {
                    source.word(start + offset).prefetch(Cache::Second)
                });
            }
        });
    }
}
