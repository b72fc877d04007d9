//! The sizes of blocks and tiles, as pure functions of a kernel. The figures were measured on an H100 and an H200.

use std::collections::BTreeSet;

use gc_ir::{Block, Function, Inner, Kernel, Op, Prefix, Scalar, Sink, Sizes, Statement, Symbols, Var};

use super::columns;
use super::lookback::LEVELS;
use super::picked::Picked;
use super::scatter::Rooms;
use super::tile::Stream;
use super::warp::LANES;
use crate::body::unrolled_cost;
use crate::frame::Blocks;
use crate::phases::{Phase, phases};
use crate::side_by_side::VECTOR as NEIGHBOURS;

/// One access moves at most this much.
const VECTOR_BYTES: usize = 16;
/// Unrolling stops at about this many instructions.
pub const MOST_CODE: usize = 3072;
/// The leaves of running totals that a thread keeps for several elements.
const MOST_TOTALS: usize = 12;

#[derive(Clone, Copy)]
pub struct Tuning {
    pub blocks: Blocks,
    pub layout: Layout,
}

/// A thread holds `rows` vectors of `vector` neighbouring items.
#[derive(Clone, Copy)]
pub struct Layout {
    pub rows: usize,
    pub vector: usize,
}

impl Layout {
    pub fn items(self) -> usize {
        self.rows * self.vector
    }

    /// Up to `items`, in vectors of up to `vector`, which is a power of two.
    fn of(items: usize, vector: usize) -> Self {
        let vector = vector.min(1 << items.max(1).ilog2());
        Self { rows: (items / vector).max(1), vector }
    }
}

/// Unrolling is most of the time that a build takes, so a program of hundreds of kernels gets less of it, and then none.
pub fn most_items_in(kernels: &[Kernel]) -> usize {
    let work: usize = kernels.iter().map(|kernel| 1 + 4 * (phases(&kernel.function).len() - 1)).sum();
    ((1 << 20) / work.max(1).pow(2)).max(1)
}

/// Whether a kernel streams a column that may be packed.
pub fn scans_table(kernel: &Kernel, symbols: &Symbols) -> bool {
    kernel.function.body.statements.iter().filter_map(Stream::of).any(|stream| symbols.is_packable(stream.array))
}

impl Tuning {
    pub fn within(self, most_items: usize) -> Self {
        Self { layout: Layout::of(self.layout.items().min(most_items), self.layout.vector), ..self }
    }

    pub fn tiled(kernel: &Kernel, symbols: &Symbols, arch: u32) -> Self {
        let (function, sinks) = (&kernel.function, kernel.sinks());
        let mut body = Body::of(function, &function.body);
        let scans_table = scans_table(kernel, symbols);
        if scans_table {
            body.vector = columns::VECTOR;
        }
        let least_items = if kernel.looks_back() {
            2 * columns::VECTOR
        } else if scans_table {
            columns::VECTOR
        } else {
            1
        };
        body.most_items = body.most_items.max(body.items_if_few_loop.min(least_items));
        // A thread loads so many bytes at a time, or at least one vector.
        let loading = |threads, bytes: usize, vector| Self {
            blocks: Blocks { threads, together: 0 },
            layout: Layout::of((bytes / body.loaded_bytes.max(4)).max(body.vector).min(body.most_items), vector),
        };
        if kernel.shape.is_empty() {
            loading(LANES as u32, 0, 1).within(1)
        } else if kernel.looks_back() {
            Self::ordered(function, &body, arch)
        } else if kernel.folds_in_order() {
            // Each row costs a warp's fold, so there is one, and long.
            loading(256, 128, 16).within(16)
        } else if scans_table {
            // Registers are set aside for the columns' full width, but far fewer bytes are under way.
            let threads = Rooms::threads(kernel, symbols).map_or(256, |threads| threads.min(256));
            loading(threads, 256, body.vector).within(2 * body.vector)
        } else if let Some(threads) = Rooms::threads(kernel, symbols) {
            loading(threads, 32, body.vector)
        } else if sinks.iter().any(|sink| matches!(sink, Sink::Fold { .. })) {
            // Each of so many threads has 128 registers, and each neighbour of a stencil takes one, however narrow.
            let streams = function.body.statements.iter().filter_map(Stream::of).count();
            loading(512, 64, body.vector).within(128 / streams.max(1))
        } else {
            loading(256, 32, body.vector)
        }
    }

