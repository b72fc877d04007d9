//! Chooses a kernel's mappings, as a pure function of its code. The figures were measured on an H200.
//!
//! `contractions` proposes those that stage operands in shared memory, `elements` those in which a thread computes whole
//! elements, `lines` those in which `groups` of threads still share the long inner spaces, `flat` those that ignore
//! the axes, and `scatters` those whose atomics coalesce.

pub mod contractions;
mod elements;
mod flat;
mod groups;
mod lines;
mod proposal;
mod scatters;
mod second;
mod walks;

use gc_ir::*;
use itertools::Itertools;

use self::elements::Elements;
use self::groups::{Group, groups};
use self::proposal::Proposal;
use crate::contraction::Contraction;
use crate::footprint::Footprint;
use crate::mapping::{Mapping, Split};
use crate::{Gpu, axes, is_dense};

/// The most mappings with guards that a kernel gets, beside its general one.
const MOST_MAPPINGS: usize = 3;
/// A kernel of fewer elements than this is not worth a second version.
const FEWEST_ELEMENTS: i64 = 64;

/// Gives a kernel its specialisations, by preference, and says how it runs at the sizes that none of them takes.
pub fn choose(kernel: &mut Kernel, gpu: Gpu, symbols: &mut Symbols) {
    let chosen = if is_dense(kernel, symbols) {
        dense_versions(kernel, gpu, symbols)
    } else if gpu.may_tile && kernel.unrolling != Unrolling::None {
        scatters::versions(kernel, gpu, symbols).into_iter().map(|own| (own, 1)).collect()
    } else {
        Vec::new()
    };
    let sizes = &mut symbols.sizes;
    let mut chosen = chosen.into_iter().flat_map(|(special, width)| grouped(special, width, sizes)).collect_vec();
    let (unchecked, condition) = (std::mem::take(&mut kernel.specialisations), sizes.constant(1));
    chosen.extend(grouped(Specialisation { condition, kernel: kernel.clone() }, 1, sizes));
    *kernel = Kernel { name: kernel.name.clone(), ..chosen.pop().expect("the last takes any sizes").kernel };

    chosen.retain(|special| sizes.as_constant(special.condition) != Some(0));
    let certain = chosen.iter().position(|special| sizes.as_constant(special.condition).is_some());
    chosen.truncate(certain.map_or(usize::MAX, |place| place + 1).min(MOST_MAPPINGS));
    // A version that takes any sizes stands for the kernel itself, and so has its name.
    certain.and_then(|place| chosen.get_mut(place)).into_iter().for_each(|own| own.kernel.name = kernel.name.clone());
    kernel.specialisations = [unchecked, chosen].concat();
}

/// A version for each way in which threads may share the kernel's long inner spaces, if it has any.
fn grouped(special: Specialisation, width: usize, sizes: &mut Sizes) -> Vec<Specialisation> {
    let kernel = &special.kernel;
    let is_ragged_or_sequential = kernel.segments().is_some() || kernel.is_sequential();
    if kernel.threads.is_some() || is_ragged_or_sequential || kernel.long_inners(sizes).is_empty() {
        return vec![special];
    }
    let version = |group: Group, sizes: &mut Sizes| {
        let description =
            [&kernel.description, &group.describe()].into_iter().filter(|text| !text.is_empty()).join(", ");
        let (name, threads) = (format!("{}_{}", kernel.name, group.suffix), Some(group.threads));
        let kernel = Kernel { name, threads, description, ..kernel.clone() };
        Specialisation { condition: sizes.all([special.condition, group.condition]), kernel }
    };
    groups(kernel, width, sizes).into_iter().map(|group| version(group, sizes)).collect()
}

