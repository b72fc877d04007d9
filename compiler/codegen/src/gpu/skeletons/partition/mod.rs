//! A scatter by radix partitioning, for many elements and a result too large for shared memory. The result is cut into
//! buckets that do fit.
//!
//! The kernel sorts each tile by bucket, and writes the low bits of the positions, and the values that are not
//! constant, to the tile's own part of a buffer. So no tile waits for another, and no bucket can overflow. `gather`
//! then combines each bucket in shared memory. The buffer is at most twice the size of what the kernel loads, so
//! elements that take no memory of their own are never stored.

mod gather;

use gc_ir::{Combiner, Kernel, Op, Scalar, Sink, Statement};
use gc_plan::{BufferId, Expr, KernelId, Step};
use inkwell::AtomicRMWBinOp;

use crate::builder::{Leaves, Space, Value};
use crate::frame::Frame;
use crate::gpu::tile::Tile;
use crate::gpu::tile::bins::{BinHints, BinLayouts};
use crate::gpu::tuning::Tuning;
use crate::host::{Arithmetic, Host};
use crate::portable::scatter::{BinLayout, Destination, is_sent};
use crate::primitives::block::ExclusiveSum;
use crate::primitives::warp::LANES;

/// The number of counters with which a tile is sorted. If there are few buckets, each gets one counter for each lane,
/// which avoids bank conflicts.
pub const CURSORS: usize = 2048;
/// Items move in groups of this many.
pub const GROUP: usize = 8;
/// A tile must have this many items for each bucket, or most of each sector that `gather` reads is wasted.
const SHORTEST_SEGMENT: usize = 32;
/// Atomics on a larger result miss L2, and then partitioning wins even with only one group of items for each bucket.
const CACHED_BYTES: usize = 32 << 20;
const NOT_SENT: u32 = u32::MAX;

/// The scatters of a kernel that may be partitioned.
pub struct Partitions<'a> {
    scatters: Vec<PartitionedScatter<'a>>,
    pub tuning: Tuning,
}

/// One scatter that may be partitioned.
pub struct PartitionedScatter<'a> {
    pub kernel: &'a Kernel,
    statement: &'a Statement,
    pub sink: &'a Sink,
    pub destination: Destination<'a>,
    pub combiner: &'a Combiner,
    /// The bits of each leaf that is the same for all elements.
    pub constants: Vec<Option<u64>>,
    /// The shared-memory layout of one bucket, whose number of positions is a power of two.
    pub layout: BinLayout<'a>,
    /// A result up to this long needs no partition.
    fits: usize,
}

impl<'a> PartitionedScatter<'a> {
    fn of(kernel: &'a Kernel, statement: &'a Statement, layouts: &BinLayouts, bytes: usize) -> Option<Self> {
        let Statement::Sink { values, sink, .. } = statement else { return None };
        let (destination, plain) = (Destination::of(sink)?, layouts.of(sink).filter(|layout| !layout.is_exact)?);
        let combiner = destination.combiner?;
        let constant = |&var| if let Op::Const(bits) = kernel.function.definition(var)? { Some(*bits) } else { None };
        let bins = 1 << (bytes / BinLayout::slot_bytes(combiner)).checked_ilog2()?;
        let (constants, layout) =
            (values[1..].iter().map(constant).collect(), BinLayout::within(bytes, combiner, Some(bins), 1)?);
        Some(Self { kernel, statement, sink, destination, combiner, constants, layout, fits: plain.slots })
    }

    /// What the buffer holds of each element.
    fn staged(&self) -> Vec<Scalar> {
        let varying = self.combiner.types().into_iter().zip(&self.constants).filter(|leaf| leaf.1.is_none());
        [Scalar::U16].into_iter().chain(varying.map(|(ty, _)| ty)).collect()
    }

    fn buckets(&self, host: &Host) -> Expr {
        host.size(self.destination.len).over_up(self.layout.slots as i64)
    }
}

