//! Helpers with which the sorts copy and gather rows, on both targets.

use gc_ir::Scalar;
use gc_plan::{BufferId, Expr};

use super::Job;
use crate::builder::{Leaves, Space, Value};
use crate::element::reduce::Columns;
use crate::frame::{BlockShape, Frame};
use crate::host::Arithmetic;

/// Elements that a GPU's thread loads before it stores any.
const BATCH: usize = 4;

impl<'a> Job<'a, '_> {
    pub(super) fn block_shape(&self) -> BlockShape {
        BlockShape { threads: if self.host.code.is_gpu { 256 } else { 1 }, min_blocks_per_sm: 0 }
    }

    /// Launches a kernel that sets the first `len` rows of `to`. `row` gets the columns of `from` and the row's number.
    pub(super) fn generate(
        &self,
        part: &str,
        (from, to): (&[BufferId], &[BufferId]),
        len: &Expr,
        row: impl Fn(&Frame<'a, '_>, &Columns<'a>, Value<'a>) -> Leaves<'a>,
    ) {
        let tile = if self.host.code.is_gpu { self.block_shape().threads as usize * BATCH } else { 1 << 14 };
        self.host.launch(&self.kernel_name(part), self.block_shape(), |frame| {
            let (from, to, first) = (frame.reading(from, len), frame.writing(to, len), frame.block() * tile);
            let count = (frame.argument(len) - first).min(tile).cast(Scalar::U32);
            frame.fill(&to.at(first), count, |index| row(frame, &from, first + index.cast(Scalar::I64)));
            len.clone().over_up(tile as i64)
        });
    }
}

impl<'a> Frame<'a, '_> {
    /// Buffers that the launch leaves as they are, and of which it reads `len` elements.
    pub(super) fn reading(&self, buffers: &[BufferId], len: &Expr) -> Columns<'a> {
        self.moving(buffers, len, Space::Constant)
    }

    pub(super) fn writing(&self, buffers: &[BufferId], len: &Expr) -> Columns<'a> {
        self.moving(buffers, len, Space::Global)
    }

    fn moving(&self, buffers: &[BufferId], len: &Expr, space: Space) -> Columns<'a> {
        buffers.iter().for_each(|&buffer| self.moves(buffer, len.clone()));
        Columns(buffers.iter().map(|&buffer| self.buffer(buffer, space)).collect())
    }

    /// The block sets the first `count` elements of `to`. It may set the last one several times.
    pub(super) fn fill(&self, to: &Columns<'a>, count: Value<'a>, row: impl Fn(Value<'a>) -> Leaves<'a>) {
        if !self.is_gpu || to.0.len() > BATCH {
            return self.each(count, |index| to.at(index).store(&row(index)));
        }
        let threads = self.threads as usize;
        self.for_range((self.member(), count), BATCH * threads, |first| {
            let indices = (0..BATCH).map(|item| (first + item * threads).min(count - 1));
            let rows: Vec<_> = indices.map(|index| (index, row(index))).collect();
            rows.iter().for_each(|(index, row)| to.at(*index).store(row));
        });
    }
}
