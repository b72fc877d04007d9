//! Combines a value into memory that other threads change too: by an atomic instruction, by compare-and-swap, or under
//! a lock. Scatters and sparse products use these, in shared and in global memory.

use gc_ir::{Binary, Function, Scalar};
use inkwell::AtomicRMWBinOp;

use crate::builder::{Leaves, Pointer, Space, Value};
use crate::element;
use crate::frame::Frame;

/// The cheapest way to apply a combiner atomically.
#[derive(Clone)]
pub enum Atomicity {
    /// Each leaf is updated separately, with its own operator.
    Leafwise(Vec<Binary>),
    /// By compare-and-swap, since all the leaves fit one word of this type.
    Packed(Scalar),
    Lock,
}

impl Atomicity {
    pub fn of(combine: &Function) -> Self {
        match (combine.operators(), combine.result_types().iter().map(|ty| ty.bits()).sum::<u32>()) {
            (Some(operators), _) => Self::Leafwise(operators),
            (None, ..=32) => Self::Packed(Scalar::U32),
            (None, 33..=64) => Self::Packed(Scalar::U64),
            (None, _) => Self::Lock,
        }
    }
}

/// The leaves in one word, from its low bits up.
pub fn pack_word<'a>(leaves: &[Value<'a>], word: Scalar) -> Value<'a> {
    let shifts = shifts(leaves.iter().map(|leaf| leaf.ty));
    let placed = leaves.iter().zip(shifts).map(|(leaf, shift)| leaf.bits().cast(word) << shift);
    placed.reduce(|a, b| a | b).expect("a value has leaves")
}

pub fn unpack_word<'a>(word: Value<'a>, types: &[Scalar]) -> Leaves<'a> {
    types.iter().zip(shifts(types.iter().copied())).map(|(&ty, shift)| (word >> shift).low_bits_as(ty)).collect()
}

fn shifts(types: impl Iterator<Item = Scalar>) -> impl Iterator<Item = u32> {
    types.scan(0, |used, ty| Some(std::mem::replace(used, *used + ty.bits())))
}

/// Applies an operator to a leaf, atomically.
pub fn update<'a>(frame: &Frame<'a, '_>, leaf: Pointer<'a>, operator: Binary, value: Value<'a>) {
    match native(operator, value.ty).filter(|_| !frame.is_gpu || value.ty.bytes() >= 4) {
        // Shared memory has only a 32-bit atomic add, so the carry is added separately. The sum is right once every
        // thread is done.
        Some(AtomicRMWBinOp::Add) if leaf.space == Space::Shared && value.ty.bits() == 64 => {
            let (halves, low) = (leaf.of(Scalar::U32), value.cast(Scalar::U32));
            let carries = (halves.fetch(AtomicRMWBinOp::Add, low) + low).lt(low);
            let high = (value >> 32).cast(Scalar::U32) + carries.cast(Scalar::U32);
            frame.when(high.ne(0), || _ = halves.at(1).fetch(AtomicRMWBinOp::Add, high));
        }
        Some(operation) => _ = leaf.fetch(operation, value),
        None => _ = swap(frame, leaf, |old| element::binary(operator, old, value)),
    }
}

/// Adds to 64-bit sums that are stored as a low and a high word. All the low words' atomics are issued before any carry
/// is awaited. With no bank conflicts, adding a high word of 0 costs less than a branch around it.
pub fn add_halves<'a>(sums: &[([Pointer<'a>; 2], Value<'a>)]) {
    let add = |half: Pointer<'a>, value: Value<'a>| half.fetch(AtomicRMWBinOp::Add, value.cast(Scalar::U32));
    let before: Vec<_> = sums.iter().map(|&([low, _], value)| add(low, value)).collect();
    for (&([_, high], value), before) in sums.iter().zip(before) {
        add(high, (value + before.cast(value.ty)) >> 32);
    }
}

/// The atomic instruction for an operator, if there is one. A float's `min` and `max` have none, because the
/// instructions treat NaNs and zeros differently from the graph format.
pub fn native(operator: Binary, ty: Scalar) -> Option<AtomicRMWBinOp> {
    Some(match operator {
        Binary::Add if ty.is_float() && ty != Scalar::Bf16 => AtomicRMWBinOp::FAdd,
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

/// Runs `work` under a spin lock. `work` takes the value that the lock's word held, and gives the value to leave there.
/// It runs inside the spin loop, so that a lane never waits for the rest of its warp while it holds the lock.
pub fn with_lock<'a>(frame: &Frame<'a, '_>, lock: Pointer<'a>, work: impl FnOnce(Value<'a>) -> Value<'a>) {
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
        // If LLVM could see through this test, it would move the work after the loop.
        (!frame.opaque_flag(taken), nothing)
    });
}
