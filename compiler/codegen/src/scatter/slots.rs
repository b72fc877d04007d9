//! Puts values into slots that other threads change too.

use gc_ir::{Atomicity, Binary, Combiner, Scalar};
use inkwell::AtomicRMWBinOp;

use super::{Destination, combine};
use crate::builder::{Pointer, Space, Value};
use crate::frame::Frame;
use crate::host::Arithmetic;
use crate::reduce::{Columns, cast_all};
use crate::scalar;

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
    pub fn new(frame: &Frame<'a, '_>, destination: Destination<'a>) -> Self {
        let (host, Destination { arrays, len, combiner, distinct, .. }) = (frame.host, destination);
        let rule = match combiner.map(|combiner| (combiner, combiner.atomicity())) {
            _ if distinct => Rule::Store,
            None if arrays.len() == 1 => Rule::Overwrite,
            None => Rule::Claim(frame.scratch("claims", Scalar::U32, host.size(len).over_up(32), true)),
            Some((_, Atomicity::Leafwise(operators))) => Rule::Leafwise(operators),
            Some((combiner, Atomicity::Swap)) => Rule::Swap(combiner),
            Some((combiner, Atomicity::Lock)) => Rule::Lock(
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
                    // Of several sums, some are often of zeros.
                    let may_skip = operators.len() > 1 && operator == Binary::Add && value.ty.is_integer();
                    frame.when(if may_skip { value.ne(0) } else { frame.boolean(true) }, || {
                        update(frame, leaf, operator, value.cast(leaf.ty))
                    });
                }
            }
            Rule::Swap(combiner) => _ = swap(frame, slot.0[0], |old| combined(combiner, &[old])[0]),
            Rule::Lock(combiner, locks) => holding(frame, locks.at(position & (most_locks(frame) - 1)), |open| {
                slot.store_atomic(&combined(combiner, &slot.load_atomic()));
                open
            }),
        }
    }
}

/// Applies an operator to a leaf, atomically.
pub fn update<'a>(frame: &Frame<'a, '_>, leaf: Pointer<'a>, operator: Binary, value: Value<'a>) {
    match native(operator, value.ty).filter(|_| !frame.is_gpu || value.ty.bytes() >= 4) {
        // Shared memory adds only 32 bits at once. The halves are right again once every thread has carried.
        Some(AtomicRMWBinOp::Add) if leaf.space == Space::Shared && value.ty.bits() == 64 => {
            let (halves, low) = (leaf.of(Scalar::U32), value.cast(Scalar::U32));
            let carries = (halves.fetch(AtomicRMWBinOp::Add, low) + low).lt(low);
            let high = (value >> 32).cast(Scalar::U32) + carries.cast(Scalar::U32);
            frame.when(high.ne(0), || _ = halves.at(1).fetch(AtomicRMWBinOp::Add, high));
        }
        Some(operation) => _ = leaf.fetch(operation, value),
        None => _ = swap(frame, leaf, |old| scalar::binary(operator, old, value)),
    }
}

/// Adds to 64-bit sums by their low and high halves. All the low halves are under way before a carry is awaited. Where
/// lanes never meet in a bank, adding a half that is 0 costs less than a branch around it.
pub fn add_halves<'a>(sums: &[([Pointer<'a>; 2], Value<'a>)]) {
    let add = |half: Pointer<'a>, value: Value<'a>| half.fetch(AtomicRMWBinOp::Add, value.cast(Scalar::U32));
    let before: Vec<_> = sums.iter().map(|&([low, _], value)| add(low, value)).collect();
    for (&([_, high], value), before) in sums.iter().zip(before) {
        add(high, (value + before.cast(value.ty)) >> 32);
    }
}

/// The atomic instruction for an operator. Those for the least and the greatest float treat NaNs and zeros otherwise.
pub fn native(operator: Binary, ty: Scalar) -> Option<AtomicRMWBinOp> {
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

/// Changes a leaf by compare-and-swap, and gives its new value. Where nothing would change, nothing is written.
///
/// A GPU has no narrow compare-and-swap to rely on, and PTX does not order accesses of different sizes to one place. So
/// there the whole word around a narrow leaf is loaded and swapped. Devices allocate whole words.
pub fn swap<'a>(frame: &Frame<'a, '_>, leaf: Pointer<'a>, change: impl FnOnce(Value<'a>) -> Value<'a>) -> Value<'a> {
    let is_narrow = frame.is_gpu && leaf.ty.bytes() < 4;
    let (word, shift) = if is_narrow { leaf.enclosing_word() } else { (leaf.bits(), frame.u32(0)) };
    let last = frame.repeat(&[word.load_atomic()], |state| {
        let old = state[0];
        let own = if is_narrow { old >> shift } else { old }.loaded_as(leaf.ty);
        let changed = change(own);
        let mut new = changed.bits().cast(word.ty);
        if is_narrow {
            new = (old & !(frame.u32((1 << (8 * leaf.ty.bytes())) - 1) << shift)) | (new << shift);
        }
        let seen = frame.either(new.ne(old), || vec![word.compare_and_swap(old, new)], || vec![old]);
        (seen[0].ne(old), vec![seen[0], changed])
    });
    last[1]
}

/// Runs `work` with a word locked. It takes what the word held, and gives what to leave there.
/// It runs inside the loop, so that a lane never waits for its warp while it has the lock.
pub fn holding<'a>(frame: &Frame<'a, '_>, lock: Pointer<'a>, work: impl FnOnce(Value<'a>) -> Value<'a>) {
    let locked = frame.u32(u32::MAX);
    frame.repeat(&[], |nothing| {
        let held = lock.load_atomic();
        let taken = frame.or_zeros(held.ne(locked), || vec![lock.compare_and_swap(held, locked).eq(held)])[0];
        frame.when(taken, || {
            lock.fence();
            let left = work(held);
            lock.fence();
            lock.store_atomic(left);
        });
        // Seeing through this test, LLVM would move the work behind the loop.
        (if frame.is_gpu { frame.opaque(taken.cast(Scalar::U32)).eq(0) } else { !taken }, nothing)
    });
}
