//! The stream that orders all our work, and the replay of a loop's work as CUDA graphs.
//!
//! A call of the driver takes longer than a small kernel runs. So inside a loop, work gathers in a batch until someone
//! waits or some rounds have passed, which holds it back for about as long as one call takes. A batch that keeps coming
//! back, with the very same arguments, is recorded as a graph, and from then on takes one call.

use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr;

use cudarc::driver::sys::{self, CUstream, CUstreamCaptureMode};

use super::driver::{Context, call};
use super::error::GpuError;
use crate::Address;

pub fn knob(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |v| v.parse().unwrap())
}
/// A batch ends with the first round that makes it this long.
static USUAL_BATCH: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| knob("BATCH", 16));
const LONGEST_BATCH: usize = 128;
/// A shorter batch is no faster as a graph.
static SHORTEST_GRAPH: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| knob("SHORTEST", 2));
/// Recording a graph costs about what this many replays save.
static SIGHTINGS: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| knob("SIGHTINGS", 4));
pub static HOLD: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| knob("HOLD", 1));
pub static FETCH: std::sync::LazyLock<usize> = std::sync::LazyLock::new(|| knob("FETCH", 0));
const MOST_KNOWN: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Work {
    Launch {
        function: sys::CUfunction,
        blocks: u32,
        threads: u32,
        shared_bytes: u32,
        parameters: usize,
    },
    Fill {
        to: Address,
        byte: u8,
        bytes: usize,
    },
    Copy {
        from: Address,
        to: Address,
        bytes: usize,
    },
    /// To pinned memory of the host.
    Fetch {
        from: Address,
        to: *mut u8,
        bytes: usize,
    },
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Batch {
    work: Vec<Work>,
    /// Those of each launch in turn.
    arguments: Vec<u64>,
}

impl Batch {
    /// `pointers` is room for one to each argument, which is how the driver takes them.
    fn send(&self, stream: CUstream, pointers: &mut Vec<*mut c_void>) -> Result<(), GpuError> {
        pointers.clear();
        pointers.extend(self.arguments.iter().map(|argument| ptr::from_ref(argument).cast_mut().cast()));
        let mut next = pointers.as_mut_ptr();
        // SAFETY: the caller of `Queue::push` vouches for the work, and the driver copies arguments in the call.
        self.work.iter().try_for_each(|work| unsafe {
            match *work {
                Work::Launch { function, blocks, threads, shared_bytes, parameters } => {
                    let (own, none) = (next, ptr::null_mut());
                    next = next.add(parameters);
                    call!(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream, own, none))
                }
                Work::Fill { to, byte, bytes } => call!(cuMemsetD8Async(to, byte, bytes, stream)),
                Work::Copy { from, to, bytes } => call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream)),
                Work::Fetch { from, to, bytes } if *FETCH == 2 => {
                    call!(cuMemcpyDtoDAsync_v2(to as u64, from, bytes, stream))
                }
                Work::Fetch { from, to, bytes } => call!(cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, stream)),
            }
        })
    }
}

struct Graph(sys::CUgraphExec);

impl Graph {
    /// Records what `send` puts in the stream, and runs none of it.
    fn record(stream: CUstream, send: impl FnOnce() -> Result<(), GpuError>) -> Result<Self, GpuError> {
        let (mut graph, mut ready) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is alive, the driver writes to two live handles, and `ready` does not need `graph`.
        unsafe {
            call!(cuStreamBeginCapture_v2(stream, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))?;
            let sent = send();
            call!(cuStreamEndCapture(stream, &mut graph))?;
            let made = sent.and_then(|()| call!(cuGraphInstantiateWithFlags(&mut ready, graph, 0)));
            drop(call!(cuGraphDestroy(graph)));
            made.map(|()| Self(ready))
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and the driver lets a launch that is under way finish.
        drop(unsafe { call!(cuGraphExecDestroy(self.0)) });
    }
}

#[derive(Default)]
struct Known {
    sightings: usize,
    graph: Option<Graph>,
}

pub struct Queue {
    stream: CUstream,
    in_loop: bool,
    batch: Batch,
    known: HashMap<Batch, Known>,
    pointers: Vec<*mut c_void>,
    /// Last, so that it outlives all that was made in it.
    pub context: Context,
}

impl Queue {
    pub fn new(context: Context) -> Result<Self, GpuError> {
        context.enter()?;
        let mut stream = ptr::null_mut();
        // SAFETY: a context is current, and the driver writes to one live handle.
        unsafe { call!(cuStreamCreate(&mut stream, sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        let (batch, known, pointers) = Default::default();
        Ok(Self { stream, in_loop: false, batch, known, pointers, context })
    }

    /// # Safety
    /// A launch has one argument for each parameter, and other work has none. The host's memory that a fetch writes is
    /// pinned, and is left alone until the stream has passed it.
    pub unsafe fn push(&mut self, work: Work, arguments: &[u64]) -> Result<(), GpuError> {
        if *FETCH == 1 && matches!(work, Work::Fetch { .. }) {
            self.send()?;
        }
        self.batch.work.push(work);
        self.batch.arguments.extend(arguments);
        if self.in_loop && self.batch.work.len() < LONGEST_BATCH { Ok(()) } else { self.send() }
    }

    pub fn start_round(&mut self) -> Result<(), GpuError> {
        self.in_loop = *HOLD == 1;
        if self.batch.work.len() < *USUAL_BATCH { Ok(()) } else { self.send() }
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
        // SAFETY: the stream lives as long as `self`.
        unsafe { call!(cuStreamSynchronize(stream)) }
    }

    /// A graph must not outlive an allocation that it names, even if a later one has the same address.
    pub fn forget_graphs(&mut self) {
        self.known.clear();
    }

    fn send(&mut self) -> Result<(), GpuError> {
        let sent = self.context.enter().and_then(|()| self.send_or_replay());
        self.batch.work.clear();
        self.batch.arguments.clear();
        sent
    }

    fn send_or_replay(&mut self) -> Result<(), GpuError> {
        let (stream, batch) = (self.stream, &self.batch);
        let mut send = || batch.send(stream, &mut self.pointers);
        if batch.work.len() < *SHORTEST_GRAPH {
            return send();
        }
        match self.known.get_mut(batch) {
            // SAFETY: both handles are alive, and so is all memory that the graph names.
            Some(Known { graph: Some(graph), .. }) => unsafe { call!(cuGraphLaunch(graph.0, stream)) }?,
            Some(known) => {
                // The GPU has its work while the graph is made. If the driver makes none, plain calls serve.
                send()?;
                known.sightings = known.sightings.saturating_add(1);
                if known.sightings == *SIGHTINGS {
                    known.graph = Graph::record(stream, send).ok();
                }
            }
            None => {
                send()?;
                if self.known.len() == MOST_KNOWN {
                    self.known.clear();
                }
                self.known.insert(batch.clone(), Known { sightings: 1, graph: None });
            }
        }
        Ok(())
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and nothing uses it afterwards.
        drop(unsafe { call!(cuStreamDestroy_v2(self.stream)) });
    }
}
