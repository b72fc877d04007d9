//! What both targets' scatters are made of. A value meets its like as early as it can: in a thread's `Run`, then in a
//! block's `Bins`, and only then in the `Slots` of the result.

mod bins;
mod run;
mod slots;

pub use bins::{Bins, Room};
use gc_ir::{ArrayId, Combiner, Sink, SizeId};
pub use run::Run;
pub use slots::Slots;

use crate::builder::{Leaves, Value};
use crate::frame::Frame;

/// The parts of a `Sink::Scatter`.
#[derive(Clone, Copy)]
pub struct Destination<'a> {
    pub arrays: &'a [ArrayId],
    pub len: SizeId,
    pub combiner: Option<&'a Combiner>,
    pub distinct: bool,
}

impl<'a> Destination<'a> {
    pub fn of(sink: &'a Sink) -> Option<Self> {
        let Sink::Scatter { arrays, len, combiner, distinct } = sink else { return None };
        Some(Self { arrays, len: *len, combiner: combiner.as_ref(), distinct: *distinct })
    }
}

/// A failed thread has stand-in values, which could keep a combiner's loop from ending in another thread.
fn has_stand_ins<'a>(frame: &Frame<'a, '_>, combiner: Option<&Combiner>) -> Value<'a> {
    let matters = frame.host.may_fault && combiner.is_some_and(|combiner| combiner.function.body.loops());
    if matters { frame.faulted().load() } else { frame.boolean(false) }
}

/// Whether an element is sent on.
pub fn counts<'a>(frame: &Frame<'a, '_>, combiner: Option<&Combiner>, mask: Value<'a>) -> Value<'a> {
    mask & !has_stand_ins(frame, combiner)
}

fn combine<'a>(frame: &Frame<'a, '_>, combiner: &Combiner, old: &[Value<'a>], new: &[Value<'a>]) -> Leaves<'a> {
    let combined = frame.apply(&combiner.function, &[old, new].concat());
    has_stand_ins(frame, Some(combiner)).choose(old, &combined)
}
