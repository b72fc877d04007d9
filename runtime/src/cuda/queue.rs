//! The stream that orders all our work, and when that work is replayed as CUDA graphs.
//!
//! A call of the driver takes longer than a small kernel runs. So inside a loop, work gathers in a batch until someone
//! waits or some rounds have passed, which holds it back for about as long as one call takes. A batch that keeps coming
//! back is recorded as a graph, and from then on takes one call.

use std::collections::HashMap;
use std::ptr;

use cudarc::driver::sys::{self, CUstream};

use super::batch::{Batch, Graph, Shape, Work, has_graphs};
use super::driver::Context;
use super::error::GpuError;
use super::library::call;
use crate::Stream;

/// A batch ends with the first round that makes it this long.
const USUAL_BATCH: usize = 16;
const LONGEST_BATCH: usize = 128;
/// Recording a graph costs about what this many replays save.
const SIGHTINGS: usize = 4;
const MOST_KNOWN: usize = 128;

#[derive(Default)]
struct Known {
    sightings: usize,
    graph: Option<Graph>,
}

pub struct Queue {
    /// The one in use, which may be the caller's.
    stream: CUstream,
    own_stream: CUstream,
    in_loop: bool,
    batch: Batch,
    known: HashMap<Shape, Known>,
    /// Last, so that it outlives all that was made in it.
    pub context: Context,
}

impl Queue {
    pub fn new(context: Context) -> Result<Self, GpuError> {
        context.enter()?;
        let mut stream = ptr::null_mut();
        // SAFETY: a context is current, and the driver writes to one live handle.
        unsafe { call!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Self { stream, own_stream: stream, in_loop: false, batch: Batch::default(), known: HashMap::new(), context })
    }

    pub fn use_stream(&mut self, stream: Option<Stream>) {
        self.stream = stream.map_or(self.own_stream, |stream| stream.handle() as CUstream);
    }

    /// # Safety
    /// As for [`Batch::push`].
    pub unsafe fn push(&mut self, work: Work, arguments: &[u64]) -> Result<(), GpuError> {
        // SAFETY: the caller vouches for the work.
        unsafe { self.batch.push(work, arguments) };
        if self.in_loop && self.batch.len() < LONGEST_BATCH { Ok(()) } else { self.send() }
    }

    pub fn start_round(&mut self) -> Result<(), GpuError> {
        self.in_loop = true;
        if self.batch.len() < USUAL_BATCH { Ok(()) } else { self.send() }
    }

    pub fn end_loop(&mut self) -> Result<(), GpuError> {
        self.in_loop = false;
        self.send()
    }

    /// The stream, with all work so far in it and its context current.
    pub fn stream(&mut self) -> Result<CUstream, GpuError> {
        self.send().map(|()| self.stream)
    }

    pub fn synchronize(&mut self) -> Result<(), GpuError> {
        let stream = self.stream()?;
        // SAFETY: the stream is alive while it is in use.
        unsafe { call!(cuStreamSynchronize(stream)) }
    }

    /// A graph must not outlive an allocation that it names, even if a later one has the same address.
    pub fn forget_graphs(&mut self) {
        self.known.clear();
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
        match self.known.get_mut(&batch.shape) {
            // SAFETY: the graph was recorded for this shape, and is forgotten when memory is freed.
            Some(Known { graph: Some(graph), .. }) => unsafe { graph.replay(batch, stream) }?,
            Some(known) => {
                // The GPU has its work while the graph is made. If the driver makes none, plain calls serve.
                batch.send(stream)?;
                known.sightings += 1;
                if known.sightings == SIGHTINGS && has_graphs() {
                    known.graph = Graph::record(batch, &self.context).ok();
                }
            }
            None => {
                batch.send(stream)?;
                if self.known.len() == MOST_KNOWN {
                    self.known.clear();
                }
                self.known.insert(batch.shape.clone(), Known { sightings: 1, graph: None });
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
