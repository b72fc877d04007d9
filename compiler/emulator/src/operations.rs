//! The table of the GPU's instructions that the emulator knows, each with its meaning. A kernel that uses any other is
//! refused when it is loaded.

use std::cmp::Ordering;

use half::{bf16, f16};

use crate::Error;
use crate::memory::AccessKind;
use crate::warp::Collective::{self, Match, Multiply, Reduce, Shuffle, Vote};
use crate::warp::Factors;
use Operation::{Access, Barrier, Bits, Double, Float, FlushedFloat, Pause, Register, Warp};

/// Where a thread is in its launch.
pub struct Position {
    pub thread: u64,
    pub threads: u64,
    pub block: u64,
    pub blocks: u64,
}

#[derive(Clone, Copy)]
pub enum Operation {
    Access(AccessKind),
    Barrier,
    Warp(Collective),
    /// Lets other threads run.
    Pause,
    Register(fn(Position) -> u64),
    Bits(fn([u64; 4]) -> u64),
    /// An approximate function of one or two values, which the emulator computes accurately.
    Float(fn(f32, f32) -> f32),
    /// The same with subnormals as zeros, in and out.
    FlushedFloat(fn(f32, f32) -> f32),
    Double(fn(f64) -> f64),
}

/// Intrinsics go without `llvm.nvvm.`, and inline assembly without spaces.
const OPERATIONS: &[(&str, Operation)] = &[
    ("load", Access(AccessKind::Load)),
    ("load.invariant", Access(AccessKind::InvariantLoad)),
    ("load.atomic", Access(AccessKind::AtomicLoad)),
    ("store", Access(AccessKind::Store)),
    ("store.atomic", Access(AccessKind::AtomicStore)),
    ("read.ptx.sreg.tid.x", Register(|at| at.thread)),
    ("read.ptx.sreg.ntid.x", Register(|at| at.threads)),
    ("read.ptx.sreg.ctaid.x", Register(|at| at.block)),
    ("read.ptx.sreg.nctaid.x", Register(|at| at.blocks)),
    ("read.ptx.sreg.laneid", Register(|at| at.thread % 32)),
    ("read.ptx.sreg.lanemask.lt", Register(|at| (1 << (at.thread % 32)) - 1)),
    ("barrier.cta.sync.aligned.all", Barrier),
    ("bar.warp.sync", Warp(Vote(|_, _| 0))),
    ("shfl.sync.up.i32", Warp(Shuffle(|s| s.lane.checked_sub(s.operand).filter(|&from| from >= s.limit)))),
    ("shfl.sync.down.i32", Warp(Shuffle(|s| s.up_to_limit(s.lane + s.operand)))),
    ("shfl.sync.bfly.i32", Warp(Shuffle(|s| s.up_to_limit(s.lane ^ s.operand)))),
    ("shfl.sync.idx.i32", Warp(Shuffle(|s| s.up_to_limit(s.in_segment(s.operand))))),
    ("vote.ballot.sync", Warp(Vote(|ayes, _| ayes))),
    ("vote.any.sync", Warp(Vote(|ayes, _| (ayes != 0).into()))),
    ("vote.all.sync", Warp(Vote(|ayes, mask| (ayes == mask).into()))),
    ("match.any.sync.i32", Warp(Match)),
    ("match.any.sync.i64", Warp(Match)),
    ("redux.sync.add", Warp(Reduce(u32::wrapping_add))),
    ("redux.sync.min", Warp(Reduce(|a, b| a.cast_signed().min(b.cast_signed()).cast_unsigned()))),
    ("redux.sync.max", Warp(Reduce(|a, b| a.cast_signed().max(b.cast_signed()).cast_unsigned()))),
    ("redux.sync.umin", Warp(Reduce(u32::min))),
    ("redux.sync.umax", Warp(Reduce(u32::max))),
    ("redux.sync.and", Warp(Reduce(|a, b| a & b))),
    ("redux.sync.or", Warp(Reduce(|a, b| a | b))),
    ("redux.sync.xor", Warp(Reduce(|a, b| a ^ b))),
    ("mma.m16n8k16.row.col.f32.f32", Warp(Multiply(Factors::F16))),
    ("mma.m16n8k16.row.col.bf16", Warp(Multiply(Factors::Bf16))),
    ("mma.and.popc.m16n8k256.row.col.b1", Warp(Multiply(Factors::Bits))),
    ("cp.async.commit.group", Bits(|_| 0)),
    ("cp.async.wait.group", Bits(|_| 0)),
    ("mma.m16n8k8.row.col.tf32", Warp(Multiply(Factors::Tf32))),
    ("nanosleep", Pause),
    ("membar.cta", NOTHING),
    ("membar.gl", NOTHING),
    ("membar.sys", NOTHING),
    ("prefetch.global.L1[$0];", NOTHING),
    ("prefetch.global.L2[$0];", NOTHING),
    ("mov.b32$0,$1;", Bits(|[value, ..]| value)),
    ("mov.b64$0,$1;", Bits(|[value, ..]| value)),
    ("lop3.b32$0,$1,$2,$3,0x80;", Bits(|[a, b, c, _]| a & b & c)),
    ("prmt", Bits(permute_bytes)),
    ("min.f16x2$0,$1,$2;", Bits(|[a, b, ..]| extreme_halves([a, b], Ordering::Less))),
    ("max.f16x2$0,$1,$2;", Bits(|[a, b, ..]| extreme_halves([a, b], Ordering::Greater))),
    ("cvt.rn.bf16x2.f32$0,0f00000000,$1;", Bits(|[x, ..]| bf16::from_f32(f32::from_bits(x as u32)).to_bits().into())),
    ("f2i.rz", Bits(|[x, ..]| f32::from_bits(x as u32) as i32 as u64)),
    ("f2ui.rz", Bits(|[x, ..]| f32::from_bits(x as u32) as u32 as u64)),
    ("f2ll.rz", Bits(|[x, ..]| truncated(f32::from_bits(x as u32).into(), 64, |x| x as i64 as u64))),
    ("f2ull.rz", Bits(|[x, ..]| truncated(f32::from_bits(x as u32).into(), 64, |x| x as u64))),
    ("d2i.rz", Bits(|[x, ..]| truncated(f64::from_bits(x), 32, |x| x as i32 as u64))),
    ("d2ui.rz", Bits(|[x, ..]| truncated(f64::from_bits(x), 32, |x| x as u32 as u64))),
    ("d2ll.rz", Bits(|[x, ..]| truncated(f64::from_bits(x), 64, |x| x as i64 as u64))),
    ("d2ull.rz", Bits(|[x, ..]| truncated(f64::from_bits(x), 64, |x| x as u64))),
    ("ex2.approx.f32", Float(|x, _| x.exp2())),
    ("ex2.approx.ftz.f32", FlushedFloat(|x, _| x.exp2())),
    ("lg2.approx.f", Float(|x, _| x.log2())),
    ("lg2.approx.ftz.f", FlushedFloat(|x, _| x.log2())),
    ("sqrt.approx.f", Float(|x, _| x.sqrt())),
    ("sqrt.approx.ftz.f", FlushedFloat(|x, _| x.sqrt())),
    ("rsqrt.approx.f", Float(|x, _| x.sqrt().recip())),
    ("rsqrt.approx.ftz.f", FlushedFloat(|x, _| x.sqrt().recip())),
    ("rsqrt.approx.d", Double(|x| x.sqrt().recip())),
    ("rsqrt.approx.ftz.d", Double(|x| flush_double(x).sqrt().recip())),
    ("rcp.approx.ftz.f", FlushedFloat(|x, _| x.recip())),
    ("rcp.approx.ftz.d", Double(|x| flush_double(flush_double(x).recip()))),
    ("sin.approx.f", Float(|x, _| x.sin())),
    ("sin.approx.ftz.f", FlushedFloat(|x, _| x.sin())),
    ("cos.approx.f", Float(|x, _| x.cos())),
    ("cos.approx.ftz.f", FlushedFloat(|x, _| x.cos())),
    ("div.approx.f", Float(divide)),
    ("div.approx.ftz.f", FlushedFloat(divide)),
];

