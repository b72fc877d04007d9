//! The mappings in which a thread computes whole elements.
//!
//! Adjacent threads, the *lanes*, go along the last long axis, so that their stores coalesce. A *second* axis gives each
//! thread more items: the one along which a transposed load is contiguous, or else the one with the most reuse. Short
//! axes stay in one thread. There is a mapping with vectors, which needs aligned sizes, and one without.

use gc_ir::{
    Accesses, ArrayId, Inner, Kernel, LONGEST_RUN, Load, Polynomial, Statement, Stride, Symbols, VECTOR_BYTES, WARP,
};
use itertools::Itertools;

use super::second::{Second, second_axis};
use super::walks::Walk;
use super::{Proposal, gathers, merged};
use crate::footprint::{Footprint, Motion, TRIAL};
use crate::mapping::{Mapping, Override, Split};

/// The most items that a thread gets from short axes.
const MOST_SHORT: usize = 16;
/// The bytes that a thread should load, so that the device has enough in flight. Up to eight scalar items load twice
/// that.
const BYTES_PER_THREAD: usize = 32;
/// If adjacent lanes were more bytes apart than this, each of their vectors would take a cache line of its own.
const FARTHEST_LANES: usize = 128;
/// A thread whose vector needs more bytes than this has the registers for only two rows of them, unless the rows share
/// most of those bytes.
const WIDE_WINDOW: usize = 128;
/// The most rows of the last tile, which suits small images.
const SHORT_TILE: usize = 4;
/// An inner space up to this long at run time stays in one thread.
const SHORT_INNER: i64 = 16;
/// A loop of up to this many rounds may run in one thread even if the launch has too few threads to fill the device.
const SHORT_LOOP: i64 = 64;

pub struct Elements {
    /// The mapping in which only the short axes are split.
    base: Mapping,
    lanes: usize,
    second: Option<(usize, Second)>,
    /// The items along the lanes' axis that fill a vector.
    vector: usize,
    /// The bytes of the widest array that is written or streamed. An array is *streamed* if its loads vary along every
    /// long axis.
    widest: usize,
    /// The bytes that each further item along the lanes' axis loads.
    loaded: usize,
    /// Whether the items along the second axis share most of their loads.
    shares_most: bool,
    has_long_inner: bool,
    /// Whether adjacent elements load the same window at adjacent positions of a long inner space, as in a filter.
    slides: bool,
    /// The greatest power of two, up to `vector`, that the lanes' extent is a multiple of at any sizes.
    known_vector: usize,
    walk: Option<Walk>,
    /// Whether every streamed array is read contiguously, so that a flat mapping gets vectors at any sizes.
    pub is_flat: bool,
}

