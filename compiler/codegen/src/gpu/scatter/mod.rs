//! Scatters, after Henriksen, Hellfritzsch, Sadayappan and Oancea, "Compiling Generalized Histograms for GPU" (2020).
//!
//! With a combiner, each block has bins in shared memory, in as many copies as fit, and one wave of blocks takes all the
//! elements. A result that does not fit takes no further passes, as it does there. Many elements are partitioned
//! instead; of fewer, the frequent positions get the bins, and the rest go to global memory. Where lanes can meet in a
//! slot, a thread first combines its runs of equal positions. Without a combiner, values go straight to global memory.

mod gather;
mod partition;

use gc_ir::{Combiner, Kernel, Scalar, Sink, Symbols};
pub use partition::{Partition, Partitions};

use super::tuning::knob;
use super::warp::LANES;
use crate::builder::Value;
use crate::frame::Frame;
use crate::scatter::{Bins, Destination, Room, Run, Slots, counts};

/// For all the bins of a block: four blocks fit on a multiprocessor.
const BIN_BYTES: usize = 48 << 10;
/// The same beside a tile that is staged in shared memory.
const SPARE_BIN_BYTES: usize = 16 << 10;
/// A block this small can give each thread its own copy of a few bins.
const FEW_THREADS: u32 = 128;
const MANY_THREADS: u32 = 512;
/// A space of up to this many elements gains nothing from bins.
const FEW_ELEMENTS: i64 = 64;

/// The scatters that a block combines in bins, and the room of each.
pub struct Rooms<'a>(Vec<(&'a Sink, &'a Combiner, Room)>);

impl<'a> Rooms<'a> {
    /// Shares out the block's memory. What one scatter does not need is left to the others.
    pub fn new(kernel: &Kernel, sinks: &[&'a Sink], symbols: &Symbols, threads: u32, is_staged: bool) -> Self {
        let mut bytes = if is_staged { SPARE_BIN_BYTES } else { BIN_BYTES };
        let is_tiny = symbols.sizes.as_constant(kernel.count).is_some_and(|count| count <= FEW_ELEMENTS);
        let combined = sinks.iter().filter(|_| !is_tiny || kernel.function.body.loops()).filter_map(|&sink| {
            let Destination { len, combiner, .. } = Destination::of(sink)?;
            Some((sink, combiner?, symbols.sizes.as_constant(len)))
        });
        let mut combined: Vec<_> = combined.collect();
        let room = |bytes, combiner, len: Option<i64>| {
            let room = |copies: usize| Room::within(bytes, combiner, len, copies);
            if Room::is_native(combiner) {
                return room(knob("COPIES", LANES));
            }
            let is_private = |room: &Room| room.is_exact && room.most_copies == threads as usize;
            room(threads as usize).filter(is_private).or(room(FEW_THREADS.min(threads) as usize))
        };
        combined.sort_by_key(|&(_, combiner, len)| room(bytes, combiner, len).map(|room| room.bytes(combiner)));
        let (mut rooms, count) = (Vec::new(), combined.len());
        for (index, (sink, combiner, len)) in combined.into_iter().enumerate() {
            if let Some(room) = room(bytes / (count - index), combiner, len) {
                bytes -= room.bytes(combiner);
                rooms.push((sink, combiner, room));
            }
        }
        Self(rooms)
    }

    /// The size of block that suits a kernel's bins, if it has any.
    pub fn threads(kernel: &'a Kernel, symbols: &Symbols) -> Option<u32> {
        let Self(rooms) = Self::new(kernel, &kernel.sinks(), symbols, FEW_THREADS, false);
        let mut looping = rooms.iter().filter(|(_, combiner, _)| !Room::is_native(combiner)).peekable();
        let is_private = looping.peek().is_some()
            && looping.all(|(.., room)| room.is_exact && room.most_copies == FEW_THREADS as usize);
        (!rooms.is_empty())
            .then_some(knob("BIN_T", if is_private { FEW_THREADS } else { MANY_THREADS } as usize) as u32)
    }

    fn of(&self, sink: &Sink) -> Option<Room> {
        self.0.iter().find(|(own, ..)| std::ptr::eq(*own, sink)).map(|&(.., room)| room)
    }
}

pub struct Scatter<'a> {
    combiner: Option<&'a Combiner>,
    run: Option<Run<'a>>,
    bins: Option<Bins<'a>>,
    slots: Slots<'a>,
    /// Where position 0 lies in the result.
    origin: Value<'a>,
}

impl<'a> Scatter<'a> {
    /// Every thread must arrive.
    pub fn begin(frame: &Frame<'a, '_>, sink: &'a Sink, rooms: &Rooms) -> Self {
        let destination = Destination::of(sink).expect("it is a scatter");
        Self::into_part(frame, destination, rooms.of(sink), frame.i64(0), frame.size(destination.len))
    }

    /// For the `len` positions from `origin`, which are counted from there.
    fn into_part(
        frame: &Frame<'a, '_>,
        destination: Destination<'a>,
        room: Option<Room>,
        origin: Value<'a>,
        len: Value<'a>,
    ) -> Self {
        let Destination { arrays, combiner, distinct, .. } = destination;
        let bins = combiner.zip(room).map(|(combiner, room)| Bins::new(frame, combiner, room, len, None));
        if bins.is_some() {
            frame.barrier();
        }
        let run = (!distinct && !room.is_some_and(Room::parts_lanes) && knob("RUN", 1) == 1).then(|| {
            let types: Vec<_> = arrays.iter().map(|&array| frame.host.symbols.arrays[array].ty).collect();
            let position = if room.is_some_and(|room| room.is_exact) { Scalar::I32 } else { Scalar::I64 };
            Run::new(frame, combiner, position, &types)
        });
        Self { combiner, run, bins, slots: Slots::new(frame, destination), origin }
    }

    /// Whether a block pays to begin and finish it.
    pub fn is_costly(&self) -> bool {
        self.combiner.is_some()
    }

    /// Threads need not arrive together.
    pub fn send(&self, frame: &Frame<'a, '_>, mask: Value<'a>, position: Value<'a>, values: &[Value<'a>]) {
        frame.when(counts(frame, self.combiner, mask), || match &self.run {
            Some(run) => run.add(frame, position, values, |position, values| self.put(frame, position, values)),
            None => self.put(frame, position, values),
        });
    }

    fn put(&self, frame: &Frame<'a, '_>, position: Value<'a>, values: &[Value<'a>]) {
        let past = || self.slots.put(frame, self.origin + position, values);
        match &self.bins {
            Some(bins) => bins.put(frame, position, values, past),
            None => past(),
        }
    }

    /// Every thread must arrive.
    pub fn finish(self, frame: &Frame<'a, '_>) {
        self.run.iter().for_each(|run| run.end(frame, |position, values| self.put(frame, position, values)));
        if let Some(bins) = &self.bins {
            frame.barrier();
            bins.drain(frame, |position, values| self.slots.put(frame, self.origin + position, values));
        }
    }
}
