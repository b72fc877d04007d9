//! The variants of a kernel whose threads share inner spaces, and the sizes of each.

use gc_ir::{Block, Drift, Drifts, Function, Inner, Kernel, Op, Sizes, Statement};

use super::{Body, Layout, MOST_CODE};
use crate::frame::Blocks;
use crate::gpu::tile::Stream;
use crate::side_by_side::VECTOR as NEIGHBOURS;

/// The leaves of running totals that a thread keeps for several elements.
const MOST_TOTALS: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rows {
    /// One tile and at most a warp hold a whole inner space, of several elements at once.
    Short,
    /// One tile holds a whole inner space, so what two of them both compute is computed once.
    Resident,
    /// For elements that load across their inner spaces: a group takes a vector of them.
    Neighbours,
    /// For extents that are whole vectors.
    Vectors,
    /// Single items, of long rows that are read again.
    Long,
    Items,
}

impl Rows {
    pub const BY_PREFERENCE: [Self; 6] =
        [Self::Short, Self::Resident, Self::Neighbours, Self::Vectors, Self::Long, Self::Items];

    pub fn is_one_tile(self) -> bool {
        matches!(self, Self::Short | Self::Resident)
    }
}

/// A kernel's long inner spaces, and what decides its variants.
pub struct Spaces<'a> {
    kernel: &'a Kernel,
    pub inners: Vec<&'a Inner>,
    pub contiguous: bool,
    pub scans: bool,
    /// Whether they all walk one row. The fewer rows are under way, the more of them a cache still has.
    pub rereads: bool,
    /// The items in a vector of their streams, if they are loaded so.
    pub vector: Option<usize>,
    /// The positions that neighbours take at once, if they gain from running side by side.
    neighbour_rows: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct GroupTuning {
    pub blocks: Blocks,
    pub layout: Layout,
    /// How many a group takes at once.
    pub elements: usize,
    /// The rows whose loads are issued together.
    pub rows_at_once: usize,
}

impl<'a> Spaces<'a> {
    pub fn new(kernel: &'a Kernel, inners: Vec<&'a Inner>, sizes: &Sizes) -> Self {
        let contiguous = inners.iter().any(|inner| inner.contiguous);
        let scans = inners.iter().any(|inner| inner.scans());
        let is_same_row = |inner: &&Inner| inner.contiguous && inner.extent == inners[0].extent;
        let rereads = !scans && inners.len() > 1 && inners.iter().all(is_same_row);
        let is_across = !contiguous && !scans && most_elements(&inners) >= NEIGHBOURS && loads_across(kernel, &inners);
        let neighbour_rows = is_across.then(|| neighbour_rows(kernel, &inners, sizes)).flatten();
        let streams = inners.iter().flat_map(|inner| inner.body.ops()).any(|op| matches!(op, Op::Stream { .. }));
        let has_vectors = streams && neighbour_rows.is_none() && (contiguous || !scans);
        let vector = inners.iter().map(|inner| Body::of(&kernel.function, &inner.body).vector).min();
        let vector = vector.filter(|&vector| has_vectors && vector > 1);
        Self { kernel, inners, contiguous, scans, rereads, vector, neighbour_rows }
    }

    /// `None` if the kernel has no use for such a variant.
    pub fn tuning(&self, rows: Rows) -> Option<GroupTuning> {
        let (function, &Self { contiguous, scans, rereads, .. }) = (&self.kernel.function, self);
        let body = |inner: &&Inner| {
            let body = Body::of(function, &inner.body);
            // A long row's weights take registers as its items do, and it has few to spare.
            let cached = if inner.contiguous && rows != Rows::Long { bytes_in_every_row(function, inner) } else { 0 };
            Body { loaded_bytes: body.loaded_bytes - cached, ..body }
        };
        let bodies: Vec<_> = self.inners.iter().map(body).collect();
        let least = |measure: &dyn Fn(&Body) -> usize| bodies.iter().map(measure).min().unwrap_or(1);
        let vector = if matches!(rows, Rows::Vectors | Rows::Resident) { self.vector? } else { 1 };
        let loading = |bytes: usize| least(&|body| bytes / body.loaded_bytes.max(4)).max(vector);
        let unrolled = |items: usize, elements: usize| {
            let most_items = least(&|body| body.most_items);
            let elements = elements.min(most_items).min(most_elements(&self.inners)).max(1);
            (Layout::of(items.min(most_items / elements), vector), elements)
        };
        let (threads, together, (layout, elements)) = match rows {
            Rows::Short if contiguous && !scans && !rereads => (256, 0, unrolled(loading(32), 2)),
            Rows::Resident if rereads => (256, 4, unrolled(loading(64), 1)),
            Rows::Neighbours => (256, self.neighbours_together(), (Layout::of(self.neighbour_rows?, 1), NEIGHBOURS)),
            Rows::Vectors | Rows::Long if rereads => (1024, 1, unrolled(loading(64), 1)),
            Rows::Vectors | Rows::Items if scans => (256, 3, unrolled(loading(64), 1)),
            Rows::Vectors if contiguous => (256, 0, unrolled(loading(64), 1)),
            // Elements that take one inner space together share its loads.
            Rows::Vectors => (256, 2, unrolled(16, 4)),
            Rows::Items if contiguous => (256, 0, unrolled(loading(32), 1)),
            Rows::Items => (256, 5, unrolled(loading(32), 1)),
            Rows::Short | Rows::Resident | Rows::Long => return None,
        };
        let rows_at_once = loading(64).div_ceil(layout.vector);
        Some(GroupTuning { blocks: Blocks { threads, together }, layout, elements, rows_at_once })
    }

