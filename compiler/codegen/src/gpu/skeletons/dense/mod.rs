//! The one skeleton of dense kernels: maps, whole folds, staged kernels, and folds and scans along an axis. It chooses
//! nothing, since the kernel's [`Threads`] say how its elements and inner spaces are split.
//!
//! A block takes a *unit* of elements at a time, a few for each of its groups. If there are too few units to fill the
//! device, a lone fold is also split among blocks.

mod group;
mod lanes;
mod prefetch;
mod scan;
mod split;

use gc_ir::{Inner, Kernel, Monoid, Scalar, Threads};
use gc_plan::Expr;

use self::group::Group;
use self::split::Split;
use crate::frame::BlockShape;
use crate::gpu::tile::bins::BinHints;
use crate::gpu::tile::sinks::SinkState;
use crate::host::{Arithmetic, Host};

/// Lanes that exchange more than this leave a scatter too little shared memory for its usual bins.
const SMALL_EXCHANGE_BYTES: usize = 12 << 10;

pub fn launch<'a>(host: &Host<'a>, kernel: &'a Kernel, threads: Threads) {
    let inners = kernel.long_inners(&host.symbols.sizes);
    let per_unit = host.keep(Expr::Int((threads.block * threads.elements) as i64).over(host.size(threads.lanes)));
    let units = host.keep(host.size(kernel.count).over_up(per_unit.clone()));
    let blocks = BlockShape { threads: threads.block as u32, min_blocks_per_sm: threads.min_blocks_per_sm };
    host.launch(&kernel.name, blocks, |frame| {
        frame.moves_arrays_of(kernel);
        frame.streamed.set(&kernel.streamed);
        kernel.shared.iter().for_each(|&array| frame.share(array));
        for inner in &inners {
            let rest = frame.size(inner.extent).bits() % threads.layout.vector;
            frame.call_raw("llvm.assume", None, &[rest.eq(0).raw]);
        }
        let parts = if threads.waves > 0 { split::parts(frame, inners[0], threads, &units) } else { Expr::Int(1) };
        let hints =
            BinHints { is_staged: exchanged_bytes(&inners, threads) > SMALL_EXCHANGE_BYTES, ..BinHints::default() };
        let sink_state = SinkState::without(frame, kernel, &[], hints);
        let group = Group::new(frame, kernel, threads, &sink_state);
        let split = (threads.waves > 0).then(|| Split::new(frame, inners[0], &parts, &units, &per_unit));
        let (work, uniforms) = (host.keep(units.clone().times(parts.clone())), frame.uniforms(&kernel.function));
        // Each part of a split fold has a block of its own, since its order of arrival becomes that block's rank.
        let most_blocks = frame.resident().at_least(Expr::Int(1).below(parts).times(work.clone()));
        let blocks = sink_state.for_work_in(most_blocks, work, |work| group.run(&uniforms, work, split.as_ref()));
        sink_state.finish(&blocks);
        blocks
    });
}

/// The shared memory in which lanes that are not adjacent exchange their totals. Every thread needs a slot there.
fn exchanged_bytes(inners: &[&Inner], threads: Threads) -> usize {
    let bytes = |monoid: &Monoid| monoid.types().into_iter().map(Scalar::bytes).sum::<usize>();
    let exchanged = |inner: &&Inner| {
        let totals = inner.folds.iter().map(|fold| bytes(fold.total())).sum::<usize>() * threads.elements;
        inner.prefixes().map(|prefix| bytes(&prefix.monoid)).fold(totals, usize::max)
    };
    inners.iter().filter(|_| !threads.are_adjacent).map(exchanged).max().unwrap_or(0) * threads.block
}
