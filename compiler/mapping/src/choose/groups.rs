//! Chooses how groups of threads share a kernel's long inner spaces. So that loads coalesce, a group is adjacent threads
//! if an inner space is contiguous; otherwise adjacent threads take adjacent elements. The host computes the size of a
//! group from the extents, from one thread to a whole block.

use gc_ir::*;

/// The most leaves of running totals that a thread keeps, over all its elements.
const MOST_TOTALS: usize = 12;
/// A register tile is unrolled further only within this fraction of the usual length of code.
const SHORT_TILES: usize = 8;
/// With fewer lanes than this, most of each sector that a group loads is wasted, so it doubles as soon as each lane has
/// one tile. A larger group doubles only when each lane has `TILES_PER_LANE`.
const COALESCED_LANES: usize = 8;
const TILES_PER_LANE: usize = 4;
/// The same, for vectors that are read several times. These are fast enough to be limited by what stays in the cache.
const VECTOR_TILES_PER_LANE: usize = 2;
/// If the inner space is not contiguous, groups grow until the launch has this many threads, as long as a block still
/// takes `NARROWEST_FOLD` adjacent elements.
const ENOUGH_THREADS: usize = 1 << 17;
const NARROWEST_FOLD: usize = 128;
/// As `NARROWEST_FOLD`, but lower, because a scan cannot be split among blocks to gain parallelism.
const NARROWEST_SCAN: usize = 8;
/// Columns that are read several times are shared until each lane has at most `REREAD_PER_LANE` positions, so that those
/// in flight stay in the cache.
const NARROWEST_REREAD: usize = 16;
const REREAD_PER_LANE: usize = 32;

/// A row up to this long would be left to too few lanes if each took more than 16 positions.
const SHORT_ROW: i64 = 128;

/// The lengths of inner space that a choice is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Length {
    /// One tile of at most a warp holds the whole inner space, for several elements at once.
    Short,
    /// One tile holds the whole row in registers, so what several passes over it load or compute is done once.
    Resident,
    /// Any multiple of a vector.
    Vectors,
    /// As `Resident`, for rows that are no multiple of a vector.
    Unaligned,
    /// Any, if the rows are read several times. It suits long ones.
    Long,
    /// Any, otherwise.
    Items,
}

pub struct Group {
    pub threads: Threads,
    pub condition: SizeId,
    /// What the name of its kernel ends in.
    pub suffix: String,
}

/// A kernel's long inner spaces, and what decides how they are shared.
struct Spaces<'a> {
    kernel: &'a Kernel,
    accesses: Accesses<'a>,
    inners: Vec<&'a Inner>,
    /// The greatest of their extents.
    longest: SizeId,
    /// The adjacent elements of the user's array that one element of the kernel stands for.
    width: usize,
    contiguous: bool,
    scans: bool,
    /// Whether several inner spaces walk the same row. Fewer rows are then kept in flight, so that they stay in the
    /// cache.
    rereads: bool,
    /// The length of the vectors in which the inner spaces can load, if they can.
    vector: Option<usize>,
}

/// The sizes that suit a length, before that of the unrolled code limits them.
struct Preferred {
    block: usize,
    min_blocks_per_sm: u32,
    /// The positions of an inner space that a thread takes at once, and the elements that a group does.
    items: usize,
    elements: usize,
}

/// The choices for a kernel with long inner spaces, by preference. The last needs nothing of the sizes.
pub fn groups(kernel: &Kernel, width: usize, sizes: &mut Sizes) -> Vec<Group> {
    let inners = kernel.long_inners(sizes);
    let contiguous = inners.iter().any(|inner| inner.contiguous);
    let scans = inners.iter().any(|inner| inner.scans());
    let is_same_row = |inner: &&Inner| inner.contiguous && inner.extent == inners[0].extent;
    let rereads = !scans && inners.len() > 1 && inners.iter().all(is_same_row);
    let loads = inners.iter().flat_map(|inner| inner.body.ops()).any(|op| matches!(op, Op::ContiguousLoad { .. }));
    let has_vectors = loads && (contiguous || !scans) && kernel.unrolling == Unrolling::Vectors;
    let vector = inners.iter().map(|inner| Body::of(&kernel.function, &inner.body).vector).min();
    let vector = vector.filter(|&vector| has_vectors && vector > 1);
    let (accesses, longest) =
        (Accesses::of_kernel(kernel, sizes), sizes.greatest(inners.iter().map(|inner| inner.extent)));
    let spaces = Spaces { kernel, accesses, inners, longest, width, contiguous, scans, rereads, vector };
    let lengths: &[_] = match kernel.unrolling {
        Unrolling::None => &[Length::Items],
        _ if rereads => &[Length::Resident, Length::Vectors, Length::Unaligned, Length::Long],
        _ => &[Length::Short, Length::Vectors, Length::Items],
    };
    lengths.iter().filter_map(|&length| spaces.group(length, sizes)).collect()
}

