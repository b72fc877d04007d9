//! The thread pool that runs a CPU kernel's blocks. It starts them in order, since a block may wait for an earlier one,
//! and its workers spin between launches, since a loop's kernels may take only microseconds.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};
use std::{hint, io, mem, process};

use super::CpuError;
use crate::DeviceError;

pub type KernelFunction = unsafe extern "C" fn(arguments: *const u64, block: u64, blocks: u64);

const STACK_BYTES: usize = 16 << 20;
/// If the calling thread has less stack left than this, the kernel runs on a new stack. A main thread has enough.
const LEAST_STACK_BYTES: usize = 7 << 20;
/// Waking a thread takes longer than the gap between two launches, so it stays awake this long.
const SPIN: Duration = Duration::from_micros(100);

struct Launch {
    kernel: KernelFunction,
    arguments: Vec<u64>,
    blocks: u64,
    /// The next block to start. Blocks start in order, so any block that another waits for is already running.
    next: AtomicU64,
    finished: AtomicU64,
    caller: Thread,
}

impl Launch {
    fn work(&self) {
        let mut count = 0;
        while let block = self.next.fetch_add(1, Ordering::Relaxed)
            && block < self.blocks
        {
            // SAFETY: the caller of `ThreadPool::run` vouches for the call, and is still waiting for this block.
            unsafe { (self.kernel)(self.arguments.as_ptr(), block, self.blocks) };
            count += 1;
        }
        if count > 0 && self.finished.fetch_add(count, Ordering::AcqRel) + count == self.blocks {
            self.caller.unpark();
        }
    }
}

/// Publishes the latest launch to the workers. Publishing `None` ends them.
#[derive(Default)]
struct Mailbox {
    launch: Mutex<Option<Arc<Launch>>>,
    generation: AtomicU64,
}

impl Mailbox {
    fn publish(&self, launch: Option<Arc<Launch>>) {
        *self.launch.lock().unwrap_or_else(PoisonError::into_inner) = launch;
        self.generation.fetch_add(1, Ordering::Release);
    }

    fn serve(&self) {
        let mut seen = 0;
        loop {
            wait_until(|| self.generation.load(Ordering::Acquire) != seen);
            seen = self.generation.load(Ordering::Acquire);
            let Some(launch) = self.launch.lock().unwrap_or_else(PoisonError::into_inner).clone() else { return };
            launch.work();
        }
    }
}

fn wait_until(ready: impl Fn() -> bool) {
    let start = Instant::now();
    while !ready() {
        if start.elapsed() < SPIN { hint::spin_loop() } else { thread::park() }
    }
}

pub struct ThreadPool {
    mailbox: Arc<Mailbox>,
    workers: Vec<JoinHandle<()>>,
    /// The process that started the workers. A child of `fork` has none of them, and starts its own.
    process: u32,
}

impl ThreadPool {
    /// `count` includes the thread that calls [`run`](Self::run).
    pub fn new(count: usize) -> io::Result<Self> {
        let mut threads = Self { mailbox: Arc::default(), workers: Vec::new(), process: process::id() };
        for _ in 1..count {
            let mailbox = threads.mailbox.clone();
            threads.workers.push(thread::Builder::new().stack_size(STACK_BYTES).spawn(move || mailbox.serve())?);
        }
        Ok(threads)
    }

    pub fn count(&self) -> usize {
        self.workers.len() + 1
    }

    /// Runs one or more blocks, and returns when all have finished.
    ///
    /// # Safety
    /// `kernel` must be safe to call with these arguments, once for each block, from several threads at once.
    pub unsafe fn run(&mut self, kernel: KernelFunction, blocks: u64, arguments: &[u64]) -> Result<(), DeviceError> {
        if blocks > 1 && self.process != process::id() {
            *self = Self::new(self.count()).map_err(|cause| DeviceError::other(CpuError::from(cause)))?;
        }
        stacker::maybe_grow(LEAST_STACK_BYTES, STACK_BYTES, || {
            if blocks == 1 {
                // SAFETY: the caller vouches for the call.
                return unsafe { kernel(arguments.as_ptr(), 0, 1) };
            }
            let (arguments, caller) = (arguments.to_vec(), thread::current());
            let launch = Arc::new(Launch { kernel, arguments, blocks, next: 0.into(), finished: 0.into(), caller });
            self.mailbox.publish(Some(launch.clone()));
            self.workers.iter().take(blocks as usize - 1).for_each(|worker| worker.thread().unpark());
            launch.work();
            wait_until(|| launch.finished.load(Ordering::Acquire) == blocks);
        });
        Ok(())
    }
}

impl Drop for ThreadPool {
    fn drop(&mut self) {
        if self.process != process::id() {
            return self.workers.drain(..).for_each(mem::forget);
        }
        self.mailbox.publish(None);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            drop(worker.join());
        }
    }
}
