//! Folds on the CPU. A tile's values are *staged* in an array on the stack and then folded, in SIMD lanes if the fold
//! commutes. The last block to finish combines the totals of all blocks.

use gc_ir::{Block, LONGEST_RUN, Reduction, Scalar, Sink};
use gc_plan::Expr;
use itertools::Itertools;

use crate::builder::{Leaves, Value};
use crate::element::reduce::{Accumulator, Columns, split};
use crate::frame::Frame;

/// The elements that fill several vector registers.
pub const LANES: usize = 32;
/// The independent totals of a fold that commutes: one vector register of `f32`.
const TOTALS: usize = 8;
/// Staged values are folded this many at a time.
pub const BATCH: usize = TOTALS * LONGEST_RUN;
/// A costlier combiner is not worth writing out for a whole run.
const MOST_COST: u64 = 64;
const MOST_UNSTAGED_COST: u64 = 24;

impl<'a> Frame<'a, '_> {
    pub fn local_columns(&self, types: &[Scalar], len: usize) -> Columns<'a> {
        Columns(types.iter().map(|&ty| self.local(ty, len)).collect())
    }

    /// The totals of several folds of nothing.
    pub fn no_totals(&self, folds: &[Reduction]) -> Leaves<'a> {
        folds.iter().flat_map(|fold| self.identity(fold.total())).collect()
    }

    /// Combines `later`, which holds a run or a total for each fold, on the right of `totals`.
    pub fn add_to_totals(&self, folds: &[Reduction], totals: &[Value<'a>], later: &[Value<'a>]) -> Leaves<'a> {
        let later: Vec<_> = later.iter().zip(totals).map(|(leaf, total)| leaf.cast(total.ty)).collect();
        let pairs = itertools::izip!(folds, split(folds, totals), split(folds, &later));
        pairs.flat_map(|(fold, total, later)| self.combine(fold.total(), total, later)).collect()
    }
}

/// A running fold, with a separate total in each SIMD lane. The lanes are merged only at the end.
pub struct Fold<'a> {
    pub reduction: &'a Reduction,
    lanes: usize,
    totals: Columns<'a>,
}

impl<'a> Fold<'a> {
    pub fn new(frame: &Frame<'a, '_>, reduction: &'a Reduction) -> Self {
        let (monoid, total) = (&reduction.monoid, reduction.total());
        let is_plain =
            monoid.commutative && monoid.combine.body.is_speculatable() && monoid.combine.cost() <= MOST_COST;
        let lanes = if is_plain { TOTALS } else { 1 };
        let fold = Self { reduction, lanes, totals: frame.local_columns(&total.types(), lanes) };
        fold.for_lanes(frame, |lane| fold.totals.at(lane).store(&frame.identity(total)));
        fold
    }

