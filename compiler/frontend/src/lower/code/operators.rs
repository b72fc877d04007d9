//! The language's operators and built-ins, in the core's operations.

use gc_ir::{Binary, Compare, Math, Op, Scalar, Unary, Var};

use super::Coder;
use crate::checked::{BinaryOp, Builtin, Element, UnaryOp};
use crate::lower::emit::text;

impl Coder<'_, '_> {
    pub(super) fn unary(&mut self, op: UnaryOp, a: Var) -> Var {
        match op {
            UnaryOp::Neg => self.ir.unary(Unary::Neg, a),
            UnaryOp::Not => self.not(a),
        }
    }

    pub(super) fn binary(&mut self, op: BinaryOp, a: &[Var], b: &[Var]) -> Vec<Var> {
        let binary = match op {
            BinaryOp::Eq => return vec![self.equal(a, b)],
            BinaryOp::Ne if a.len() == 1 => return vec![self.ir.compare(Compare::NotEqual, a[0], b[0])],
            BinaryOp::Ne => {
                let equal = self.equal(a, b);
                return vec![self.not(equal)];
            }
            BinaryOp::Lt => return vec![self.ordered(Compare::Less, a, b)],
            BinaryOp::Le => return vec![self.ordered(Compare::LessOrEqual, a, b)],
            BinaryOp::Gt => return vec![self.ordered(Compare::Less, b, a)],
            BinaryOp::Ge => return vec![self.ordered(Compare::LessOrEqual, b, a)],
            BinaryOp::Add => Binary::Add,
            BinaryOp::Sub => Binary::Sub,
            BinaryOp::Mul => Binary::Mul,
            BinaryOp::Div => Binary::Div,
            BinaryOp::Rem => Binary::Rem,
            BinaryOp::Shl => Binary::Shl,
            BinaryOp::Shr => Binary::Shr,
            BinaryOp::BitAnd | BinaryOp::And => Binary::And,
            BinaryOp::BitOr | BinaryOp::Or => Binary::Or,
            BinaryOp::BitXor => Binary::Xor,
        };
        // A single number beside a tuple meets each of its leaves.
        let pairs = a.iter().cycle().zip(b.iter().cycle()).take(a.len().max(b.len()));
        let leafwise = |coder: &mut Self| pairs.map(|(&a, &b)| coder.ir.binary(binary, a, b)).collect();
        match binary {
            Binary::Div | Binary::Rem if self.ir.ty(b[0]).is_integer() => self.unless_zero(b[0], leafwise),
            _ => leafwise(self),
        }
    }

    fn unless_zero(&mut self, divisor: Var, value: impl FnOnce(&mut Self) -> Vec<Var>) -> Vec<Var> {
        let valid = self.compare_with(Compare::NotEqual, divisor, 0);
        self.or_fail(valid, [text("integer division by zero")], &[], value)
    }

    pub(super) fn equal(&mut self, a: &[Var], b: &[Var]) -> Var {
        let leaves: Vec<_> = a.iter().zip(b).map(|(&a, &b)| self.ir.compare(Compare::Equal, a, b)).collect();
        self.all(&leaves)
    }

    /// Compares by the first leaves that are not equal.
    pub(super) fn ordered(&mut self, compare: Compare, a: &[Var], b: &[Var]) -> Var {
        let mut pairs = a.iter().zip(b).rev();
        let Some((&a, &b)) = pairs.next() else { return self.ir.boolean(compare == Compare::LessOrEqual) };
        let last = self.ir.compare(compare, a, b);
        pairs.fold(last, |later, (&a, &b)| {
            let (less, equal) = (self.ir.compare(Compare::Less, a, b), self.ir.compare(Compare::Equal, a, b));
            let by_later = self.and(equal, later);
            self.or(less, by_later)
        })
    }

    /// Equality of keys, where all NaNs are one.
    pub fn same_key(&mut self, a: Var, b: Var) -> Var {
        let equal = self.ir.compare(Compare::Equal, a, b);
        if !self.ir.ty(a).is_float() {
            return equal;
        }
        let (a, b) = (self.is_nan(a), self.is_nan(b));
        let both = self.and(a, b);
        self.or(equal, both)
    }

    fn is_nan(&mut self, a: Var) -> Var {
        self.ir.compare(Compare::NotEqual, a, a)
    }

    /// `min` or `max`, by the first leaves that differ.
    pub(super) fn extreme(&mut self, extreme: Binary, a: &[Var], b: &[Var]) -> Vec<Var> {
        let (mut undecided, mut a_wins) = (self.ir.boolean(true), self.ir.boolean(false));
        let count = a.len();
        let leaf = |(leaf, (&a, &b)): (usize, (&Var, &Var))| {
            let best = match (self.ir.ty(a), extreme) {
                (Scalar::Bool, Binary::Min) => self.and(a, b),
                (Scalar::Bool, _) => self.or(a, b),
                _ => self.ir.binary(extreme, a, b),
            };
            let decided = self.select(a_wins, a, b);
            let result = self.select(undecided, best, decided);
            if leaf == count - 1 {
                return result;
            }
            // Bits tell the zeros apart. The better of two floats is a NaN only if both are.
            let [a, b, best_bits] = [a, b, best].map(|leaf| self.bits(leaf));
            let (mut tie, a_is_best) = (self.equal(&[a], &[b]), self.equal(&[a], &[best_bits]));
            if self.ir.ty(best).is_float() {
                let both_nan = self.is_nan(best);
                tie = self.or(tie, both_nan);
            }
            a_wins = self.select(undecided, a_is_best, a_wins);
            undecided = self.and(undecided, tie);
            result
        };
        a.iter().zip(b).enumerate().map(leaf).collect()
    }

    /// A float's bits, or any other value as it is.
    fn bits(&mut self, a: Var) -> Var {
        let ty = match self.ir.ty(a) {
            Scalar::F16 => Scalar::U16,
            Scalar::F32 => Scalar::U32,
            Scalar::F64 => Scalar::U64,
            other => other,
        };
        self.ir.op(ty, Op::Bitcast(a))
    }

    /// A value that every float type holds exactly.
    fn float(&mut self, ty: Scalar, value: f32) -> Var {
        let bits = match ty {
            Scalar::F16 => half::f16::from_f32(value).to_bits().into(),
            Scalar::F32 => value.to_bits().into(),
            _ => f64::from(value).to_bits(),
        };
        self.ir.constant(ty, bits)
    }

    pub(super) fn builtin(&mut self, builtin: Builtin, arguments: &[Vec<Var>], result: &Element) -> Vec<Var> {
        match builtin {
            Builtin::DivFloor | Builtin::ModFloor => self.unless_zero(arguments[1][0], |coder| {
                let (quotient, remainder) = coder.floored(arguments[0][0], arguments[1][0]);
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
            Builtin::IsNan => self.is_nan(a),
            Builtin::IsInf => {
                let (magnitude, infinity) = (self.ir.unary(Unary::Abs, a), self.float(self.ir.ty(a), f32::INFINITY));
                self.ir.compare(Compare::Equal, magnitude, infinity)
            }
            Builtin::Random => self.random(a, arguments[1]),
            _ => self.ir.math(math(builtin), arguments),
        }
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
        Sin Cos Tan Asin Acos Atan Atan2 Sinh Cosh Tanh Erf
    }
}
