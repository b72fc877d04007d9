//! An NVIDIA GPU as a [`Device`], through the driver API alone.
//!
//! `library` and `driver` load the driver and wrap its handles. `module` loads the kernels, `memory` allocates and
//! transfers, and `queue` orders all work in one stream and replays loops as CUDA graphs. `foreign` serves a program
//! that calls us as a library.

mod batch;
mod driver;
mod error;
mod foreign;
mod graph;
mod library;
mod memory;
mod module;
mod pinned;
mod ptx;
mod queue;

use std::any::Any;
use std::time::Duration;

use gc_plan::{Artifact, KernelId, Version};

use self::driver::{Context, Driver, Event, GpuInfo};
pub use self::driver::{describe, find_gpu, hold};
use self::error::CudaVersion;
pub use self::error::GpuError;
pub use self::foreign::{ContextGuard, GpuCopy, is_pinned, read, synchronize_all};
#[cfg(feature = "command")]
pub use self::library::has_driver;
use self::memory::GpuMemory;
use self::module::Module;
use self::queue::Queue;
use crate::{Address, Device, DeviceError, Location, Staging, Stream, Timestamp};

/// `gc build` takes no `--arch` below `sm_70`.
const OLDEST_MAJOR: u32 = 7;

/// One GPU with one host program's kernels loaded.
pub struct Gpu {
    index: usize,
    name: String,
    multiprocessors: usize,
    module: Module,
    /// For each kernel, which of its arguments are addresses.
    address_positions: Vec<Vec<usize>>,
    memory: GpuMemory,
    /// The events behind timestamps, which are reused. The first `timestamps` of them are in use.
    events: Vec<Event>,
    timestamps: usize,
    /// Declared last, so that its context outlives the fields that were created in it.
    queue: Queue,
}

// SAFETY: the driver's handles belong to no thread, and each use of them first makes the context current.
unsafe impl Send for Gpu {}

impl Gpu {
    pub fn open(index: usize, artifact: &Artifact) -> Result<Self, GpuError> {
        let (target, ptx) = artifact.ptx().ok_or(GpuError::NoTarget)?;
        let driver = Driver::find()?;
        let needed = CudaVersion::for_ptx(target.isa);
        if driver.version < needed {
            return Err(GpuError::OldDriver { found: driver.version, needed, isa: target.isa });
        }
        let info = driver.gpu_info(index)?;
        check_arch(&info, &target.arch)?;
        let mut queue = Queue::new(Context::new(&info)?)?;
        let module = Module::new(&info, artifact.cubin(info.capability), ptx, &target.program.kernels)?;
        module.try_out(target.program.decoder.map(|decoder| decoder.kernel).or(target.program.readback))?;
        let readback = target.program.readback.map(|kernel| module.work(kernel, 1)).transpose()?;
        let memory = GpuMemory::new(&mut queue, readback)?;
        let (name, multiprocessors) = (format!("gpu:{index} ({})", info.name), info.multiprocessors as usize);
        let address_positions = target.program.address_positions();
        Ok(Self {
            index,
            name,
            multiprocessors,
            module,
            address_positions,
            memory,
            events: Vec::new(),
            timestamps: 0,
            queue,
        })
    }
}

/// PTX runs on its own architecture and on later ones. With the suffix `a`, it runs only on its own.
fn check_arch(info: &GpuInfo, arch: &str) -> Result<(), GpuError> {
    let capability @ Version { major, minor } = info.capability;
    let (found, needed) = (10 * major + minor, arch.trim_matches(|c: char| !c.is_ascii_digit()).parse().unwrap_or(0));
    if major < OLDEST_MAJOR {
        return Err(GpuError::UnsupportedGpu { name: info.name.clone(), capability });
    }
    if found < needed || (arch.ends_with('a') && found != needed) {
        return Err(GpuError::OldGpu { name: info.name.clone(), capability, arch: arch.to_owned() });
    }
    Ok(())
}

impl Drop for Gpu {
    fn drop(&mut self) {
        // This makes our context current for dropping the fields, and waits until no work uses them.
        drop(self.queue.synchronize());
    }
}

impl From<GpuError> for DeviceError {
    fn from(error: GpuError) -> Self {
        Self::other(error)
    }
}

