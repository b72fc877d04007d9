//! The mappings that stage a contraction's operands in shared memory: a large tile for large and aligned sizes, a
//! small one for any, and narrow ones for a result with few rows or columns.

use gc_ir::*;

use crate::Gpu;
use crate::contraction::Contraction;
use crate::mapping::{Axis, Mapping, Split, Staging};
use crate::tile::{Tiled, staged};

/// The first architecture with `mma.sync` of these shapes.
const TENSOR_CORES: u32 = 80;
/// A term that costs more than this for each operand takes so long that its loads do not matter.
const COSTLIEST_TERM: u64 = 12;
/// The bytes of an item's totals that the registers have room for, and of a side's operands that shared memory has.
const MOST_TOTALS: usize = 8;
const MOST_OPERANDS: usize = 48;
/// With fewer large tiles than this, the small ones fill the device better.
const FEWEST_LARGE: i64 = 112;
/// A side shorter than the first leaves most of a small tile empty, and one shorter than the second nearly all.
const SHORT_SIDE: i64 = 48;
const SHORTEST_SIDE: i64 = 5;
/// A shorter fold than this fills no slab, so staging gains nothing.
const SHALLOW: i64 = 16;
/// The span of a narrow tile along its two sides.
const NARROW: usize = 8;
const BROAD: usize = 128;
/// Up to this many narrow tiles side by side are faster than a small tile, unless that runs on tensor cores.
const MOST_NARROW_TILES: usize = 3;
/// A narrow tile's totals pass through memory, so the fold must be this many times as long as the short side.
const LEAST_DEPTH_PER_ROW: i64 = 8;

pub fn is_worth_staging(contraction: &Contraction) -> bool {
    let (totals, [rows, columns]) = contraction.bytes();
    let operands = contraction.sides.iter().map(|side| side.operands.len()).max().unwrap_or(0);
    totals <= MOST_TOTALS
        && [rows, columns].iter().all(|bytes| (1..=MOST_OPERANDS).contains(bytes))
        && contraction.cost <= COSTLIEST_TERM * operands as u64
}

/// The contraction's versions by preference. `in_registers` is one without staging, for the smallest sizes.
pub fn versions(
    contraction: &Contraction,
    in_registers: Option<Specialisation>,
    gpu: Gpu,
    symbols: &mut Symbols,
) -> Vec<Specialisation> {
    let version = |mapping: Mapping, symbols: &mut Symbols, is_fast: &dyn Fn(&Kernel, &mut Sizes) -> SizeId| {
        let Tiled { kernel, condition, .. } = staged(contraction, &mapping, None, symbols)?;
        let is_fast = is_fast(&kernel, &mut symbols.sizes);
        Some(Specialisation { condition: symbols.sizes.all([condition, is_fast]), kernel })
    };
    let fills_device = |kernel: &Kernel, sizes: &mut Sizes| {
        sizes.at_least(kernel.count, FEWEST_LARGE * kernel.threads.map_or(0, |threads| threads.block as i64))
    };
    let large = large(contraction, gpu, symbols).and_then(|mapping| version(mapping, symbols, &fills_device));
    let small = version(small(contraction, gpu, symbols), symbols, &|_, sizes| is_wide_enough(contraction, sizes));
    let in_registers = in_registers.map(|mut special| {
        let sizes = &mut symbols.sizes;
        let has_long_sides = has_long_sides(contraction, sizes);
        let is_deep = sizes.at_least(contraction.inner().extent, SHALLOW);
        let is_staged =
            small.as_ref().map_or(sizes.constant(0), |small| sizes.all([small.condition, has_long_sides, is_deep]));
        let is_left = sizes.apply_constant(Operator::Equal, is_staged, 0);
        special.condition = sizes.all([special.condition, is_left]);
        special
    });
    [large, in_registers, small].into_iter().flatten().collect()
}

pub fn is_wide_enough(contraction: &Contraction, sizes: &mut Sizes) -> SizeId {
    has_sides_of(contraction, SHORTEST_SIDE, sizes)
}

pub fn has_long_sides(contraction: &Contraction, sizes: &mut Sizes) -> SizeId {
    has_sides_of(contraction, SHORT_SIDE, sizes)
}

