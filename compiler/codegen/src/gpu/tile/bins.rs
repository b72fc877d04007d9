//! Scatters, after Henriksen, Hellfritzsch, Sadayappan and Oancea, "Compiling Generalized Histograms for GPU" (2020).
//!
//! With a combiner, each block has private bins in shared memory, in as many copies as fit, and one wave of blocks
//! takes all the elements. For a result that does not fit, the paper takes several passes. Here the elements are
//! partitioned if they are many; otherwise the frequent positions get the bins, and the rest go to global memory. Where
//! lanes can collide in a slot, each thread first combines its runs of equal positions. Without a combiner, values go
//! straight to global memory.

use gc_ir::{Kernel, Sink, Symbols};
use gc_plan::Expr;

use crate::frame::Frame;
use crate::host::{Arithmetic, Host};
use crate::portable::scatter::{BinLayout, Destination, SAFE_TERMS, ScatterState};
use crate::primitives::warp::LANES;

/// The shared memory for all the bins of a block, such that four blocks fit on a multiprocessor.
const BIN_BYTES: usize = 48 << 10;
/// The shared memory for bins in a kernel that also stages its tiles there.
const SPARE_BIN_BYTES: usize = 16 << 10;
/// The same for a large hash table. Each probe in flight takes a line of L1, which has what shared memory leaves.
const PROBING_BIN_BYTES: usize = 8 << 10;
/// A hash table of this many slots is large.
const LARGE_TABLE: i64 = 1 << 18;
/// A block this small can give each thread its own copy of a few bins, which saves their locks.
const FEW_THREADS: u32 = 128;
const MANY_THREADS: u32 = 512;
/// A space of up to this many elements gains nothing from bins.
const FEW_ELEMENTS: i64 = 64;

/// What one variant of a kernel may assume when it lays out its bins.
#[derive(Clone, Copy, Default)]
pub struct BinHints {
    /// The variant stages its tiles in shared memory.
    pub is_staged: bool,
    /// The variant runs only if [`BinLayouts::are_few`] holds.
    pub are_few: bool,
    /// The variant runs only if [`BinLayouts::are_large`] holds.
    pub are_large: bool,
    /// The variant runs only if [`BinLayouts::terms_per_block`] shows that no float sum gets long.
    pub has_short_sums: bool,
}

/// The scatters that a block combines in bins, each with its shared-memory layout.
pub struct BinLayouts<'a>(Vec<(&'a Sink, BinLayout<'a>)>);

