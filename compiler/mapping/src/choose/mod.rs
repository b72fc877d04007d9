//! Chooses a kernel's mappings, as a pure function of its code. The figures were measured on an H200.
//!
//! `elements` proposes those in which a thread computes whole elements, and `lines` those in which threads still share
//! the long inner spaces. Each proposal's `repeats` are halved until its code is short enough, and it is guarded by a
//! condition on the sizes.

mod contractions;
mod elements;
mod lines;
mod walks;

use gc_ir::{Inner, Kernel, Op, Operator, SizeId, Sizes, Specialisation, Statement, Symbols, Unrolling};
use itertools::Itertools;

use self::elements::Elements;
use crate::footprint::Footprint;
use crate::mapping::{Mapping, Override, Split};
use crate::tile::{Tiled, tile};

/// A kernel of fewer elements than this is not worth a second version.
const FEWEST_ELEMENTS: i64 = 64;
/// A tile is cut down until it has at most about this many instructions.
const MOST_CODE: u64 = 3072;
/// A launch of fewer threads than this takes the first limit of `Proposal::most_rounds`.
const ENOUGH_THREADS: i64 = 1 << 15;

struct Proposal {
    mapping: Mapping,
    /// The most rounds that a loop may have, first for a launch of fewer than `ENOUGH_THREADS` threads, and then for
    /// any other.
    most_rounds: [i64; 2],
    least_threads: i64,
}

impl From<Mapping> for Proposal {
    fn from(mapping: Mapping) -> Self {
        Self { mapping, most_rounds: [i64::MAX; 2], least_threads: 0 }
    }
}

/// The kernel's specialisations by preference, and how to unroll it at the sizes that none of them takes.
pub fn choose(
    kernel: &Kernel,
    symbols: &mut Symbols,
    arch: u32,
    forced: Option<&Override>,
) -> (Vec<Specialisation>, Unrolling) {
    let inners = long_inners(kernel, &symbols.sizes);
    let is_tiny =
        inners.is_empty() && symbols.sizes.as_constant(kernel.count).is_some_and(|count| count < FEWEST_ELEMENTS);
    if is_tiny || kernel.shape.is_empty() || inners.iter().any(|inner| inner.scans()) {
        return (Vec::new(), Unrolling::Vectors);
    }
    let elements = Elements::of(kernel, &inners, symbols);
    let lines = lines::mappings(kernel, &inners, symbols).unwrap_or_default();
    let is_replaced = !lines.is_empty() || inners.is_empty() && elements.as_ref().is_some_and(|own| !own.is_flat);
    let staged = if let [inner] = inners[..] { contractions::proposals(kernel, inner, arch, symbols) } else { None };
    let proposals = match (elements, forced) {
        (Some(elements), Some(forced)) => vec![elements.forced(forced).into()],
        (elements, _) => {
            let elements = elements.map_or(Vec::new(), |elements| elements.proposals(staged.is_some()));
            staged.into_iter().flatten().chain(elements).chain(lines.into_iter().map_into()).collect()
        }
    };
    let mut chosen = proposals.into_iter().filter_map(|proposal| specialise(kernel, proposal, symbols)).collect_vec();
    chosen.retain(|special| symbols.sizes.as_constant(special.condition) != Some(0));
    let certain = chosen.iter().position(|special| symbols.sizes.as_constant(special.condition).is_some());
    chosen.truncate(certain.map_or(usize::MAX, |place| place + 1));
    let unrolling = if is_replaced && !chosen.is_empty() { Unrolling::Scalars } else { Unrolling::Vectors };
    (chosen, unrolling)
}

fn long_inners<'k>(kernel: &'k Kernel, sizes: &Sizes) -> Vec<&'k Inner> {
    let long = |statement: &'k Statement| match statement {
        Statement::Inner(inner) if !Inner::is_short(inner.extent, sizes) => Some(&**inner),
        _ => None,
    };
    kernel.function.body.statements.iter().filter_map(long).collect()
}

/// Whether a kernel loads from an array at positions that it computes.
fn gathers(kernel: &Kernel, array: gc_ir::ArrayId) -> bool {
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

fn specialise(
    kernel: &Kernel,
    Proposal { mut mapping, most_rounds, least_threads }: Proposal,
    symbols: &mut Symbols,
) -> Option<Specialisation> {
    while mapping.staging.is_none()
        && Footprint::of(kernel, &mapping, symbols).is_none_or(|footprint| footprint.cost > MOST_CODE)
    {
        let is_whole = |split: &Split, extent: SizeId| symbols.sizes.as_constant(extent) == Some(split.repeats as i64);
        let axes = mapping.axes.iter_mut().filter(|axis| !is_whole(&axis.split, kernel.shape[axis.merged.start]));
        let splits = axes.map(|axis| &mut axis.split).chain(&mut mapping.shared);
        let splits = [&mut mapping.loops].into_iter().chain(splits);
        splits.filter(|split| split.repeats > 1).max_by_key(|split| split.repeats)?.repeats /= 2;
    }
    let tiled = tile(kernel, &mapping, symbols)?;
    if tiled.loops.is_empty() {
        mapping.loops = Split::NONE;
    }
    let suits = suits_loops(&tiled, most_rounds, &mut symbols.sizes);
    let too_few = symbols.sizes.constant(least_threads - 1);
    let fills =
        if least_threads > 0 { symbols.sizes.apply(Operator::Less, too_few, tiled.kernel.count) } else { suits };
    let (condition, description) =
        (symbols.sizes.all([tiled.condition, suits, fills]), mapping.describe(&kernel.shape, symbols));
    Some(Specialisation { condition, kernel: tiled.kernel, description })
}

fn suits_loops(tiled: &Tiled, most_rounds: [i64; 2], sizes: &mut Sizes) -> SizeId {
    let unknown = sizes.constant(if tiled.kernel.function.body.loops() { i64::MAX } else { 0 });
    let longest = tiled.loops.iter().copied().reduce(|a, b| sizes.apply(Operator::Max, a, b)).unwrap_or(unknown);
    let [few, many] = most_rounds.map(|rounds| sizes.constant(rounds));
    let has_few_threads = sizes.apply_constant(Operator::Less, tiled.kernel.count, ENOUGH_THREADS);
    let most = sizes.select(has_few_threads, few, many);
    let is_too_long = sizes.apply(Operator::Less, most, longest);
    sizes.apply_constant(Operator::Equal, is_too_long, 0)
}