impl<'a> Partitions<'a> {
    /// The kernel's scatters that can be partitioned. `threads` is the size of its blocks when they are not.
    pub fn of(host: &Host, kernel: &'a Kernel, threads: u32, arch: u32) -> Option<Self> {
        let layouts = BinLayouts::new(kernel, &kernel.sinks(), host.symbols, threads, BinHints::default());
        let bytes = if arch >= 80 { 64 << 10 } else { 32 << 10 };
        let statements = (!kernel.looks_back()).then_some(&kernel.function.body.statements)?.iter();
        let scatters: Vec<_> =
            statements.filter_map(|statement| PartitionedScatter::of(kernel, statement, &layouts, bytes)).collect();
        let staged = scatters.iter().flat_map(PartitionedScatter::staged).map(Scalar::bytes).sum();
        let tuning = Tuning::partitioned(kernel, staged, bytes).filter(|tuning| tuning.layout.items() >= GROUP)?;
        Some(Self { scatters, tuning })
    }

    fn tile(&self) -> usize {
        self.tuning.blocks.threads as usize * self.tuning.layout.items()
    }

    /// Whether the kernel has more than one wave of tiles, given how many of its blocks are `resident`.
    pub fn fill_device(&self, host: &Host, kernel: &Kernel, resident: Expr) -> Expr {
        resident.times(self.tile() as i64).below(host.size(kernel.count))
    }

    /// Whether the lengths of the results favour partitioning, if the kernel also fills the device.
    pub fn pay(&self, host: &Host, kernel: &Kernel) -> Expr {
        let (count, tile) = (host.size(kernel.count), self.tile() as i64);
        let suits = |sent: &PartitionedScatter| {
            let len = host.size(sent.destination.len);
            let is_dense = len.clone().below(count.clone().over(2));
            let has_segments_of =
                |items: usize| sent.buckets(host).below((self.tile() / items).min(CURSORS) as i64 + 1);
            let misses_cache =
                Expr::Int((CACHED_BYTES / BinLayout::slot_bytes(sent.combiner)) as i64).below(len.clone());
            let gains = has_segments_of(SHORTEST_SEGMENT).or(misses_cache.and(has_segments_of(GROUP)));
            Expr::Int(sent.fits as i64).below(len).and(is_dense).and(gains)
        };
        self.scatters.iter().map(suits).fold(Expr::Int(tile).below(count.clone()), Expr::and)
    }

    /// Runs the kernel through `launch`, which has `tiles` tiles, and then gathers each scatter.
    pub fn around(
        &self,
        host: &Host<'a>,
        name: &str,
        tiles: &Expr,
        launch: impl FnOnce(&[Partition<'a, '_>]) -> KernelId,
    ) -> KernelId {
        let allocate = |purpose: &str, ty, len: Expr| {
            let buffer = host.new_buffer(&format!("{name} {purpose}"), ty);
            host.push(Step::Alloc { buffer, len });
            buffer
        };
        let partition = |sent| {
            let (buckets, capacity) =
                (host.keep(PartitionedScatter::buckets(sent, host)), tiles.clone().times(self.tile() as i64));
            let items = sent.staged().into_iter().map(|ty| allocate("sorted tiles", ty, capacity.clone())).collect();
            let segments = allocate("segments", Scalar::U32, tiles.clone().times(buckets.clone()));
            let sizes = allocate("bucket sizes", Scalar::U64, buckets.clone());
            host.push(Step::Fill { buffer: sizes, byte: 0 });
            Partition { sent, tile: self.tile(), tiles: tiles.clone(), buckets, items, segments, sizes }
        };
        let partitions: Vec<_> = self.scatters.iter().map(partition).collect();
        let kernel = launch(&partitions);
        for partition in &partitions {
            gather::launch(host, &format!("{name}_gather"), partition);
            let buffers = partition.items.iter().chain([&partition.segments, &partition.sizes]);
            buffers.for_each(|&buffer| host.push(Step::Free(buffer)));
        }
        kernel
    }
}

/// The buffers that pass one scatter's items from the first kernel to the second.
pub struct Partition<'a, 's> {
    pub sent: &'s PartitionedScatter<'a>,
    pub tile: usize,
    pub tiles: Expr,
    pub buckets: Expr,
    /// The low bits of the positions, then the leaves that vary.
    pub items: Vec<BufferId>,
    /// For each tile and bucket, where its items start, in the high half, and where they end.
    pub segments: BufferId,
    /// The items in each bucket.
    pub sizes: BufferId,
}

