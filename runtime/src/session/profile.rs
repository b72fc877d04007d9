//! Sums each kernel's launches, time and memory traffic over a run, for `--profile`.

use std::time::Duration;

use gc_plan::{HostProgram, KernelId};

use crate::{Device, DeviceError, Timestamp};

/// Bounds the timestamps that a long loop keeps alive.
const MOST_PENDING: usize = 2048;

/// One kernel's share of a run, over all its launches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KernelProfile {
    pub name: String,
    pub launches: u64,
    pub time: Duration,
    pub bytes: u64,
}

pub struct Profiler {
    kernels: Vec<KernelProfile>,
    /// Launches whose times have not been read yet, with a timestamp before and after each.
    pending: Vec<(KernelId, [Timestamp; 2])>,
}

impl Profiler {
    pub fn new(program: &HostProgram) -> Self {
        let kernels =
            program.kernels.iter().map(|kernel| KernelProfile { name: kernel.name.clone(), ..<_>::default() });
        Self { kernels: kernels.collect(), pending: Vec::new() }
    }

    pub fn launch(
        &mut self,
        device: &mut dyn Device,
        kernel: KernelId,
        blocks: u64,
        arguments: &[u64],
        bytes: u64,
    ) -> Result<(), DeviceError> {
        let profile = &mut self.kernels[kernel.0 as usize];
        profile.launches += 1;
        profile.bytes = profile.bytes.saturating_add(bytes);
        let before = device.timestamp()?;
        device.launch(kernel, blocks, arguments)?;
        self.pending.push((kernel, [before, device.timestamp()?]));
        if self.pending.len() == MOST_PENDING { self.collect(device) } else { Ok(()) }
    }

    fn collect(&mut self, device: &mut dyn Device) -> Result<(), DeviceError> {
        let timestamps: Vec<_> = self.pending.iter().flat_map(|&(_, timestamps)| timestamps).collect();
        for ((kernel, _), time) in self.pending.drain(..).zip(device.intervals(&timestamps)?.into_iter().step_by(2)) {
            self.kernels[kernel.0 as usize].time += time;
        }
        Ok(())
    }

    /// The profiles of the kernels that ran.
    pub fn finish(mut self, device: &mut dyn Device) -> Result<Vec<KernelProfile>, DeviceError> {
        self.collect(device)?;
        self.kernels.retain(|kernel| kernel.launches > 0);
        Ok(self.kernels)
    }
}
