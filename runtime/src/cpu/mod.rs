//! The CPU as a [`Device`]: kernels are functions of a shared library, and a thread pool runs their blocks. Every call
//! finishes its work before it returns.

mod library;
mod threads;

use std::collections::HashMap;
use std::env::consts::{ARCH, OS};
use std::{io, ptr, thread};

use gc_plan::{CpuTarget, KernelId, LARGE_ALLOCATION, available_memory, prefer_huge_pages};
use memmap2::MmapMut;

use self::library::KernelLibrary;
use self::threads::ThreadPool;
use crate::{Address, Device, DeviceError, Location};

const HUGE_PAGE: usize = 2 << 20;
/// The bytes that one thread copies or fills at a time.
const PIECE: u64 = HUGE_PAGE as u64;

#[derive(Debug, thiserror::Error)]
pub enum CpuError {
    #[error("the artifact has no CPU target; build it with `gc build --target ptx,cpu`")]
    NoTarget,
    #[error("the artifact's code is for {0}, but this machine is {ARCH} {OS}; build it on a machine like this one")]
    OtherSystem(String),
    #[error("this processor lacks {}, which the artifact's code uses; build it on this machine", .0.join(", "))]
    MissingFeatures(Vec<String>),
    #[error("the artifact's library does not load ({0}); build it on this machine")]
    Load(String),
    #[error("the system refused a file or a thread: {0}")]
    System(#[from] io::Error),
}

pub struct Cpu {
    threads: ThreadPool,
    library: KernelLibrary,
    allocations: HashMap<Address, MmapMut>,
    /// The total bytes of `allocations`.
    held: u64,
    /// The most memory that was ever seen free. `held` must stay below it, since the system does not count our pages
    /// until they are written.
    budget: u64,
    /// Bytes allocated since the system was last asked what is free.
    unchecked: usize,
}

fn thread_count() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

pub fn describe() -> String {
    let free = available_memory() as f64 / f64::from(1 << 30);
    format!("cpu: {ARCH}, {} threads, {free:.1} GiB of memory free", thread_count())
}

impl Cpu {
    pub fn open(target: &CpuTarget, code: &[u8]) -> Result<Self, CpuError> {
        let library = KernelLibrary::load(target, code)?;
        let threads = ThreadPool::new(thread_count())?;
        Ok(Self { threads, library, allocations: HashMap::new(), held: 0, budget: available_memory(), unchecked: 0 })
    }

    /// The bytes that can still be allocated.
    fn available(&mut self) -> u64 {
        let free = available_memory();
        self.budget = self.budget.max(free);
        self.unchecked = 0;
        free.min(self.budget.saturating_sub(self.held))
    }

    /// Runs [`copy_piece`] or [`fill_piece`] on all threads. `source` is the address to copy from, or the byte to fill
    /// with.
    fn in_pieces(
        &mut self,
        kernel: threads::KernelFunction,
        source: u64,
        to: Address,
        bytes: usize,
    ) -> Result<(), DeviceError> {
        // SAFETY: a device's caller passes only live ranges that do not overlap, and each block has its own piece.
        unsafe { self.threads.run(kernel, (bytes as u64).div_ceil(PIECE), &[source, to, bytes as u64]) }
    }
}

unsafe extern "C" fn copy_piece(arguments: *const u64, block: u64, _blocks: u64) {
    // SAFETY: `in_pieces` passes three arguments, which describe two valid ranges.
    unsafe {
        let ([from, to, bytes], start) = (*arguments.cast::<[u64; 3]>(), block * PIECE);
        ptr::copy_nonoverlapping(
            (from + start) as *const u8,
            (to + start) as *mut u8,
            PIECE.min(bytes - start) as usize,
        );
    }
}

unsafe extern "C" fn fill_piece(arguments: *const u64, block: u64, _blocks: u64) {
    // SAFETY: `in_pieces` passes three arguments, which are a byte and a valid range.
    unsafe {
        let ([byte, to, bytes], start) = (*arguments.cast::<[u64; 3]>(), block * PIECE);
        ptr::write_bytes((to + start) as *mut u8, byte as u8, PIECE.min(bytes - start) as usize);
    }
}

impl Device for Cpu {
    fn name(&self) -> String {
        format!("cpu ({} threads)", self.threads.count())
    }

    fn allocate(&mut self, bytes: usize) -> Result<Address, DeviceError> {
        self.unchecked = self.unchecked.saturating_add(bytes);
        if self.unchecked >= LARGE_ALLOCATION
            && let available = self.available()
            && bytes as u64 > available
        {
            return Err(DeviceError::OutOfMemory { available });
        }
        // Arrays that all started at the same offset in a page would compete for the same cache sets, so their starts
        // are staggered.
        let offset = self.allocations.len() % 8 * 512;
        let mut memory =
            MmapMut::map_anon(offset + bytes).map_err(|_| DeviceError::OutOfMemory { available: self.available() })?;
        if bytes >= HUGE_PAGE {
            prefer_huge_pages(&mut memory);
        }
        let address = memory[offset..].as_mut_ptr() as Address;
        self.held += memory.len() as u64;
        self.allocations.insert(address, memory);
        Ok(address)
    }

    fn location(&self) -> Option<Location> {
        Some(Location::Host)
    }

    fn free(&mut self, address: Address) -> Result<(), DeviceError> {
        self.held -= self.allocations.remove(&address).map_or(0, |memory| memory.len() as u64);
        Ok(())
    }

    fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<(), DeviceError> {
        self.copy(bytes.as_ptr() as Address, to, bytes.len())
    }

    fn download(&mut self, parts: &mut [(Address, &mut [u8])]) -> Result<(), DeviceError> {
        parts.iter_mut().try_for_each(|(from, bytes)| self.copy(*from, bytes.as_mut_ptr() as Address, bytes.len()))
    }

    fn fill(&mut self, to: Address, byte: u8, bytes: usize) -> Result<(), DeviceError> {
        self.in_pieces(fill_piece, byte.into(), to, bytes)
    }

    fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<(), DeviceError> {
        self.in_pieces(copy_piece, from, to, bytes)
    }

    fn launch(&mut self, kernel: KernelId, blocks: u64, arguments: &[u64]) -> Result<(), DeviceError> {
        // SAFETY: the compiler wrote this kernel for the arguments that its plan gives it.
        unsafe { self.threads.run(self.library.kernels[kernel.0 as usize], blocks, arguments) }
    }

    fn resident_blocks(&self, _kernel: KernelId) -> u64 {
        self.threads.count() as u64
    }
}
