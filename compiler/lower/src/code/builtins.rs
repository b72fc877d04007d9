//! The language's built-ins, in the core's operations.

use gc_frontend::checked::{Builtin, Element};
use gc_ir::{Binary, Compare, Math, Op, Scalar, Unary, Var};

use super::Coder;
use crate::emit::text;

impl Coder<'_, '_> {
    pub(super) fn builtin_of(&mut self, builtin: Builtin, arguments: &[Vec<Var>], result: &Element) -> Vec<Var> {
        let a = &arguments[0];
        match (builtin, result) {
            (Builtin::Require, _) => {
                let message =
                    self.ir.as_constant(arguments[2][0]).and_then(|entry| self.lowering.literal_of(entry as usize));
                let message = text(message.unwrap_or("the condition of a `require` is false"));
                self.or_fail(arguments[1][0], [message], &[], |_| a.clone())
            }
            (Builtin::Min, _) => self.extreme_of(Binary::Min, result, a, &arguments[1]),
            (Builtin::Max, _) => self.extreme_of(Binary::Max, result, a, &arguments[1]),
            (Builtin::Clamp, _) => {
                let raised = self.extreme_of(Binary::Max, result, a, &arguments[1]);
                self.extreme_of(Binary::Min, result, &raised, &arguments[2])
            }
            (Builtin::Abs, Element::Decimal(_)) => self.abs_of_decimal(a),
            (Builtin::Sign, &Element::Decimal(scale)) => self.sign_of_decimal(a, scale),
            (Builtin::Year | Builtin::Month | Builtin::Day | Builtin::Weekday, _)
            | (Builtin::Hour | Builtin::Minute | Builtin::Second, _)
            | (_, Element::Date | Element::Timestamp) => vec![self.of_times(builtin, &arguments.concat(), result)],
            (Builtin::Like, _) => vec![self.like(a, &arguments[1])],
            (Builtin::Upper | Builtin::Lower, _) => self.with_case(a, builtin == Builtin::Upper),
            (Builtin::Ascii, _) => self.ascii(a),
            (Builtin::Unscaled, _) => a.clone(),
            (Builtin::Len, _) => vec![self.characters(a)],
            (Builtin::Substring, _) => self.substring(a, arguments[1][0], arguments[2][0]),
            (Builtin::DivFloor | Builtin::ModFloor, _) => self.unless_zero(arguments[1][0], |coder| {
                let (quotient, remainder) = coder.floored(a[0], arguments[1][0]);
                vec![if builtin == Builtin::DivFloor { quotient } else { remainder }]
            }),
            _ => vec![self.of_numbers(builtin, arguments.concat(), result.leaves()[0])],
        }
    }

    fn of_numbers(&mut self, builtin: Builtin, arguments: Vec<Var>, result: Scalar) -> Var {
        let a = arguments[0];
        match builtin {
            Builtin::Abs if result.is_integer() && !result.is_signed() => a,
            Builtin::Abs => self.ir.unary(Unary::Abs, a),
            Builtin::Floor => self.ir.unary(Unary::Floor, a),
            Builtin::Ceil => self.ir.unary(Unary::Ceil, a),
            Builtin::Round => self.ir.unary(Unary::Round, a),
            Builtin::Trunc => self.ir.unary(Unary::Trunc, a),
            Builtin::CountOnes => self.ir.unary(Unary::CountOnes, a),
            Builtin::LeadingZeros => self.ir.unary(Unary::LeadingZeros, a),
            Builtin::TrailingZeros => self.ir.unary(Unary::TrailingZeros, a),
            Builtin::RotateLeft => self.ir.binary(Binary::RotateLeft, a, arguments[1]),
            Builtin::RotateRight => self.ir.binary(Binary::RotateRight, a, arguments[1]),
            Builtin::ToBits | Builtin::FromBits => self.ir.op(result, Op::Bitcast(a)),
            Builtin::Sign => self.sign(a),
            Builtin::Copysign => {
                let (size, sign) = (self.ir.unary(Unary::Abs, a), self.bits(arguments[1]));
                let (size, sign) = (self.bits(size), self.with(Binary::And, sign, 1 << (result.bits() - 1)));
                let bits = self.or(size, sign);
                self.ir.op(result, Op::Bitcast(bits))
            }
            Builtin::IsNan => self.is_nan(a),
            Builtin::IsInf => {
                let (magnitude, infinity) = (self.ir.unary(Unary::Abs, a), self.float(self.ir.ty(a), f32::INFINITY));
                self.ir.compare(Compare::Equal, magnitude, infinity)
            }
            Builtin::Random => self.random(a, arguments[1]),
            // The library's versions for `f32` flush subnormal results, and overflow near 0.
            Builtin::Erfc | Builtin::Lgamma => {
                let wide = self.ir.cast(a, Scalar::F64);
                let value = self.ir.math(math(builtin), vec![wide]);
                self.ir.cast(value, result)
            }
            _ => self.ir.math(math(builtin), arguments),
        }
    }

