//! The kernel that brings a loop's scalars to the host. See [`HostProgram::readback`](gc_plan::HostProgram::readback).

use gc_plan::{Expr, KernelId, Scalar, Step};

use crate::builder::Space;
use crate::frame::Blocks;
use crate::host::Host;

const BLOCKS: Blocks = Blocks { threads: 256, together: 0 };

pub fn waits_in_loop(steps: &[Step], in_loop: bool) -> bool {
    steps.iter().any(|step| match step {
        Step::Read(_) => in_loop,
        Step::If { then, otherwise, .. } => waits_in_loop(then, in_loop) || waits_in_loop(otherwise, in_loop),
        Step::Loop { body, .. } => waits_in_loop(body, true),
        _ => false,
    })
}

pub fn add(host: &Host) -> KernelId {
    let id = KernelId(host.program.borrow().kernels.len() as u32);
    // The runtime launches it, with arguments of its own.
    host.capture(|| {
        host.launch("courier", BLOCKS, |frame| {
            let [from, to] = ["courier's source", "inbox"]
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
    });
    id
}
