//! The CUDA stream that orders all of a device's work, and the cache of CUDA graphs that replay a loop's rounds.
//!
//! A driver call takes longer than a small kernel runs. So inside a loop, work is collected in a batch until the host
//! waits for a result or the batch is long enough. A batch that keeps recurring is recorded as a graph, and from then
//! on takes one call.

use std::collections::HashMap;
use std::ptr;

use cudarc::driver::sys::{self, CUstream};

use super::batch::{BatchKey, Work, WorkBatch};
use super::driver::Context;
use super::error::GpuError;
use super::graph::{CudaGraph, has_graphs};
use super::library::call;
use crate::Stream;

/// A batch is sent at the end of the first round that makes it this long.
const TARGET_BATCH_LEN: usize = 16;
const LONGEST_BATCH_LEN: usize = 128;
/// Recording a graph costs about what this many replays save.
const REPEATS_BEFORE_RECORDING: usize = 4;
const MOST_CACHED: usize = 128;

#[derive(Default)]
struct CacheEntry {
    repeats: usize,
    graph: Option<CudaGraph>,
}

pub struct Queue {
    /// The stream in use: `own_stream`, or the caller's during a call of the library.
    stream: CUstream,
    own_stream: CUstream,
    in_loop: bool,
    batch: WorkBatch,
    cache: HashMap<BatchKey, CacheEntry>,
    /// Declared last, so that it outlives the fields that were created in it.
    pub context: Context,
}

impl Queue {
    pub fn new(context: Context) -> Result<Self, GpuError> {
        context.enter()?;
        let mut stream = ptr::null_mut();
        // SAFETY: a context is current, and the driver writes to one live handle.
        unsafe { call!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self {
            stream,
            own_stream: stream,
            in_loop: false,
            batch: WorkBatch::default(),
            cache: HashMap::new(),
            context,
        })
    }

    pub fn use_stream(&mut self, stream: Option<Stream>) {
        self.stream = stream.map_or(self.own_stream, |stream| stream.handle() as CUstream);
    }

    /// # Safety
    /// As for [`WorkBatch::push`].
    pub unsafe fn push(&mut self, work: Work, arguments: &[u64], address_positions: &[usize]) -> Result<(), GpuError> {
        // SAFETY: the caller vouches for the work.
        unsafe { self.batch.push(work, arguments, address_positions) };
        if self.in_loop && self.batch.len() < LONGEST_BATCH_LEN { Ok(()) } else { self.send() }
    }

    pub fn start_round(&mut self) -> Result<(), GpuError> {
        self.in_loop = true;
        if self.batch.len() < TARGET_BATCH_LEN { Ok(()) } else { self.send() }
    }

    pub fn end_loop(&mut self) -> Result<(), GpuError> {
        self.in_loop = false;
        self.send()
    }

    /// Sends any batched work, makes our context current, and returns the stream.
    pub fn stream(&mut self) -> Result<CUstream, GpuError> {
        self.send().map(|()| self.stream)
    }

    pub fn synchronize(&mut self) -> Result<(), GpuError> {
        let stream = self.stream()?;
        // SAFETY: the stream is alive while it is in use.
        unsafe { call!(cuStreamSynchronize(stream)) }
    }

    /// Call this when memory is freed. A graph must not outlive an allocation that it uses, even if a later one has the
    /// same address.
    pub fn forget_graphs(&mut self) {
        self.cache.clear();
    }

    fn send(&mut self) -> Result<(), GpuError> {
        let sent = self.context.enter().and_then(|()| self.send_or_replay());
        self.batch.clear();
        sent
    }

    fn send_or_replay(&mut self) -> Result<(), GpuError> {
        let (stream, batch) = (self.stream, &mut self.batch);
        if batch.len() < 2 {
            return batch.send(stream);
        }
        match self.cache.get_mut(&batch.key) {
            // SAFETY: the graph was recorded for this key, and is forgotten when memory is freed.
            Some(CacheEntry { graph: Some(graph), .. }) => unsafe { graph.replay(batch, stream) }?,
            Some(entry) => {
                // Sending first keeps the GPU busy while the graph is built. If that fails, plain calls go on serving.
                batch.send(stream)?;
                entry.repeats += 1;
                if entry.repeats == REPEATS_BEFORE_RECORDING && has_graphs() {
                    entry.graph = CudaGraph::record(batch, &self.context).ok();
                }
            }
            None => {
                batch.send(stream)?;
                if self.cache.len() == MOST_CACHED {
                    self.cache.clear();
                }
                self.cache.insert(batch.key.clone(), CacheEntry { repeats: 1, graph: None });
            }
        }
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and nothing uses it afterwards.
        drop(unsafe { call!(cuStreamDestroy_v2(self.own_stream)) });
    }
}
