//! The contractions that take several kernels. A GPU splits a long fold among blocks if the results are few (split-K).
//! A CPU first packs each side's operands into panels, as BLAS does, so that its register tiles read them in order.

use gc_ir::*;

use super::Contraction;
use super::nest::Rewriter;
use crate::choose::contractions::{is_wide_enough, is_worth_staging, narrow, sides_split, small, tiny};
use crate::mapping::{Mapping, Split};
use crate::tile::{Parts, Tiled, panels, staged};
use crate::{Gpu, Replacement, allocate, launch};

/// A fold is split until there are this many blocks, as long as each has `LEAST_SLABS`.
const ENOUGH_BLOCKS: i64 = 528;
const LEAST_SLABS: i64 = 8;
/// A CPU's tile has this many rows of two 32-byte registers, which leaves four registers for the operands.
const PANEL_ROWS: usize = 6;
const PANEL_BYTES: usize = 64;
/// Packing pays only if each operand is used this often, and the fold is this long.
const LEAST_REUSE: i64 = 8;
/// The most operands that a side packs, which can be far more than its input has.
const MOST_PACKED: i64 = 1 << 27;

/// A temporary array for a kernel.
fn temporary(kernel: &Kernel, purpose: &str, ty: Scalar, len: SizeId, symbols: &mut Symbols) -> ArrayId {
    let Array { name, node, .. } = &symbols.arrays[kernel.writes()[0]];
    symbols.add_array(Array { name: format!("{name} {purpose}"), ty, shape: vec![len], node: *node })
}

/// One kernel stores the totals of each part of the fold, and a second folds those in order and does the rest. Narrow
/// tiles run only so, since they are mostly too few to fill the device.
pub fn in_parts(kernel: &Kernel, gpu: Gpu, schedule: &mut Schedule) -> Option<Replacement> {
    let symbols = &mut schedule.symbols;
    let contraction = Contraction::of(kernel, symbols).filter(|own| own.state.is_none() && is_worth_staging(own))?;
    let narrow_tiles = Vec::from_iter((0..2).filter_map(|side| narrow(&contraction, side, gpu, symbols)));
    let (mapping, sizes) = (small(&contraction, gpu, symbols), &mut symbols.sizes);
    let mut count = count_parts(&contraction, &mapping, sizes)?;
    let conditions = [sizes.at_least(count, 2), is_wide_enough(&contraction, sizes)];
    let mut pays = sizes.all(conditions);
    for (narrow, suits) in &narrow_tiles {
        let own = count_parts(&contraction, narrow, sizes)?;
        let own = sizes.apply_constant(Operator::Max, own, 1);
        (count, pays) = (sizes.select(*suits, own, count), sizes.apply(Operator::Max, pays, *suits));
    }
    (sizes.as_constant(pays) != Some(0)).then_some(())?;

    let (types, len) =
        (contraction.inner().folds.iter().flat_map(|fold| fold.monoid.types()), sizes.product(&[count, kernel.count]));
    let parts = Parts { count, totals: types.map(|ty| temporary(kernel, "parts", ty, len, symbols)).collect() };
    let mut first = staged(&contraction, &mapping, Some(&parts), symbols)?;
    let tiny = tiny(&contraction, &mapping).map(|tiny| {
        let [own, small] = [&tiny, &mapping].map(|own| count_tiles(&contraction, own, &mut symbols.sizes));
        (tiny, symbols.sizes.apply(Operator::Equal, own, small))
    });
    for (mapping, suits) in narrow_tiles.into_iter().chain(tiny) {
        if let Some(Tiled { kernel, condition, .. }) = staged(&contraction, &mapping, Some(&parts), symbols) {
            let condition = symbols.sizes.all([condition, suits]);
            first.kernel.specialisations.push(Specialisation { condition, kernel });
        }
    }
    let second = folding_parts(kernel, &contraction, &parts, &mut symbols.sizes);
    let (condition, mut steps) = (symbols.sizes.all([pays, first.condition]), Vec::new());
    steps.extend(parts.totals.iter().map(|&array| allocate(array, symbols)));
    steps.extend([first.kernel, second].map(|kernel| launch(schedule, kernel)));
    Some(Replacement { condition, steps })
}

