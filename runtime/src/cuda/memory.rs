//! GPU memory, and transfers to and from it.
//!
//! A loop waits each round for a fault word and a few scalars, and every transfer adds microseconds. So the smallest
//! allocations are cells of one slab, and one transfer fetches them all, or better the program's readback. Large arrays
//! go through two pinned buffers in turn, one being filled by several threads while the other is on the bus.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{hint, ptr, slice, thread};

use super::batch::Work;
use super::driver::Event;
use super::error::GpuError;
use super::library::call;
use super::queue::Queue;
use crate::Address;

const CELL: usize = 256;
const SLAB: usize = 64 * CELL;
/// The inbox has room for the slab and the readback's signal, and from here on for other small values.
const OTHERS: usize = SLAB + CELL;
const INBOX: usize = OTHERS + SLAB;
/// After this long, the driver does the waiting: only it can tell that a kernel has crashed.
const SPIN: Duration = Duration::from_micros(200);
const STAGE: usize = 16 << 20;
/// Pinning the stages pays once so many bytes have moved, in transfers that are not short.
const WORTH_PINNING: usize = 4 * STAGE;
const LEAST_STAGED: usize = 1 << 20;
const COPY_THREADS: usize = 8;

/// Host memory that the GPU reads and writes directly.
struct Pinned {
    start: *mut u8,
    len: usize,
    /// Recorded after each transfer to or from a stage.
    idle: Event,
}

impl Pinned {
    fn new(len: usize) -> Result<Self, GpuError> {
        let (idle, mut start) = (Event::new()?, ptr::null_mut());
        // SAFETY: the driver writes to one live pointer, and on success it points at `len` bytes.
        unsafe {
            // No flags: write-combined memory is slow for the host to read.
            call!(cuMemHostAlloc(&mut start, len, 0))?;
            start.write_bytes(0, len);
        }
        Ok(Self { start: start.cast(), len, idle })
    }

    /// # Safety
    /// No transfer to or from this memory may be under way.
    unsafe fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the memory is ours and initialised, and the caller vouches that the GPU is not using it.
        unsafe { slice::from_raw_parts_mut(self.start, self.len) }
    }

    fn wait(&mut self) -> Result<&mut [u8], GpuError> {
        self.idle.wait()?;
        // SAFETY: the event follows the last transfer.
        Ok(unsafe { self.bytes() })
    }

    fn start_download(&mut self, queue: &mut Queue, offset: usize, from: Address, len: usize) -> Result<(), GpuError> {
        assert!(offset + len <= self.len);
        let stream = queue.stream()?;
        // SAFETY: the range lies in this memory, which is not read or freed before the stream has passed the transfer.
        unsafe { call!(cuMemcpyDtoHAsync_v2(self.start.add(offset).cast(), from, len, stream)) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and nothing uses it afterwards.
        drop(unsafe { call!(cuMemFreeHost(self.start.cast())) });
    }
}

pub struct Memory {
    allocations: HashSet<Address>,
    slab: Address,
    free_cells: Vec<Address>,
    inbox: Pinned,
    readback: Option<Work>,
    /// None until a transfer needs them, and then two.
    stages: Vec<Pinned>,
    /// By the transfers that are long enough for the stages.
    moved_bytes: usize,
}

impl Memory {
    pub fn new(queue: &mut Queue, readback: Option<Work>) -> Result<Self, GpuError> {
        let inbox = Pinned::new(INBOX)?;
        let (allocations, free_cells, stages) = Default::default();
        let mut memory = Self { allocations, slab: 0, free_cells, inbox, readback, stages, moved_bytes: 0 };
        memory.slab = memory.allocate(queue, SLAB)?;
        memory.free_cells = (memory.slab..memory.slab + SLAB as u64).step_by(CELL).collect::<Vec<_>>();
        memory.free_cells.reverse();
        // A transfer of several cells also reads those between them.
        memory.fill(queue, memory.slab, 0, SLAB)?;
        Ok(memory)
    }

    fn in_slab(&self, address: Address) -> bool {
        (self.slab..self.slab + SLAB as u64).contains(&address)
    }

    pub fn allocate(&mut self, queue: &mut Queue, bytes: usize) -> Result<Address, GpuError> {
        if let Some(cell) = self.free_cells.pop_if(|_| bytes <= CELL) {
            return Ok(cell);
        }
        queue.context.enter()?;
        let mut address = 0;
        // SAFETY: the driver writes to one live integer.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }?;
        self.allocations.insert(address);
        Ok(address)
    }

    pub fn free(&mut self, queue: &mut Queue, address: Address) -> Result<(), GpuError> {
        if self.in_slab(address) {
            self.free_cells.push(address);
            return Ok(());
        }
        queue.synchronize()?;
        queue.forget_graphs();
        self.allocations.remove(&address);
        // SAFETY: the allocation is ours, and the stream is idle.
        unsafe { call!(cuMemFree_v2(address)) }
    }