    /// Runs `body` for each lane, as a loop that is never unrolled: LLVM reliably vectorises a loop, but not unrolled
    /// code.
    fn for_lanes(&self, frame: &Frame<'a, '_>, body: impl FnOnce(Value<'a>)) {
        frame.for_short_range((frame.i64(0), frame.i64(self.lanes as i64)), 1, body);
    }

    /// Adds the first `len` values of `staged`, whose capacity must be a multiple of `BATCH`.
    pub fn add(&self, frame: &Frame<'a, '_>, staged: &Columns<'a>, len: Value<'a>) {
        let (monoid, all) = (&self.reduction.monoid, (frame.i64(0), len));
        if self.lanes == 1 {
            return frame.for_range(all, 1, |index| self.add_one(frame, &staged.at(index).load()));
        }
        frame.for_short_range((len, len.div_ceil(BATCH) * BATCH), 1, |index| {
            staged.at(index).store(&frame.identity(monoid))
        });
        let runs = frame.local_columns(&monoid.types(), TOTALS);
        frame.for_short_range(all, BATCH, |first| {
            self.for_lanes(frame, |lane| {
                let terms = (0..BATCH).step_by(TOTALS).map(|term| staged.at(first + lane + term).load());
                let run = terms.tree_reduce(|left, right| frame.combine(monoid, &left, &right));
                runs.at(lane).store(&run.expect("a run has terms"));
            });
            self.add_runs(frame, &runs);
        });
    }

    /// Adds each lane's run to its total. This is a loop of its own, because the wider totals would halve the number of
    /// lanes in the loop that computes the runs.
    fn add_runs(&self, frame: &Frame<'a, '_>, runs: &Columns<'a>) {
        self.for_lanes(frame, |lane| {
            let (total, run) = (self.totals.at(lane), runs.at(lane).load());
            total.store(&frame.extend_total(self.reduction.total(), &total.load(), &run));
        });
    }

    /// Adds one value.
    pub fn add_one(&self, frame: &Frame<'a, '_>, value: &[Value<'a>]) {
        self.totals.store(&frame.extend_total(self.reduction.total(), &self.totals.load(), value));
    }

    pub fn total(&self, frame: &Frame<'a, '_>) -> Leaves<'a> {
        in_order(frame, self.reduction, &self.totals, frame.i64(self.lanes as i64))
    }
}

/// Folds the whole batches of a range in registers, if `block` is so cheap that memory sets the pace: staging would
/// then leave fewer loads in flight. `element` gives each fold's value at a position. Gives the first position left.
pub fn add_unstaged<'a>(
    frame: &Frame<'a, '_>,
    folds: &[&Fold<'a>],
    (block, types): (&Block, &[Scalar]),
    (first, end): (Value<'a>, Value<'a>),
    element: impl FnOnce(Value<'a>) -> Vec<Leaves<'a>>,
) -> Value<'a> {
    let is_cheap = !block.loops() && !block.may_fail() && block.cost(types) <= MOST_UNSTAGED_COST;
    let Some(any) = folds.first().filter(|_| is_cheap && folds.iter().all(|fold| fold.lanes == TOTALS)) else {
        return first;
    };
    let runs: Vec<_> = folds.iter().map(|fold| frame.local_columns(&fold.reduction.monoid.types(), TOTALS)).collect();
    let rest = end - (end - first) % BATCH;
    frame.for_range((first, rest), BATCH, |batch| {
        for (fold, runs) in folds.iter().zip(&runs) {
            fold.for_lanes(frame, |lane| runs.at(lane).store(&frame.identity(&fold.reduction.monoid)));
        }
        frame.for_range((frame.i64(0), frame.i64(BATCH as i64)), TOTALS, |term| {
            any.for_lanes(frame, |lane| {
                for (fold, runs, value) in itertools::izip!(folds, &runs, element(batch.advance(term).advance(lane))) {
                    runs.at(lane).store(&frame.extend_run(fold.reduction, &runs.at(lane).load(), &value));
                }
            });
        });
        folds.iter().zip(&runs).for_each(|(fold, runs)| fold.add_runs(frame, runs));
    });
    rest
}

/// The fold of the first `len` totals.
fn in_order<'a>(frame: &Frame<'a, '_>, reduction: &Reduction, totals: &Columns<'a>, len: Value<'a>) -> Leaves<'a> {
    let all = Accumulator::new(frame, reduction);
    frame.for_range((frame.i64(0), len), 1, |index| all.add_run(frame, &totals.at(index).load()));
    all.total()
}

/// Each block leaves its totals, and the last to finish folds those in order.
pub fn finish<'a>(frame: &Frame<'a, '_>, folds: &[(&Sink, Fold<'a>)], blocks: &Expr) {
    let leave = |(_, fold): &(_, Fold<'a>)| {
        let partials = frame.scratch_columns("partial totals", &fold.reduction.total().types(), blocks);
        partials.at(frame.block()).store(&fold.total(frame));
        partials
    };
    let partials: Vec<_> = folds.iter().map(leave).collect();
    if folds.is_empty() {
        return;
    }
    frame.when(frame.is_last_to_finish(), || {
        for ((sink, _), partials) in folds.iter().zip(&partials) {
            let Sink::Fold { reduction, finish, arrays } = sink else { unreachable!("only folds accumulate") };
            frame.finish_fold(finish, arrays, &in_order(frame, reduction, partials, frame.blocks()));
        }
    });
}