impl<'a> BinLayouts<'a> {
    /// Shares out the block's memory. What one scatter does not need is left to the others.
    pub fn new(kernel: &Kernel, sinks: &[&'a Sink], symbols: &Symbols, threads: u32, hints: BinHints) -> Self {
        let mut bytes = match hints {
            BinHints { are_large: true, .. } => PROBING_BIN_BYTES,
            BinHints { is_staged: true, .. } => SPARE_BIN_BYTES,
            _ => BIN_BYTES,
        };
        let is_tiny = symbols.sizes.as_constant(kernel.count).is_some_and(|count| count <= FEW_ELEMENTS);
        let combined = sinks.iter().filter(|_| !is_tiny || kernel.function.body.loops()).filter_map(|&sink| {
            let destination = Destination::of(sink)?;
            let (len, combiner) = (destination.len, destination.binned());
            Some((sink, combiner?, symbols.sizes.as_constant(len)))
        });
        let mut combined: Vec<_> = combined.collect();
        let layout = |bytes, combiner, len: Option<i64>| {
            if hints.are_few
                && len.is_none()
                && let Some(layout) = BinLayout::for_few(bytes, combiner)
            {
                return Some(layout);
            }
            let copies = if BinLayout::is_native(combiner) { LANES } else { FEW_THREADS.min(threads) as usize };
            let layout = BinLayout::within(bytes, combiner, len, copies)?;
            // Nearly all rows of a large table miss the bins, so a miss must be quick.
            Some(BinLayout { probes: if hints.are_large { 1 } else { layout.probes }, ..layout })
        };
        combined.sort_by_key(|&(_, combiner, len)| layout(bytes, combiner, len).map(BinLayout::bytes));
        let (mut layouts, count) = (Vec::new(), combined.len());
        for (index, (sink, combiner, len)) in combined.into_iter().enumerate() {
            if let Some(layout) = layout(bytes / (count - index), combiner, len) {
                bytes -= layout.bytes();
                layouts.push((sink, layout));
            }
        }
        Self(layouts)
    }

    /// The size of block that suits a kernel's bins, if it has any.
    pub fn threads(kernel: &'a Kernel, symbols: &Symbols) -> Option<u32> {
        let Self(layouts) = Self::new(kernel, &kernel.sinks(), symbols, FEW_THREADS, BinHints::default());
        let mut locked = layouts.iter().filter(|(_, layout)| layout.has_locks()).peekable();
        let is_private = locked.peek().is_some()
            && locked.all(|(_, layout)| layout.is_exact && layout.most_copies == FEW_THREADS as usize);
        (!layouts.is_empty()).then_some(if is_private { FEW_THREADS } else { MANY_THREADS })
    }

    /// The run-time condition that each result is so short that every lane can have its own copy of every bin. It is
    /// `None` if no result of unknown length can be laid out that way.
    pub fn are_few(host: &Host, kernel: &'a Kernel, threads: u32) -> Option<Expr> {
        let hints = BinHints { are_few: true, ..BinHints::default() };
        let Self(layouts) = Self::new(kernel, &kernel.sinks(), host.symbols, threads, hints);
        let fits = |(sink, layout): (&Sink, BinLayout)| {
            let len = Destination::of(sink)?.len;
            let is_assumed = layout.is_exact && host.symbols.sizes.as_constant(len).is_none();
            is_assumed.then(|| host.size(len).below((layout.slots / layout.most_copies) as i64 + 1))
        };
        layouts.into_iter().filter_map(fits).reduce(Expr::and)
    }

    /// The run-time condition that the kernel fills only large hash tables. It is `None` if it has no bins for one.
    pub fn are_large(host: &Host, kernel: &'a Kernel, threads: u32) -> Option<Expr> {
        let Self(layouts) = Self::new(kernel, &kernel.sinks(), host.symbols, threads, BinHints::default());
        let tables = kernel.function.body.claimed().into_iter().map(|keys| host.len(keys));
        let lens = layouts.into_iter().filter_map(|(sink, _)| Destination::of(sink)).map(|own| host.size(own.len));
        let least = [tables.reduce(Expr::at_most)?, lens.reduce(Expr::at_most)?].into_iter().reduce(Expr::at_most)?;
        Some(Expr::Int(LARGE_TABLE - 1).below(least))
    }

    /// How many elements a block can take, shared evenly among its threads, before a float sum in its bins may get
    /// long. It is `None` if the kernel has no float sums, or one whose values may miss the bins.
    pub fn terms_per_block(host: &Host, kernel: &'a Kernel, threads: u32, hints: BinHints) -> Option<i64> {
        let layouts = Self::new(kernel, &kernel.sinks(), host.symbols, threads, hints);
        let copies = |sink| {
            let destination = Destination::of(sink).filter(|destination| destination.wide.is_some())?;
            let layout = layouts.of(sink).filter(|layout| layout.is_exact && destination.sums_in_f32(host));
            Some(layout.map_or(0, |layout| layout.most_copies))
        };
        let fewest = kernel.sinks().into_iter().filter_map(copies).min();
        fewest.filter(|&copies| copies > 0).map(|copies| copies as i64 * SAFE_TERMS)
    }

    /// Starts a scatter, and clears its bins. All threads of the block must call it.
    pub fn begin(&self, frame: &Frame<'a, '_>, sink: &'a Sink, hints: BinHints) -> ScatterState<'a> {
        let destination = Destination::of(sink).expect("it is a scatter");
        let wide = destination.wide.filter(|_| !hints.has_short_sums);
        ScatterState::begin(frame, Destination { wide, ..destination }, self.of(sink))
    }

    pub fn of(&self, sink: &Sink) -> Option<BinLayout<'a>> {
        self.0.iter().find(|(own, _)| own.id() == sink.id()).map(|&(_, layout)| layout)
    }
}
