//! Runs the GPU's kernels on the host, so that they can be tested without a GPU. It also reports what a GPU would let
//! pass silently: accesses out of bounds or misaligned, divergent barriers and deadlocks.
//!
//! The kernels come as a library in which every memory access and every GPU instruction calls a hook
//! (`gc_codegen::toolchain::emulated`). Each thread is a coroutine. One to three blocks are resident, and their threads
//! take turns in an order drawn from a seed, so that waits really wait and locks really contend. Memory is sequentially
//! consistent: a missing fence goes unnoticed.

mod block;
mod error;
mod launch;
mod library;
mod memory;
mod operations;
mod thread;
mod warp;

use gc_plan::{HostProgram, Kernel, KernelId};
use gc_run::{Address, Device, DeviceError};

pub use error::{Error, Violation};
use launch::{Launch, RESIDENT_BLOCKS};
use library::Library;
use memory::Memory;
use thread::Stacks;

/// A device with one program's kernels loaded. It reports each [`Violation`] as an [`Error`] inside
/// [`DeviceError::Other`].
pub struct Emulator {
    library: Library,
    kernels: Vec<Kernel>,
    memory: Memory,
    stacks: Stacks,
    seed: u64,
    random: fastrand::Rng,
}

impl Emulator {
    /// Loads a library, which is executable code, for its program. The same seed gives the same order of threads.
    pub fn new(library: &[u8], program: &HostProgram, seed: u64) -> Result<Self, Error> {
        if let Some(Kernel { name, threads, .. }) = program.kernels.iter().find(|kernel| !block::fits(kernel.threads)) {
            return Err(Error::BlockSize { kernel: name.clone(), threads: *threads });
        }
        let library = Library::load(library, &program.kernels)?;
        let memory = Memory::new(library.shared, &library.tables)?;
        let (kernels, random) = (program.kernels.clone(), fastrand::Rng::with_seed(seed));
        Ok(Self { library, kernels, memory, stacks: Stacks::default(), seed, random })
    }

    fn bytes(&mut self, address: Address, len: usize) -> Result<&mut [u8], DeviceError> {
        self.memory.bytes(address, len).map_err(|violation| DeviceError::other(Error::Transfer(violation)))
    }
}

impl Device for Emulator {
    fn name(&self) -> String {
        format!("emulator (seed {})", self.seed)
    }

    fn allocate(&mut self, bytes: usize) -> Result<Address, DeviceError> {
        self.memory.allocate(bytes)
    }

    fn free(&mut self, address: Address) -> Result<(), DeviceError> {
        self.memory.free(address);
        Ok(())
    }

    fn renew(&mut self, address: Address, bytes: usize) {
        self.memory.renew(address, bytes);
    }

    fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<(), DeviceError> {
        self.bytes(to, bytes.len())?.copy_from_slice(bytes);
        Ok(())
    }

    fn download(&mut self, parts: &mut [(Address, &mut [u8])]) -> Result<(), DeviceError> {
        for (from, bytes) in parts {
            bytes.copy_from_slice(self.bytes(*from, bytes.len())?);
        }
        Ok(())
    }

    fn fill(&mut self, to: Address, byte: u8, bytes: usize) -> Result<(), DeviceError> {
        self.bytes(to, bytes)?.fill(byte);
        Ok(())
    }

    fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<(), DeviceError> {
        let bytes = self.bytes(from, bytes)?.to_vec();
        self.upload(to, &bytes)
    }

    fn launch(&mut self, kernel: KernelId, blocks: u64, arguments: &[u64]) -> Result<(), DeviceError> {
        let Self { library, kernels, memory, stacks, random, .. } = self;
        let (entry, kernel) = (library.entries[kernel.0 as usize], &kernels[kernel.0 as usize]);
        assert_eq!(arguments.len(), kernel.parameters as usize, "the arguments of `{}`", kernel.name);
        let operations = &library.operations;
        let launch = Launch { kernel, entry, blocks, arguments, operations, memory, stacks, random, progress: 0 };
        launch.run().map_err(DeviceError::other)
    }

    fn resident_blocks(&self, _: KernelId) -> u64 {
        RESIDENT_BLOCKS as u64
    }

    fn multiprocessors(&self) -> usize {
        RESIDENT_BLOCKS
    }
}