impl Device for Gpu {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn allocate(&mut self, bytes: usize) -> Result<Address, DeviceError> {
        match self.memory.allocate(&mut self.queue, bytes) {
            Ok(address) => Ok(address),
            Err(error) => match self.memory.available(&mut self.queue)? {
                // The driver reports a huge size as an invalid value, and not as a lack of memory.
                available if matches!(error, GpuError::OutOfMemory) || bytes as u64 > available => {
                    Err(DeviceError::OutOfMemory { available })
                }
                _ => Err(error.into()),
            },
        }
    }

    fn location(&self) -> Option<Location> {
        Some(Location::Gpu(self.index))
    }

    fn use_stream(&mut self, stream: Option<Stream>) {
        self.queue.use_stream(stream);
    }

    fn wait_for_others(&mut self) -> Result<(), DeviceError> {
        Ok(self.queue.context.synchronize()?)
    }

    fn free_memory(&mut self) -> Result<u64, DeviceError> {
        Ok(self.memory.available(&mut self.queue)?)
    }

    fn free(&mut self, address: Address) -> Result<(), DeviceError> {
        Ok(self.memory.free(&mut self.queue, address)?)
    }

    fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<(), DeviceError> {
        Ok(self.memory.upload(&mut self.queue, to, bytes)?)
    }

    fn take_staging(&mut self, bytes: usize) -> Result<Option<Box<dyn Staging>>, DeviceError> {
        Ok(self.memory.take_staging(&mut self.queue, bytes)?.map(|buffer| Box::new(buffer) as _))
    }

    fn upload_staged(&mut self, to: Address, staging: Box<dyn Staging>, bytes: usize) -> Result<(), DeviceError> {
        let buffer = (staging as Box<dyn Any>).downcast().expect("it came from `take_staging`");
        Ok(self.memory.upload_staged(&mut self.queue, to, *buffer, bytes)?)
    }

    fn download(&mut self, parts: &mut [(Address, &mut [u8])]) -> Result<(), DeviceError> {
        Ok(self.memory.download(&mut self.queue, parts)?)
    }

    fn fill(&mut self, to: Address, byte: u8, bytes: usize) -> Result<(), DeviceError> {
        Ok(self.memory.fill(&mut self.queue, to, byte, bytes)?)
    }

    fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<(), DeviceError> {
        Ok(self.memory.copy(&mut self.queue, from, to, bytes)?)
    }

    fn compile(&mut self, kernels: &[KernelId]) {
        self.module.compile(kernels);
    }

    fn describe_code(&self) -> Option<String> {
        Some(self.module.describe())
    }

    fn launch(&mut self, kernel: KernelId, blocks: u64, arguments: &[u64]) -> Result<(), DeviceError> {
        let work = self.module.work(kernel, blocks)?;
        // SAFETY: a valid plan passes one argument for each parameter.
        Ok(unsafe { self.queue.push(work, arguments, &self.address_positions[kernel.0 as usize]) }?)
    }

    fn resident_blocks(&self, kernel: KernelId) -> u64 {
        self.module.resident_blocks(kernel)
    }

    fn multiprocessors(&self) -> usize {
        self.multiprocessors
    }

    fn start_round(&mut self) -> Result<(), DeviceError> {
        Ok(self.queue.start_round()?)
    }

    fn end_loop(&mut self) -> Result<(), DeviceError> {
        Ok(self.queue.end_loop()?)
    }

    fn synchronize(&mut self) -> Result<(), DeviceError> {
        Ok(self.queue.synchronize()?)
    }

    fn timestamp(&mut self) -> Result<Timestamp, DeviceError> {
        if self.timestamps == self.events.len() {
            self.queue.context.enter()?;
            self.events.push(Event::new()?);
        }
        self.events[self.timestamps].record(&mut self.queue)?;
        self.timestamps += 1;
        Ok(Timestamp(self.timestamps as u64 - 1))
    }

    fn intervals(&mut self, timestamps: &[Timestamp]) -> Result<Vec<Duration>, DeviceError> {
        self.queue.synchronize()?;
        self.timestamps = 0;
        let interval = |pair: &[Timestamp]| {
            let time = self.events[pair[1].0 as usize].milliseconds_since(&self.events[pair[0].0 as usize])?;
            Ok(Duration::from_secs_f64(f64::from(time.max(0.0)) / 1e3))
        };
        timestamps.windows(2).map(interval).collect()
    }
}
