//! Pieces of work, and the two ways to start several: one call for each, or one for a CUDA graph of them all.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::{self, CUmemorytype, CUstream};

use super::driver::Context;
use super::error::GpuError;
use super::library::{call, symbol};
use crate::Address;

/// Transfers to the host are not among them: those measure slower in a graph than after it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    Launch { function: sys::CUfunction, blocks: u32, threads: u32, shared_bytes: u32 },
    Fill { to: Address, byte: u8, bytes: usize },
    Copy { from: Address, to: Address, bytes: usize },
}

/// What the batches that share a graph have in common.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    /// Each with its range of the arguments.
    work: Vec<(Work, Range<usize>)>,
    /// The arguments that look like addresses. Buffers take turns, and a graph for each turn needs no changes.
    addresses: Vec<Address>,
}

#[derive(Default)]
pub struct Batch {
    pub shape: Shape,
    arguments: Vec<u64>,
    /// Room for a pointer to each argument of one launch, which is how the driver takes them.
    pointers: Vec<*mut c_void>,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.shape.work.len()
    }

    /// # Safety
    /// A launch has one argument for each parameter. The host's memory that work writes is pinned, and is left alone
    /// until that work is done.
    pub unsafe fn push(&mut self, work: Work, arguments: &[u64]) {
        let start = self.arguments.len();
        self.arguments.extend(arguments);
        self.shape.work.push((work, start..self.arguments.len()));
        let is_address = |word: &&u64| (1 << 32..1 << 52).contains(*word) && word.is_multiple_of(256);
        self.shape.addresses.extend(arguments.iter().filter(is_address));
    }

    pub fn clear(&mut self) {
        self.arguments.clear();
        self.shape.work.clear();
        self.shape.addresses.clear();
    }

    pub fn send(&mut self, stream: CUstream) -> Result<(), GpuError> {
        (0..self.len()).try_for_each(|index| self.send_one(index, stream))
    }

    fn send_one(&mut self, index: usize, stream: CUstream) -> Result<(), GpuError> {
        // SAFETY: the caller of `push` vouches for the work, and the driver copies arguments in the call.
        unsafe {
            match self.shape.work[index].0 {
                Work::Launch { function, blocks, threads, shared_bytes } => {
                    let (arguments, none) = (self.point_at_arguments(index), ptr::null_mut());
                    call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, arguments, none))
                }
                Work::Fill { to, byte, bytes } => call!(cuMemsetD8Async(to, byte, bytes, stream)),
                Work::Copy { from, to, bytes } => call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
            }
        }
    }

    /// What a graph needs to know of a launch. It is valid until the batch is next used.
    fn kernel_node(&mut self, index: usize) -> sys::CUDA_KERNEL_NODE_PARAMS {
        let Work::Launch { function, blocks, threads, shared_bytes } = self.shape.work[index].0 else {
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
        let arguments = &self.arguments[self.shape.work[index].1.clone()];
        self.pointers.clear();
        self.pointers.extend(arguments.iter().map(|argument| ptr::from_ref(argument).cast_mut().cast()));
        self.pointers.as_mut_ptr()
    }
}

pub struct Graph {
    executable: sys::CUgraphExec,
    /// It owns the nodes, one for each piece of work.
    source: sys::CUgraph,
    nodes: Vec<sys::CUgraphNode>,
    /// Those that `executable` has now.
    arguments: Vec<u64>,
}

impl Graph {
    /// Runs none of the work. It captures no stream, since no other thread could wait for the GPU in the meantime.
    pub fn record(batch: &mut Batch, context: &Context) -> Result<Self, GpuError> {
        let (executable, source, arguments) = (ptr::null_mut(), ptr::null_mut(), batch.arguments.clone());
        let mut graph = Self { executable, source, nodes: Vec::new(), arguments };
        // SAFETY: the driver writes to one live handle.
        unsafe { call!(cuGraphCreate(&mut graph.source, 0)) }?;
        (0..batch.len()).try_for_each(|index| graph.append(batch, index, context))?;
        // SAFETY: the source is alive, and the driver writes to one live handle.
        unsafe { call!(cuGraphInstantiateWithFlags(&mut graph.executable, graph.source, 0)) }?;
        Ok(graph)
    }