fn has_sides_of(contraction: &Contraction, least: i64, sizes: &mut Sizes) -> SizeId {
    let are_long = contraction.extents(sizes).map(|extent| sizes.at_least(extent, least));
    sizes.all(are_long)
}

fn split(repeats: usize, threads: usize, vector: usize) -> Split {
    Split { repeats, threads, vector }
}

fn large(contraction: &Contraction, gpu: Gpu, symbols: &Symbols) -> Option<Mapping> {
    let (totals, operands) = contraction.bytes();
    let (widest, factors) = (operands.into_iter().fold(totals, usize::max), factors(contraction, gpu, symbols));
    let is_direct = factors.is_some() && contraction.sides.iter().all(|side| contraction.direct(side).is_some());
    let (splits, depth, min_blocks_per_sm) = match factors {
        // Bits fill few slabs, so the code after the fold takes most of the time, and needs more warps.
        Some(Scalar::U32) if is_direct => ([split(4, 32, 1), split(2, 8, 4)], 16, 3),
        // Tensor cores are so fast that reading shared memory sets the pace, so a warp takes as much as its registers
        // allow.
        Some(factors) if is_direct => ([split(8, 16, 1), split(4, 8, 4)], 64 / factors.bytes(), 2),
        Some(factors) => ([split(4, 16, 2), split(4, 8, 4)], 64 / factors.bytes(), 2),
        None if widest > 8 => return None,
        None if widest == 8 => ([split(2, 16, 4), split(1, 16, 4)], 8, 2),
        None => ([split(2, 16, 4); 2], if contraction.cost <= 3 { 16 } else { 8 }, 2),
    };
    let forced = gpu.forced.filter(|forced| forced.can_stage());
    let splits = forced.map_or(splits, |forced| [forced.second, forced.lanes]);
    let min_blocks_per_sm = forced.map_or(min_blocks_per_sm, |forced| forced.loops.threads as u32);
    let narrowest = contraction.sides.iter().map(|side| side.widest).fold(4, usize::min);
    let staging = Staging {
        axes: [0; 2],
        depth,
        vector: VECTOR_BYTES / narrowest,
        factors,
        is_direct,
        is_stored: true,
        min_blocks_per_sm,
    };
    Some(mapping(contraction, splits, staging))
}

pub fn small(contraction: &Contraction, gpu: Gpu, symbols: &Symbols) -> Mapping {
    let (operands, factors) =
        (contraction.bytes().1.into_iter().fold(4, usize::max), factors(contraction, gpu, symbols));
    let (splits, depth) = match factors {
        Some(factors) => ([split(2, 16, 2), split(2, 8, 4)], 64 / factors.bytes()),
        // Adjacent threads take adjacent columns, so that their stores coalesce without vectors.
        None if is_light(contraction) => ([split(8, 8, 1), split(4, 16, 1)], 16),
        None => ([split(2, 8, 4), split(1, 16, 4)], 1 << (2 * MOST_OPERANDS / operands).min(8).ilog2()),
    };
    let min_blocks_per_sm = if operands > 4 || contraction.bytes().0 > 4 { 3 } else { 4 };
    mapping(
        contraction,
        splits,
        Staging { axes: [0; 2], depth, vector: 1, factors, is_direct: false, is_stored: true, min_blocks_per_sm },
    )
}

/// Whether the operands and the terms leave room for slabs of 16.
fn is_light(contraction: &Contraction) -> bool {
    contraction.bytes().1.iter().all(|&bytes| bytes <= 8) && contraction.cost <= COSTLIEST_TERM / 2
}

