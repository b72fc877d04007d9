//! Helpers for host memory: how much is free, huge pages, and the message for an allocation that does not fit.

use std::fmt;

use sysinfo::{MemoryRefreshKind, System};

/// Allocations below this size are not worth asking the system about.
pub const LARGE_ALLOCATION: usize = 32 << 20;

/// The bytes that this process can still fill, on the machine and in its container. Linux would grant a larger
/// allocation, and then kill the process that uses it.
pub fn available_memory() -> u64 {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    if system.total_memory() == 0 {
        return u64::MAX;
    }
    let in_container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(in_container.unwrap_or(u64::MAX))
}

/// Asks for huge pages, which are several times faster to fill for the first time. Small ones serve too.
#[cfg(target_os = "linux")]
pub fn prefer_huge_pages<T>(memory: &mut [T]) {
    use rustix::mm::{Advice, madvise};
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(rustix::param::page_size());
    if let Some(len) = size_of_val(memory).checked_sub(skipped) {
        // SAFETY: this advice changes the contents of no page.
        _ = unsafe { madvise(start.wrapping_add(skipped).cast(), len, Advice::LinuxHugepage) };
    }
}

#[cfg(not(target_os = "linux"))]
pub fn prefer_huge_pages<T>(_memory: &mut [T]) {}

/// An allocation that failed, in bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Shortage {
    pub needed: u128,
    pub available: u64,
}

impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "needs {}, and {} are free", Bytes(self.needed), Bytes(self.available.into()))?;
        if self.needed <= self.available.into() {
            write!(f, ", but not in one piece or not within this process's limits")?;
        }
        Ok(())
    }
}

/// A number of bytes, shown in full and in a handy unit.
struct Bytes(u128);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} bytes", self.0)?;
        let units = [(60, "EiB"), (50, "PiB"), (40, "TiB"), (30, "GiB"), (20, "MiB")];
        match units.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => write!(f, " ({:.1} {unit})", self.0 as f64 / (1u64 << shift) as f64),
            None => Ok(()),
        }
    }
}
