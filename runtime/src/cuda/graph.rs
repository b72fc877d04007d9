//! Records a batch of work as a CUDA graph, which later starts an equal batch with one driver call. The queue decides
//! which batches are worth recording.

use std::ptr;

use cudarc::driver::sys::{self, CUmemorytype, CUstream};

use super::batch::{Work, WorkBatch};
use super::driver::Context;
use super::error::GpuError;
use super::library::{call, symbol};
use crate::Address;

pub struct CudaGraph {
    executable: sys::CUgraphExec,
    /// The graph that `executable` was instantiated from. It owns the nodes, one for each item of the batch.
    source: sys::CUgraph,
    nodes: Vec<sys::CUgraphNode>,
    /// The kernel arguments that `executable` currently has.
    arguments: Vec<u64>,
}

impl CudaGraph {
    /// Builds the graph node by node, and runs none of the work. Stream capture is avoided because it would fail any
    /// other thread that waits for the GPU in the meantime.
    pub fn record(batch: &mut WorkBatch, context: &Context) -> Result<Self, GpuError> {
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
    fn append(&mut self, batch: &mut WorkBatch, index: usize, context: &Context) -> Result<(), GpuError> {
        let (graph, context, mut node) = (self.source, context.handle(), ptr::null_mut());
        let (after, count) = self.nodes.last().map_or((ptr::null(), 0), |last| (ptr::from_ref(last), 1));
        // SAFETY: the caller of `push` vouches for the work. The driver copies its description, and writes to `node`.
        unsafe {
            match batch.key.work[index].0 {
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
    /// The batch has the key of the recorded one, and no memory has been freed since.
    pub unsafe fn replay(&mut self, batch: &mut WorkBatch, stream: CUstream) -> Result<(), GpuError> {
        for (index, &node) in self.nodes.iter().enumerate() {
            let range = batch.key.work[index].1.clone();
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

/// A linear copy, described as the driver's three-dimensional copy of a single row.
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

/// Whether the driver has the graph functions of CUDA 12. Earlier ones describe a kernel's node with another struct.
pub fn has_graphs() -> bool {
    symbol("cuGraphExecKernelNodeSetParams_v2").is_some()
}

impl Drop for CudaGraph {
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