    /// Few threads with many items: the fewer the tiles, the less time goes to waiting for them.
    fn ordered(function: &Function, body: &Body, arch: u32) -> Self {
        let threads = LEVELS * LANES;
        // Each row costs a warp's scan, so those of wide values have longer vectors, at some cost to their accesses.
        let words =
            |prefix: &Prefix| prefix.values.iter().map(|&var| function.types[var].bytes().div_ceil(4)).sum::<usize>();
        let is_wide = phases(function).iter().filter_map(|phase| phase.prefix).any(|prefix| words(prefix) > 1);
        let (register_bytes, vector) = if is_wide { (384, (2 * body.vector).min(16)) } else { (448, body.vector) };
        let stage_bytes = if arch >= 80 { 64 << 10 } else { 32 << 10 };
        let (together, items) = match Picked::of(&phases(function)) {
            // Its items wait in shared memory, which four blocks must share.
            Some(picked) => {
                let fitting = stage_bytes * 7 / 8 / threads / picked.item_bytes(function, vector);
                (4, fitting.min(384 / body.loaded_bytes.max(4)))
            }
            None => {
                let in_registers = register_bytes / bytes_held(function).max(body.loaded_bytes).max(4);
                (3, in_registers.min(stage_bytes / threads / staged_bytes(function).max(1)))
            }
        };
        let layout = Layout::of(items.min(body.most_items), vector);
        Self { blocks: Blocks { threads: threads as u32, together }, layout }
    }

    /// For a kernel that sorts its tiles in a `stage` of so many bytes, and writes out `staged` bytes of each item. That
    /// must not be much more than it loads. A tile has a power of two of items.
    pub fn partitioned(kernel: &Kernel, staged: usize, stage: usize) -> Option<Self> {
        let (body, threads) = (Body::of(&kernel.function, &kernel.function.body), 512);
        let items = (stage / threads).checked_div(staged)?.min(128 / body.loaded_bytes.max(4)).min(body.most_items);
        let layout = Layout::of(1 << items.checked_ilog2()?, body.vector);
        (staged <= 2 * body.loaded_bytes)
            .then_some(Self { blocks: Blocks { threads: threads as u32, together: 2 }, layout })
    }
}

/// The variants of a kernel whose threads share inner spaces.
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

#[derive(Clone, Copy)]
pub struct GroupTuning {
    pub blocks: Blocks,
    pub layout: Layout,
    /// How many a group takes at once.
    pub elements: usize,
    /// The rows whose loads are issued together.
    pub rows_at_once: usize,
    /// The vector of the kernel's variant for whole ones, if it has that.
    pub whole_vector: Option<usize>,
    /// Whether it reads its rows again. The fewer are under way, the more of them a cache still has.
    pub rereads: bool,
}

impl GroupTuning {
    /// `None` if the kernel has no use for such a variant.
    pub fn of(kernel: &Kernel, inners: &[&Inner], rows: Rows, symbols: &Symbols) -> Option<Self> {
        let function = &kernel.function;
        let body = |inner: &&Inner| {
            let body = Body::of(function, &inner.body);
            let cached = if inner.contiguous { bytes_in_every_row(function, inner) } else { 0 };
            Body { loaded_bytes: body.loaded_bytes - cached, ..body }
        };
        let bodies: Vec<_> = inners.iter().map(body).collect();
        let least = |measure: &dyn Fn(&Body) -> usize| bodies.iter().map(measure).min().unwrap_or(1);
        let (contiguous, scans) =
            (inners.iter().any(|inner| inner.contiguous), inners.iter().any(|inner| inner.scans()));
        let is_same_row = |inner: &&Inner| inner.contiguous && inner.extent == inners[0].extent;
        let rereads = !scans && inners.len() > 1 && inners.iter().all(is_same_row);
        let leaves: usize = inners.iter().map(|inner| inner.results.len()).sum();
        let most_elements = MOST_TOTALS / leaves.max(1);
        let is_across = !contiguous && !scans && most_elements >= NEIGHBOURS;
        let neighbours = is_across.then(|| rows_of_neighbours(kernel, inners, &symbols.sizes)).flatten();
        let has_streams = inners.iter().any(|inner| inner.body.ops().iter().any(|op| matches!(op, Op::Stream { .. })));
        let has_vectors = has_streams && neighbours.is_none() && (contiguous || !scans);
        let whole_vector = Some(least(&|body| body.vector)).filter(|&vector| has_vectors && vector > 1);

        let vector = if matches!(rows, Rows::Vectors | Rows::Resident) { whole_vector? } else { 1 };
        let loading = |bytes: usize| least(&|body| bytes / body.loaded_bytes.max(4)).max(vector);
        let (threads, together, items, elements) = match rows {
            Rows::Short if contiguous && !scans && !rereads => (256, 0, loading(32), 2),
            Rows::Resident if rereads => (256, 4, loading(64), 1),
            Rows::Neighbours => (256, 2, neighbours? * NEIGHBOURS, NEIGHBOURS),
            Rows::Vectors | Rows::Long if rereads => (1024, 1, loading(64), 1),
            Rows::Vectors | Rows::Items if scans => (256, 3, loading(64), 1),
            Rows::Vectors if contiguous => (256, 0, loading(64), 1),
            // Elements that take one inner space together share its loads.
            Rows::Vectors => (256, 2, 16, 4),
            Rows::Items if contiguous => (256, 0, loading(32), 1),
            Rows::Items => (256, 5, loading(32), 1),
            Rows::Short | Rows::Resident | Rows::Long => return None,
        };
        let (layout, elements) = if rows == Rows::Neighbours {
            (Layout::of(items / elements, 1), elements)
        } else {
            let most_items = least(&|body| body.most_items);
            let elements = elements.min(most_items).min(most_elements).max(1);
            (Layout::of(items.min(most_items / elements), vector), elements)
        };
        let rows_at_once = loading(64).div_ceil(layout.vector);
        Some(Self { blocks: Blocks { threads, together }, layout, elements, rows_at_once, whole_vector, rereads })
    }
}