    /// A short space within keeps each neighbour's loads in registers. A sliding window has few loads to keep.
    fn neighbours_together(&self) -> u32 {
        let across = Drifts::across(self.kernel);
        let slides = |inner: &&Inner| {
            let along = Drifts::of(&inner.body, &[inner.position]);
            inner.body.gathers().into_iter().all(|at| (along.get(at), across.get(at)) == (Drift::Next, Drift::Next))
        };
        if self.inners.iter().any(|inner| inner.body.loops()) {
            2
        } else if self.inners.iter().all(slides) {
            4
        } else {
            3
        }
    }
}

fn most_elements(inners: &[&Inner]) -> usize {
    MOST_TOTALS / inners.iter().map(|inner| inner.results.len()).sum::<usize>().max(1)
}

/// Whether neighbouring elements load the same places or neighbouring ones, under the same conditions, and not only by
/// their spaces' own streams.
fn loads_across(kernel: &Kernel, inners: &[&Inner]) -> bool {
    let (across, mut gains, mut strays) = (Drifts::across(kernel), false, false);
    for inner in inners {
        let along = Drifts::of(&inner.body, &[inner.position]);
        for statement in inner.body.nested() {
            match *statement {
                Statement::Let(var, Op::Load(_, Some(place)) | Op::Stream { start: place, .. }) => {
                    gains |= along.get(place) != Drift::Same;
                    strays |= along.get(var) != Drift::Same && across.get(place) == Drift::Other;
                }
                Statement::If { condition, ref then, .. } => {
                    strays |= across.get(condition) != Drift::Same && !then.gathers().is_empty();
                }
                _ => {}
            }
        }
    }
    gains && !strays && !kernel.shape.is_empty()
}

/// As many as their code has room for, if any.
fn neighbour_rows(kernel: &Kernel, inners: &[&Inner], sizes: &Sizes) -> Option<usize> {
    let sends = kernel.function.body.any(|statement| matches!(statement, Statement::Inner(inner) if inner.has_sinks()));
    let cost = inners.iter().map(|inner| straight_cost(&inner.body, &kernel.function, sizes)).sum::<Option<u64>>()?;
    let rows = (MOST_CODE / (NEIGHBOURS * cost.max(1) as usize)).min(8);
    (!sends).then_some(1 << rows.checked_ilog2()?)
}

/// With its short inner spaces unrolled, if it has no other loops.
fn straight_cost(block: &Block, function: &Function, sizes: &Sizes) -> Option<u64> {
    let repeats = |statement: &Statement| match statement {
        Statement::Inner(inner) if Inner::is_short(inner.extent, sizes) => {
            Some(straight_cost(&inner.body, function, sizes)? * sizes.as_constant(inner.extent)?.max(0) as u64)
        }
        Statement::Inner(_) | Statement::Loop { .. } => None,
        _ => (!statement.blocks().iter().any(|block| block.loops())).then_some(0),
    };
    Some(block.cost(&function.types) + block.statements.iter().map(repeats).sum::<Option<u64>>()?)
}

/// What an item loads that is the same in every row, as weights are. It comes from the cache, and is not kept.
fn bytes_in_every_row(function: &Function, inner: &Inner) -> usize {
    let is_same =
        |stream: &Stream| stream.shift == 0 && matches!(function.definition(stream.start), Some(Op::Const(_)));
    let streams = inner.body.statements.iter().filter_map(Stream::of);
    streams.filter(is_same).map(|stream| function.types[stream.var].bytes()).sum()
}
