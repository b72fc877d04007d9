//! Scatters. With a combiner, a block has bins on its stack: one for each position, if the block has enough elements to
//! pay for them, and else a few for the most frequent. What gets no bin goes to the result, by atomics or under a lock.

use gc_ir::{Kernel, Sink};

use crate::builder::Value;
use crate::frame::Frame;
use crate::portable::scatter::{BinLayout, Destination, Scatter};

/// For all the bins of a block. They stay in the second level of cache.
const BIN_BYTES: usize = 1 << 20;
/// Up to this many bins are quickly cleared and drained, however few the elements.
const FEW_BINS: i64 = 1024;

/// For a block that runs `each` elements.
pub fn begin<'a>(frame: &Frame<'a, '_>, kernel: &'a Kernel, sink: &'a Sink, each: Value<'a>) -> Scatter<'a> {
    let destination = Destination::of(sink).expect("it is a scatter");
    let bytes = BIN_BYTES / kernel.sinks().into_iter().filter_map(Destination::of).count();
    let few = frame.host.symbols.sizes.as_constant(destination.len).filter(|&len| len <= FEW_BINS);
    let layout = destination.binned().and_then(|combiner| BinLayout::within(bytes, combiner, few, 1));
    Scatter::begin(frame, destination, layout.map(|layout| BinLayout { worth: Some(each), ..layout }))
}
