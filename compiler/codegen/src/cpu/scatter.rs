//! The CPU's scatters. With a combiner, each block has private bins on its stack: one for each position if the block
//! has enough elements to pay for them, and otherwise a few for the most frequent positions. A value that gets no bin
//! goes straight to the result, by atomics or under a lock.

use gc_ir::{Kernel, Sink};

use crate::builder::Value;
use crate::frame::Frame;
use crate::portable::scatter::{BinLayout, Destination, ScatterState};

/// The memory for all the bins of a block, small enough to stay in L2.
const BIN_BYTES: usize = 1 << 20;
/// Up to this many bins are quickly cleared and drained, however few the elements.
const FEW_BINS: i64 = 1024;

/// Starts a scatter in a block that runs `each` elements.
pub fn begin<'a>(frame: &Frame<'a, '_>, kernel: &'a Kernel, sink: &'a Sink, each: Value<'a>) -> ScatterState<'a> {
    let destination = Destination::of(sink).expect("it is a scatter");
    let bytes = BIN_BYTES / kernel.sinks().into_iter().filter_map(Destination::of).count();
    let few = frame.host.symbols.sizes.as_constant(destination.len).filter(|&len| len <= FEW_BINS);
    let layout = destination.binned().and_then(|combiner| BinLayout::within(bytes, combiner, few, 1));
    ScatterState::begin(frame, destination, layout.map(|layout| BinLayout { worth: Some(each), ..layout }))
}