impl Elements {
    /// `None` if the kernel, which has these long `inners`, gains nothing from such a mapping.
    pub fn of(kernel: &Kernel, inners: &[&Inner], symbols: &mut Symbols) -> Option<Self> {
        let body = &kernel.function.body;
        let has_inner = body.any(|statement| matches!(statement, Statement::Inner(_)));
        let is_rows = inners.iter().any(|inner| inner.contiguous);
        if is_rows && (inners.len() > 1 || kernel.shape.len() < 2)
            || !body.gathers() && !has_inner && !kernel.uses_indices()
        {
            return None;
        }
        let base = merged(kernel, short_axes_split(kernel, symbols), symbols)?;
        let long = (0..base.axes.len()).filter(|&axis| base.axes[axis].split == Split::NONE).collect_vec();
        let (&lanes, others) = long.split_last()?;
        let one = Footprint::of(kernel, &base, symbols)?;
        let across = Footprint::along(kernel, &base, lanes, symbols)?;
        let trials = others
            .iter()
            .filter_map(|&axis| Some((axis, Footprint::along(kernel, &base, axis, symbols)?)))
            .collect_vec();
        let walk = Walk::of(kernel, &base, &one, &across, symbols).filter(|_| inners.is_empty());

        let motion = |trial: &Footprint, array| trial.motion(array, &one, symbols);
        let gains = one.arrays().any(|array| gathers(kernel, array) && motion(&across, array) == Motion::Nearby);
        if kernel.shape.len() == 1 && !gains && !has_inner && walk.is_none() {
            return None;
        }
        let all_trials = || trials.iter().map(|(_, trial)| trial).chain([&across]);
        let streams = one
            .arrays()
            .filter(|&array| all_trials().all(|trial| motion(trial, array) != Motion::Invariant))
            .collect_vec();
        let accesses = Accesses::of_kernel(kernel, &symbols.sizes);
        let strides = |load: &Load| {
            base.axes
                .iter()
                .map(|axis| accesses.stride(&load.position, kernel.indices()[axis.merged.end - 1]))
                .collect_vec()
        };
        let strided =
            accesses.loads(&body.statements).into_iter().map(strides).filter(|own| own[lanes] == Stride::Other);
        let second = second_axis(&one, &across, &trials, &strided.collect_vec(), symbols);

        let trailing: usize = base.axes[lanes + 1..].iter().map(|axis| axis.split.items()).product();
        let written = kernel.writes().into_iter().filter(|&array| !symbols.arrays[array].shape.is_empty());
        let is_divergent = second.is_some_and(|(_, second)| second == Second::Divergent);
        let widest = written
            .chain(streams.iter().copied().filter(|_| !is_divergent))
            .map(|array| symbols.arrays[array].ty.bytes())
            .max()
            .unwrap_or(4);
        let further =
            |&array| (across.elements(array).saturating_sub(one.elements(array))) * symbols.arrays[array].ty.bytes();
        let (has_long_inner, is_contraction) =
            (!inners.is_empty(), second.is_some_and(|(_, second)| second == Second::Contraction));
        // Groups of threads suit a plain fold down columns at any length.
        let is_strided = one.arrays().any(|array| motion(&across, array) == Motion::Strided);
        let slides = |inner: &&Inner| {
            accesses.loads(&inner.body.statements).into_iter().any(|Load { position, .. }| {
                matches!(accesses.stride(position, inner.position), Stride::One | Stride::MinusOne)
                    && accesses.across(position, kernel) == Stride::One
            })
        };
        let slides = !is_contraction && !is_rows && inners.iter().any(slides);
        if has_long_inner && !is_contraction && !slides && (is_rows || !is_strided) {
            return None;
        }
        let vector = (VECTOR_BYTES >> (widest * trailing).trailing_zeros()).max(1);
        // The row of a short inner space also sets the lanes apart, which matters if its loads do not join.
        let row = inner_row(kernel, symbols);
        let apart = vector * widest * trailing * if 2 * across.scalars > TRIAL * row { row } else { 1 };
        let vector = if apart > FARTHEST_LANES { 1 } else { vector };
        let extent = symbols.sizes.product(&kernel.shape[base.axes[lanes].merged.clone()]);
        let extent = Polynomial::size(&symbols.sizes, extent);
        let known_vector =
            extent.terms().fold(vector, |most, (_, factor)| most.min(1 << factor.trailing_zeros().min(4)));
        let shares_most = trials.iter().any(|(axis, trial)| {
            second.is_some_and(|(second, _)| second == *axis) && 2 * trial.bytes(symbols) <= TRIAL * one.bytes(symbols)
        });
        Some(Self {
            base: Mapping { has_narrow_sums: has_long_inner && is_contraction, ..base },
            lanes,
            second,
            vector,
            slides,
            known_vector,
            widest,
            loaded: streams.iter().map(further).sum::<usize>() / (TRIAL - 1),
            shares_most,
            has_long_inner,
            walk,
            is_flat: !has_inner
                && walk.is_none()
                && !streams.is_empty()
                && !streams.iter().any(|&array| gathers(kernel, array)),
        })
    }

    fn mapping(&self, second: Split, lanes: Split) -> Mapping {
        let transposed =
            self.second.filter(|&(_, second)| second == Second::Transposed).map(|(axis, _)| [axis, self.lanes]);
        let mapping = Mapping { transposed, ..self.base.with(self.lanes, lanes) };
        self.second.map_or(mapping.clone(), |(axis, _)| mapping.with(axis, second))
    }

    pub fn forced(&self, &Override { second, lanes, loops }: &Override) -> Mapping {
        Mapping { loops, ..self.mapping(second, lanes) }
    }

    /// The splits of the second axis and of the lanes' axis, by preference. The last needs no aligned sizes.
    fn splits(&self) -> Vec<(Split, Split)> {
        let split = |repeats, threads, vector| Split { repeats, threads, vector };
        let is_wide = self.vector * self.loaded > WIDE_WINDOW && !self.shares_most;
        let filling = |bytes: usize, most: usize| 1 << (BYTES_PER_THREAD / bytes.max(1)).clamp(1, most).ilog2();
        let (vector, loaded) = (self.vector, self.loaded.max(self.widest / 2));
        let (vectors, scalars) = (filling(vector * loaded, 2), filling(loaded, 16).max(filling(loaded / 2, 8)));
        match self.second.map(|(_, second)| second) {
            // A thread transposes a square in its registers, and a warp covers whole sectors along both axes.
            Some(Second::Transposed) => {
                vec![(split(1, 8, vector.min(8)), split(1, 4, vector.min(8))), (split(8, 2, 1), split(2, 16, 1))]
            }
            // A block's threads form a square, so that they share their loads in L1. Small results get smaller tiles.
            Some(Second::Contraction) => vec![
                (split(2, 16, 4), split(1, 16, 4)),
                (Split::repeats(8), Split::vector(4)),
                (Split::repeats(8), split(2, 16, 1)),
            ],
            Some(Second::Reuse) => vec![
                (Split::repeats(if vector > 8 || is_wide { 2 } else { 4 }), Split::vector(vector)),
                (Split::repeats(16), Split::NONE),
            ],
            Some(Second::Divergent) => vec![(Split::NONE, Split::vector(vector)), (Split::NONE, Split::NONE)],
            Some(Second::Plain) => {
                let known =
                    (Split::repeats((scalars / self.known_vector).max(vectors)), Split::vector(self.known_vector));
                [(Split::repeats(vectors), Split::vector(vector)), known, (Split::repeats(scalars), Split::NONE)]
                    .into_iter()
                    .dedup()
                    .collect()
            }
            None => vec![(Split::NONE, split(vectors, WARP, vector)), (Split::NONE, split(scalars, WARP, 1))],
        }
    }

