//! Converts to and from `bf16`, which LLVM sees only as 16 bits. Its own `bfloat` needs library calls on most CPUs, and
//! differs from one GPU to the next.

use gc_ir::Scalar::{Bf16, F32, F64, U32, U64};

use super::{Operand, Value};

impl<'a> Value<'a> {
    /// The `f32` that a `bf16` equals.
    pub(super) fn widened_bf16(self) -> Self {
        (self.bits().cast(U32) << 16).bitcast(F32)
    }

    /// The nearest `bf16`. A wide value is first rounded to odd, so that the last rounding cannot meet a false tie.
    pub(super) fn nearest_bf16(self) -> Self {
        match self.ty {
            F32 if self.code.has_half_pairs && self.bits().as_constant().is_none() => {
                self.code.computed("cvt.rn.bf16x2.f32 $0, 0f00000000, $1;", "=r,f", &[self.raw]).low_bits_as(Bf16)
            }
            F32 => {
                let bits = self.bits();
                let rounded = self.ne(self).select(bits | 1 << 22, bits + 0x7fff + (bits >> 16 & 1));
                (rounded >> 16).low_bits_as(Bf16)
            }
            F64 => self.cast(F32).toward_odd(self - self.cast(F32).cast(F64)).cast(Bf16),
            ty if ty.bits() == 64 => {
                let (sticky, exact) = ((self | ((self & 0x7ff) + 0x7ff)) & !0x7ff_i64, 1_u64 << 53);
                let is_exact = if ty == U64 { self.lt(exact) } else { (self + exact).is_within(2 * exact) };
                is_exact.select(self, sticky).cast(F64).cast(Bf16)
            }
            ty => self.cast(if ty.bits() == 32 { F64 } else { F32 }).cast(Bf16),
        }
    }

    /// Rounds `self + error` to odd, where `error` is less than the gap to the next float.
    pub fn toward_odd(self, error: Self) -> Self {
        let (bits, is_inexact) = (self.bits(), error.lt(0) | error.gt(0));
        let is_too_large = is_inexact & (error.lt(0) ^ (bits >> (self.ty.bits() - 1)).eq(1));
        let truncated = bits - is_too_large.cast(bits.ty);
        (truncated | is_inexact.cast(bits.ty)).bitcast(self.ty)
    }

    /// Computes with `bf16` operands in `f32`, which is wide enough that rounding twice changes nothing.
    pub(super) fn via_f32<T: Operand<'a>>(self, other: T, compute: impl FnOnce(Self, Self) -> Self) -> Self {
        compute(self.cast(F32), other.beside(self).cast(F32))
    }
}
