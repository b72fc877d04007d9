//! The skeleton of a staged kernel, whose mapping has already written out all that a thread does, barriers included.

use gc_ir::{Kernel, Scalar};

use crate::frame::BlockShape;
use crate::gpu::tile::bins::BinHints;
use crate::gpu::tile::sinks::SinkState;
use crate::host::{Arithmetic, Host};

pub fn launch<'a>(host: &Host<'a>, kernel: &'a Kernel) {
    // One block computes while the other waits at its barrier.
    host.launch(&kernel.name, BlockShape { threads: Kernel::BLOCK as u32, min_blocks_per_sm: 2 }, |frame| {
        frame.moves_arrays_of(kernel);
        kernel.shared.iter().for_each(|&array| frame.share(array));
        let thread = frame.block() * Kernel::BLOCK + frame.thread().cast(Scalar::I64);
        let sink_state = SinkState::without(frame, kernel, &[], BinHints::default());
        let mut item = frame.uniforms(&kernel.function).at(thread, &[thread]);
        frame.run_block(&mut item, &kernel.function.body, &sink_state.only_if(frame.boolean(true)));
        let blocks = host.keep(host.size(kernel.count).over(Kernel::BLOCK as i64));
        sink_state.finish(&blocks);
        blocks
    });
}