    /// If the kernel `is_staged` at large sizes, these serve only the small ones.
    pub fn proposals(&self, is_staged: bool) -> Vec<Proposal> {
        let is_contraction = self.second.is_some_and(|(_, second)| second == Second::Contraction);
        if self.slides {
            let (lanes, has_tail) = (Split::vector(self.vector.min(TRIAL)), self.base.axes.len() == 1);
            let mapping = Mapping { loops: Split::repeats(LONGEST_RUN), has_tail, ..self.base.with(self.lanes, lanes) };
            return vec![Proposal { most_rounds_if_few: SHORT_LOOP, ..mapping.into() }];
        }
        let mut splits = self.splits();
        if self.is_flat {
            splits.truncate(1);
        } else if is_contraction && self.has_long_inner && !is_staged {
            // This leaves room for a mapping that shares the fold among threads.
            splits.remove(1);
        } else if is_contraction && is_staged || !is_contraction && self.has_long_inner {
            splits.remove(0);
        }
        let (most_rounds, most_rounds_if_few) =
            if self.has_long_inner && !is_contraction { (SHORT_INNER, SHORT_INNER) } else { (i64::MAX, SHORT_LOOP) };
        let loops = Split::repeats(if is_contraction { 4 } else { 2 });
        let proposal = |(second, lanes)| Proposal {
            most_rounds,
            most_rounds_if_few,
            ..Mapping { loops, ..self.mapping(second, lanes) }.into()
        };
        let tiles = splits.into_iter().map(&proposal);
        match self.walk.filter(|_| !is_contraction) {
            Some(walk) => {
                let walks = walk.splits().into_iter().map(|loops| Mapping { loops, ..self.base.clone() }.into());
                tiles.filter(|_| !walk.follows_own_row).chain(walks).collect()
            }
            None if self.is_flat || self.has_long_inner => tiles.collect(),
            None => {
                let mut tiles = tiles.collect_vec();
                let (second, lanes) = self.splits()[self.splits().len() - 1];
                let wide = |second| {
                    let mut own = proposal((second, lanes));
                    own.mapping.is_wide = true;
                    own
                };
                if self.second.is_some_and(|(_, second)| second == Second::Transposed) {
                    // Either axis may be too short for a square, as the colours of an image are.
                    tiles.splice(1.., [wide(second), proposal((Split::NONE, Split::vector(self.vector)))]);
                } else {
                    // This one takes what is too long for 32 bits, or too short for the other tiles.
                    tiles.push(wide(Split::repeats(second.repeats.min(SHORT_TILE))));
                }
                tiles
            }
        }
    }
}

/// The mapping in which a thread takes the whole of each axis that is short, the shortest first. A last axis of several
/// whole vectors is better left to the lanes.
fn short_axes_split(kernel: &Kernel, symbols: &Symbols) -> Mapping {
    let (mut mapping, mut items) = (Mapping::plain(kernel.shape.len()), 1);
    let extents =
        kernel.shape.iter().map(|&extent| symbols.sizes.as_constant(extent).map_or(usize::MAX, |n| n as usize));
    for (axis, extent) in extents.enumerate().rev().sorted_by_key(|&(_, extent)| extent) {
        let is_for_lanes = axis + 1 == kernel.shape.len() && extent > TRIAL && extent.is_multiple_of(TRIAL);
        if (2..=MOST_SHORT / items).contains(&extent) && !is_for_lanes {
            (mapping.axes[axis].split.repeats, items) = (extent, items * extent);
        }
    }
    mapping
}

/// The length of the row that each element stores in a short inner space, or else 1.
fn inner_row(kernel: &Kernel, symbols: &Symbols) -> usize {
    let row = |statement: &Statement| match statement {
        Statement::Inner(inner) if inner.contiguous && inner.has_sinks() => symbols.sizes.as_constant(inner.extent),
        _ => None,
    };
    let is_last = |&array: &ArrayId| symbols.arrays[array].shape.starts_with(&kernel.shape);
    kernel
        .function
        .body
        .statements
        .iter()
        .filter_map(row)
        .max()
        .filter(|_| kernel.writes().iter().all(is_last))
        .unwrap_or(1) as usize
}
