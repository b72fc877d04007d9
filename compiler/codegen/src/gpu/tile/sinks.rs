//! The state of a block's sinks that lasts from one tile to the next: the accumulators of folds and the bins of
//! scatters. Skeletons send their elements here, and call [`SinkState::finish`] at the end.

use gc_ir::{Kernel, Sink};
use gc_plan::Expr;
use itertools::Itertools;

use super::bins::{BinHints, BinLayouts};
use crate::builder::{Pointer, Value};
use crate::element::body::Sinks;
use crate::element::reduce::Accumulator;
use crate::frame::Frame;
use crate::host::Arithmetic;
use crate::portable::scatter::ScatterState;
use crate::primitives::grid_fold;

pub struct SinkState<'a, 'f> {
    frame: &'f Frame<'a, 'f>,
    kernel: &'a Kernel,
    folds: Vec<(&'a Sink, Accumulator<'a, 'a>)>,
    /// The state of each scatter, or `None` if it is partitioned and so takes whole tiles.
    scatters: Vec<(&'a Sink, Option<ScatterState<'a>>)>,
    /// The position of this block's totals in the order in which those of all blocks are folded.
    rank: Pointer<'a>,
}

impl<'a, 'f> SinkState<'a, 'f> {
    /// Starts all of a kernel's sinks. All threads of the block must call it.
    pub fn begin(frame: &'f Frame<'a, 'f>, kernel: &'a Kernel) -> Self {
        Self::without(frame, kernel, &[], BinHints::default())
    }

    /// As `begin`, without the scatters that the caller partitions, and with what it knows of its variant in `hints`.
    pub fn without(frame: &'f Frame<'a, 'f>, kernel: &'a Kernel, partitioned: &[&Sink], hints: BinHints) -> Self {
        let is_own = |sink: &Sink| !partitioned.iter().any(|&other| other.id() == sink.id());
        let own: Vec<_> = kernel.sinks().into_iter().filter(|sink| is_own(sink)).collect();
        let is_staged = hints.is_staged || kernel.looks_back() || !partitioned.is_empty();
        let layouts = BinLayouts::new(kernel, &own, frame.host.symbols, frame.threads, BinHints { is_staged, ..hints });
        let mut sink_state =
            Self { frame, kernel, folds: Vec::new(), scatters: Vec::new(), rank: frame.variable(frame.block()) };
        // A tile has a copy of a fold in each branch, and of a scatter for each item.
        for sink in kernel.sinks().into_iter().unique_by(|sink| sink.writes()) {
            match sink {
                Sink::Fold { reduction, .. } => sink_state.folds.push((sink, Accumulator::new(frame, reduction))),
                Sink::Scatter { .. } => {
                    sink_state.scatters.push((sink, is_own(sink).then(|| layouts.begin(frame, sink, hints))))
                }
                Sink::Store(_) | Sink::Vector { .. } | Sink::Staged(_) | Sink::Compact { .. } => {}
            }
        }
        sink_state
    }

    /// Whether starting or finishing the sinks is costly, so that each block should take many tiles.
    pub fn are_costly(&self) -> bool {
        !self.folds.is_empty() || self.scatters.iter().flat_map(|(_, scatter)| scatter).any(ScatterState::is_costly)
    }

    /// Divides `work` pieces among the blocks, runs `body` for each, and gives the number of blocks to launch.
    pub fn for_work(&self, work: Expr, body: impl FnOnce(Value<'a>)) -> Expr {
        self.for_work_in(self.frame.resident(), work, body)
    }

    /// As `for_work`, with at most `most_blocks` blocks if the sinks are costly.
    pub fn for_work_in(&self, most_blocks: Expr, work: Expr, body: impl FnOnce(Value<'a>)) -> Expr {
        let frame = self.frame;
        if self.are_costly() {
            frame.for_range((frame.block(), frame.argument(&work)), frame.blocks(), body);
            return work.at_most(most_blocks).at_least(1);
        }
        body(frame.block());
        work
    }

    /// Whether a block should take adjacent tiles, not strided ones, because its hashed bins then get more hits.
    pub fn favours_adjacent_tiles(&self) -> Value<'a> {
        let scatters = self.scatters.iter().flat_map(|(_, scatter)| scatter);
        scatters.filter_map(ScatterState::is_hashed).fold(self.frame.boolean(false), |any, is_hashed| any | is_hashed)
    }

    /// Gives the block another rank than its number. No two blocks may end with the same.
    pub fn set_rank(&self, rank: Value<'a>) {
        self.rank.store(rank);
    }

    pub fn accumulator(&self, sink: &Sink) -> &Accumulator<'a, 'a> {
        find(&self.folds, sink)
    }

    /// Merges the block's bins and totals into the results. All threads of the block must call it.
    pub fn finish(self, blocks: &Expr) {
        self.scatters
            .into_iter()
            .flat_map(|(_, scatter)| scatter)
            .for_each(|scatter| scatter.finish(self.frame, self.kernel));
        grid_fold::finish(self.frame, &self.folds, self.rank.load(), blocks);
    }

    /// The same sinks, for a thread whose elements count only if `mask` holds.
    pub fn only_if(&self, mask: Value<'a>) -> MaskedSinks<'a, '_> {
        MaskedSinks { sink_state: self, mask }
    }
}

fn find<'s, T>(states: &'s [(&Sink, T)], sink: &Sink) -> &'s T {
    &states.iter().find(|(own, _)| own.id() == sink.id()).expect("each sink was begun").1
}

pub struct MaskedSinks<'a, 'o> {
    sink_state: &'o SinkState<'a, 'o>,
    mask: Value<'a>,
}

impl<'a> Sinks<'a> for MaskedSinks<'a, '_> {
    fn accept(&self, sink: &Sink, position: Value<'a>, mask: Value<'a>, values: &[Value<'a>]) {
        let (frame, mask) = (self.sink_state.frame, self.mask & mask);
        match sink {
            Sink::Store(_) | Sink::Vector { .. } | Sink::Staged(_) => frame.store(sink, position, mask, values),
            Sink::Fold { reduction, .. } => {
                self.sink_state.accumulator(sink).add_run(frame, &frame.masked(&reduction.monoid, mask, values))
            }
            Sink::Scatter { .. } => find(&self.sink_state.scatters, sink)
                .iter()
                .for_each(|scatter| scatter.send(frame, mask, values[0], &values[1..])),
            Sink::Compact { .. } => unreachable!("a compaction takes a whole tile"),
        }
    }
}
