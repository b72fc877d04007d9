//! Scatters, after Henriksen, Hellfritzsch, Sadayappan and Oancea, "Compiling Generalized Histograms for GPU" (2020).
//!
//! With a combiner, each block has bins in shared memory, in as many copies as fit, and one wave of blocks takes all the
//! elements. Where the paper takes more passes, for a result that does not fit, many elements are partitioned
//! instead; of fewer, the frequent positions get the bins, and the rest go to global memory. Where lanes can meet in a
//! slot, a thread first combines its runs of equal positions. Without a combiner, values go straight to global memory.

mod gather;
mod partition;

use gc_ir::{Kernel, Sink, Symbols};
use gc_plan::Expr;
pub use partition::{Partition, Partitions};

use super::warp::LANES;
use crate::frame::Frame;
use crate::host::{Arithmetic, Host};
use crate::scatter::{Destination, Room, SAFE_TERMS, Scatter};

/// For all the bins of a block: four blocks fit on a multiprocessor.
const BIN_BYTES: usize = 48 << 10;
/// The same beside a tile that is staged in shared memory.
const SPARE_BIN_BYTES: usize = 16 << 10;
/// A block this small can give each thread its own copy of a few bins, which saves their locks.
const FEW_THREADS: u32 = 128;
const MANY_THREADS: u32 = 512;
/// A space of up to this many elements gains nothing from bins.
const FEW_ELEMENTS: i64 = 64;

/// What is known of a kernel's variant.
#[derive(Clone, Copy, Default)]
pub struct Outlook {
    /// It stages its tiles in shared memory.
    pub is_staged: bool,
    /// It runs only if [`Rooms::are_few`] holds.
    pub are_few: bool,
    /// It runs only if [`Rooms::terms_per_block`] shows that no float sum gets long.
    pub has_short_sums: bool,
}

/// The scatters that a block combines in bins, and the room of each.
pub struct Rooms<'a>(Vec<(&'a Sink, Room<'a>)>);

impl<'a> Rooms<'a> {
    /// Shares out the block's memory. What one scatter does not need is left to the others.
    pub fn new(kernel: &Kernel, sinks: &[&'a Sink], symbols: &Symbols, threads: u32, outlook: Outlook) -> Self {
        let mut bytes = if outlook.is_staged { SPARE_BIN_BYTES } else { BIN_BYTES };
        let is_tiny = symbols.sizes.as_constant(kernel.count).is_some_and(|count| count <= FEW_ELEMENTS);
        let combined = sinks.iter().filter(|_| !is_tiny || kernel.function.body.loops()).filter_map(|&sink| {
            let destination = Destination::of(sink)?;
            let (len, combiner) = (destination.len, destination.binned());
            Some((sink, combiner?, symbols.sizes.as_constant(len)))
        });
        let mut combined: Vec<_> = combined.collect();
        let room = |bytes, combiner, len: Option<i64>| {
            if outlook.are_few
                && len.is_none()
                && let Some(room) = Room::for_few(bytes, combiner)
            {
                return Some(room);
            }
            let copies = if Room::is_native(combiner) { LANES } else { FEW_THREADS.min(threads) as usize };
            Room::within(bytes, combiner, len, copies)
        };
        combined.sort_by_key(|&(_, combiner, len)| room(bytes, combiner, len).map(Room::bytes));
        let (mut rooms, count) = (Vec::new(), combined.len());
        for (index, (sink, combiner, len)) in combined.into_iter().enumerate() {
            if let Some(room) = room(bytes / (count - index), combiner, len) {
                bytes -= room.bytes();
                rooms.push((sink, room));
            }
        }
        Self(rooms)
    }

    /// The size of block that suits a kernel's bins, if it has any.
    pub fn threads(kernel: &'a Kernel, symbols: &Symbols) -> Option<u32> {
        let Self(rooms) = Self::new(kernel, &kernel.sinks(), symbols, FEW_THREADS, Outlook::default());
        let mut locked = rooms.iter().filter(|(_, room)| room.has_locks()).peekable();
        let is_private = locked.peek().is_some()
            && locked.all(|(_, room)| room.is_exact && room.most_copies == FEW_THREADS as usize);
        (!rooms.is_empty()).then_some(if is_private { FEW_THREADS } else { MANY_THREADS })
    }

    /// Whether the results whose lengths come at run time leave each lane its own copy of every bin, if any can.
    pub fn are_few(host: &Host, kernel: &'a Kernel, threads: u32) -> Option<Expr> {
        let outlook = Outlook { are_few: true, ..Outlook::default() };
        let Self(rooms) = Self::new(kernel, &kernel.sinks(), host.symbols, threads, outlook);
        let fits = |(sink, room): (&Sink, Room)| {
            let len = Destination::of(sink)?.len;
            let is_assumed = room.is_exact && host.symbols.sizes.as_constant(len).is_none();
            is_assumed.then(|| host.size(len).below((room.slots / room.most_copies) as i64 + 1))
        };
        rooms.into_iter().filter_map(fits).reduce(Expr::and)
    }

    /// How many elements a block can take, shared evenly among its threads, before a float sum in its bins may get long.
    /// It is `None` if the kernel has no float sums, or one whose values may miss the bins.
    pub fn terms_per_block(host: &Host, kernel: &'a Kernel, threads: u32, outlook: Outlook) -> Option<i64> {
        let rooms = Self::new(kernel, &kernel.sinks(), host.symbols, threads, outlook);
        let copies = |sink| {
            let destination = Destination::of(sink).filter(|destination| destination.wide.is_some())?;
            let room = rooms.of(sink).filter(|room| room.is_exact && destination.sums_in_f32(host));
            Some(room.map_or(0, |room| room.most_copies))
        };
        let fewest = kernel.sinks().into_iter().filter_map(copies).min();
        fewest.filter(|&copies| copies > 0).map(|copies| copies as i64 * SAFE_TERMS)
    }

    /// Every thread must arrive.
    pub fn begin(&self, frame: &Frame<'a, '_>, sink: &'a Sink, outlook: Outlook) -> Scatter<'a> {
        let destination = Destination::of(sink).expect("it is a scatter");
        let wide = destination.wide.filter(|_| !outlook.has_short_sums);
        Scatter::begin(frame, Destination { wide, ..destination }, self.of(sink))
    }

    fn of(&self, sink: &Sink) -> Option<Room<'a>> {
        self.0.iter().find(|(own, _)| std::ptr::eq(*own, sink)).map(|&(_, room)| room)
    }
}
