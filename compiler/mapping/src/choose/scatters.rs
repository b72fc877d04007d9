//! The versions of a kernel whose scatters send adjacent elements to adjacent positions, as they do with whole rows or
//! with the points around a datum. A warp's atomics then coalesce, and so go straight to the result, which beats both
//! bins in shared memory and a radix partition. From `sm_90` on, whole rows of `f32` are added in vectors.

use gc_ir::*;

use super::Proposal;
use crate::mapping::{Axis, Mapping, Split};
use crate::{Gpu, is_dense_but_for};

/// A result up to this long is combined in shared memory, whatever the order of its positions.
const MOST_BINS: i64 = 1 << 13;
/// Shorter rows coalesce too little.
const SHORTEST_ROW: i64 = 4;
/// The rows of one thread, whose loads are in flight together.
const ROWS: usize = 2;
/// An element with more instructions than this hides its loads by itself, and more rows would only cost registers.
const CHEAP_ELEMENT: u64 = 64;

/// The first architecture with vector reductions.
const VECTOR_REDUCTIONS: u32 = 90;
/// The L2 cache's adders set the pace, so longer vectors are no faster.
const VECTOR: usize = 2;

/// The tiled versions that there can be, and then one that takes any number of rows.
pub fn versions(kernel: &Kernel, gpu: Gpu, symbols: &mut Symbols) -> Vec<Specialisation> {
    // A row is the last axis, with any short ones before it.
    let is_short = |axis: &usize| Inner::is_short(kernel.shape[*axis], &symbols.sizes);
    let first = (1..kernel.shape.len()).rev().take_while(is_short).last().unwrap_or(kernel.shape.len().max(1) - 1);
    let Some(direct) = direct(kernel, first, &mut symbols.sizes) else { return Vec::new() };
    let is_direct = |sink: &Sink| matches!(sink, Sink::Scatter { combiner: Some(_), low_contention: true, .. });
    let is_tiled =
        is_dense_but_for(&direct.kernel, symbols, is_direct) && kernel.long_inners(&symbols.sizes).is_empty();

    let rows = if kernel.function.cost() > CHEAP_ELEMENT { 1 } else { ROWS };
    let mut mapping = Mapping { is_wide: true, ..Mapping::plain(kernel.shape.len()) };
    mapping.axes.splice(..first, [Axis { merged: 0..first, split: Split::repeats(rows) }]);
    let has_vectors = gpu.arch >= VECTOR_REDUCTIONS && kernel.sinks().iter().all(|sink| adds_in_vectors(sink, symbols));
    let vectors = has_vectors.then(|| mapping.with(mapping.axes.len() - 1, Split::vector(VECTOR)));
    let mappings = vectors.into_iter().chain([mapping]).filter(|_| is_tiled);
    let specialise = |mapping| {
        let own = Proposal::from(mapping).specialise(&direct.kernel, symbols)?;
        let description = format!("{}, {}", own.kernel.description, direct.kernel.description);
        let kernel = Kernel { description, streamed: direct.kernel.streamed.clone(), ..own.kernel };
        Some(Specialisation { condition: symbols.sizes.all([direct.condition, own.condition]), kernel })
    };
    let mut versions: Vec<_> = mappings.filter_map(specialise).collect();
    versions.push(direct);
    versions
}

/// False for a scatter with a combiner, unless it is a plain sum of one `f32`.
fn adds_in_vectors(sink: &Sink, symbols: &Symbols) -> bool {
    let Sink::Scatter { arrays, combiner: Some(combiner), .. } = sink else { return true };
    combiner.function.operators() == Some(vec![Binary::Add]) && symbols.arrays[arrays[0]].ty == Scalar::F32
}

/// The kernel with its scatters sent straight to their results, if all of them coalesce along its last axis. Its rows
/// start at axis `first`.
fn direct(kernel: &Kernel, first: usize, sizes: &mut Sizes) -> Option<Specialisation> {
    let (&last, &along) = kernel.shape.get(1..)?.last().zip(kernel.indices().last())?;
    let accesses = Accesses::of_kernel(kernel, sizes);
    let (mut direct, mut conditions, whole_row) = (kernel.clone(), Vec::new(), sizes.product(&kernel.shape[first..]));
    for statement in &mut direct.function.body.statements {
        if let Statement::Sink { values, sink, .. } = statement
            && let Sink::Scatter { len, combiner: Some(combiner), low_contention, row, .. } = &mut **sink
        {
            let position = accesses.form(accesses.if_valid(values[0]));
            (combiner.function.operators().is_some() && accesses.mostly_steps(&position, along)).then_some(())?;
            (*low_contention, *row) = (true, Some(last).filter(|_| accesses.stride(&position, along) != Stride::Other));
            conditions.extend([sizes.at_least(*len, MOST_BINS + 1), sizes.at_least(whole_row, SHORTEST_ROW)]);
        }
    }
    (direct.name, direct.unrolling) = (format!("{}_rows", kernel.name), Unrolling::Scalars);
    (direct.description, direct.streamed) = ("straight to the result".into(), streamed(kernel, &accesses));
    (!conditions.is_empty() && !kernel.looks_back())
        .then(|| Specialisation { condition: sizes.all(conditions), kernel: direct })
}

/// The arrays that a kernel reads only in order.
fn streamed(kernel: &Kernel, accesses: &Accesses) -> Vec<ArrayId> {
    let in_order = |load: &&Load| {
        load.position.vars().all(|var| kernel.indices().contains(&var))
            && accesses.stride(&load.position, kernel.indices()[0]) != Stride::Zero
    };
    let loads = accesses.loads(&kernel.function.body.statements);
    let mut arrays = kernel.reads();
    arrays.retain(|&array| loads.iter().filter(|load| load.array == array).all(in_order));
    arrays
}
