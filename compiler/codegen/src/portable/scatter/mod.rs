//! The parts of a scatter that both targets share. To spare global atomics, values for one position are combined as
//! early as possible: first in a thread's `Run`, then in a block's `Bins`, and only then in the `Slots` of the result.

mod bins;
mod format;
mod layout;
mod run;
mod slots;
mod wide;

use bins::Bins;
use gc_ir::{ArrayId, Combiner, Kernel, Scalar, Sink, SizeId};
use gc_plan::Expr;
pub use layout::BinLayout;
use run::Run;
use slots::Slots;
pub use wide::SAFE_TERMS;
use wide::WideSums;

use crate::builder::{Leaves, Space, Value};
use crate::element::reduce::Columns;
use crate::frame::Frame;
use crate::host::{Arithmetic, Host};

/// The parts of a `Sink::Scatter`.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub arrays: &'a [ArrayId],
    pub len: SizeId,
    pub combiner: Option<&'a Combiner>,
    pub wide: Option<&'a Combiner>,
    pub distinct: bool,
    pub low_contention: bool,
    pub row: Option<SizeId>,
    pub vector: usize,
}

impl<'a> Destination<'a> {
    pub fn of(sink: &'a Sink) -> Option<Self> {
        let Sink::Scatter { arrays, len, combiner, wide, distinct, low_contention, row, vector } = sink else {
            return None;
        };
        Some(Self {
            arrays,
            len: *len,
            combiner: combiner.as_ref(),
            wide: wide.as_ref(),
            distinct: *distinct,
            low_contention: *low_contention,
            row: *row,
            vector: *vector,
        })
    }

    fn columns(self, frame: &Frame<'a, '_>) -> Columns<'a> {
        let column = |(&array, lane)| frame.buffer(frame.host.buffer(array), Space::Global).at(lane);
        Columns(itertools::iproduct!(self.arrays, 0..self.vector).map(column).collect())
    }

    fn has_halves(self, host: &Host) -> bool {
        self.arrays.iter().any(|&array| host.symbols.arrays[array].ty.is_half())
    }

    /// Whether a sum of up to [`SAFE_TERMS`] is accurate enough in the result itself.
    pub fn sums_in_f32(self, host: &Host) -> bool {
        self.combiner.is_some_and(|combiner| combiner.function.operators().is_some()) && !self.has_halves(host)
    }

    /// The combiner, if bins are likely to pay.
    pub fn binned(self) -> Option<&'a Combiner> {
        self.combiner.filter(|_| !self.low_contention)
    }
}

/// One thread's state for a scatter, through which it sends its values.
pub struct ScatterState<'a> {
    combiner: Option<&'a Combiner>,
    run: Option<Run<'a>>,
    bins: Option<Bins<'a>>,
    slots: Slots<'a>,
    wide: Option<WideSums<'a>>,
    /// Where position 0 lies in the result.
    origin: Value<'a>,
}

impl<'a> ScatterState<'a> {
    /// Starts a scatter to the whole result. All threads of the block must call it.
    pub fn begin(frame: &Frame<'a, '_>, destination: Destination<'a>, layout: Option<BinLayout<'a>>) -> Self {
        Self::into_part(frame, destination, layout, frame.i64(0), frame.size(destination.len))
    }

    /// As `begin`, for only the `len` positions from `origin`. Positions are then relative to `origin`.
    pub fn into_part(
        frame: &Frame<'a, '_>,
        destination: Destination<'a>,
        layout: Option<BinLayout<'a>>,
        origin: Value<'a>,
        len: Value<'a>,
    ) -> Self {
        let Destination { arrays, combiner, distinct, .. } = destination;
        let wide = WideSums::new(frame, destination);
        let draws = wide.as_ref().and_then(|wide| wide.draws);
        // A CPU stores a value faster than it tests for a run.
        let run = (!distinct && !destination.low_contention && (frame.is_gpu || combiner.is_some())).then(|| {
            let stored = || arrays.iter().map(|&array| frame.host.symbols.arrays[array].ty).collect();
            let types = combiner.map_or_else(stored, Combiner::types);
            let position = if layout.is_some_and(|layout| layout.is_exact) { Scalar::I32 } else { Scalar::I64 };
            Run::new(frame, combiner, position, &types, draws)
        });
        let bins = layout.map(|layout| Bins::new(frame, layout, len, draws));
        Self { combiner, run, bins, slots: Slots::new(frame, destination), wide, origin }
    }

