//! Typed values, with Rust's operators for LLVM's plain instructions. Those are undefined for some operands;
//! `element::scalar` builds the graph format's operations, which never are, from them.

use std::ops;

use gc_ir::Scalar;
use inkwell::values::{BasicValue, BasicValueEnum, FastMathFlags, InstructionOpcode as Opcode, IntValue};
use inkwell::{FloatPredicate, IntPredicate};

use super::{Code, Leaves, built};

#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub code: &'a Code<'a>,
    pub ty: Scalar,
    pub raw: BasicValueEnum<'a>,
}

/// A value, or an integer that takes the type of the value beside it.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Value<'a>) -> Value<'a>;
}

impl<'a> Operand<'a> for Value<'a> {
    fn beside(self, _: Value<'a>) -> Value<'a> {
        self
    }
}

macro_rules! integer_operands {
    ($($ty:ty),*) => {$(
        impl<'a> Operand<'a> for $ty {
            fn beside(self, other: Value<'a>) -> Value<'a> {
                other.code.i64(self as i64).cast(other.ty)
            }
        }
    )*};
}
integer_operands!(i32, u32, i64, u64, usize);

/// The unsigned type of the same width.
pub fn unsigned(ty: Scalar) -> Scalar {
    match ty.bits() {
        1 => Scalar::Bool,
        8 => Scalar::U8,
        16 => Scalar::U16,
        32 => Scalar::U32,
        _ => Scalar::U64,
    }
}

impl<'a> Value<'a> {
    pub fn int(self) -> IntValue<'a> {
        self.raw.into_int_value()
    }

    pub fn as_constant(self) -> Option<u64> {
        self.raw.is_int_value().then(|| self.int().get_zero_extended_constant())?
    }

    /// If an `opcode` instruction made this value, those of its operands that have the same type.
    pub fn terms(self, opcode: Opcode) -> Option<Leaves<'a>> {
        let instruction = self.raw.as_instruction_value().filter(|made| made.get_opcode() == opcode)?;
        let operands = crate::toolchain::operands(instruction).into_iter();
        Some(operands.filter(|raw| raw.get_type() == self.raw.get_type()).map(|raw| Self { raw, ..self }).collect())
    }

    /// This value's type, as the names of LLVM's intrinsics spell it.
    pub fn suffix(self) -> String {
        format!("{}{}", if self.ty.is_float() { 'f' } else { 'i' }, self.ty.bits())
    }

    /// Calls an intrinsic that is overloaded on this value's type, with it and `others`.
    pub fn intrinsic(self, name: &str, others: &[Self]) -> Self {
        self.code.call(&format!("llvm.{name}.{}", self.suffix()), self.ty, &[&[self], others].concat()).relaxed()
    }

    /// Applies `fast_math` to the instruction that made a float. NaNs and infinities keep their meaning.
    fn relaxed(self) -> Self {
        if let Some(instruction) = self.raw.as_instruction_value().filter(|_| self.code.fast_math && self.ty.is_float())
        {
            let flags = FastMathFlags::AllowReassoc
                | FastMathFlags::AllowContract
                | FastMathFlags::AllowReciprocal
                | FastMathFlags::ApproxFunc;
            instruction.set_fast_math_flags(flags).expect("float arithmetic takes flags");
        }
        self
    }

    fn binary(self, other: impl Operand<'a>, [signed, unsigned, float]: [Opcode; 3]) -> Self {
        if self.ty == Scalar::Bf16 {
            return self.via_f32(other, |a, b| a.binary(b, [float; 3])).cast(self.ty);
        }
        let opcode = if self.ty.is_float() {
            float
        } else if self.ty.is_signed() {
            signed
        } else {
            unsigned
        };
        let raw = built(self.code.builder.build_binop(opcode, self.raw, other.beside(self).raw, ""));
        Self { raw, ..self }.relaxed()
    }

    /// Adds where the sum is known not to overflow, which lets LLVM widen and split it.
    pub fn advance(self, by: impl Operand<'a>) -> Self {
        let (builder, by) = (self.code.builder, by.beside(self).int());
        let sum = if self.ty.is_signed() {
            builder.build_int_nsw_add(self.int(), by, "")
        } else {
            builder.build_int_nuw_add(self.int(), by, "")
        };
        self.code.value(self.ty, built(sum))
    }

    fn compare(self, other: impl Operand<'a>, [signed, unsigned]: [IntPredicate; 2], float: FloatPredicate) -> Self {
        if self.ty == Scalar::Bf16 {
            return self.via_f32(other, |a, b| a.compare(b, [signed, unsigned], float));
        }
        let (builder, other) = (self.code.builder, other.beside(self));
        let raw = if self.ty.is_float() {
            builder.build_float_compare(float, self.raw.into_float_value(), other.raw.into_float_value(), "")
        } else {
            builder.build_int_compare(if self.ty.is_signed() { signed } else { unsigned }, self.int(), other.int(), "")
        };
        self.code.value(Scalar::Bool, built(raw))
    }

    pub fn eq(self, other: impl Operand<'a>) -> Self {
        self.compare(other, [IntPredicate::EQ; 2], FloatPredicate::OEQ)
    }

    pub fn ne(self, other: impl Operand<'a>) -> Self {
        self.compare(other, [IntPredicate::NE; 2], FloatPredicate::UNE)
    }

    pub fn lt(self, other: impl Operand<'a>) -> Self {
        self.compare(other, [IntPredicate::SLT, IntPredicate::ULT], FloatPredicate::OLT)
    }

    pub fn le(self, other: impl Operand<'a>) -> Self {
        self.compare(other, [IntPredicate::SLE, IntPredicate::ULE], FloatPredicate::OLE)
    }

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        other.beside(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'a>) -> Self {
        other.beside(self).le(self)
    }

    /// Whether it is at least 0 and less than `extent`.
    pub fn is_within(self, extent: impl Operand<'a>) -> Self {
        self.bits().lt(extent.beside(self).bits())
    }

    /// The lesser value. For floats a number is preferred to a NaN, and -0.0 is less than 0.0.
    pub fn min(self, other: impl Operand<'a>) -> Self {
        self.extreme(other, ["minimumnum", "smin", "umin"])
    }

    pub fn max(self, other: impl Operand<'a>) -> Self {
        self.extreme(other, ["maximumnum", "smax", "umax"])
    }

    fn extreme(self, other: impl Operand<'a>, [float, signed, unsigned]: [&str; 3]) -> Self {
        if self.ty == Scalar::Bf16 {
            // The result is one of the operands, so it needs no rounding.
            return (self.via_f32(other, |a, b| a.intrinsic(float, &[b])).bits() >> 16).low_bits_as(self.ty);
        } else if self.ty == Scalar::F16 && self.code.has_half_pairs {
            // NVIDIA's assembler joins single `min.f16`s into pairs, and then leaves the other half in a widened result.
            let words = [self, other.beside(self)].map(|half| half.bits().cast(Scalar::U32).raw);
            return self
                .code
                .computed(&format!("{}.f16x2 $0, $1, $2;", &float[..3]), "=r,r,r", &words)
                .low_bits_as(self.ty);
        } else if self.ty == Scalar::F16 {
            return self.via_f32(other, |a, b| a.intrinsic(float, &[b])).cast(self.ty);
        }
        let integer = if self.ty.is_signed() { signed } else { unsigned };
        self.intrinsic(if self.ty.is_float() { float } else { integer }, &[other.beside(self)])
    }

    /// The high half of the whole product of two 64-bit integers.
    pub fn mul_high(self, other: Self) -> Self {
        let (builder, wide) = (self.code.builder, self.int().get_type().get_context().i128_type());
        let [a, b] =
            [self, other].map(|x| built(builder.build_int_cast_sign_flag(x.int(), wide, x.ty.is_signed(), "")));
        let product = built(builder.build_int_mul(a, b, ""));
        let high = built(builder.build_right_shift(product, wide.const_int(64, false), false, ""));
        self.code.value(self.ty, built(builder.build_int_truncate(high, self.int().get_type(), "")))
    }

    pub fn count_ones(self) -> Self {
        self.intrinsic("ctpop", &[])
    }

    pub fn div_ceil(self, by: impl Operand<'a>) -> Self {
        (self + by - 1) / by
    }

    pub fn select(self, then: Self, otherwise: impl Operand<'a>) -> Self {
        let otherwise = otherwise.beside(then);
        match self.as_constant() {
            Some(0) => otherwise,
            Some(_) => then,
            None => {
                Self { raw: built(self.code.builder.build_select(self.int(), then.raw, otherwise.raw, "")), ..then }
            }
        }
    }

    pub fn choose(self, then: &[Self], otherwise: &[Self]) -> Leaves<'a> {
        itertools::zip_eq(then, otherwise).map(|(&then, &otherwise)| self.select(then, otherwise)).collect()
    }

    pub fn bitcast(self, to: Scalar) -> Self {
        self.code.value(to, built(self.code.builder.build_bit_cast(self.raw, self.code.llvm_type(to), "")))
    }

    /// Its bits, as an unsigned integer.
    pub fn bits(self) -> Self {
        self.bitcast(unsigned(self.ty))
    }

    /// The value of type `ty` that has this integer's low bits.
    pub fn low_bits_as(self, ty: Scalar) -> Self {
        self.cast(unsigned(ty)).bitcast(ty)
    }

    /// The language's `as`.
    pub fn cast(self, to: Scalar) -> Self {
        let (from, grows) = (self.ty, to.bits() > self.ty.bits());
        let opcode = match (from.is_float(), to.is_float()) {
            _ if from == Scalar::Bf16 && to != from => return self.widened_bf16().cast(to),
            _ if to == Scalar::Bf16 && to != from => return self.nearest_bf16(),
            (a, b) if a == b && from.bits() == to.bits() => return Self { ty: to, ..self },
            (false, false) if !grows => Opcode::Trunc,
            (false, false) if from.is_signed() => Opcode::SExt,
            (false, false) => Opcode::ZExt,
            (true, true) if grows => Opcode::FPExt,
            (true, true) => Opcode::FPTrunc,
            // An `f32` holds every integer that an `f16` does not overflow on, so this rounds once.
            _ if from == Scalar::F16 || to == Scalar::F16 => return self.cast(Scalar::F32).cast(to),
            (false, true) if from.is_signed() => Opcode::SIToFP,
            (false, true) => Opcode::UIToFP,
            (true, false) if self.code.is_gpu => return self.truncated(to),
            (true, false) => {
                let name = format!(
                    "llvm.fpto{}i.sat.i{}.{}",
                    if to.is_signed() { 's' } else { 'u' },
                    to.bits(),
                    self.suffix()
                );
                return self.code.call(&name, to, &[self]);
            }
        };
        self.code.value(to, built(self.code.builder.build_cast(opcode, self.raw, self.code.llvm_type(to), "")))
    }

    /// A float as an integer, on a GPU. Its `cvt` saturates by itself, which LLVM does not rely on. But only from `f32`
    /// to 32 bits does it give 0 for a NaN.
    fn truncated(self, to: Scalar) -> Self {
        let (word, name) = match (to.is_signed(), to.bits()) {
            (true, 64) => (Scalar::I64, "ll"),
            (false, 64) => (Scalar::U64, "ull"),
            (true, _) => (Scalar::I32, "i"),
            (false, _) => (Scalar::U32, "ui"),
        };
        let from = if self.ty == Scalar::F64 { 'd' } else { 'f' };
        let mut integer = self.code.call(&format!("llvm.nvvm.{from}2{name}.rz"), word, &[self]);
        if self.ty == Scalar::F64 || word.bits() == 64 {
            integer = self.eq(self).select(integer, 0);
        }
        if to != word {
            let most = (1i64 << (to.bits() - u32::from(to.is_signed()))) - 1;
            integer = integer.min(most).max(if to.is_signed() { !most } else { 0 });
        }
        integer.cast(to)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $signed:ident $unsigned:ident $float:ident;)*) => {$(
        impl<'a, T: Operand<'a>> ops::$name<T> for Value<'a> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(other, [Opcode::$signed, Opcode::$unsigned, Opcode::$float])
            }
        }
    )*};
}
operators! {
    Add add Add Add FAdd;
    Sub sub Sub Sub FSub;
    Mul mul Mul Mul FMul;
    Div div SDiv UDiv FDiv;
    Rem rem SRem URem FRem;
    BitAnd bitand And And And;
    BitOr bitor Or Or Or;
    BitXor bitxor Xor Xor Xor;
    Shl shl Shl Shl Shl;
    Shr shr AShr LShr LShr;
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.code.value(self.ty, built(self.code.builder.build_not(self.int(), "")))
    }
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.ty == Scalar::Bf16 {
            (self.bits() ^ 0x8000).bitcast(self.ty)
        } else if self.ty.is_float() {
            self.code.value(self.ty, built(self.code.builder.build_float_neg(self.raw.into_float_value(), "")))
        } else {
            0.beside(self) - self
        }
    }
}