    /// Adds a node that follows the last one.
    fn append(&mut self, batch: &mut Batch, index: usize, context: &Context) -> Result<(), GpuError> {
        let (graph, context, mut node) = (self.source, context.handle(), ptr::null_mut());
        let (after, count) = self.nodes.last().map_or((ptr::null(), 0), |last| (ptr::from_ref(last), 1));
        // SAFETY: the caller of `push` vouches for the work. The driver copies its description, and writes to `node`.
        unsafe {
            match batch.shape.work[index].0 {
                Work::Launch { .. } => {
                    call!(cuGraphAddKernelNode_v2(&mut node, graph, after, count, &batch.kernel_node(index)))
                }
                Work::Fill { to, byte, bytes } => {
                    call!(cuGraphAddMemsetNode(&mut node, graph, after, count, &fill_node(to, byte, bytes), context))
                }
                Work::Copy { from, to, bytes } => {
                    call!(cuGraphAddMemcpyNode(&mut node, graph, after, count, &copy_node(from, to, bytes), context))
                }
            }
        }?;
        self.nodes.push(node);
        Ok(())
    }

    /// Starts a batch, after giving the graph any arguments that have changed.
    ///
    /// # Safety
    /// The batch has the shape of the recorded one, and no memory has been freed since.
    pub unsafe fn replay(&mut self, batch: &mut Batch, stream: CUstream) -> Result<(), GpuError> {
        for (index, &node) in self.nodes.iter().enumerate() {
            let range = batch.shape.work[index].1.clone();
            if self.arguments[range.clone()] != batch.arguments[range.clone()] {
                // SAFETY: the node is this launch's. The driver copies the arguments, and earlier replays keep theirs.
                unsafe { call!(cuGraphExecKernelNodeSetParams_v2(self.executable, node, &batch.kernel_node(index))) }?;
                self.arguments[range.clone()].copy_from_slice(&batch.arguments[range]);
            }
        }
        // SAFETY: the graph now does what the batch does.
        unsafe { call!(cuGraphLaunch(self.executable, stream)) }
    }
}

fn fill_node(to: Address, byte: u8, bytes: usize) -> sys::CUDA_MEMSET_NODE_PARAMS {
    sys::CUDA_MEMSET_NODE_PARAMS { dst: to, pitch: 0, value: byte.into(), elementSize: 1, width: bytes, height: 1 }
}

/// A copy in three dimensions, of one row.
fn copy_node(from: Address, to: Address, bytes: usize) -> sys::CUDA_MEMCPY3D {
    sys::CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        srcHost: ptr::null(),
        srcDevice: from,
        srcArray: ptr::null_mut(),
        reserved0: ptr::null_mut(),
        srcPitch: 0,
        srcHeight: 0,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        dstHost: ptr::null_mut(),
        dstDevice: to,
        dstArray: ptr::null_mut(),
        reserved1: ptr::null_mut(),
        dstPitch: 0,
        dstHeight: 0,
        WidthInBytes: bytes,
        Height: 1,
        Depth: 1,
    }
}

/// Drivers before CUDA 12 describe a kernel's node in another way.
pub fn has_graphs() -> bool {
    symbol("cuGraphExecKernelNodeSetParams_v2").is_some()
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and the driver lets a replay that is under way finish.
        unsafe {
            if !self.executable.is_null() {
                drop(call!(cuGraphExecDestroy(self.executable)));
            }
            if !self.source.is_null() {
                drop(call!(cuGraphDestroy(self.source)));
            }
        }
    }
}