/// A dense kernel's tiled versions, each with the adjacent elements that a thread takes. It also says how the kernel
/// itself runs.
fn dense_versions(kernel: &mut Kernel, gpu: Gpu, symbols: &mut Symbols) -> Vec<(Specialisation, usize)> {
    let inners = kernel.long_inners(&symbols.sizes);
    let is_tiny = symbols.sizes.as_constant(kernel.count).is_some_and(|count| count < FEWEST_ELEMENTS);
    let is_unrolled =
        kernel.unrolling != Unrolling::None && !kernel.shape.is_empty() && !(is_tiny && inners.is_empty());
    let is_single = inners.is_empty() && !kernel.is_sequential();
    let (mut chosen, mut is_flat) = (Vec::new(), true);
    if is_unrolled && gpu.may_tile && !inners.iter().any(|inner| inner.scans()) {
        let Specialisation { condition, kernel: finer } = axes::split(kernel, &mut symbols.sizes);
        let inners = finer.long_inners(&symbols.sizes);
        let elements = Elements::of(&finer, &inners, symbols);
        let lines = lines::mappings(&finer, &inners, symbols).unwrap_or_default();
        let has_lines = !lines.is_empty();
        is_flat = elements.as_ref().is_none_or(|elements| elements.is_flat);
        chosen = tiles(&finer, elements, lines, gpu, symbols);
        if let Some(in_parts) = (is_single && !is_flat).then(|| across_parts(&finer, gpu, symbols)).flatten() {
            // The parts that are left are too short for vectors.
            chosen.retain(|&(_, width)| width == 1);
            chosen.splice(..0, in_parts);
        }
        chosen.iter_mut().for_each(|(own, _)| own.condition = symbols.sizes.all([condition, own.condition]));
        if has_lines && !chosen.is_empty() {
            kernel.unrolling = Unrolling::Scalars;
        }
    }
    if is_unrolled && is_single && (is_flat || chosen.is_empty()) {
        chosen.extend(flat::versions(kernel, gpu, chosen.is_empty(), symbols).into_iter().map(|own| (own, 1)));
    }
    kernel.threads = is_single.then(|| flat::scalars(kernel, gpu, &mut symbols.sizes));
    chosen
}

/// The tiles that have items in each of the equal parts of an axis, if the kernel has such an axis.
fn across_parts(kernel: &Kernel, gpu: Gpu, symbols: &mut Symbols) -> Option<Vec<(Specialisation, usize)>> {
    let Specialisation { condition, kernel } = axes::split_parts(kernel, &mut symbols.sizes)?;
    let mut chosen = tiles(&kernel, Elements::of(&kernel, &[], symbols), Vec::new(), gpu, symbols);
    chosen.truncate(MOST_MAPPINGS - 1);
    chosen.iter_mut().for_each(|(own, _)| own.condition = symbols.sizes.all([condition, own.condition]));
    Some(chosen).filter(|chosen| !chosen.is_empty())
}

fn tiles(
    kernel: &Kernel,
    elements: Option<Elements>,
    lines: Vec<Mapping>,
    gpu: Gpu,
    symbols: &mut Symbols,
) -> Vec<(Specialisation, usize)> {
    let contraction = Contraction::of(kernel, symbols).filter(contractions::is_worth_staging);
    let proposals = match (elements, gpu.forced) {
        (Some(elements), Some(forced)) if contraction.is_none() => vec![elements.forced(forced).into()],
        (elements, _) => {
            let elements = elements.map_or(Vec::new(), |elements| elements.proposals(contraction.is_some()));
            // A tile with lines comes in several groups, which would leave no room for a contraction's staged ones.
            let lines = lines.into_iter().filter(|_| contraction.is_none());
            elements.into_iter().chain(lines.map_into()).collect()
        }
    };
    let specialise = |proposal: Proposal| {
        let width = proposal.mapping.axes.last().map_or(1, |axis| axis.split.vector);
        Some((proposal.specialise(kernel, symbols)?, width))
    };
    let most = if contraction.is_some() { 1 } else { MOST_MAPPINGS };
    let mut chosen = proposals.into_iter().filter_map(specialise).take(most).collect_vec();
    if let Some(contraction) = contraction {
        let in_registers = chosen.pop().map(|(special, _)| special);
        chosen =
            contractions::versions(&contraction, in_registers, gpu, symbols).into_iter().map(|own| (own, 1)).collect();
    }
    chosen
}

/// Whether a kernel loads from an array at positions that it computes.
fn gathers(kernel: &Kernel, array: ArrayId) -> bool {
    kernel.function.body.ops().iter().any(|op| matches!(**op, Op::Load(own, Some(_)) if own == array))
}

/// Collapses adjacent unsplit axes into one wherever that saves a division in the index arithmetic.
fn merged(kernel: &Kernel, mut mapping: Mapping, symbols: &mut Symbols) -> Option<Mapping> {
    let mut divisions = Footprint::of(kernel, &mapping, symbols)?.divisions;
    for axis in (1..mapping.axes.len()).rev() {
        if mapping.axes[axis - 1..=axis].iter().all(|axis| axis.split == Split::NONE) {
            let mut trial = mapping.clone();
            trial.axes[axis - 1].merged.end = trial.axes.remove(axis).merged.end;
            let fewer = Footprint::of(kernel, &trial, symbols)?.divisions;
            if fewer < divisions {
                (mapping, divisions) = (trial, fewer);
            }
        }
    }
    Some(mapping)
}
