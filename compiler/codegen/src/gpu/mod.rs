//! The GPU target. This module picks a skeleton for each kernel.
//!
//! `tile` has the code for the elements that a thread holds at one time, `tuning` plans the sizes of blocks and tiles,
//! and `skeletons` puts both together into launches.

mod skeletons;
mod tile;
mod tuning;

use gc_ir::{ArrayId, Kernel, Schedule, Sort};
use gc_plan::KernelId;
use gc_plan::pages::PageDecoder;

use self::skeletons::{dense, irregular, pages, ragged, readback, sort, sparse};
use crate::emit::Target;
use crate::host::Host;
use crate::portable::ragged::Ragged;
use crate::portable::sequential;

pub struct Gpu {
    /// The oldest architecture to run on, such as 80 for sm_80.
    arch: u32,
    /// The most elements that one thread may hold in a tile, which limits unrolling.
    most_items: usize,
    /// Whether tables may come straight from their files.
    reads_pages: bool,
}

impl Gpu {
    pub fn new(arch: u32, schedule: &Schedule, reads_pages: bool) -> Self {
        Self { arch, most_items: tuning::most_items_in(&schedule.kernels), reads_pages }
    }
}

impl Target for Gpu {
    fn kernel<'a>(&self, host: &Host<'a>, kernel: &'a Kernel) {
        if let Some(threads) = kernel.threads {
            dense::launch(host, kernel, threads);
        } else if kernel.is_sequential() {
            sequential::launch(host, kernel);
        } else if let Some(ragged) = Ragged::of(kernel) {
            match host.matrix(ragged.segments.offsets) {
                Some(matrix) => sparse::launch(host, &ragged, matrix, self.arch),
                None => ragged::launch(host, &ragged),
            }
        } else {
            irregular::launch(self, host, kernel);
        }
    }

    fn readback(&self, host: &Host) -> Option<KernelId> {
        readback::waits_in_loop(&host.schedule.steps, false).then(|| readback::add(host))
    }

    fn decoder(&self, host: &Host) -> Option<PageDecoder> {
        (self.reads_pages && !host.symbols.columns.is_empty()).then(|| pages::add(host))
    }

    fn sort(&self, host: &Host, name: &str, sort: &Sort, results: &[Option<ArrayId>]) {
        crate::portable::sort::plan(host, name, sort, results, &|job| sort::sort(job, self.arch));
    }
}
