//! Folds of a whole space in one launch: each block leaves a partial total, and the last to finish folds those in
//! order.

use gc_ir::{Monoid, Scalar, Sink};
use gc_plan::Expr;

use crate::builder::{Leaves, Value};
use crate::element::reduce::{Accumulator, Columns};
use crate::frame::Frame;

/// Partial totals that one thread loads at once.
const BATCH: usize = 4;

/// Adds a tile to a fold that does not commute. Every thread's accumulator holds the whole block's total.
pub fn add_in_order<'a>(frame: &Frame<'a, '_>, accumulator: &Accumulator<'a, '_>, rows: Vec<Vec<Leaves<'a>>>) {
    let monoid = &accumulator.reduction.monoid;
    let rows: Vec<_> = rows.iter().map(|row| frame.warp_fold(monoid, frame.combine_all(monoid, row))).collect();
    let in_warp = frame.combine_all(monoid, &rows);
    accumulator.add_run(frame, &frame.warp_totals(monoid, &in_warp).all);
    frame.barrier();
}

/// Ends all of a kernel's folds, with the blocks' totals in the order of their `rank`. All threads must call it.
pub fn finish<'a>(frame: &Frame<'a, '_>, folds: &[(&Sink, Accumulator<'a, '_>)], rank: Value<'a>, blocks: &Expr) {
    if folds.is_empty() {
        return;
    }
    let mut partials = Vec::new();
    for (_, accumulator) in folds {
        let monoid = accumulator.reduction.total();
        let total =
            if monoid.commutative { frame.block_fold(monoid, accumulator.total()) } else { accumulator.total() };
        let columns = frame.scratch_columns("partial totals", &monoid.types(), blocks);
        frame.when(frame.thread().eq(0), || columns.at(rank).store(&total));
        partials.push(columns);
    }
    let is_last = frame.broadcast_first(&[Scalar::Bool], || vec![frame.is_last_to_finish()])[0];
    frame.when(is_last, || {
        for ((sink, _), partials) in folds.iter().zip(&partials) {
            let Sink::Fold { reduction, finish, arrays } = sink else { unreachable!("only folds accumulate") };
            let (monoid, threads) = (reduction.total(), frame.i64(frame.threads.into()));
            let share = fold_share(
                frame,
                monoid,
                |block| partials.at(block),
                frame.blocks(),
                frame.thread().cast(Scalar::I64),
                threads,
            );
            let total = frame.block_fold(monoid, share);
            frame.when(frame.thread().eq(0), || frame.finish_fold(finish, arrays, &total));
        }
    });
}

/// Cuts `count` partial totals of other blocks into `parts` contiguous runs, and folds run number `part`.
pub fn fold_share<'a>(
    frame: &Frame<'a, '_>,
    monoid: &Monoid,
    partial: impl Fn(Value<'a>) -> Columns<'a>,
    count: Value<'a>,
    part: Value<'a>,
    parts: Value<'a>,
) -> Leaves<'a> {
    let each = count.cast(Scalar::U32).div_ceil(parts.cast(Scalar::U32)).cast(Scalar::I64);
    let end = ((part + 1) * each).min(count);
    frame.fold_range((part * each, end), BATCH, &frame.identity(monoid), |first, total| {
        let load = |index: Value<'a>| frame.masked(monoid, index.lt(end), &partial(index.min(end - 1)).load_atomic());
        let batch: Vec<_> = (0..BATCH).map(|offset| load(first + offset)).collect();
        batch.iter().fold(total, |total, value| frame.combine(monoid, &total, value))
    })
}
