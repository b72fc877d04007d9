//! The part of a mapping that code generation carries out: how a kernel's elements and inner spaces are split among a
//! GPU's threads, and how far a thread's code may be unrolled.

use crate::{Block, Function, Op, Scalar, Sink, SizeId, Sizes, Statement, VECTOR_BYTES, Var};

/// Unrolling stops at about this many instructions.
pub const MOST_CODE: usize = 3072;
/// A counted loop is fully unrolled if all its rounds together cost at most this.
const SHORT_LOOP: u64 = 512;
pub const WARP: usize = 32;

/// A *group* of threads takes a few elements. All its threads, its *lanes*, run those elements' scalar code. They divide
/// the inner spaces among themselves, and merge their totals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threads {
    /// The threads of a block.
    pub block: usize,
    /// Limits the registers, so that this many blocks fit on a multiprocessor. With 0 the assembler chooses.
    pub min_blocks_per_sm: u32,
    /// A power of two, up to `most_lanes`.
    pub lanes: SizeId,
    pub most_lanes: usize,
    /// Whether a group is adjacent threads. Otherwise adjacent threads take adjacent elements.
    pub are_adjacent: bool,
    /// The elements that a group takes at once.
    pub elements: usize,
    /// The positions of an inner space that a lane takes at once. The extent is a multiple of its `vector`.
    pub layout: Layout,
    /// The rows of the layout whose loads are issued together.
    pub rows_at_once: usize,
    /// Whether one tile of each lane covers every inner space.
    pub is_one_tile: bool,
    pub order: Order,
    /// A lone fold is split among blocks until they fill the device this many times. With 0 it is not split.
    pub waves: i64,
}

/// How a group's lanes divide an inner space whose folds commute.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    /// The lanes take turns, so that their loads coalesce.
    Strided,
    /// The group has whole warps, which take turns, each with a whole tile. It also prefetches the row that the next
    /// wave will take.
    Warps,
    /// Each lane takes a contiguous run, and prefetches along it.
    Runs,
}

/// The shape of a thread's tile: `rows` vectors of `vector` consecutive items.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Layout {
    pub rows: usize,
    pub vector: usize,
}

impl Threads {
    /// One thread for each element.
    pub fn single(block: usize, min_blocks_per_sm: u32, sizes: &mut Sizes) -> Self {
        Self {
            block,
            min_blocks_per_sm,
            lanes: sizes.constant(1),
            most_lanes: 1,
            are_adjacent: true,
            elements: 1,
            layout: Layout::of(1, 1),
            rows_at_once: 1,
            is_one_tile: false,
            order: Order::Strided,
            waves: 0,
        }
    }
}

impl Layout {
    pub fn items(self) -> usize {
        self.rows * self.vector
    }

    /// Up to `items`, in vectors of up to `vector`, which is a power of two.
    pub fn of(items: usize, vector: usize) -> Self {
        let vector = vector.min(1 << items.max(1).ilog2());
        Self { rows: (items / vector).max(1), vector }
    }
}

/// The most items for one thread in a program of so many kernels. Unrolled code takes most of a build's time, so a
/// program of hundreds of kernels gets less unrolling, and a larger one none.
pub fn most_items(kernels: usize) -> usize {
    ((1 << 20) / kernels.max(1).pow(2)).max(1)
}

/// The cost of all `rounds` of a counted loop, if it is low enough for a GPU to unroll the loop fully.
pub fn unrolled_cost(body: &Block, rounds: u64, types: &[Scalar]) -> Option<u64> {
    Some(body.cost(types).saturating_mul(rounds)).filter(|&cost| cost <= SHORT_LOOP && !body.loops())
}

/// What one item of a block of code costs, and how far that code may be unrolled.
pub struct Body {
    pub loaded_bytes: usize,
    /// The consecutive items that fill one vector access of the widest array.
    pub vector: usize,
    pub most_items: usize,
    /// As `most_items`, but ignoring loops under a condition, which are often short or seldom reached, as hash probes
    /// are.
    pub items_if_few_loop: usize,
}

impl Body {
    pub fn of(function: &Function, block: &Block) -> Self {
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
                Statement::Let(var, Op::ContiguousLoad { shift: 0, .. }) => {
                    loaded_bytes += bytes(var);
                    widths.push(bytes(var));
                }
                Statement::Let(var, Op::VectorLoad { len: 2.., .. }) => loaded_bytes += bytes(var),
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
        // Code with a loop is not unrolled. It is long, and with one item each, adjacent lanes leave the loop at about
        // the same time.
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
