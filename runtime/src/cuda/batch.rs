//! Pieces of work, and the two ways to start several: one call for each, or one for a CUDA graph of them all.

use std::ffi::c_void;
use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::{self, CUresult, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus};

use super::driver::{call, check, has_function};
use super::error::GpuError;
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
    /// Runs none of the work.
    pub fn record(batch: &mut Batch, stream: CUstream) -> Result<Self, GpuError> {
        let (executable, source, arguments) = (ptr::null_mut(), ptr::null_mut(), batch.arguments.clone());
        let mut graph = Self { executable, source, nodes: Vec::new(), arguments };
        // SAFETY: the stream is alive, and the driver writes to two live handles.
        unsafe {
            call!(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
            let nodes = (0..batch.len()).map(|index| batch.send_one(index, stream).and_then(|()| last_node(stream)));
            let nodes: Result<_, _> = nodes.collect();
            call!(cuStreamEndCapture(stream, &mut graph.source))?;
            graph.nodes = nodes?;
            call!(cuGraphInstantiateWithFlags(&mut graph.executable, graph.source, 0))?;
        }
        Ok(graph)
    }

    /// Starts a batch, after giving the graph any arguments that have changed.
    ///
    /// # Safety
    /// The batch has the shape of the recorded one, and no memory has been freed since.
    pub unsafe fn replay(&mut self, batch: &mut Batch, stream: CUstream) -> Result<(), GpuError> {
        for (index, &node) in self.nodes.iter().enumerate() {
            let (work, range) = batch.shape.work[index].clone();
            if let Work::Launch { function, blocks, threads, shared_bytes } = work
                && self.arguments[range.clone()] != batch.arguments[range.clone()]
            {
                let launch = sys::CUDA_KERNEL_NODE_PARAMS {
                    func: function,
                    gridDimX: blocks,
                    gridDimY: 1,
                    gridDimZ: 1,
                    blockDimX: threads,
                    blockDimY: 1,
                    blockDimZ: 1,
                    sharedMemBytes: shared_bytes,
                    kernelParams: batch.point_at_arguments(index),
                    extra: ptr::null_mut(),
                    kern: ptr::null_mut(),
                    ctx: ptr::null_mut(),
                };
                // SAFETY: the node is this launch's. The driver copies the arguments, and earlier replays keep theirs.
                unsafe { call!(cuGraphExecKernelNodeSetParams_v2(self.executable, node, &launch)) }?;
                self.arguments[range.clone()].copy_from_slice(&batch.arguments[range]);
            }
        }
        // SAFETY: the graph now does what the batch does.
        unsafe { call!(cuGraphLaunch(self.executable, stream)) }
    }
}

/// The node of the work that a stream has just recorded.
fn last_node(stream: CUstream) -> Result<sys::CUgraphNode, GpuError> {
    let (mut status, mut nodes, mut count) = (CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE, ptr::null(), 0);
    // SAFETY: the driver writes to three live variables, and `nodes` then points at `count` nodes.
    unsafe {
        call!(cuStreamGetCaptureInfo_v2(
            stream,
            &mut status,
            ptr::null_mut(),
            ptr::null_mut(),
            &mut nodes,
            &mut count
        ))?;
        check(if count == 1 { CUresult::CUDA_SUCCESS } else { CUresult::CUDA_ERROR_NOT_SUPPORTED })?;
        Ok(*nodes)
    }
}

/// Older drivers record graphs, but cannot change them.
pub fn has_graphs() -> bool {
    has_function("cuGraphExecKernelNodeSetParams_v2")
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
