//! Chooses a kernel's mappings, as a pure function of its code. The figures were measured on an H200.
//!
//! `elements` proposes those in which a thread computes whole elements, and `lines` those in which threads still share
//! the long inner spaces. Each proposal's `repeats` are halved until its code is short enough, and it is guarded by a
//! condition on the sizes.

mod contractions;
mod elements;
mod lines;
mod walks;

use gc_ir::{Kernel, Op, Operator, SizeId, Sizes, Specialisation, Symbols, Unrolling};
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

/// A mapping, with limits on the sizes at which it is fast.
struct Proposal {
    mapping: Mapping,
    least_threads: i64,
    /// The most rounds that a thread's own loop may have.
    most_rounds: i64,
    /// The same, for a launch of fewer than `ENOUGH_THREADS` threads.
    most_rounds_if_few: i64,
}

impl From<Mapping> for Proposal {
    fn from(mapping: Mapping) -> Self {
        Self { mapping, least_threads: 0, most_rounds: i64::MAX, most_rounds_if_few: i64::MAX }
    }
}

/// The kernel's specialisations by preference, and how to unroll it at the sizes that none of them takes.
pub fn choose(
    kernel: &Kernel,
    symbols: &mut Symbols,
    arch: u32,
    forced: Option<&Override>,
) -> (Vec<Specialisation>, Unrolling) {
    let inners = kernel.long_inners(&symbols.sizes);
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
    let mut chosen = proposals.into_iter().filter_map(|proposal| proposal.specialise(kernel, symbols)).collect_vec();
    chosen.retain(|special| symbols.sizes.as_constant(special.condition) != Some(0));
    let certain = chosen.iter().position(|special| symbols.sizes.as_constant(special.condition).is_some());
    chosen.truncate(certain.map_or(usize::MAX, |place| place + 1));
    let unrolling = if is_replaced && !chosen.is_empty() { Unrolling::Scalars } else { Unrolling::Vectors };
    (chosen, unrolling)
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

impl Proposal {
    fn specialise(mut self, kernel: &Kernel, symbols: &mut Symbols) -> Option<Specialisation> {
        if self.mapping.staging.is_none() {
            self.cut_down(kernel, symbols)?;
        }
        let tiled = tile(kernel, &self.mapping, symbols)?;
        if tiled.loops.is_empty() {
            self.mapping.loops = Split::NONE;
        }
        let is_fast = self.is_fast(&tiled, &mut symbols.sizes);
        let condition = symbols.sizes.all([tiled.condition, is_fast]);
        Some(Specialisation {
            condition,
            kernel: tiled.kernel,
            description: self.mapping.describe(&kernel.shape, symbols),
        })
    }

    /// Halves the greatest count of repeats until the tile is short enough, if it ever is.
    fn cut_down(&mut self, kernel: &Kernel, symbols: &mut Symbols) -> Option<()> {
        let mapping = &mut self.mapping;
        while Footprint::of(kernel, mapping, symbols).is_none_or(|footprint| footprint.cost > MOST_CODE) {
            let is_whole =
                |split: &Split, extent: SizeId| symbols.sizes.as_constant(extent) == Some(split.repeats as i64);
            let axes = mapping.axes.iter_mut().filter(|axis| !is_whole(&axis.split, kernel.shape[axis.merged.start]));
            let splits =
                [&mut mapping.loops].into_iter().chain(axes.map(|axis| &mut axis.split)).chain(&mut mapping.lines);
            splits.filter(|split| split.repeats > 1).max_by_key(|split| split.repeats)?.repeats /= 2;
        }
        Some(())
    }

    /// The condition that the sizes are within the limits.
    fn is_fast(&self, tiled: &Tiled, sizes: &mut Sizes) -> SizeId {
        let unknown = sizes.constant(if tiled.kernel.function.body.loops() { i64::MAX } else { 0 });
        let longest = tiled.loops.iter().copied().reduce(|a, b| sizes.apply(Operator::Max, a, b)).unwrap_or(unknown);
        let [few, many] = [self.most_rounds_if_few, self.most_rounds].map(|rounds| sizes.constant(rounds));
        let has_few_threads = sizes.apply_constant(Operator::Less, tiled.kernel.count, ENOUGH_THREADS);
        let most = sizes.select(has_few_threads, few, many);
        let mut is_slow = sizes.apply(Operator::Less, most, longest);
        if self.least_threads > 0 {
            let has_too_few = sizes.apply_constant(Operator::Less, tiled.kernel.count, self.least_threads);
            is_slow = sizes.apply(Operator::Or, is_slow, has_too_few);
        }
        sizes.apply_constant(Operator::Equal, is_slow, 0)
    }
}
