//! A block's threads and barriers. A block has many threads on a GPU and one on the CPU, and the portable skeletons use
//! the functions here that work for both.

use gc_ir::Scalar;

use super::Frame;
use crate::builder::{Pointer, Value};

impl<'a> Frame<'a, '_> {
    /// This thread's number in a GPU's block, as a `u32`.
    pub fn thread(&self) -> Value<'a> {
        self.special("tid.x")
    }

    /// Waits for all threads of a GPU's block.
    pub fn barrier(&self) {
        self.call_raw("llvm.nvvm.barrier.cta.sync.aligned.all", None, &[self.u32(0).raw]);
    }

    /// An array that the block's threads share.
    pub fn block_array(&self, ty: Scalar, len: usize) -> Pointer<'a> {
        if self.is_gpu { self.shared(ty, len) } else { self.local(ty, len) }
    }

    /// This thread's number in its block, as a `u32`.
    pub fn member(&self) -> Value<'a> {
        if self.is_gpu { self.thread() } else { self.u32(0) }
    }

    /// Waits for the block's other threads, if it has any.
    pub fn synchronise(&self) {
        if self.is_gpu {
            self.barrier();
        }
    }

    /// Runs `body` for each index below `count`, a `u32`, with the indices divided among the block's threads.
    pub fn each(&self, count: Value<'a>, body: impl FnOnce(Value<'a>)) {
        self.for_range((self.member(), count), self.threads, body);
    }
}
