//! The mappings that take a kernel's elements in row-major order, whatever its axes. They suit code that reads its
//! arrays at its own position, and they take any sizes.

use gc_ir::{Body, Kernel, Layout, Op, Sizes, Specialisation, Symbols, Threads, Unrolling, WARP};
use itertools::Itertools;

use super::Proposal;
use crate::Gpu;
use crate::mapping::{Axis, BLOCK, Mapping, Split};

/// The bytes that a thread loads at once, so that the device has enough in flight.
const BYTES: usize = 32;
/// A whole fold runs only one wave of blocks, so its threads load more. Its blocks are larger, and leave fewer totals.
const FOLDED_BYTES: usize = 128;
const MOST_FOLDED: usize = 16;
const FOLDING_BLOCK: usize = 512;
/// A map with this many instructions for each byte that it loads is costly: it computes about as long as it waits. More
/// items then overlap their arithmetic, and smaller blocks leave fewer of a multiprocessor's registers unused.
const COST_PER_BYTE: u64 = 8;
const COSTLY_ITEMS: usize = 8;
const COSTLY_BLOCK: usize = 128;
/// Each load takes a register, however narrow its type.
const MOST_LOADS: usize = 128;
/// The most elements of a thread in a kernel that is not tiled.
const MOST_ELEMENTS: usize = 4;

/// The kernel's flat tiles. The last needs no aligned sizes. If the kernel `lacks_aligned` versions, a tile for aligned
/// sizes comes before it, provided that this joins more loads.
pub fn versions(kernel: &Kernel, gpu: Gpu, lacks_aligned: bool, symbols: &mut Symbols) -> Vec<Specialisation> {
    let Some(mapping) = vectors(kernel, gpu) else { return Vec::new() };
    let aligned = lacks_aligned.then(|| Proposal::from(mapping.clone()).specialise(kernel, symbols)).flatten();
    if aligned.as_ref().is_some_and(|own| symbols.sizes.as_constant(own.condition) == Some(1)) {
        return Vec::from_iter(aligned);
    }
    let unaligned = Proposal::from(Mapping { is_aligned: false, ..mapping }).specialise(kernel, symbols);
    aligned.into_iter().chain(unaligned).dedup_by(|a, b| a.kernel.function == b.kernel.function).collect()
}

/// Each warp takes a few rows of vectors. `None` if the code is too long to unroll.
fn vectors(kernel: &Kernel, gpu: Gpu) -> Option<Mapping> {
    let (function, body) = (&kernel.function, Body::of(&kernel.function, &kernel.function.body));
    let loads = function.body.ops().into_iter().filter(|op| matches!(op, Op::ContiguousLoad { .. })).count();
    let loaded = body.loaded_bytes.max(4);
    let is_costly = !kernel.folds() && function.cost() >= COST_PER_BYTE * loaded as u64;
    let items = if kernel.folds() { (FOLDED_BYTES / loaded).min(MOST_FOLDED) } else { BYTES / loaded };
    let items = items.max(body.vector).max(if is_costly { COSTLY_ITEMS } else { 1 });
    let items = items.min(body.most_items).min(gpu.most_items).min(MOST_LOADS / loads.max(1));
    let Layout { rows, vector } = Layout::of(items, body.vector);
    let split = gpu.forced.map_or(Split { repeats: rows, threads: WARP, vector }, |forced| forced.lanes);
    let axes = vec![Axis { merged: 0..kernel.shape.len(), split }];
    let mapping = Mapping {
        block: if is_costly { COSTLY_BLOCK } else { block(kernel) },
        axes,
        has_tail: true,
        is_wide: true,
        ..Mapping::plain(0)
    };
    (split.items() > 1).then_some(mapping)
}

/// For the kernel as fusion wrote it: adjacent threads take adjacent elements.
pub fn scalars(kernel: &Kernel, gpu: Gpu, sizes: &mut Sizes) -> Threads {
    let body = Body::of(&kernel.function, &kernel.function.body);
    let elements = (BYTES / body.loaded_bytes.max(4)).min(body.most_items).min(gpu.most_items).clamp(1, MOST_ELEMENTS);
    match kernel.unrolling {
        _ if kernel.shape.is_empty() => Threads::single(WARP, 0, sizes),
        Unrolling::None => Threads::single(block(kernel), 0, sizes),
        _ => Threads { elements, ..Threads::single(block(kernel), 0, sizes) },
    }
}

fn block(kernel: &Kernel) -> usize {
    if kernel.folds() { FOLDING_BLOCK } else { BLOCK }
}
