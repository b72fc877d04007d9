//! The threads of a block: many on a GPU and one on the CPU, so that one skeleton serves both.

use gc_ir::Scalar;
use gc_plan::{BufferId, Expr};

use super::Job;
use crate::builder::{Leaves, Space, Value};
use crate::frame::{Blocks, Frame};
use crate::host::Arithmetic;
use crate::reduce::Columns;

/// Elements that a GPU's thread loads before it stores any.
const BATCH: usize = 4;

impl<'a> Job<'a, '_> {
    pub(super) fn team(&self) -> Blocks {
        Blocks { threads: if self.host.code.is_gpu { 256 } else { 1 }, together: 1 }
    }

    /// Launches a kernel that sets the first `len` rows of `to`. `row` gets the columns of `from` and the row's number.
    pub(super) fn generate(
        &self,
        part: &str,
        (from, to): (&[BufferId], &[BufferId]),
        len: &Expr,
        row: impl Fn(&Frame<'a, '_>, &Columns<'a>, Value<'a>) -> Leaves<'a>,
    ) {
        let tile = if self.host.code.is_gpu { self.team().threads as usize * BATCH } else { 1 << 14 };
        self.host.launch(&self.kernel_name(part), self.team(), |frame| {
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

    /// This thread's number in its block, as a `u32`.
    pub(super) fn member(&self) -> Value<'a> {
        if self.is_gpu { self.thread() } else { self.u32(0) }
    }

    /// Arrays that the block's threads share.
    pub(super) fn team_columns(&self, types: &[Scalar], len: usize) -> Columns<'a> {
        if self.is_gpu {
            self.shared_columns(types, len)
        } else {
            Columns(types.iter().map(|&ty| self.local(ty, len)).collect())
        }
    }

    pub(super) fn synchronise(&self) {
        if self.is_gpu {
            self.barrier();
        }
    }

    /// The block's threads share the indices below `count`, a `u32`.
    pub(super) fn each(&self, count: Value<'a>, body: impl FnOnce(Value<'a>)) {
        self.for_range((self.member(), count), self.threads, body);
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
