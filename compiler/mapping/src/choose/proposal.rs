//! Turns a proposed mapping into a version of its kernel. Its `repeats` are halved until its code is short enough, and
//! it is guarded by a condition on the sizes.

use gc_ir::*;

use crate::footprint::Footprint;
use crate::mapping::{Mapping, Split};
use crate::tile::{Tiled, tile};

/// A launch of fewer threads than this takes the first limit of `Proposal::most_rounds`.
const ENOUGH_THREADS: i64 = 1 << 15;

/// A mapping, with limits on the sizes at which it is fast.
pub struct Proposal {
    pub mapping: Mapping,
    /// The most rounds that a thread's own loop may have.
    pub most_rounds: i64,
    /// The same, for a launch of fewer than `ENOUGH_THREADS` threads.
    pub most_rounds_if_few: i64,
}

impl From<Mapping> for Proposal {
    fn from(mapping: Mapping) -> Self {
        Self { mapping, most_rounds: i64::MAX, most_rounds_if_few: i64::MAX }
    }
}

impl Proposal {
    pub fn specialise(mut self, kernel: &Kernel, symbols: &mut Symbols) -> Option<Specialisation> {
        let staged = Some(Mapping { stages_stores: true, ..self.mapping.clone() });
        let staged = staged.filter(|_| self.may_stage_stores(kernel, symbols));
        self.mapping = staged.into_iter().chain([self.mapping]).find_map(|own| cut_down(kernel, own, symbols))?;
        let tiled = tile(kernel, &self.mapping, symbols)?;
        if tiled.loops.is_empty() {
            self.mapping.loops = Split::NONE;
        }
        let is_fast = self.is_fast(&tiled, &mut symbols.sizes);
        let condition = symbols.sizes.all([tiled.condition, is_fast]);
        let description = self.mapping.describe(&kernel.shape, symbols);
        Some(Specialisation { condition, kernel: Kernel { description, ..tiled.kernel } })
    }

    /// Whether the kernel does nothing but store, and has a result whose rows are short enough for one thread.
    fn may_stage_stores(&self, kernel: &Kernel, symbols: &Symbols) -> bool {
        let is_short = |&extent: &SizeId| Inner::is_short(extent, &symbols.sizes);
        let has_short_rows = |&array: &ArrayId| symbols.arrays[array].shape.last().is_some_and(is_short);
        !(self.mapping.has_tail || kernel.is_sequential() || kernel.folds())
            && kernel.long_inners(&symbols.sizes).is_empty()
            && (kernel.shape.last().is_some_and(is_short) || kernel.writes().iter().any(has_short_rows))
    }

    /// The condition that the sizes are within the limits.
    fn is_fast(&self, tiled: &Tiled, sizes: &mut Sizes) -> SizeId {
        let unknown = sizes.constant(if tiled.kernel.function.body.loops() { i64::MAX } else { 0 });
        let longest = tiled.loops.iter().copied().reduce(|a, b| sizes.apply(Operator::Max, a, b)).unwrap_or(unknown);
        let [few, many] = [self.most_rounds_if_few, self.most_rounds].map(|rounds| sizes.constant(rounds));
        let has_few_threads = sizes.apply_constant(Operator::Less, tiled.kernel.count, ENOUGH_THREADS);
        let most = sizes.select(has_few_threads, few, many);
        let is_slow = sizes.apply(Operator::Less, most, longest);
        sizes.apply_constant(Operator::Equal, is_slow, 0)
    }
}

/// Halves the greatest count of repeats until the tile is small enough, if it ever is.
fn cut_down(kernel: &Kernel, mut mapping: Mapping, symbols: &mut Symbols) -> Option<Mapping> {
    while Footprint::of(kernel, &mapping, symbols).is_none_or(|footprint| footprint.cost > MOST_CODE as u64) {
        let is_whole = |split: &Split, extent: SizeId| symbols.sizes.as_constant(extent) == Some(split.repeats as i64);
        let axes = mapping.axes.iter_mut().filter(|axis| !is_whole(&axis.split, kernel.shape[axis.merged.start]));
        let splits = [&mut mapping.loops].into_iter().chain(axes.map(|axis| &mut axis.split)).chain(&mut mapping.lines);
        splits.filter(|split| split.repeats > 1).max_by_key(|split| split.repeats)?.repeats /= 2;
    }
    Some(mapping)
}
