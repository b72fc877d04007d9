//! Emits every kernel and sort of a schedule, each by itself. Where and when they run is left to [`plan`](crate::plan).

use std::collections::HashMap;
use std::ptr;

use gc_ir::{ArrayId, Kernel, KernelId, SizeId, Sort, Specialisation, Step};
use gc_plan::pages::PageDecoder;

use crate::host::{Host, Launches};

pub trait Target {
    fn kernel<'a>(&self, host: &Host<'a>, kernel: &'a Kernel);

    /// The sort's results are already allocated. A column whose result is `None` is only a key.
    fn sort(&self, host: &Host, name: &str, sort: &Sort, results: &[Option<ArrayId>]);

    /// Adds a [`readback`](gc_plan::HostProgram::readback) kernel, if the schedule gains from one.
    fn readback(&self, _host: &Host) -> Option<gc_plan::KernelId> {
        None
    }

    /// Adds a [`decoder`](gc_plan::HostProgram::decoder), if the schedule needs one.
    fn decoder(&self, _host: &Host) -> Option<PageDecoder> {
        None
    }
}

/// The launches of a kernel's versions.
pub enum Versions {
    Only(Launches),
    /// The first if the condition holds, and else the second.
    Either(SizeId, Box<[Versions; 2]>),
}

pub struct Emitted {
    pub kernels: HashMap<KernelId, Versions>,
    pub sorts: HashMap<*const Sort, Launches>,
    pub readback: Option<gc_plan::KernelId>,
    pub decoder: Option<PageDecoder>,
}

pub fn emit(host: &Host, target: &dyn Target) -> Emitted {
    let (mut kernels, mut sorts) = (HashMap::new(), HashMap::new());
    for step in &host.schedule.steps {
        step.visit(&mut |step| match step {
            Step::Launch(id) => {
                let kernel = &host.schedule.kernels[*id];
                kernels.entry(*id).or_insert_with(|| versions(host, target, &kernel.specialisations, kernel));
            }
            Step::Sort { name, sort, results } => {
                sorts.insert(ptr::from_ref(sort), host.launches(|| target.sort(host, name, sort, results)));
            }
            _ => {}
        });
    }
    Emitted { kernels, sorts, readback: target.readback(host), decoder: target.decoder(host) }
}

/// Leaves out the versions that no sizes reach.
fn versions<'a>(host: &Host<'a>, target: &dyn Target, special: &'a [Specialisation], general: &'a Kernel) -> Versions {
    let [Specialisation { condition, kernel }, others @ ..] = special else {
        return Versions::Only(host.launches(|| target.kernel(host, general)));
    };
    let first = || versions(host, target, &kernel.specialisations, kernel);
    let later = || versions(host, target, others, general);
    match host.symbols.sizes.as_constant(*condition) {
        Some(0) => later(),
        Some(_) => first(),
        None => Versions::Either(*condition, Box::new([first(), later()])),
    }
}
