//! The sizes of blocks and tiles for the irregular skeleton, as pure functions of a kernel. The figures were measured
//! on an H100 and an H200.

use gc_ir::{Body, Function, Kernel, Layout, Prefix, Scalar, Sink, Statement, Symbols, Unrolling, Var};

use super::tile::bins::BinLayouts;
use super::tile::scan_compact::ScanCompact;
use super::tile::{ContiguousLoad, columns};
use crate::element::phases::{Phase, phases};
use crate::frame::BlockShape;
use crate::primitives::lookback::LEVELS;
use crate::primitives::warp::LANES;

#[derive(Clone, Copy)]
pub struct Tuning {
    pub blocks: BlockShape,
    pub layout: Layout,
}

/// The most items for one thread in a program of these kernels. Each look-back takes as long to build as four kernels.
pub fn most_items_in(kernels: &[Kernel]) -> usize {
    gc_ir::most_items(kernels.iter().map(|kernel| 1 + 4 * (phases(&kernel.function).len() - 1)).sum())
}

/// Whether a kernel has a contiguous load of a column that may be packed.
pub fn scans_table(kernel: &Kernel, symbols: &Symbols) -> bool {
    kernel.function.body.statements.iter().filter_map(ContiguousLoad::of).any(|load| symbols.is_packable(load.array))
}

impl Tuning {
    pub fn within(self, most_items: usize) -> Self {
        Self { layout: Layout::of(self.layout.items().min(most_items), self.layout.vector), ..self }
    }

    pub fn of(kernel: &Kernel, symbols: &Symbols, arch: u32) -> Self {
        let function = &kernel.function;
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
            blocks: BlockShape { threads, min_blocks_per_sm: 0 },
            layout: Layout::of((bytes / body.loaded_bytes.max(4)).max(body.vector).min(body.most_items), vector),
        };
        if kernel.shape.is_empty() {
            loading(LANES as u32, 0, 1).within(1)
        } else if kernel.looks_back() {
            Self::ordered(kernel, &body, arch).within(if kernel.unrolling == Unrolling::None { 1 } else { usize::MAX })
        } else if kernel.unrolling == Unrolling::None {
            loading(256, 0, 1).within(1)
        } else if kernel.unrolling == Unrolling::Scalars {
            loading(256, 32, 1)
        } else if kernel.folds_in_order() {
            // Each row of a tile costs a fold across the warp, so the tile is one long row.
            loading(256, 128, 16).within(16)
        } else if scans_table {
            // Registers are reserved for the columns' full width, but packed columns put far fewer bytes in flight.
            let threads = BinLayouts::threads(kernel, symbols).map_or(256, |threads| threads.min(256));
            loading(threads, 256, body.vector).within(2 * body.vector)
        } else if let Some(threads) = BinLayouts::threads(kernel, symbols) {
            loading(threads, 32, body.vector)
        } else {
            loading(256, 32, body.vector)
        }
    }

    /// For a kernel with a look-back: few threads with many items each, since fewer tiles spend less time waiting.
    fn ordered(kernel: &Kernel, body: &Body, arch: u32) -> Self {
        let (function, threads) = (&kernel.function, LEVELS * LANES);
        // Each row costs a scan across the warp, so wide values get longer vectors, although those coalesce less well.
        let words =
            |prefix: &Prefix| prefix.values.iter().map(|&var| function.types[var].bytes().div_ceil(4)).sum::<usize>();
        let is_wide = phases(function).iter().filter_map(|phase| phase.prefix).any(|prefix| words(prefix) > 1);
        let (register_bytes, vector) = if is_wide { (384, (2 * body.vector).min(16)) } else { (448, body.vector) };
        let stage_bytes = if arch >= 80 { 64 << 10 } else { 32 << 10 };
        let (min_blocks_per_sm, items) = match ScanCompact::of(&phases(function)) {
            // The items wait in shared memory, which four blocks must share.
            Some(scan_compact) => {
                let fitting = stage_bytes * 7 / 8 / threads / scan_compact.item_bytes(function, vector);
                (4, fitting.min(384 / body.loaded_bytes.max(4)))
            }
            // A selective join waits for one probe after another, so more threads gain more than more items do.
            None if kernel.sinks().iter().any(|sink| matches!(sink, Sink::Compact { capacity: Some(_), .. })) => {
                (6, columns::VECTOR.min(stage_bytes / threads / staged_bytes(function).max(1)))
            }
            None => {
                // An item's indices take registers too, while its loads are in flight.
                let indices = if kernel.shape.len() > 1 && kernel.uses_indices() { 4 } else { 0 };
                let in_registers = register_bytes / (bytes_held(function).max(body.loaded_bytes).max(4) + indices);
                (3, in_registers.min(stage_bytes / threads / staged_bytes(function).max(1)))
            }
        };
        let layout = Layout::of(items.min(body.most_items), vector);
        Self { blocks: BlockShape { threads: threads as u32, min_blocks_per_sm }, layout }
    }

    /// For a partitioned scatter, which sorts its tiles in `stage` bytes of shared memory and writes out `staged` bytes
    /// for each item. It is `None` if that is much more than the kernel loads. A tile's size is a power of two.
    pub fn partitioned(kernel: &Kernel, staged: usize, stage: usize) -> Option<Self> {
        let (body, threads) = (Body::of(&kernel.function, &kernel.function.body), 512);
        let items = (stage / threads).checked_div(staged)?.min(128 / body.loaded_bytes.max(4)).min(body.most_items);
        let layout = Layout::of(1 << items.checked_ilog2()?, body.vector);
        (staged <= 2 * body.loaded_bytes)
            .then_some(Self { blocks: BlockShape { threads: threads as u32, min_blocks_per_sm: 2 }, layout })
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
