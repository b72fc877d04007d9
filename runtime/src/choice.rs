//! Opens an artifact on the device that the user asked for, with the fallback from the GPU to the CPU, and lists this
//! machine's devices.

use std::str::FromStr;

use gc_plan::{Artifact, HostProgram};

use crate::cpu::{self, Cpu};
use crate::cuda::{self, Gpu};
use crate::{CpuError, Device, Error, ErrorKind, GpuError};

/// Where to run. It parses from `auto`, `gpu`, `gpu:N` and `cpu`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceChoice {
    /// The first GPU if it can run the artifact, else the CPU.
    #[default]
    Auto,
    /// The GPU of this number, and never the CPU.
    Gpu(usize),
    /// The CPU, on all its cores.
    Cpu,
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown = || ErrorKind::Device.because("expected `auto`, `gpu`, `gpu:N` or `cpu`");
        match text {
            "auto" => Ok(Self::Auto),
            "gpu" => Ok(Self::Gpu(0)),
            "cpu" => Ok(Self::Cpu),
            _ => text.strip_prefix("gpu:").and_then(|index| index.parse().ok()).map(Self::Gpu).ok_or_else(unknown),
        }
    }
}

/// A device with an artifact's kernels loaded, and the program that runs them.
pub struct Opened<'a> {
    pub device: Box<dyn Device>,
    pub program: &'a HostProgram,
    /// Why [`DeviceChoice::Auto`] took the CPU.
    pub fallback: Option<GpuError>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("cannot run on the GPU: {0}\n  help: `--device cpu` runs on the CPU")]
    Gpu(GpuError),
    #[error("cannot run on the CPU: {0}")]
    Cpu(CpuError),
    #[error("no device here can run this artifact\n  gpu: {0}\n  cpu: {1}")]
    Neither(Box<GpuError>, CpuError),
}

/// Loads an artifact's kernels. They are machine code, so open only artifacts that you trust.
pub fn open(artifact: &Artifact, choice: DeviceChoice) -> Result<Opened<'_>, OpenError> {
    let on_gpu = |index| {
        // If there is neither a GPU nor a PTX target, the missing GPU is the error to report.
        cuda::find_gpu()?;
        let (target, _) = artifact.ptx().ok_or(GpuError::NoTarget)?;
        Ok(Opened { device: Box::new(Gpu::open(index, artifact)?), program: &target.program, fallback: None })
    };
    let on_cpu = || {
        let (target, library) = artifact.cpu().ok_or(CpuError::NoTarget)?;
        Ok(Opened { device: Box::new(Cpu::open(target, library)?), program: &target.program, fallback: None })
    };
    match choice {
        DeviceChoice::Gpu(index) => on_gpu(index).map_err(OpenError::Gpu),
        DeviceChoice::Cpu => on_cpu().map_err(OpenError::Cpu),
        DeviceChoice::Auto => on_gpu(0).or_else(|no_gpu| match on_cpu() {
            Ok(opened) => Ok(Opened { fallback: Some(no_gpu), ..opened }),
            Err(no_cpu) => Err(OpenError::Neither(no_gpu.into(), no_cpu)),
        }),
    }
}

/// Whether this machine has an NVIDIA driver with a GPU.
pub fn has_gpu() -> bool {
    cuda::find_gpu().is_ok()
}

/// Keeps the context of the chosen GPU, if there is one, so that artifacts can be opened in turn with no wait for a new one.
pub fn hold_gpu(choice: DeviceChoice) -> Option<impl Sized> {
    match choice {
        DeviceChoice::Auto => cuda::hold(0).ok(),
        DeviceChoice::Gpu(index) => cuda::hold(index).ok(),
        DeviceChoice::Cpu => None,
    }
}

/// A line for each device of this machine, with the cause and the remedy if no GPU can be used.
pub fn describe_devices() -> Vec<String> {
    let mut lines = cuda::describe().unwrap_or_else(|error| vec![format!("gpu: not available: {error}")]);
    lines.push(cpu::describe());
    lines
}
