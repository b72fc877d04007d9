//! The skeleton of a [sequential](Kernel::is_sequential) kernel, on both targets. Each element is a line that one
//! thread walks from end to end, storing as it goes, so the threads share nothing.

use gc_ir::{Kernel, Scalar, Sink};

use crate::builder::Value;
use crate::element::body::Sinks;
use crate::frame::{BlockShape, Frame};
use crate::host::{Arithmetic, Host};

/// Small blocks spread a few lines over many multiprocessors.
const GPU_THREADS: u32 = 64;
/// More blocks than the device runs at once even out lines of different lengths.
const WAVES: i64 = 8;

pub fn launch<'a>(host: &Host<'a>, kernel: &'a Kernel) {
    let threads = if host.code.is_gpu { GPU_THREADS } else { 1 };
    host.launch(&kernel.name, BlockShape { threads, min_blocks_per_sm: 0 }, |frame| {
        frame.moves_arrays_of(kernel);
        let lines = host.size(kernel.count);
        let blocks = lines.clone().over_up(i64::from(threads)).at_most(frame.resident().times(WAVES));
        let blocks = host.keep(blocks.at_least(1));
        let (share, uniforms) = (frame.argument(&lines.over_up(blocks.clone())), frame.uniforms(&kernel.function));
        let first = frame.block() * share;
        let end = (first + share).min(frame.size(kernel.count));
        frame.for_range((first + frame.member().cast(Scalar::I64), end), threads, |line| {
            let mut item = uniforms.at(line, &frame.indices(&kernel.shape, line));
            frame.run_block(&mut item, &kernel.function.body, &Stores(frame));
        });
        blocks
    });
}

struct Stores<'a, 'f>(&'f Frame<'a, 'f>);

impl<'a> Sinks<'a> for Stores<'a, '_> {
    fn accept(&self, sink: &Sink, position: Value<'a>, mask: Value<'a>, values: &[Value<'a>]) {
        self.0.store(sink, position, mask, values);
    }
}
