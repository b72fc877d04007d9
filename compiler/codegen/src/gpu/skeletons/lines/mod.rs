//! Kernels whose elements hold long inner spaces: folds and scans along an axis, and the maps on the same line.
//!
//! A *group* of threads takes a few elements. All its threads run those elements' scalar code, divide the inner spaces
//! among themselves and merge their totals. The host picks the group's size from the extents, from one thread to a
//! whole block. So that loads coalesce, a group is adjacent threads if the inner space is contiguous; otherwise
//! adjacent threads take adjacent elements. If there are too few elements to fill the device, a kernel with a single
//! fold also splits it among blocks.
//!
//! A kernel has a few variants, which [`Strategy`] names, and the host picks one of them too.

mod group;

use gc_ir::{Kernel, Scalar, Unrolling};
use gc_plan::Expr;

use self::group::{Group, Split, Variant};
use crate::gpu::tile::bins::BinHints;
use crate::gpu::tile::sinks::SinkState;
use crate::gpu::tuning::{GroupTuning, Spaces, Strategy};
use crate::host::{Arithmetic, Host};

pub fn launch<'a>(host: &Host<'a>, kernel: &'a Kernel) {
    let spaces = &Spaces::new(kernel, kernel.long_inners(&host.symbols.sizes), &host.symbols.sizes);
    let longest = spaces.inners.iter().map(|inner| host.size(inner.extent)).fold(Expr::Int(0), Expr::at_least);
    let longest = &host.keep(longest);
    let variant = |strategy| Some(Variant { kernel, spaces, strategy, tuning: spaces.tuning(strategy)?, longest });
    let strategies = Strategy::BY_PREFERENCE
        .into_iter()
        .filter(|&strategy| kernel.unrolling != Unrolling::None || strategy == Strategy::Items);
    launch_first(host, &strategies.filter_map(variant).collect::<Vec<_>>());
}

/// Launches the first of `variants` that applies to the run-time sizes.
fn launch_first<'a>(host: &Host<'a>, variants: &[Variant<'a, '_>]) {
    if let [first, others @ ..] = variants {
        host.either(first.applies(host), || launch_variant(host, first), || launch_first(host, others));
    }
}

fn launch_variant<'a>(host: &Host<'a>, variant: &Variant<'a, '_>) {
    let (kernel, inners, GroupTuning { blocks, layout, elements, .. }) =
        (variant.kernel, &variant.spaces.inners, variant.tuning);
    let steps: Vec<_> =
        (0..variant.most_lanes().ilog2()).map(|shift| host.keep(variant.doubles(host, 1 << shift))).collect();
    let shift = host.keep(steps.iter().cloned().fold(Expr::Int(0), Expr::plus));
    let lanes = host.keep(steps.iter().fold(Expr::Int(1), |lanes, step| lanes.times(step.clone().plus(1))));
    let per_unit = host.keep(Expr::Int(i64::from(blocks.threads) * elements as i64).over(lanes.clone()));
    let units = host.keep(host.size(kernel.count).over_up(per_unit.clone()));

    let name = format!("{}_{}", kernel.name, variant.strategy.suffix());
    host.launch(&name, blocks, |frame| {
        frame.moves_arrays_of(kernel);
        for inner in inners {
            frame.call_raw("llvm.assume", None, &[(frame.size(inner.extent).bits() % layout.vector).eq(0).raw]);
        }
        let parts = variant.parts(frame, &lanes, &units);
        let sink_state =
            SinkState::without(frame, kernel, &[], BinHints { is_staged: variant.is_staged(), ..BinHints::default() });
        let group = Group::new(frame, variant, &sink_state, frame.argument(&shift).cast(Scalar::U32));
        let split = (parts != Expr::Int(1)).then(|| Split::new(frame, inners[0], &parts, &units, &per_unit));
        let (work, uniforms) = (host.keep(units.clone().times(parts.clone())), frame.uniforms(&kernel.function));
        // Each part of a split fold has a block of its own, since its order of arrival becomes that block's rank.
        let most_blocks = frame.resident().at_least(Expr::Int(1).below(parts).times(work.clone()));
        let blocks = sink_state.for_work_in(most_blocks, work, |work| group.run(&uniforms, work, split.as_ref()));
        sink_state.finish(&blocks);
        blocks
    });
}