const NOTHING: Operation = Bits(|_| 0);

pub fn find(name: &str) -> Result<(&'static str, Operation), Error> {
    OPERATIONS.iter().find(|(known, _)| *known == name).copied().ok_or_else(|| Error::UnknownOperation(name.into()))
}

pub fn flush(x: f32) -> f32 {
    if x.is_subnormal() { x * 0.0 } else { x }
}

fn flush_double(x: f64) -> f64 {
    if x.is_subnormal() { x * 0.0 } else { x }
}

/// `div.approx` multiplies by a reciprocal, which is zero for a divisor past 2^126.
fn divide(x: f32, y: f32) -> f32 {
    let reciprocal = flush(y.recip());
    if reciprocal == 0.0 { x * reciprocal } else { x / y }
}

/// Each of the selector's four digits picks one of eight bytes, or with its top bit that byte's sign.
fn permute_bytes([low, high, selector, _]: [u64; 4]) -> u64 {
    let bytes = (high << 32 | low).to_le_bytes();
    let pick = |digit: u64| {
        let byte = bytes[digit as usize % 8];
        if digit & 8 == 0 { byte } else { (byte.cast_signed() >> 7).cast_unsigned() }
    };
    u32::from_le_bytes([0, 4, 8, 12].map(|shift| pick(selector >> shift))).into()
}

/// `cvt.rzi` from an `f64` or to 64 bits, which gives only the result's highest bit for a NaN.
fn truncated(x: f64, bits: u32, convert: fn(f64) -> u64) -> u64 {
    if x.is_nan() { 1 << (bits - 1) } else { convert(x) }
}

/// The `min` or `max` of two pairs of `f16`s. A NaN loses to a number, and -0.0 is less than 0.0.
fn extreme_halves(pairs: [u64; 2], wanted: Ordering) -> u64 {
    let extreme = |shift: u32| {
        let [a, b] = pairs.map(|pair| f16::from_bits((pair >> shift) as u16));
        let is_first = b.is_nan() || !a.is_nan() && a.total_cmp(&b) == wanted;
        u64::from(if is_first { a } else { b }.to_bits()) << shift
    };
    extreme(0) | extreme(16)
}
