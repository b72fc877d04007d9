//! Checks that this processor can run an artifact's CPU code, loads that shared library, and looks up its kernels.

use std::env::consts::{ARCH, OS};
use std::error::Error;
use std::fs::File;
use std::io;

use gc_plan::CpuTarget;

use super::CpuError;
use super::threads::KernelFunction;

pub struct KernelLibrary {
    pub kernels: Vec<KernelFunction>,
    _code: libloading::Library,
    /// The loader knows a library by its path, so the descriptor's number stays taken while it is loaded.
    _file: File,
}

impl KernelLibrary {
    /// Loads the library from memory, so that it is the bytes whose checksum was verified and needs no writable folder.
    pub fn load(target: &CpuTarget, code: &[u8]) -> Result<Self, CpuError> {
        check_machine(target)?;
        let (file, path) = in_memory(code)?;
        let failed = |error: libloading::Error| CpuError::Load(error.source().unwrap_or(&error).to_string());
        // SAFETY: an artifact is executable code that its user trusts.
        let code = unsafe { libloading::Library::new(path) }.map_err(failed)?;
        // SAFETY: the format gives every kernel this type, and the pointers are dropped with the library.
        let find = |name: &str| unsafe { code.get::<KernelFunction>(name) }.map(|symbol| *symbol).map_err(failed);
        let kernels = target.program.kernels.iter().map(|kernel| find(kernel.entry())).collect::<Result<_, _>>()?;
        Ok(Self { kernels, _code: code, _file: file })
    }
}

/// An anonymous file in memory with these bytes, and a path that opens it.
#[cfg(target_os = "linux")]
fn in_memory(bytes: &[u8]) -> io::Result<(File, String)> {
    use std::io::Write;
    use std::os::fd::AsRawFd;

    let mut file = File::from(rustix::fs::memfd_create("gc-kernels", rustix::fs::MemfdFlags::CLOEXEC)?);
    file.write_all(bytes)?;
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    Ok((file, path))
}

/// The compiler has a CPU target only for Linux.
#[cfg(not(target_os = "linux"))]
fn in_memory(_bytes: &[u8]) -> io::Result<(File, String)> {
    Err(io::ErrorKind::Unsupported.into())
}

fn check_machine(target: &CpuTarget) -> Result<(), CpuError> {
    let mut parts = target.triple.split('-');
    if parts.next() != Some(ARCH) || !parts.any(|part| part == OS) {
        return Err(CpuError::OtherSystem(target.triple.clone()));
    }
    let missing: Vec<_> = target.features.iter().filter(|feature| !has(feature)).cloned().collect();
    if missing.is_empty() { Ok(()) } else { Err(CpuError::MissingFeatures(missing)) }
}

/// Whether the processor has a feature. A name that is not listed here counts as missing, so that none goes unchecked.
fn has(feature: &str) -> bool {
    cfg_select! {
        target_arch = "x86_64" => {
            macro_rules! detected {
                ($($name:tt)*) => { [$(($name, is_x86_feature_detected!($name))),*] };
            }
            detected!("sse4.2" "popcnt" "cmpxchg16b" "avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe")
                .contains(&(feature, true))
        }
        _ => feature.is_empty(),
    }
}
