//! A batch of kernel launches, fills and copies that has not been sent to the driver yet. The queue fills one, and then
//! either sends it with a call for each item or replays the CUDA graph that was recorded for an equal batch.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::{self, CUstream};

use super::error::GpuError;
use super::library::call;
use crate::Address;

/// One item of a batch. Transfers to the host are never batched, since they measure slower inside a graph than after
/// it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    Launch { function: sys::CUfunction, blocks: u32, threads: u32, shared_bytes: u32 },
    Fill { to: Address, byte: u8, bytes: usize },
    Copy { from: Address, to: Address, bytes: usize },
}

/// What batches must have in common to share a graph. Their other arguments are patched in at each replay.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct BatchKey {
    /// Each item, with the range of its arguments in the batch.
    pub work: Vec<(Work, Range<usize>)>,
    /// The arguments that are addresses. A loop alternates between a few buffers, and with one graph for each
    /// combination of them, no address ever needs patching.
    addresses: Vec<Address>,
}

#[derive(Default)]
pub struct WorkBatch {
    pub key: BatchKey,
    pub arguments: Vec<u64>,
    /// Scratch space for a pointer to each argument of one launch, which is how the driver takes them.
    pointers: Vec<*mut c_void>,
}

impl WorkBatch {
    pub fn len(&self) -> usize {
        self.key.work.len()
    }

    /// # Safety
    /// A launch has one argument for each parameter. Any host memory that the work writes is pinned, and is left alone
    /// until the work is done.
    pub unsafe fn push(&mut self, work: Work, arguments: &[u64], address_positions: &[usize]) {
        let start = self.arguments.len();
        self.arguments.extend(arguments);
        self.key.work.push((work, start..self.arguments.len()));
        self.key.addresses.extend(address_positions.iter().map(|&position| arguments[position]));
    }

    pub fn clear(&mut self) {
        self.arguments.clear();
        self.key.work.clear();
        self.key.addresses.clear();
    }

    /// Sends each item with a driver call of its own.
    pub fn send(&mut self, stream: CUstream) -> Result<(), GpuError> {
        (0..self.len()).try_for_each(|index| self.send_one(index, stream))
    }

    fn send_one(&mut self, index: usize, stream: CUstream) -> Result<(), GpuError> {
        // SAFETY: the caller of `push` vouches for the work, and the driver copies arguments in the call.
        unsafe {
            match self.key.work[index].0 {
                Work::Launch { function, blocks, threads, shared_bytes } => {
                    let (arguments, none) = (self.point_at_arguments(index), ptr::null_mut());
                    call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments, none))
                }
                Work::Fill { to, byte, bytes } => call!(cuMemsetD8Async(to, byte, bytes, stream)),
                Work::Copy { from, to, bytes } => call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
            }
        }
    }

    /// Describes a launch as a graph's node. The description is valid until the batch is next used.
    pub fn kernel_node(&mut self, index: usize) -> sys::CUDA_KERNEL_NODE_PARAMS {
        let Work::Launch { function, blocks, threads, shared_bytes } = self.key.work[index].0 else {
            unreachable!("only a launch has arguments")
        };
        sys::CUDA_KERNEL_NODE_PARAMS {
            func: function,
            gridDimX: blocks,
            gridDimY: 1,
            gridDimZ: 1,
            blockDimX: threads,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shared_bytes,
            kernelParams: self.point_at_arguments(index),
            extra: ptr::null_mut(),
            kern: ptr::null_mut(),
            ctx: ptr::null_mut(),
        }
    }

    fn point_at_arguments(&mut self, index: usize) -> *mut *mut c_void {
        let arguments = &self.arguments[self.key.work[index].1.clone()];
        self.pointers.clear();
        self.pointers.extend(arguments.iter().map(|argument| ptr::from_ref(argument).cast_mut().cast()));
        self.pointers.as_mut_ptr()
    }
}
