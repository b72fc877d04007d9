//! The readback kernel, which writes the scalars that a loop waits for straight to the host's memory, and then sets a
//! flag there. See [`HostProgram::readback`](gc_plan::HostProgram::readback).

use gc_ir::Step;
use gc_plan::{Expr, KernelId, Scalar};

use crate::builder::Space;
use crate::frame::BlockShape;
use crate::host::Host;

const BLOCKS: BlockShape = BlockShape { threads: 256, min_blocks_per_sm: 0 };

pub fn waits_in_loop(steps: &[Step], in_loop: bool) -> bool {
    steps.iter().any(|step| match step {
        Step::Read(_) => in_loop,
        _ => step.branches().iter().any(|steps| waits_in_loop(steps, in_loop || matches!(step, Step::Loop { .. }))),
    })
}

pub fn add(host: &Host) -> KernelId {
    let mut id = None;
    // The launch step is discarded, because the runtime launches this kernel itself, with arguments of its own.
    host.capture(|| {
        let kernel = host.launch("readback", BLOCKS, |frame| {
            let [from, to] = ["readback source", "readback destination"]
                .map(|name| frame.buffer(host.new_buffer(name, Scalar::U64), Space::Global));
            let words = frame.argument(&Expr::Get(host.new_register()));
            frame.for_short_range((frame.thread().cast(Scalar::I64), words), BLOCKS.threads, |word| {
                to.at(word).store(from.at(word).load());
            });
            frame.barrier();
            frame.when(frame.thread().eq(0), || {
                frame.call_raw("llvm.nvvm.membar.sys", None, &[]);
                to.at(words).store_volatile(&[frame.constant(Scalar::U64, 1)]);
            });
            Expr::Int(1)
        });
        id = Some(kernel);
    });
    id.expect("the kernel has been written")
}
