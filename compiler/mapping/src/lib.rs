//! Maps the axes of dense kernels to a GPU's threads and registers, and to a CPU's registers.
//!
//! A mapping says how each axis is split. `choose` picks a few for a kernel, and `tile` rewrites the kernel for each,
//! so that one element of the new kernel is all that one thread does. The new kernels become specialisations of the old
//! one, each under its conditions on the sizes. Some mappings replace a few of the schedule's steps as a whole: those of
//! a `chain` of kernels that stays on the chip, and those of a contraction in several passes.

mod axes;
mod chain;
mod choose;
mod contraction;
mod footprint;
mod mapping;
mod tile;

use gc_ir::{ArrayId, Kernel, KernelId, Op, Schedule, Sink, SizeId, Sizes, Specialisation, Statement, Step, Symbols};
pub use mapping::Override;

/// Unrolled code takes most of a build's time, so a program of more kernels than this gets only flat tiles.
const MOST_KERNELS: usize = 128;

/// What a choice depends on, beside the kernel.
#[derive(Clone, Copy)]
struct Gpu<'a> {
    arch: u32,
    forced: Option<&'a Override>,
    may_tile: bool,
    /// The most elements of a thread in a flat tile.
    most_items: usize,
}

/// For GPUs of architecture `arch` (80 for sm_80) and later ones. With `forced`, each kernel that can be tiled gets that
/// mapping alone.
pub fn map(schedule: &mut Schedule, arch: u32, forced: Option<&Override>) {
    let kernels = schedule.kernels.len();
    let gpu = Gpu { arch, forced, may_tile: kernels <= MOST_KERNELS, most_items: gc_ir::most_items(kernels) };
    if gpu.may_tile {
        chain::join(schedule, gpu);
        replace_launches(schedule, &mut |kernel, schedule| contraction::in_parts(kernel, gpu, schedule));
        replace_launches(schedule, &mut |kernel, schedule| contraction::within_fold(kernel, gpu, schedule));
        schedule.insert_frees();
    }
    for kernel in schedule.kernels.iter_mut().filter(|kernel| kernel.threads.is_none()) {
        kernel.indexed = None;
        for unchecked in &mut kernel.specialisations {
            choose::choose(&mut unchecked.kernel, gpu, &mut schedule.symbols);
        }
        choose::choose(kernel, gpu, &mut schedule.symbols);
    }
}

pub fn map_for_cpu(schedule: &mut Schedule) {
    if schedule.kernels.len() <= MOST_KERNELS {
        replace_launches(schedule, &mut contraction::in_panels);
        schedule.insert_frees();
    }
}

/// Steps that do the same as some others, if the condition holds.
struct Replacement {
    condition: SizeId,
    steps: Vec<Step>,
}

impl Replacement {
    fn or(self, otherwise: Vec<Step>, sizes: &Sizes) -> Vec<Step> {
        match sizes.as_constant(self.condition) {
            Some(0) => otherwise,
            Some(_) => self.steps,
            None => vec![Step::If { condition: self.condition, then: self.steps, otherwise }],
        }
    }
}

/// Offers `replace` each dense kernel that is launched, without the checks that the host can make.
fn replace_launches(schedule: &mut Schedule, replace: &mut impl FnMut(&Kernel, &mut Schedule) -> Option<Replacement>) {
    for mut step in std::mem::take(&mut schedule.steps) {
        for branch in step.branches_mut() {
            std::mem::swap(branch, &mut schedule.steps);
            replace_launches(schedule, replace);
            std::mem::swap(branch, &mut schedule.steps);
        }
        let replacement =
            dense_version(&step, schedule).filter(|own| own.kernel.function.body.loops()).and_then(|own| {
                let Replacement { condition, steps } = replace(&own.kernel, schedule)?;
                Some(Replacement { condition: schedule.symbols.sizes.all([own.condition, condition]), steps })
            });
        schedule.steps.extend(match replacement {
            Some(replacement) => replacement.or(vec![step], &schedule.symbols.sizes),
            None => vec![step],
        });
    }
}

/// If a step launches a dense kernel that has no mapping yet: its version without the checks that the host can make.
fn dense_version(step: &Step, schedule: &mut Schedule) -> Option<Specialisation> {
    let Step::Launch(id) = *step else { return None };
    let checked =
        Some(&schedule.kernels[id]).filter(|own| own.threads.is_none() && is_dense(own, &schedule.symbols))?;
    let itself = || Specialisation { condition: schedule.symbols.sizes.constant(1), kernel: checked.clone() };
    Some(checked.specialisations.first().cloned().unwrap_or_else(itself))
}

/// Adds a kernel, and gives the step that launches it.
fn launch(schedule: &mut Schedule, kernel: Kernel) -> Step {
    schedule.kernels.push(kernel);
    Step::Launch(KernelId(schedule.kernels.len() as u32 - 1))
}

fn allocate(array: ArrayId, symbols: &mut Symbols) -> Step {
    Step::Alloc { array, len: symbols.sizes.product(&symbols.arrays[array].shape) }
}

/// Whether the elements are independent, so that any thread may take any of them, and the host knows how long each
/// array is.
fn is_dense(kernel: &Kernel, symbols: &Symbols) -> bool {
    is_dense_but_for(kernel, symbols, |_| false)
}

fn is_dense_but_for(kernel: &Kernel, symbols: &Symbols, is_excepted: impl Fn(&Sink) -> bool) -> bool {
    let is_unordered = |sink: &&Sink| {
        matches!(sink, Sink::Store(_) | Sink::Fold { .. } | Sink::Scatter { distinct: true, .. }) || is_excepted(sink)
    };
    let known = symbols.sizes.scalars(kernel.sizes());
    let has_length = |&array: &ArrayId| {
        !symbols.is_packable(array) && symbols.are_on_host(symbols.arrays[array].shape.clone(), &known)
    };
    !(kernel.looks_back() || kernel.folds_in_order() || kernel.reversed || kernel.function.body.uses_mutable_memory())
        && kernel.sinks().iter().all(is_unordered)
        && kernel.reads().iter().chain(&kernel.writes()).all(has_length)
        && !kernel.function.body.any(|statement| matches!(statement, Statement::Let(_, Op::Claim(..))))
}
