//! Writes a scatter's values into its result in global memory, which other threads change too. The combiner decides
//! whether that takes a plain store, an atomic, a compare-and-swap or a lock.

use gc_ir::{Binary, Combiner, Scalar};
use inkwell::AtomicRMWBinOp;

use super::{Destination, combine};
use crate::builder::{Pointer, Value};
use crate::element::reduce::{Columns, cast_all};
use crate::frame::Frame;
use crate::host::Arithmetic;
use crate::portable::atomics::{Atomicity, swap, update, with_lock};

/// Slots that are a multiple of this apart share a lock. There are about as many as a device has threads, or more.
fn most_locks(frame: &Frame) -> i64 {
    if frame.is_gpu { 1 << 18 } else { 1 << 14 }
}

/// The arrays of a scatter's result.
pub struct Slots<'a> {
    columns: Columns<'a>,
    rule: Rule<'a>,
}

enum Rule<'a> {
    /// A plain store, since no two values go to the same position.
    Store,
    /// Any value may replace another, since each is one leaf.
    Overwrite,
    /// The first to set a slot's bit stores its value.
    Claim(Pointer<'a>),
    Leafwise(Vec<Binary>),
    /// One reduction adds to several adjacent positions.
    Vector,
    Swap(&'a Combiner),
    Lock(&'a Combiner, Pointer<'a>),
}

impl<'a> Slots<'a> {
    pub fn new(frame: &Frame<'a, '_>, destination: Destination<'a>) -> Self {
        let (host, Destination { arrays, len, combiner, distinct, .. }) = (frame.host, destination);
        let rule = match combiner.map(|combiner| (combiner, Atomicity::of(&combiner.function))) {
            _ if distinct => Rule::Store,
            _ if destination.vector > 1 => Rule::Vector,
            None if arrays.len() == 1 => Rule::Overwrite,
            None => Rule::Claim(frame.scratch("claims", Scalar::U32, host.size(len).over_up(32), true)),
            Some((_, Atomicity::Leafwise(operators))) => Rule::Leafwise(operators),
            // Each leaf of the result is an array of its own, so only a single one can be swapped.
            Some((combiner, _)) if arrays.len() == 1 => Rule::Swap(combiner),
            Some((combiner, _)) => Rule::Lock(
                combiner,
                frame.scratch("locks", Scalar::U32, host.size(len).at_most(most_locks(frame)), true),
            ),
        };
        Self { columns: destination.columns(frame), rule }
    }

    pub fn put(&self, frame: &Frame<'a, '_>, position: Value<'a>, values: &[Value<'a>]) {
        let slot = self.columns.at(position);
        let combined = |combiner: &Combiner, old: &[Value<'a>]| {
            slot.cast(&combine(frame, combiner, &cast_all(old, combiner.types()), values))
        };
        match &self.rule {
            Rule::Store => slot.store(values),
            Rule::Overwrite => slot.0[0].store_atomic(values[0]),
            Rule::Claim(claims) => {
                let (word, bit) = (claims.at(position >> 5), frame.u32(1) << (position.cast(Scalar::U32) % 32));
                let claim = || frame.when((word.fetch(AtomicRMWBinOp::Or, bit) & bit).eq(0), || slot.store(values));
                frame.when((word.load_atomic() & bit).eq(0), claim);
            }
            Rule::Leafwise(operators) => {
                for (&leaf, &operator, &value) in itertools::izip!(&slot.0, operators, values) {
                    // With several sums, a value is often 0 for some of them, and its atomic can be skipped.
                    let may_skip = operators.len() > 1 && operator == Binary::Add && value.ty.is_integer();
                    frame.when(if may_skip { value.ne(0) } else { frame.boolean(true) }, || {
                        update(frame, leaf, operator, value.cast(leaf.ty))
                    });
                }
            }
            Rule::Vector => slot.0[0].add_vector(values),
            Rule::Swap(combiner) => _ = swap(frame, slot.0[0], |old| combined(combiner, &[old])[0]),
            Rule::Lock(combiner, locks) => with_lock(frame, locks.at(position & (most_locks(frame) - 1)), |open| {
                slot.store_atomic(&combined(combiner, &slot.load_atomic()));
                open
            }),
        }
    }
}
