//! What both targets' scatters are made of. A value meets its like as early as it can: in a thread's `Run`, then in a
//! block's `Bins`, and only then in the `Slots` of the result.

mod bins;
mod form;
mod room;
mod run;
mod slots;

use bins::Bins;
use gc_ir::{ArrayId, Combiner, Scalar, Sink, SizeId};
pub use room::Room;
use run::Run;
use slots::Slots;
pub use slots::{holding, swap, update};

use crate::builder::{Leaves, Value};
use crate::frame::Frame;

/// The parts of a `Sink::Scatter`.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub arrays: &'a [ArrayId],
    pub len: SizeId,
    pub combiner: Option<&'a Combiner>,
    pub distinct: bool,
    pub seldom_meet: bool,
}

impl<'a> Destination<'a> {
    pub fn of(sink: &'a Sink) -> Option<Self> {
        let Sink::Scatter { arrays, len, combiner, distinct, seldom_meet } = sink else { return None };
        Some(Self { arrays, len: *len, combiner: combiner.as_ref(), distinct: *distinct, seldom_meet: *seldom_meet })
    }

    /// Its combiner, if values gain from meeting in bins.
    pub fn binned(self) -> Option<&'a Combiner> {
        self.combiner.filter(|_| !self.seldom_meet)
    }
}

/// One thread's end of a scatter.
pub struct Scatter<'a> {
    combiner: Option<&'a Combiner>,
    run: Option<Run<'a>>,
    bins: Option<Bins<'a>>,
    slots: Slots<'a>,
    /// Where position 0 lies in the result.
    origin: Value<'a>,
}

impl<'a> Scatter<'a> {
    /// Every thread must arrive.
    pub fn begin(frame: &Frame<'a, '_>, destination: Destination<'a>, room: Option<Room<'a>>) -> Self {
        Self::into_part(frame, destination, room, frame.i64(0), frame.size(destination.len))
    }

    /// For the `len` positions from `origin`, which are counted from there.
    pub fn into_part(
        frame: &Frame<'a, '_>,
        destination: Destination<'a>,
        room: Option<Room<'a>>,
        origin: Value<'a>,
        len: Value<'a>,
    ) -> Self {
        let Destination { arrays, combiner, distinct, .. } = destination;
        // A CPU stores a value faster than it tests for a run.
        let run = (!distinct && !destination.seldom_meet && (frame.is_gpu || combiner.is_some())).then(|| {
            let types: Vec<_> = arrays.iter().map(|&array| frame.host.symbols.arrays[array].ty).collect();
            let position = if room.is_some_and(|room| room.is_exact) { Scalar::I32 } else { Scalar::I64 };
            Run::new(frame, combiner, position, &types)
        });
        let bins = room.map(|room| Bins::new(frame, room, len));
        Self { combiner, run, bins, slots: Slots::new(frame, destination), origin }
    }

    /// Whether a block pays to begin and finish it.
    pub fn is_costly(&self) -> bool {
        self.combiner.is_some() && self.run.is_some()
    }

    /// Whether its bins go to the positions that come first, which must then be like those that follow.
    pub fn is_hashed(&self) -> Option<Value<'a>> {
        self.bins.as_ref().map(|bins| !bins.fits)
    }

    /// Threads need not arrive together.
    pub fn send(&self, frame: &Frame<'a, '_>, mask: Value<'a>, position: Value<'a>, values: &[Value<'a>]) {
        let held_back = || match &self.run {
            Some(run) => run.add(frame, position, values, |position, values| self.put(frame, position, values)),
            None => self.put(frame, position, values),
        };
        frame.when(is_sent(frame, self.combiner, mask), || match &self.bins {
            Some(bins) => frame.when_else(
                bins.bear_repeats(frame, values),
                || bins.add(frame, position, values, self.past(frame, position)),
                held_back,
            ),
            None => held_back(),
        });
    }

    fn put(&self, frame: &Frame<'a, '_>, position: Value<'a>, values: &[Value<'a>]) {
        let past = self.past(frame, position);
        match &self.bins {
            Some(bins) => bins.put(frame, position, values, past),
            None => past(values),
        }
    }

    /// The way to the result itself.
    fn past(&self, frame: &Frame<'a, '_>, position: Value<'a>) -> impl Fn(&[Value<'a>]) {
        move |values| self.slots.put(frame, self.origin + position, values)
    }

    /// Every thread must arrive.
    pub fn finish(self, frame: &Frame<'a, '_>) {
        self.run.iter().for_each(|run| run.end(frame, |position, values| self.put(frame, position, values)));
        if let Some(bins) = &self.bins {
            bins.drain(frame, |position, values| self.past(frame, position)(values));
        }
    }
}

/// A failed thread has stand-in values, which could keep a combiner's loop from ending in another thread.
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