fn count_tiles(contraction: &Contraction, mapping: &Mapping, sizes: &mut Sizes) -> SizeId {
    let tiles = mapping.tiles(&contraction.kernel.shape, sizes);
    sizes.product(&tiles)
}

/// How many parts fill the device, as far as the fold is long enough. It may be 0.
fn count_parts(contraction: &Contraction, mapping: &Mapping, sizes: &mut Sizes) -> Option<SizeId> {
    let (tiles, enough) = (count_tiles(contraction, mapping, sizes), sizes.constant(ENOUGH_BLOCKS));
    let slabs = sizes.apply_constant(Operator::Div, contraction.inner().extent, mapping.staging.as_ref()?.depth as i64);
    let limits = [sizes.apply(Operator::Div, enough, tiles), sizes.apply_constant(Operator::Div, slabs, LEAST_SLABS)];
    Some(sizes.apply(Operator::Min, limits[0], limits[1]))
}

/// The kernel, with the totals of the parts in place of its fold's terms.
fn folding_parts(kernel: &Kernel, contraction: &Contraction, parts: &Parts, sizes: &mut Sizes) -> Kernel {
    let (mut rewriter, mut statements, inner) = (Rewriter::new(kernel, sizes), Vec::new(), contraction.inner());
    let part = rewriter.new_index();
    let position = rewriter.position(part, [(kernel.position(), kernel.count)], &mut statements);
    let leaves = inner.folds.iter().flat_map(|fold| fold.monoid.types()).zip(&parts.totals);
    let results =
        leaves.map(|(ty, &array)| rewriter.define(ty, Op::Load(array, Some(position)), &mut statements)).collect();
    let fold = Inner {
        extent: parts.count,
        position: part,
        body: Block { statements, results },
        contiguous: false,
        ..inner.clone()
    };
    let mut kernel = Kernel { name: format!("{}_of_parts", kernel.name), unrolling: Unrolling::None, ..kernel.clone() };
    (kernel.function.types, kernel.function.body.statements[contraction.place]) =
        (rewriter.finish().0, Statement::Inner(Box::new(fold)));
    kernel.function.prune();
    kernel
}

/// A kernel for each side that packs its operands, and one that folds them in register tiles.
pub fn in_panels(kernel: &Kernel, schedule: &mut Schedule) -> Option<Replacement> {
    let symbols = &mut schedule.symbols;
    let contraction = Contraction::of(kernel, symbols).filter(is_worth_staging)?;
    let (totals, operands) = contraction.bytes();
    (operands.iter().all(|&bytes| bytes <= 8)).then_some(())?;
    let spans = [PANEL_ROWS, PANEL_BYTES / operands.into_iter().fold(totals, usize::max)];
    let (mut mapping, axes) = sides_split(&contraction, spans.map(Split::repeats));
    (mapping.loops, mapping.is_wide) = (Split::repeats(2), true);

    let (sizes, depth) = (&mut symbols.sizes, contraction.inner().extent);
    let tiles = mapping.tiles(&kernel.shape, sizes);
    let mut conditions = contraction
        .extents(sizes)
        .into_iter()
        .chain([depth])
        .map(|own| sizes.at_least(own, LEAST_REUSE))
        .collect::<Vec<_>>();
    let packed = [0, 1].map(|side| {
        let sizes = &mut symbols.sizes;
        let mut shape = tiles.clone();
        shape[axes[1 - side]] = sizes.constant(spans[side] as i64);
        let len = sizes.product(&[shape, vec![depth]].concat());
        conditions.push(sizes.apply_constant(Operator::Less, len, MOST_PACKED));
        let types = contraction.sides[side].operands.iter().map(|&var| contraction.kernel.function.types[var]);
        types.map(|ty| temporary(kernel, ["rows", "columns"][side], ty, len, symbols)).collect::<Vec<_>>()
    });
    let tiled = panels(&contraction, &mapping, axes, &packed, symbols)?;
    let condition = symbols.sizes.all(conditions.into_iter().chain(tiled.iter().map(|own| own.condition)));
    let mut steps: Vec<_> = packed.concat().into_iter().map(|array| allocate(array, symbols)).collect();
    steps.extend(tiled.map(|own| launch(schedule, own.kernel)));
    Some(Replacement { condition, steps })
}