/// The positions that neighbours take at once, if they gain from running side by side and their code is small enough.
fn rows_of_neighbours(kernel: &Kernel, inners: &[&Inner], sizes: &Sizes) -> Option<usize> {
    let sends = kernel.function.body.any(|statement| matches!(statement, Statement::Inner(inner) if inner.has_sinks()));
    let gathers = inners.iter().any(|inner| gathers(inner));
    let cost: u64 =
        inners.iter().map(|inner| straight_cost(&inner.body, &kernel.function, sizes)).sum::<Option<_>>()?;
    let rows = (MOST_CODE / (NEIGHBOURS * cost.max(1) as usize)).min(8).checked_ilog2()?;
    (gathers && !sends && !kernel.shape.is_empty()).then_some(1 << rows)
}

/// Whether it loads from places that move with its position, other than by its own streams.
fn gathers(inner: &Inner) -> bool {
    let (mut moving, mut found) = (BTreeSet::from([inner.position]), false);
    inner.body.visit(&mut |statement| {
        let mut uses = BTreeSet::new();
        statement.add_uses(&mut uses);
        let moves = !uses.is_disjoint(&moving);
        found |= moves && matches!(statement, Statement::Let(_, Op::Load(..) | Op::Stream { .. }));
        if moves || Stream::of(statement).is_some() {
            moving.extend(statement.results());
        }
    });
    found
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

/// What one item of a block takes.
struct Body {
    loaded_bytes: usize,
    /// The neighbours that fill an access of its widest array.
    vector: usize,
    most_items: usize,
    /// The same, if loops under a condition are taken to be seldom reached or short, as the probes of a table are.
    items_if_few_loop: usize,
}

impl Body {
    fn of(function: &Function, block: &Block) -> Self {
        let bytes = |var: &Var| function.types[*var].bytes();
        let (mut loaded_bytes, mut widths, mut cost) = (0, Vec::new(), block.cost(&function.types));
        let constant = |var| if let Op::Const(bits) = function.definition(var)? { Some(*bits) } else { None };
        let (mut loops, mut may_loop) = (false, false);
        for statement in &block.statements {
            match statement {
                Statement::Loop { state, init, body, .. }
                    if let Some(rounds) = body.rounds(state, init, constant)
                        && let Some(whole) = unrolled_cost(body, rounds, &function.types) =>
                {
                    cost += whole - whole / rounds.max(1);
                    continue;
                }
                Statement::Let(var, Op::Stream { shift: 0, .. }) => {
                    loaded_bytes += bytes(var);
                    widths.push(bytes(var));
                }
                Statement::Sink { values, sink, .. } if let Sink::Store(_) = **sink => {
                    widths.extend(values[1..].iter().map(bytes))
                }
                Statement::Prefix(prefix) => cost += 4 * prefix.monoid.combine.cost(),
                _ => {}
            }
            let found = if let Statement::If { .. } = statement { &mut may_loop } else { &mut loops };
            statement.visit(&mut |part| *found |= matches!(part, Statement::Loop { .. } | Statement::Inner(_)));
            cost += statement.functions().first().map_or(0, |combine| combine.cost());
        }
        // Neighbouring lanes leave a loop at about the same time, and the code of a loop is not worth repeating.
        let unrolled = MOST_CODE / cost.max(1) as usize;
        let (most_items, items_if_few_loop) =
            (if loops || may_loop { 1 } else { unrolled }, if loops { 1 } else { unrolled });
        Self {
            loaded_bytes,
            vector: VECTOR_BYTES / widths.into_iter().max().unwrap_or(4),
            most_items,
            items_if_few_loop,
        }
    }
}

/// The most bytes that an item keeps in registers through a look-back.
fn bytes_held(function: &Function) -> usize {
    let bytes = |var: &Var| function.types[*var].bytes().max(4);
    let held = |phase: &Phase| {
        let all = phase.kept.iter().chain(phase.prefix.iter().flat_map(|prefix| &prefix.results));
        // Flags are packed, or are cheap to compute again.
        all.filter(|&&var| function.types[var] != Scalar::Bool).map(bytes).sum()
    };
    phases(function).iter().map(held).fold(staged_bytes(function), usize::max)
}

/// The bytes that an item takes in shared memory while it is compacted.
fn staged_bytes(function: &Function) -> usize {
    let staged = |statement: &Statement| match statement {
        Statement::Sink { values, sink, .. } if let Sink::Compact { .. } = **sink => {
            values.iter().map(|&var| function.types[var].bytes()).sum()
        }
        _ => 0,
    };
    function.body.statements.iter().map(staged).sum()
}
