//! The CPU's kernels over segments. Each block takes an equal piece of the merge path (Merrill and Garland, 2016), and
//! folds it segment by segment. It finishes its first segment last, once the previous block has passed on the fold of
//! that segment's earlier elements.

use super::chain::Chain;
use super::fold::{Fold, LANES};
use super::walk::SHORT_TILE;
use super::{BLOCKS_PER_THREAD, GRAIN, ONE_THREAD, walk};
use crate::builder::{Leaves, Value};
use crate::element::body::{Item, NoSinks, Sinks};
use crate::element::reduce::{Columns, split};
use crate::frame::Frame;
use crate::host::{Arithmetic, Host};
use crate::portable::ragged::{PathPoint, Ragged};

/// From this length on a segment pays for setting up and merging vector lanes.
const LONG: usize = 8 * LANES;

pub fn launch<'a>(host: &Host<'a>, ragged: &Ragged<'a>) {
    let (kernel, steps) = (ragged.kernel, ragged.steps(host));
    host.launch(&kernel.name, ONE_THREAD, |frame| {
        frame.moves_arrays_of(kernel);
        let grain = if ragged.inner.body.loops() { 1 } else { GRAIN.div_ceil(kernel.function.cost()) as i64 };
        let blocks =
            host.keep(steps.clone().over(grain).at_most(frame.resident().times(BLOCKS_PER_THREAD)).at_least(1));
        let each = frame.argument(&steps.over_up(blocks.clone()));
        let [start, end] = [frame.block() * each, (frame.block() + 1) * each]
            .map(|steps| ragged.point(frame, steps, ragged.ended_within(frame, steps)));
        frame.when(frame.block().eq(0), || ragged.check_first_offset(frame));
        let chain = Chain::new(frame, ragged.total.segmented(), &blocks);
        walk::with_sinks(frame, kernel, each, &blocks, |sinks| run(frame, ragged, start, end, &chain, sinks));
        blocks
    });
}

fn run<'a>(
    frame: &Frame<'a, '_>,
    ragged: &Ragged<'a>,
    start: PathPoint<'a>,
    end: PathPoint<'a>,
    chain: &Chain<'a>,
    sinks: &dyn Sinks<'a>,
) {
    let (uniforms, identity) = (ragged.uniforms(frame), frame.identity(&ragged.total));
    // The last round folds the tail: what follows the block's last end.
    let folds = [&identity[..], &identity].concat();
    let folds = frame.fold_range((start.segment, end.segment + 1), 1, &folds, |segment, folds| {
        let (ends, is_first) = (segment.lt(end.segment), segment.eq(start.segment));
        let ended = || <[_; 2]>::from(ragged.range(frame, segment)).to_vec();
        let range = frame.either(ends, ended, || vec![ragged.start(frame, segment), end.element]);
        let total = fold(frame, ragged, &uniforms, range[0].max(start.element), range[1].min(end.element));
        frame.when(ends & !is_first, || ragged.finish(frame, &uniforms, segment, &total, sinks));
        [is_first.choose(&total, &folds[..identity.len()]), total].concat()
    });
    let ((head, tail), has_ends) = (folds.split_at(identity.len()), start.segment.lt(end.segment));
    let carry = chain.prefix(frame, &[&[has_ends], tail].concat());
    frame.when(has_ends, || {
        ragged.finish(frame, &uniforms, start.segment, &frame.combine(&ragged.total, &carry[1..], head), sinks)
    });
}

fn fold<'a>(
    frame: &Frame<'a, '_>,
    ragged: &Ragged<'a>,
    uniforms: &Item<'a>,
    from: Value<'a>,
    to: Value<'a>,
) -> Leaves<'a> {
    let inner = ragged.inner;
    let in_lanes = || {
        let folds: Vec<_> = inner.folds.iter().map(|fold| Fold::new(frame, fold)).collect();
        let staged = frame.local_columns(&ragged.monoid.types(), SHORT_TILE + LANES);
        frame.for_range((from, to), SHORT_TILE, |first| {
            let len = (to - first).min(SHORT_TILE);
            frame.for_range((frame.i64(0), len), 1, |index| {
                let mut item = uniforms.within(inner, first.advance(index));
                staged.at(index).store(&frame.run_block(&mut item, &inner.body, &NoSinks));
            });
            for (fold, own) in folds.iter().zip(split(&inner.folds, &staged.0)) {
                fold.add(frame, &Columns(own.to_vec()), len);
            }
        });
        folds.iter().flat_map(|fold| fold.total(frame)).collect()
    };
    frame.either((to - from).ge(LONG), in_lanes, || frame.run_part(uniforms, inner, (from, to), &NoSinks))
}