impl<'a> Partition<'a, '_> {
    /// Reports to the profiler the most that either kernel moves through these buffers.
    pub fn moves(&self, frame: &Frame<'a, '_>) {
        self.items.iter().for_each(|&buffer| frame.moves(buffer, self.tiles.clone().times(self.tile as i64)));
    }

    /// Sorts a tile's items by bucket in shared memory, and writes them out. All threads of the block must call it.
    pub fn sort_tile(&self, frame: &Frame<'a, '_>, number: Value<'a>, tile: &Tile<'a>) {
        let (sent, buckets) = (self.sent, frame.argument(&self.buckets).cast(Scalar::U32));
        let (cursors, stage) = (frame.shared(Scalar::U32, CURSORS), frame.shared_columns(&sent.staged(), self.tile));
        let has_counters = |shift: u32| buckets.le(CURSORS >> shift).cast(Scalar::U32);
        let shift = (1..=LANES.ilog2()).fold(frame.u32(0), |all, shift| all + has_counters(shift));
        let own = cursors.at(frame.thread() & ((frame.u32(1) << shift) - 1));
        let advance = |position: Value<'a>| {
            own.at((position / sent.layout.slots) << shift).fetch(AtomicRMWBinOp::Add, frame.u32(1))
        };
        let items = tile.get(&sent.statement.operands()[1..]).concat();
        let position = |(mask, values): (Value<'a>, &Leaves<'a>)| {
            let mask = is_sent(frame, Some(sent.combiner), mask);
            let position = frame.opaque(mask.select(values[0].cast(Scalar::U32), NOT_SENT));
            (position, frame.call("llvm.is.constant.i1", Scalar::Bool, &[mask]) & mask)
        };
        // Each position, and whether LLVM can prove that it is sent, which spares the tests.
        let positions: Vec<_> = tile.masks(sent.statement).concat().into_iter().zip(&items).map(position).collect();

        let each = CURSORS / frame.threads as usize;
        let scanned = cursors.at(frame.thread() * each);
        scanned.store_vector(&vec![frame.u32(0); each]);
        frame.barrier();
        for &(position, is_sure) in &positions {
            frame.when(is_sure | position.ne(NOT_SENT), || _ = advance(position));
        }
        frame.barrier();
        let mut sizes = scanned.load_vector(each);
        let ExclusiveSum { before: mut next, all: total } =
            frame.exclusive_sum(sizes[1..].iter().fold(sizes[0], |sum, &size| sum + size));
        sizes.iter_mut().for_each(|size| (*size, next) = (next, next + *size));
        scanned.store_vector(&sizes);
        frame.barrier();
        for (&(position, is_sure), values) in positions.iter().zip(items) {
            // Keeps the first pass's addresses from being held in registers until now.
            let position = !frame.opaque(!position);
            frame.when(is_sure | position.ne(NOT_SENT), || {
                let varying = values[1..].iter().zip(&sent.constants).filter(|leaf| leaf.1.is_none());
                let low = (position % sent.layout.slots).cast(Scalar::U16);
                let item: Vec<_> = [low].into_iter().chain(varying.map(|(&value, _)| value)).collect();
                stage.at(self.swizzled(advance(position))).store(&item);
            });
        }
        frame.barrier();

        frame.for_range((frame.thread(), buckets), frame.threads, |bucket| {
            let end_before = |bucket: Value<'a>| vec![cursors.at((bucket << shift) - 1).load()];
            let (start, end) = (frame.or_zeros(bucket.gt(0), || end_before(bucket))[0], end_before(bucket + 1)[0]);
            let segments = frame.buffer(self.segments, Space::Global).at(number * buckets.cast(Scalar::I64));
            segments.at(bucket).store((start << 16) | end);
            let size = frame.buffer(self.sizes, Space::Global).at(bucket);
            frame.when(start.lt(end), || _ = size.fetch(AtomicRMWBinOp::Add, (end - start).cast(Scalar::U64)));
        });
        for (column, &buffer) in stage.0.iter().zip(&self.items) {
            let (to, vector) =
                (frame.buffer(buffer, Space::Global).at(number * self.tile), GROUP.min(16 / column.ty.bytes()));
            frame.for_range((frame.thread() * vector, total), frame.threads as usize * vector, |item| {
                let words = column.at(self.swizzled(item)).of(Scalar::U32).load_vector(vector * column.ty.bytes() / 4);
                to.at(item).of(Scalar::U32).store_vector(&words);
            });
        }
        frame.barrier();
    }

    /// Swizzles whole groups in shared memory, which avoids bank conflicts when one bucket takes every item.
    fn swizzled(&self, item: Value<'a>) -> Value<'a> {
        item ^ ((item / (self.tile / LANES / GROUP)) & (7 * GROUP))
    }
}