/// The tile for a result whose `short` side is 0, the rows, or 1, and the condition that it suits the sizes. Reading the
/// long side sets the pace, so it has no use for tensor cores.
pub fn narrow(contraction: &Contraction, short: usize, gpu: Gpu, symbols: &mut Symbols) -> Option<(Mapping, SizeId)> {
    is_light(contraction).then_some(())?;
    let most = if factors(contraction, gpu, symbols).is_some() { NARROW } else { MOST_NARROW_TILES * NARROW };
    let (sizes, depth) = (&mut symbols.sizes, contraction.inner().extent);
    let extents = contraction.extents(sizes);
    let least_depth = sizes.apply_constant(Operator::SaturatingMul, extents[short], LEAST_DEPTH_PER_ROW);
    let conditions = [
        sizes.at_least(extents[short], 2),
        sizes.apply_constant(Operator::Less, extents[short], most as i64 + 1),
        sizes.at_least(extents[1 - short], BROAD as i64 / 2),
        sizes.at_least(depth, 4 * SHALLOW),
        sizes.apply(Operator::Less, least_depth, depth),
    ];
    let suits = Some(sizes.all(conditions)).filter(|&suits| sizes.as_constant(suits) != Some(0))?;
    // A warp's lanes are 4 rows by 8 columns.
    let splits = match short {
        0 => [split(1, 4, NARROW / 4), split(BROAD / 32, 32, 1)],
        _ => [split(BROAD / 16, 16, 1), split(1, NARROW, 1)],
    };
    let depth = 128 / contraction.bytes().1.into_iter().fold(4, usize::max);
    let staging = Staging {
        axes: [0; 2],
        depth,
        vector: 1,
        factors: None,
        is_direct: false,
        is_stored: true,
        min_blocks_per_sm: 4,
    };
    Some((mapping(contraction, splits, staging), suits))
}

/// A quarter of the small tile, for a result that fits it.
pub fn tiny(contraction: &Contraction, small: &Mapping) -> Option<Mapping> {
    let staging = small.staging.clone().filter(|own| own.factors.is_none() && own.depth >= 8)?;
    Some(mapping(contraction, [split(1, 8, 4), split(1, 16, 2)], staging))
}

/// The mappings of a contraction whose result stays in registers, and of one that takes it as its rows' operands. They
/// have the same rows, and the first's columns are two slabs of the second.
pub fn nested(
    first: &Contraction,
    second: Option<&Contraction>,
    gpu: Gpu,
    symbols: &Symbols,
) -> (Mapping, Option<Mapping>) {
    let mut own = small(first, gpu, symbols);
    let staging = Staging { is_stored: false, ..own.staging.take().expect("a small tile is staged") };
    let Some(factors) = staging.factors else {
        let splits = staging.axes.map(|axis| own.axes[axis].split);
        let second = second
            .map(|second| mapping(second, splits, Staging { depth: 32, min_blocks_per_sm: 3, ..staging.clone() }));
        return (mapping(first, splits, Staging { min_blocks_per_sm: 3, ..staging }), second);
    };
    let (rows, min_blocks_per_sm) = gpu
        .forced
        .filter(|forced| forced.can_stage())
        .map_or((split(2, 32, 2), 2), |forced| (forced.second, forced.loops.threads as u32));
    let staging = Staging { vector: VECTOR_BYTES / factors.bytes(), min_blocks_per_sm, ..staging };
    let second = second.map(|second| {
        let factors = second.factors().filter(|ty| ty.bytes() == 2);
        let plain = [split(rows.span() / (2 * rows.threads), rows.threads / 2, 4), split(1, 16, 4)];
        let vector = VECTOR_BYTES / second.sides[1].widest.min(4);
        let staging = Staging { depth: 32, vector, factors, is_stored: true, ..staging.clone() };
        mapping(second, if factors.is_some() { [rows, split(2, 8, 4)] } else { plain }, staging)
    });
    (mapping(first, [rows, split(2, 8, 4)], staging), second)
}

fn factors(contraction: &Contraction, gpu: Gpu, symbols: &Symbols) -> Option<Scalar> {
    contraction.factors().filter(|&ty| gpu.arch >= TENSOR_CORES && (ty != Scalar::F32 || symbols.fast_math))
}

fn mapping(contraction: &Contraction, splits: [Split; 2], staging: Staging) -> Mapping {
    let (mut mapping, axes) = sides_split(contraction, splits);
    mapping.staging = Some(Staging { axes, ..staging });
    mapping
}

/// The mapping that walks each side as one axis, and the places of those two among its axes.
pub fn sides_split(contraction: &Contraction, splits: [Split; 2]) -> (Mapping, [usize; 2]) {
    let mut mapping = Mapping { has_narrow_sums: true, ..Mapping::plain(contraction.kernel.shape.len()) };
    for (side, split) in contraction.sides.iter().zip(splits).rev() {
        mapping.axes.splice(side.axes.clone(), [Axis { merged: side.axes.clone(), split }]);
    }
    let axes = contraction
        .sides
        .each_ref()
        .map(|side| mapping.axes.partition_point(|axis| axis.merged.start < side.axes.start));
    (mapping, axes)
}
