//! Scatters. With a combiner, a block has bins on its stack: one for each position, if the block has enough elements to
//! pay for them, and else a few for the most frequent. What gets no bin goes to the result, by atomics or under a lock.

use gc_ir::{Kernel, Scalar, Sink};

use crate::builder::Value;
use crate::frame::Frame;
use crate::scatter::{Bins, Destination, Room, Run, Slots, counts};

/// For all the bins of a block. They stay in the second level of cache.
const BIN_BYTES: usize = 1 << 20;
/// Up to this many bins are quickly cleared and drained, however few the elements.
const FEW_BINS: i64 = 1024;

pub struct Scatter<'a> {
    destination: Destination<'a>,
    slots: Slots<'a>,
    bins: Option<(Bins<'a>, Run<'a>)>,
}

impl<'a> Scatter<'a> {
    /// For a block that runs `each` elements.
    pub fn begin(frame: &Frame<'a, '_>, kernel: &'a Kernel, sink: &'a Sink, each: Value<'a>) -> Self {
        let destination = Destination::of(sink).expect("it is a scatter");
        let bytes = BIN_BYTES / kernel.sinks().into_iter().filter_map(Destination::of).count();
        let few = frame.host.symbols.sizes.as_constant(destination.len).filter(|&len| len <= FEW_BINS);
        let bins = destination.combiner.and_then(|combiner| {
            let bins = Bins::new(
                frame,
                combiner,
                Room::within(bytes, combiner, few, 1)?,
                frame.size(destination.len),
                Some(each),
            );
            Some((bins, Run::new(frame, Some(combiner), Scalar::I64, &combiner.types())))
        });
        Self { destination, slots: Slots::new(frame, destination), bins }
    }

    pub fn send(&self, frame: &Frame<'a, '_>, mask: Value<'a>, position: Value<'a>, values: &[Value<'a>]) {
        frame.when(counts(frame, self.destination.combiner, mask), || match &self.bins {
            // The test for a run costs more than a bin does, whenever it is guessed wrong.
            Some((bins, run)) => frame.when_else(
                bins.fits,
                || bins.add(frame, position.cast(Scalar::U32), values),
                || run.add(frame, position, values, |position, values| self.put(frame, bins, position, values)),
            ),
            None => self.slots.put(frame, position, values),
        });
    }

    fn put(&self, frame: &Frame<'a, '_>, bins: &Bins<'a>, position: Value<'a>, values: &[Value<'a>]) {
        bins.put(frame, position, values, || self.slots.put(frame, position, values));
    }

    pub fn finish(self, frame: &Frame<'a, '_>) {
        if let Some((bins, run)) = &self.bins {
            run.end(frame, |position, values| self.slots.put(frame, position, values));
            bins.drain(frame, |position, values| self.slots.put(frame, position, values));
        }
    }
}
