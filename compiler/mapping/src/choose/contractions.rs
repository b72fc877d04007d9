//! The mappings that stage a contraction's operands in shared memory: a large tile for aligned sizes, and a narrower
//! one for any.

use gc_ir::{Inner, Kernel, Scalar, Symbols, Var};

use super::Proposal;
use crate::contraction::{Contraction, Side};
use crate::mapping::{Axis, Mapping, Split, Staging};

/// The first architecture with `mma.sync.m16n8k16`.
const TENSOR_CORES: u32 = 80;
/// A term that costs more than this takes so long that its loads do not matter.
const COSTLIEST_TERM: u64 = 12;
/// The bytes of an item's totals, and of each side's operands, that the registers have room for.
const MOST_BYTES: usize = 8;

pub fn proposals(kernel: &Kernel, inner: &Inner, arch: u32, symbols: &Symbols) -> Option<Vec<Proposal>> {
    let contraction = Contraction::of(kernel, inner, symbols)?;
    let types = &kernel.function.types;
    let bytes = |vars: &[Var]| vars.iter().map(|&var| types[var].bytes().max(4)).sum::<usize>();
    let operands = contraction.sides.each_ref().map(|side| bytes(&side.operands));
    let widest = operands.into_iter().fold(bytes(&inner.body.results), usize::max);
    let cost = contraction.cost + inner.folds.iter().map(|fold| fold.monoid.combine.cost()).sum::<u64>();
    let is_flag = |side: &Side| side.operands.iter().any(|&var| types[var] == Scalar::Bool);
    if widest > MOST_BYTES || cost > COSTLIEST_TERM || operands.contains(&0) || contraction.sides.iter().any(is_flag) {
        return None;
    }

    let halves = contraction.halves(inner, types).filter(|_| arch >= TENSOR_CORES);
    let (rows, depth) = match halves {
        Some(_) => (Split { repeats: 4, threads: 16, vector: 2 }, 32),
        None => (Split { repeats: 2, threads: 16, vector: 4 }, if widest == 4 && cost <= 3 { 16 } else { 8 }),
    };
    let proposal = |is_aligned, repeats, least_blocks: i64| {
        let mut mapping = Mapping { has_narrow_sums: true, ..Mapping::plain(kernel.shape.len()) };
        for (side, split) in contraction.sides.iter().zip([rows, Split { repeats, threads: 16, vector: 4 }]).rev() {
            mapping.axes.splice(side.axes.clone(), [Axis { merged: side.axes.clone(), split }]);
        }
        let axes = [0, 1]
            .map(|side| mapping.axes.partition_point(|axis| axis.merged.start < contraction.sides[side].axes.start));
        mapping.staging = Some(Staging { contraction: contraction.clone(), axes, depth, is_aligned, halves });
        Proposal { least_threads: least_blocks * Kernel::BLOCK as i64, ..mapping.into() }
    };
    // With fewer blocks, a smaller tile or a fold that is split among blocks is faster.
    let [many, few] = if halves.is_some() { [64, 1] } else { [128, 16] };
    Some(vec![proposal(true, if widest == 4 { 2 } else { 1 }, many), proposal(false, 1, few)])
}
