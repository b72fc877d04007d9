//! The errors of the GPU. Each message names the cause and the remedy, in place of the driver's error code.

use std::fmt;

use cudarc::driver::sys::CUresult;
use gc_plan::Version;

/// A CUDA version, as the driver counts: 12040 is 12.4.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaVersion(pub u32);

impl CudaVersion {
    /// The first release whose driver loads a PTX ISA version, by the release history in the PTX manual.
    pub fn for_ptx(Version { major, minor }: Version) -> Self {
        let (major, minor) = match (major, minor) {
            (..=6, _) => (11, 0),
            (8, 6..) => (12, minor.saturating_add(1)),
            _ => (major.saturating_add(4), minor),
        };
        Self(major.saturating_mul(1000).saturating_add(minor.saturating_mul(10)))
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "CUDA {}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum GpuError {
    #[error("the artifact has no PTX target; build it with `gc build --target ptx,cpu`")]
    NoTarget,
    #[error("no NVIDIA driver was found (libcuda.so.1); install the driver, or start the container with `--gpus all`")]
    NoDriver,
    #[error("the NVIDIA driver found no GPU; check `nvidia-smi` and `CUDA_VISIBLE_DEVICES`")]
    NoGpu,
    #[error("there is no gpu:{index}, since this machine has {count} (from gpu:0); `gc-run --devices` lists them")]
    NoSuchGpu { index: usize, count: usize },
    #[error(
        "the NVIDIA driver is too old: it supports {found}, and the artifact's PTX ISA {isa} needs {needed}; \
         update the driver"
    )]
    OldDriver { found: CudaVersion, needed: CudaVersion, isa: Version },
    #[error("the NVIDIA driver is too old: it lacks `{0}`; update the driver")]
    MissingFunction(&'static str),
    #[error(
        "the {name} has compute capability {capability}, and the artifact is for {arch}; \
         build it with `--arch sm_{}{}`", .capability.major, .capability.minor
    )]
    OldGpu { name: String, capability: Version, arch: String },
    #[error("the {name} has compute capability {capability}, and gc needs 7.0 or later")]
    UnsupportedGpu { name: String, capability: Version },
    #[error("the NVIDIA driver refused the artifact's PTX ({log}); build the artifact again, or update the driver")]
    RefusedPtx { log: String },
    #[error("the artifact's PTX has no kernel `{0}`; build the artifact again")]
    MissingKernel(String),
    #[error("kernel `{0}` needs more registers or shared memory than this GPU has; build it for this GPU's `--arch`")]
    KernelTooLarge(String),
    #[error("kernel `{kernel}` needs {blocks} blocks, and a GPU runs at most 2147483647; use smaller arrays")]
    TooManyBlocks { kernel: String, blocks: u64 },
    #[error("the GPU is out of memory; `nvidia-smi` shows what else is using it")]
    OutOfMemory,
    #[error("{}{}", explain(*.code, .description), if is_sticky(*.code) { MUST_RESTART } else { "" })]
    Driver { code: u32, description: String },
}

impl GpuError {
    pub(super) fn is(&self, result: CUresult) -> bool {
        matches!(self, Self::Driver { code, .. } if *code == result as u32)
    }
}

const MUST_RESTART: &str = ". CUDA cannot recover from this, so the process must restart to use the GPU again";

/// Whether an error ruins the context, so that every later call fails with it too. `cuda.h` says so of all of these but
/// 214 and 220, which are uncorrectable faults in the hardware.
fn is_sticky(code: u32) -> bool {
    matches!(code, 214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911)
}

/// Explains a `CUresult` code. `description` is the driver's own text, for the codes that have no advice here.
fn explain(code: u32, description: &str) -> String {
    let words = match code {
        3 => "CUDA cannot start, as when a process that has used it forks; start a new process, as `spawn` does",
        34 => "libcuda.so is the CUDA toolkit's stub, not the NVIDIA driver; take its folder out of `LD_LIBRARY_PATH`",
        35 | 222 => "the NVIDIA driver is too old for the artifact's PTX; update the driver",
        46 => "the GPU is busy or kept for another process; see its compute mode in `nvidia-smi`",
        214 => "the GPU's memory has a hardware fault; see `nvidia-smi -q -d ECC`",
        221 => "the NVIDIA driver's PTX compiler (libnvidia-ptxjitcompiler) is missing; install the whole driver",
        223 => "the NVIDIA driver has been told not to compile PTX; unset `CUDA_DISABLE_PTX_JIT`",
        702 => "a kernel ran longer than a GPU with a display allows; use smaller arrays or another GPU",
        700 | 714..=719 => {
            "a kernel crashed on the GPU; unless it was another library's, report this bug in gc with the graph"
        }
        // No kernel of ours has an assertion.
        710 => "an assertion failed in a kernel of another library",
        802 => "a service that the GPU needs is not running; on a machine with NVSwitch, start `nvidia-fabricmanager`",
        803 => "the NVIDIA driver's library and kernel module do not match; restart, or install the driver again",
        804 => "libcuda.so is newer than the kernel module, which this GPU forbids; remove `cuda-compat`, or restart",
        900..=908 => "a CUDA graph is being captured on this GPU; make the call before or after the capture",
        _ => return format!("the NVIDIA driver failed ({description}); check that `nvidia-smi` works"),
    };
    words.to_owned()
}
