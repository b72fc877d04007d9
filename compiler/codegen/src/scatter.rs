//! Puts values into slots that other threads change too. Both targets' scatters end here.

use gc_ir::{ArrayId, Atomicity, Binary, Combiner, Scalar, Sink, SizeId};
use inkwell::AtomicRMWBinOp;

use crate::builder::{Leaves, Pointer, Space, Value};
use crate::frame::Frame;
use crate::host::Arithmetic;
use crate::reduce::Columns;
use crate::scalar;

/// Slots that are a multiple of this apart share a lock.
const LOCKS: i64 = 1 << 14;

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

pub struct Slots<'a> {
    columns: Columns<'a>,
    rule: Rule<'a>,
}

enum Rule<'a> {
    /// No two values meet.
    Store,
    /// Any value may replace another, since each is one leaf.
    Overwrite,
    /// The first to set a slot's bit stores its value.
    Claim(Pointer<'a>),
    Leafwise(Vec<Binary>),
    Swap(&'a Combiner),
    Lock(&'a Combiner, Pointer<'a>),
}

impl<'a> Slots<'a> {
    /// The arrays of the result.
    pub fn global(frame: &Frame<'a, '_>, destination: Destination<'a>) -> Self {
        let (host, Destination { arrays, len, combiner, distinct }) = (frame.host, destination);
        let rule = match combiner.map(|combiner| (combiner, combiner.atomicity())) {
            _ if distinct => Rule::Store,
            None if arrays.len() == 1 => Rule::Overwrite,
            None => Rule::Claim(frame.scratch("claims", Scalar::U32, host.size(len).over_up(32), true)),
            Some((_, Atomicity::Leafwise(operators))) => Rule::Leafwise(operators),
            Some((combiner, Atomicity::Swap)) => Rule::Swap(combiner),
            Some((combiner, Atomicity::Lock)) => {
                Rule::Lock(combiner, frame.scratch("locks", Scalar::U32, host.size(len).at_most(LOCKS), true))
            }
        };
        let columns = arrays.iter().map(|&array| frame.buffer(host.buffer(array), Space::Global)).collect();
        Self { columns: Columns(columns), rule }
    }

    pub fn put(&self, frame: &Frame<'a, '_>, position: Value<'a>, values: &[Value<'a>]) {
        let slot = self.columns.at(position);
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
                    match native(operator, value.ty) {
                        Some(operation) => _ = leaf.fetch(operation, value),
                        None => swap(frame, leaf, |old| scalar::binary(operator, old, value)),
                    }
                }
            }
            Rule::Swap(combiner) => swap(frame, slot.0[0], |old| combine(frame, combiner, &[old], values)[0]),
            Rule::Lock(combiner, locks) => holding(frame, locks.at(position & (LOCKS - 1)), || {
                let new = combine(frame, combiner, &slot.load_atomic(), values);
                slot.0.iter().zip(new).for_each(|(leaf, value)| leaf.store_atomic(value));
            }),
        }
    }
}

/// A thread that has failed leaves `old` as it is: its stand-in values could keep other threads' loops from ending.
pub fn combine<'a>(frame: &Frame<'a, '_>, combiner: &Combiner, old: &[Value<'a>], new: &[Value<'a>]) -> Leaves<'a> {
    let combined = frame.apply(&combiner.function, &[old, new].concat());
    if frame.host.may_fault && combiner.function.body.loops() {
        frame.faulted().load().choose(old, &combined)
    } else {
        combined
    }
}

/// The atomic instruction for an operator. Those for the least and the greatest float treat NaNs and zeros otherwise.
fn native(operator: Binary, ty: Scalar) -> Option<AtomicRMWBinOp> {
    Some(match operator {
        Binary::Add if ty.is_float() => AtomicRMWBinOp::FAdd,
        _ if ty.is_float() || ty == Scalar::Bool => return None,
        Binary::Add => AtomicRMWBinOp::Add,
        Binary::And => AtomicRMWBinOp::And,
        Binary::Or => AtomicRMWBinOp::Or,
        Binary::Xor => AtomicRMWBinOp::Xor,
        Binary::Min if ty.is_signed() => AtomicRMWBinOp::Min,
        Binary::Max if ty.is_signed() => AtomicRMWBinOp::Max,
        Binary::Min => AtomicRMWBinOp::UMin,
        Binary::Max => AtomicRMWBinOp::UMax,
        _ => return None,
    })
}

/// Changes a leaf by compare-and-swap. Where nothing would change, nothing is written.
fn swap<'a>(frame: &Frame<'a, '_>, leaf: Pointer<'a>, change: impl FnOnce(Value<'a>) -> Value<'a>) {
    let raw = leaf.bits();
    frame.repeat(&[raw.load_atomic()], |state| {
        let old = state[0];
        let new = change(old.low_bits_as(leaf.ty)).bits().cast(raw.ty);
        let seen = frame.either(new.ne(old), || vec![raw.compare_and_swap(old, new)], || vec![old]);
        (seen[0].ne(old), seen)
    });
}

/// Runs `work` with a lock held. It runs inside the loop, so that a lane never waits for its warp while it has the lock.
fn holding<'a>(frame: &Frame<'a, '_>, lock: Pointer<'a>, work: impl FnOnce()) {
    let (open, shut) = (frame.u32(0), frame.u32(1));
    frame.repeat(&[], |nothing| {
        let taken = frame.or_zeros(lock.load_atomic().eq(open), || vec![lock.compare_and_swap(open, shut).eq(open)])[0];
        frame.when(taken, || {
            frame.fence();
            work();
            frame.fence();
            lock.store_atomic(open);
        });
        (!taken, nothing)
    });
}