    /// A value that every float type holds exactly.
    fn float(&mut self, ty: Scalar, value: f32) -> Var {
        self.ir.constant(ty, ty.nearest(value.into()))
    }

    pub(super) fn sign(&mut self, a: Var) -> Var {
        let ty = self.ir.ty(a);
        if ty.is_integer() {
            let capped = self.with(Binary::Min, a, 1);
            return if ty.is_signed() { self.with(Binary::Max, capped, -1) } else { capped };
        }
        let [minus_one, zero, one] = [-1.0, 0.0, 1.0].map(|value| self.float(ty, value));
        let (negative, positive) = (self.ir.compare(Compare::Less, a, zero), self.ir.compare(Compare::Less, zero, a));
        let not_positive = self.select(negative, minus_one, a);
        self.select(positive, one, not_positive)
    }

    /// The quotient rounded down, and its remainder. The divisor is not 0.
    pub(super) fn floored(&mut self, a: Var, b: Var) -> (Var, Var) {
        if let Some(power @ 1..) = self.ir.as_integer(b)
            && power.count_ones() == 1
        {
            return (self.with(Binary::Shr, a, power.ilog2().into()), self.with(Binary::And, a, (power - 1) as i64));
        }
        let (quotient, remainder) = (self.ir.binary(Binary::Div, a, b), self.ir.binary(Binary::Rem, a, b));
        if !self.ir.ty(a).is_signed() {
            return (quotient, remainder);
        }
        let signs = self.ir.binary(Binary::Xor, remainder, b);
        let tests = [self.compare_with(Compare::NotEqual, remainder, 0), self.compare_with(Compare::Less, signs, 0)];
        let (rounded_up, lower, larger) = (self.all(&tests), self.offset(quotient, -1), self.add(remainder, b));
        (self.select(rounded_up, lower, quotient), self.select(rounded_up, larger, remainder))
    }

    /// The top 53 bits of output `index` of SplitMix64, as a fraction.
    fn random(&mut self, seed: Var, index: Var) -> Var {
        let (seed, index) = (self.ir.cast(seed, Scalar::U64), self.ir.cast(index, Scalar::U64));
        let steps = self.offset(index, 1);
        let distance = self.with(Binary::Mul, steps, 0x9e37_79b9_7f4a_7c15_u64 as i64);
        let mut state = self.add(seed, distance);
        for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9_u64), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
            let high = self.with(Binary::Shr, state, shift);
            let mixed = self.ir.binary(Binary::Xor, state, high);
            state = self.with(Binary::Mul, mixed, factor as i64);
        }
        let top = self.with(Binary::Shr, state, 11);
        let (top, scale) =
            (self.ir.cast(top, Scalar::F64), self.ir.constant(Scalar::F64, (f64::EPSILON / 2.0).to_bits()));
        self.ir.binary(Binary::Mul, top, scale)
    }
}

fn math(builtin: Builtin) -> Math {
    macro_rules! same_name {
        ($($name:ident)*) => {
            match builtin {
                $(Builtin::$name => Math::$name,)*
                _ => unreachable!("`{builtin}` is no function of the math library"),
            }
        };
    }
    same_name! {
        Fma Sqrt Rsqrt Cbrt Exp Exp2 Expm1 Log Log2 Log10 Log1p Pow Hypot
        Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Erf Erfc Lgamma Asinh Acosh Atanh
    }
}