    /// Whether starting and finishing the scatter is costly, so that each block should take many elements.
    pub fn is_costly(&self) -> bool {
        self.combiner.is_some() && self.run.is_some()
    }

    /// Whether the bins are hashed. They then go to the positions that come first, which pays only if those recur.
    pub fn is_hashed(&self) -> Option<Value<'a>> {
        self.bins.as_ref().map(|bins| !bins.fits)
    }

    /// Sends `values` to `position` if `mask` holds. Threads need not call it together.
    pub fn send(&self, frame: &Frame<'a, '_>, mask: Value<'a>, position: Value<'a>, values: &[Value<'a>]) {
        let held_back = || match &self.run {
            Some(run) => run.add(frame, position, values, |position, values| self.put(frame, position, values)),
            None => self.put(frame, position, values),
        };
        frame.when(is_sent(frame, self.combiner, mask), || match &self.bins {
            Some(bins) => frame.when_else(
                bins.tolerate_repeats(frame, values),
                || bins.add(frame, position, values, self.bypass(frame, position)),
                held_back,
            ),
            None => held_back(),
        });
    }

    fn put(&self, frame: &Frame<'a, '_>, position: Value<'a>, values: &[Value<'a>]) {
        let bypass = self.bypass(frame, position);
        match &self.bins {
            Some(bins) => bins.put(frame, position, values, bypass),
            None => bypass(values),
        }
    }

    /// A function that puts values into the result itself, bypassing the run and the bins.
    fn bypass(&self, frame: &Frame<'a, '_>, position: Value<'a>) -> impl Fn(&[Value<'a>]) {
        move |values| {
            let position = self.origin + position;
            let to_result = |values: &[Value<'a>]| self.slots.put(frame, position, values);
            match &self.wide {
                Some(wide) => wide.put(frame, position, values, to_result),
                None => to_result(values),
            }
        }
    }

    /// Flushes the run and the bins to the result. All threads of the block must call it. `kernel` bounds the number of
    /// values sent.
    pub fn finish(self, frame: &Frame<'a, '_>, kernel: &Kernel) {
        self.run.iter().for_each(|run| run.end(frame, |position, values| self.put(frame, position, values)));
        if let Some(bins) = &self.bins {
            bins.drain(frame, |position, values| self.bypass(frame, position)(values));
        }
        if let Some(wide) = self.wide {
            let host = frame.host;
            let each = kernel.sending_extents().map(|extent| host.size(extent)).fold(Expr::Int(1), Expr::at_least);
            let items = kernel.sinks().into_iter().filter(|sink| sink.writes() == wide.destination.arrays).count();
            wide.finish(frame, host.keep(host.size(kernel.count).times(each).times(items as i64)));
        }
    }
}

/// Whether this thread has faulted and must send nothing. Its placeholder values could keep a combiner's loop from
/// ending in another thread, which does not know of the fault.
fn has_stand_ins<'a>(frame: &Frame<'a, '_>, combiner: Option<&Combiner>) -> Value<'a> {
    let matters = frame.host.may_fault && combiner.is_some_and(|combiner| combiner.function.body.loops());
    if matters { frame.faulted().load() } else { frame.boolean(false) }
}

pub fn is_sent<'a>(frame: &Frame<'a, '_>, combiner: Option<&Combiner>, mask: Value<'a>) -> Value<'a> {
    mask & !has_stand_ins(frame, combiner)
}

fn combine<'a>(frame: &Frame<'a, '_>, combiner: &Combiner, old: &[Value<'a>], new: &[Value<'a>]) -> Leaves<'a> {
    let combined = frame.apply(&combiner.function, &[old, new].concat());
    has_stand_ins(frame, Some(combiner)).choose(old, &combined)
}