impl Spaces<'_> {
    /// `None` if the kernel has no use for a choice of its own at that length.
    fn group(&self, length: Length, sizes: &mut Sizes) -> Option<Group> {
        let (function, &Self { contiguous, scans, rereads, .. }) = (&self.kernel.function, self);
        let body = |inner: &&Inner| {
            let body = Body::of(function, &inner.body);
            // Weights that are the same in every row come from the cache, and are not counted. In a loop without
            // vectors they are, because each load's address takes registers too.
            let are_counted = length == Length::Long || length == Length::Items && !scans;
            let cached = if inner.contiguous && !are_counted { self.bytes_in_every_row(inner) } else { 0 };
            Body { loaded_bytes: body.loaded_bytes - cached, ..body }
        };
        let bodies: Vec<_> = self.inners.iter().map(body).collect();
        let least = |measure: &dyn Fn(&Body) -> usize| bodies.iter().map(measure).min().unwrap_or(1);
        let is_tiled = function.body.ops().iter().any(|op| matches!(op, Op::VectorLoad { .. }));
        let vector = match length {
            Length::Resident if is_tiled => 1,
            Length::Vectors | Length::Resident => self.vector?,
            _ => 1,
        };
        let loading = |bytes: usize| least(&|body| bytes / body.loaded_bytes.max(4)).max(vector);
        let usual = Preferred { block: 256, min_blocks_per_sm: 0, items: loading(64), elements: 1 };
        let Preferred { block, min_blocks_per_sm, items, elements } = match length {
            Length::Short if contiguous && !scans => Preferred { items: loading(32), elements: 2, ..usual },
            Length::Resident => {
                // A thread holds as many bytes of 16-bit floats too, so that a warp takes a longer row with no barrier.
                let is_short = sizes.as_constant(self.longest).is_some_and(|longest| longest <= SHORT_ROW);
                let items = least(&|body| 64 / body.loaded_bytes.max(if is_short { 4 } else { 2 })).max(vector);
                Preferred { min_blocks_per_sm: 4, items, ..usual }
            }
            Length::Unaligned if !is_tiled => Preferred { items: 4, elements: 4, ..usual },
            Length::Vectors | Length::Long if rereads => Preferred { block: 1024, min_blocks_per_sm: 1, ..usual },
            Length::Vectors | Length::Items if scans => {
                // Each gather keeps its address and its check in registers.
                let gathers = contiguous && self.inners.iter().any(|inner| inner.body.gathers());
                Preferred { min_blocks_per_sm: 3, items: if gathers { loading(16) } else { usual.items }, ..usual }
            }
            // Left to itself, the assembler takes too few registers to have a tile's loads in flight, or at the end of
            // a whole fold too many.
            Length::Vectors | Length::Items if contiguous => Preferred { min_blocks_per_sm: 4, ..usual },
            // The vectors are the same for all elements, so those that go together share them.
            Length::Vectors => Preferred { min_blocks_per_sm: 2, items: 16, elements: 4, ..usual },
            Length::Items if self.width > 1 && self.inners.len() == 1 => {
                Preferred { min_blocks_per_sm: 3, items: loading(128).min(8), ..usual }
            }
            Length::Items if is_tiled => {
                let items = least(&|body| body.most_items / SHORT_TILES).clamp(1, loading(64).min(8));
                Preferred { min_blocks_per_sm: 2, items, ..usual }
            }
            Length::Items => Preferred { min_blocks_per_sm: 5, items: loading(32), ..usual },
            Length::Short | Length::Unaligned | Length::Long => return None,
        };
        // The functions of `f64` need more registers than a full multiprocessor leaves them.
        let is_wide_math = |own: &Statement| matches!(*own, Statement::Let(var, Op::Math(math, _)) if math != Math::Fma && function.types[var] == Scalar::F64);
        let min_blocks_per_sm =
            if function.body.any(is_wide_math) { min_blocks_per_sm.min(1) } else { min_blocks_per_sm };
        let (most_items, totals) =
            (least(&|body| body.most_items), self.inners.iter().map(|inner| inner.results.len()));
        let elements = elements.min(most_items).min(MOST_TOTALS / totals.sum::<usize>().max(1)).max(1);
        let layout = Layout::of(items.min(most_items / elements), vector);
        let order = match length {
            Length::Vectors | Length::Long if rereads => Order::Warps,
            Length::Vectors if !contiguous => Order::Runs,
            _ => Order::Strided,
        };
        let is_one_tile = matches!(length, Length::Short | Length::Resident | Length::Unaligned);
        let only_stores =
            self.kernel.sinks().iter().all(|sink| {
                matches!(sink, Sink::Store(_) | Sink::Vector { .. } | Sink::Scatter { distinct: true, .. })
            });
        let waves = match self.inners[..] {
            [only]
                if only.folds.is_empty()
                    || only.has_sinks() && (contiguous || !only_stores)
                    || scans
                    || is_one_tile =>
            {
                0
            }
            [_] if order == Order::Runs => 8,
            [_] if !contiguous && self.width == 1 => 1,
            [_] => 4,
            _ => 0,
        };
        let threads = Threads {
            most_lanes: if length == Length::Short || contiguous && scans { WARP } else { block },
            are_adjacent: contiguous,
            elements,
            layout,
            rows_at_once: loading(64).div_ceil(layout.vector),
            is_one_tile,
            order,
            waves,
            ..Threads::single(block, min_blocks_per_sm, sizes)
        };
        let (condition, suffix) = (self.condition(length, threads, sizes), format!("{length:?}").to_lowercase());
        Some(Group { threads: Threads { lanes: self.lanes(threads, sizes), ..threads }, condition, suffix })
    }

    fn condition(&self, length: Length, threads: Threads, sizes: &mut Sizes) -> SizeId {
        let in_vectors = |sizes: &mut Sizes, vector: usize| {
            let extents = self.inners.iter().map(|inner| inner.extent);
            let all: Vec<_> =
                extents.flat_map(|own| [sizes.is_multiple(own, vector as i64), sizes.at_least(own, 1)]).collect();
            sizes.all(all)
        };
        let one_tile = (threads.layout.items() * threads.most_lanes) as i64;
        let fits = match length {
            Length::Items | Length::Long => return sizes.constant(1),
            Length::Short => {
                // If vector loads are possible, `Vectors` takes over at a quarter of the length, where a few lanes each
                // have a tile.
                let has_vectors = self.vector.map_or(sizes.constant(0), |vector| in_vectors(sizes, vector));
                let [quarter, whole] = [one_tile / 4, one_tile].map(|most| sizes.constant(most + 1));
                let limit = sizes.select(has_vectors, quarter, whole);
                sizes.apply(Operator::Less, self.longest, limit)
            }
            Length::Resident | Length::Unaligned => sizes.apply_constant(Operator::Less, self.longest, one_tile + 1),
            Length::Vectors => sizes.constant(1),
        };
        let is_aligned = in_vectors(sizes, threads.layout.vector);
        sizes.all([is_aligned, fits])
    }

    fn lanes(&self, threads: Threads, sizes: &mut Sizes) -> SizeId {
        (0..threads.most_lanes.ilog2()).fold(sizes.constant(1), |lanes, shift| {
            let doubles = self.doubles(threads, 1 << shift, sizes);
            let factor = sizes.apply_constant(Operator::Add, doubles, 1);
            sizes.apply(Operator::Mul, lanes, factor)
        })
    }

    /// Whether a group of `lanes` should be twice as large.
    fn doubles(&self, threads: Threads, lanes: usize, sizes: &mut Sizes) -> SizeId {
        let tiles = match threads.order {
            Order::Warps if lanes < WARP => return sizes.constant(1),
            Order::Warps if threads.layout.vector > 1 => VECTOR_TILES_PER_LANE,
            _ if threads.is_one_tile || self.scans || lanes < COALESCED_LANES => 1,
            _ => TILES_PER_LANE,
        };
        let has_work = sizes.at_least(self.longest, (lanes * tiles * threads.layout.items()) as i64 + 1);
        if self.contiguous {
            return has_work;
        }
        let left = threads.block / (2 * lanes) * threads.elements;
        if self.inners.len() > 1 && !self.scans && left >= NARROWEST_REREAD {
            return sizes.at_least(self.longest, (lanes * REREAD_PER_LANE) as i64 + 1);
        }
        let narrowest = if self.scans { NARROWEST_SCAN } else { NARROWEST_FOLD };
        let may_narrow = threads.order != Order::Runs && left * self.width >= narrowest;
        let enough = if may_narrow { ENOUGH_THREADS * threads.elements / lanes } else { left + 1 };
        let are_few = sizes.apply_constant(Operator::Less, self.kernel.count, enough as i64);
        sizes.all([has_work, are_few])
    }

    /// The bytes that an item loads from the same addresses in every row, as for weights. Those come from the cache.
    fn bytes_in_every_row(&self, inner: &Inner) -> usize {
        let bytes = |statement: &Statement| match *statement {
            Statement::Let(var, Op::ContiguousLoad { shift: 0, .. } | Op::VectorLoad { len: 2.., .. })
                if self.accesses.sources_of([var]).iter().all(|&index| index == inner.position) =>
            {
                self.kernel.function.types[var].bytes()
            }
            _ => 0,
        };
        inner.body.statements.iter().map(bytes).sum()
    }
}

impl Group {
    /// As `gc explain` prints it. `T` is the lanes, which the host computes.
    pub fn describe(&self) -> String {
        let Threads { layout: Layout { rows, vector }, is_one_tile, .. } = self.threads;
        format!("groups by {rows}xTx{vector}{}", if is_one_tile { " in one tile" } else { "" })
    }
}