    pub fn available(&self, queue: &mut Queue) -> Result<u64, GpuError> {
        queue.context.enter()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the driver writes to two live integers.
        unsafe { call!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(free as u64)
    }

    pub fn fill(&self, queue: &mut Queue, to: Address, byte: u8, bytes: usize) -> Result<(), GpuError> {
        // SAFETY: only device memory is touched, in a range that the driver checks.
        unsafe { queue.push(Work::Fill { to, byte, bytes }, &[]) }
    }

    pub fn copy(&self, queue: &mut Queue, from: Address, to: Address, bytes: usize) -> Result<(), GpuError> {
        let is_ours = self.in_slab(from) || self.allocations.contains(&from);
        // SAFETY: only device memory is touched, in ranges that the driver checks.
        unsafe {
            if is_ours {
                return queue.push(Work::Copy { from, to, bytes }, &[]);
            }
            // It stays out of graphs, which would not learn that the memory has been freed.
            let stream = queue.stream()?;
            call!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream))
        }
    }

    /// Whether a transfer goes through the stages, which this pins when they first pay.
    fn is_staged(&mut self, len: usize) -> Result<bool, GpuError> {
        if len < LEAST_STAGED {
            return Ok(false);
        }
        self.moved_bytes = self.moved_bytes.saturating_add(len);
        if self.stages.is_empty() && self.moved_bytes >= WORTH_PINNING {
            self.stages = vec![Pinned::new(STAGE)?, Pinned::new(STAGE)?];
        }
        Ok(!self.stages.is_empty())
    }

    pub fn upload(&mut self, queue: &mut Queue, to: Address, bytes: &[u8]) -> Result<(), GpuError> {
        let stream = queue.stream()?;
        if !self.is_staged(bytes.len())? {
            // SAFETY: `bytes` is borrowed until the stream is idle.
            unsafe { call!(cuMemcpyHtoDAsync_v2(to, bytes.as_ptr().cast(), bytes.len(), stream)) }?;
            return queue.synchronize();
        }
        for (index, piece) in bytes.chunks(STAGE).enumerate() {
            self.stages.swap(0, 1);
            let stage = &mut self.stages[0];
            copy_in_parallel(piece, stage.wait()?);
            // SAFETY: the piece fits in the stage, which is left alone until its event has passed.
            unsafe {
                call!(cuMemcpyHtoDAsync_v2(to + (index * STAGE) as u64, stage.start.cast(), piece.len(), stream))
            }?;
            stage.idle.record(queue)?;
        }
        Ok(())
    }

    pub fn download(&mut self, queue: &mut Queue, parts: &mut [(Address, &mut [u8])]) -> Result<(), GpuError> {
        if parts.iter().map(|(_, bytes)| bytes.len()).sum::<usize>() > INBOX - OTHERS {
            return parts.iter_mut().try_for_each(|(from, bytes)| self.download_large(queue, *from, bytes));
        }
        let (mut offsets, mut slab_end, mut next) = (Vec::with_capacity(parts.len()), 0, OTHERS);
        for (from, bytes) in parts.iter() {
            if self.in_slab(*from) {
                let offset = (from - self.slab) as usize;
                slab_end = slab_end.max(offset + bytes.len());
                offsets.push(offset);
            } else {
                self.inbox.start_download(queue, next, *from, bytes.len())?;
                offsets.push(next);
                next += bytes.len();
            }
        }
        match self.readback {
            // Behind a transfer, a kernel starts later than one more transfer does.
            Some(readback) if next == OTHERS => self.wait_for_readback(queue, readback, slab_end)?,
            _ => {
                if slab_end > 0 {
                    self.inbox.start_download(queue, 0, self.slab, slab_end)?;
                }
                queue.synchronize()?;
            }
        }
        // SAFETY: all work so far is done.
        let inbox = unsafe { self.inbox.bytes() };
        for ((_, bytes), offset) in parts.iter_mut().zip(offsets) {
            bytes.copy_from_slice(&inbox[offset..][..bytes.len()]);
        }
        Ok(())
    }

    /// Has the first `len` bytes of the slab brought to the inbox, after all work so far.
    fn wait_for_readback(&mut self, queue: &mut Queue, readback: Work, len: usize) -> Result<(), GpuError> {
        let words = len.div_ceil(8);
        // SAFETY: the word lies in the inbox, which starts at a page, and only the readback also writes it.
        let signal = unsafe { AtomicU64::from_ptr(self.inbox.start.cast::<u64>().add(words)) };
        signal.store(0, Ordering::SeqCst);
        // SAFETY: these are its three arguments, the GPU sees pinned memory at the same address, and we wait for it.
        unsafe { queue.push(readback, &[self.slab, self.inbox.start as Address, words as u64]) }?;
        queue.stream()?;
        let start = Instant::now();
        while signal.load(Ordering::Acquire) == 0 {
            if start.elapsed() > SPIN {
                return queue.synchronize();
            }
            hint::spin_loop();
        }
        Ok(())
    }

    fn download_large(&mut self, queue: &mut Queue, from: Address, bytes: &mut [u8]) -> Result<(), GpuError> {
        let (stream, len) = (queue.stream()?, bytes.len());
        if !self.is_staged(len)? {
            // SAFETY: `bytes` is borrowed until the stream is idle.
            unsafe { call!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, len, stream)) }?;
            return queue.synchronize();
        }
        let mut start = |stages: &mut [Pinned], index: usize| {
            let (stage, offset) = (&mut stages[index % 2], index * STAGE);
            stage.start_download(queue, 0, from + offset as u64, STAGE.min(len - offset))?;
            stage.idle.record(queue)
        };
        start(&mut self.stages, 0)?;
        for (index, piece) in bytes.chunks_mut(STAGE).enumerate() {
            if (index + 1) * STAGE < len {
                start(&mut self.stages, index + 1)?;
            }
            copy_in_parallel(&self.stages[index % 2].wait()?[..piece.len()], piece);
        }
        Ok(())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        for &address in &self.allocations {
            // SAFETY: the allocation is ours, and nothing uses it afterwards.
            drop(unsafe { call!(cuMemFree_v2(address)) });
        }
    }
}

/// One thread cannot keep up with the bus. `to` is at least as long as `from`.
fn copy_in_parallel(from: &[u8], to: &mut [u8]) {
    let share = STAGE / COPY_THREADS;
    thread::scope(|scope| {
        for (from, to) in from.chunks(share).zip(to.chunks_mut(share)) {
            scope.spawn(|| to[..from.len()].copy_from_slice(from));
        }
    });
}
