//! Emits the scalar operations with the graph format's semantics. Those define every result, so this module guards the
//! cases that LLVM leaves undefined, such as long shifts and division by zero.

use gc_ir::{Binary, Compare, Math, Scalar, Unary};
use inkwell::values::InstructionOpcode as Opcode;

use crate::builder::{Operand, Value};
use crate::toolchain::math_symbol;

/// How many operations back a bound is looked for.
const DEEPEST: u32 = 6;

pub fn unary(unary: Unary, a: Value) -> Value {
    let defined_everywhere = [a.code.boolean(false)];
    match unary {
        Unary::Neg => -a,
        Unary::Not => !a,
        Unary::Abs if a.ty == Scalar::Bf16 => (a.bits() & 0x7fff).bitcast(a.ty),
        Unary::Abs if a.ty.is_float() => a.intrinsic("fabs", &[]),
        Unary::Abs if a.ty.is_signed() => a.intrinsic("abs", &defined_everywhere),
        Unary::Abs => a,
        Unary::Floor => in_f32(&[a], |x| x[0].intrinsic("floor", &[])),
        Unary::Ceil => in_f32(&[a], |x| x[0].intrinsic("ceil", &[])),
        Unary::Round => in_f32(&[a], |x| x[0].intrinsic("roundeven", &[])),
        Unary::Trunc => in_f32(&[a], |x| x[0].intrinsic("trunc", &[])),
        Unary::CountOnes => a.count_ones(),
        Unary::LeadingZeros => a.intrinsic("ctlz", &defined_everywhere),
        Unary::TrailingZeros => a.intrinsic("cttz", &defined_everywhere),
    }
}

pub fn binary<'a>(binary: Binary, a: Value<'a>, b: Value<'a>) -> Value<'a> {
    match binary {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::MulHigh => a.mul_high(b),
        Binary::Div if a.ty.is_float() => in_f32(&[a, b], |x| x[0] / x[1]),
        Binary::Rem if a.ty.is_float() => in_f32(&[a, b], |x| library("fmod", x)),
        Binary::Div if a.ty.is_signed() => b.eq(-1).select(-a, a / safe_divisor(b)),
        Binary::Div => a / safe_divisor(b),
        Binary::Rem => a % safe_divisor(b),
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And => a & b,
        Binary::Or => a | b,
        Binary::Xor => a ^ b,
        Binary::Shl => shift(a, b, |a, count| a << count),
        Binary::Shr => shift(a, b, |a, count| a >> count),
        Binary::RotateLeft => a.intrinsic("fshl", &[a, b.cast(a.ty)]),
        Binary::RotateRight => a.intrinsic("fshr", &[a, b.cast(a.ty)]),
    }
}

/// Shifts by any count, as two shifts that are each less than the width. A range test around one shift would be
/// simpler, but LLVM's GPU back end drops that test even when the count has been narrowed after it.
fn shift<'a>(a: Value<'a>, count: Value<'a>, by: fn(Value<'a>, Value<'a>) -> Value<'a>) -> Value<'a> {
    let count = count.cast(if count.ty.bits() > 32 { Scalar::U64 } else { Scalar::U32 }).min(a.ty.bits()).cast(a.ty);
    by(by(a, count >> 1), count - (count >> 1))
}

/// Replaces with 1 the divisors for which LLVM's division can be undefined.
fn safe_divisor(b: Value) -> Value {
    let unsafe_divisor = if b.ty.is_signed() { b.eq(0) | b.eq(-1) } else { b.eq(0) };
    unsafe_divisor.select(1.beside(b), b)
}

pub fn compare<'a>(compare: Compare, a: Value<'a>, b: Value<'a>) -> Value<'a> {
    match compare {
        Compare::Equal => a.eq(b),
        Compare::NotEqual => a.ne(b),
        Compare::Less => a.lt(b),
        Compare::LessOrEqual => a.le(b),
    }
}

pub fn math<'a>(math: Math, operands: &[Value<'a>]) -> Value<'a> {
    if math == Math::Fma {
        // An `f32` is too narrow to round an `f16` sum of a product only once.
        let ty = operands[0].ty;
        let x: Vec<_> = operands.iter().map(|x| x.cast(if ty.is_half() { Scalar::F64 } else { ty })).collect();
        if ty == Scalar::Bf16 {
            // Even an `f64` is too narrow here. The product is exact, and Knuth's two-sum gives what the addition loses.
            let (product, addend) = (x[0] * x[1], x[2]);
            let (sum, kept) = (product + addend, product + addend - product);
            return sum.toward_odd((product - (sum - kept)) + (addend - kept)).cast(ty);
        }
        return x[0].intrinsic("fma", &x[1..]).cast(ty);
    }
    in_f32(operands, |x| match math {
        _ if let Some(result) = special_function_unit(math, x) => result,
        Math::Sqrt => x[0].intrinsic("sqrt", &[]),
        Math::Rsqrt => 1.beside(x[0]) / x[0].intrinsic("sqrt", &[]),
        _ => library(&format!("{math:?}").to_lowercase(), x),
    })
}

/// The GPU's hardware approximation of a function, if it meets the format's bound of 4 ulp or `fast_math` waives that.
fn special_function_unit<'a>(math: Math, operands: &[Value<'a>]) -> Option<Value<'a>> {
    let (x, code) = (operands[0], operands[0].code);
    if !code.is_gpu || x.ty != Scalar::F32 {
        return None;
    }
    let approximate = |name: &str, x| code.call(&format!("llvm.nvvm.{name}"), Scalar::F32, &[x]);
    let float = |value: f32| code.constant(Scalar::F32, value.to_bits().into());
    let times = |x: Value<'a>, factor| x * float(factor);
    let (exp2, log2) = (|x| approximate("ex2.approx.ftz.f32", x), |x| approximate("lg2.approx.ftz.f", x));
    Some(match (math, code.fast_math) {
        (Math::Rsqrt, false) if least(x, DEEPEST) < f32::MIN_POSITIVE.into() => approximate("rsqrt.approx.f", x),
        (Math::Exp2, false) => approximate("ex2.approx.f32", x),
        (Math::Exp, false) => {
            // 2^(x log2 e - n) 2^n. Adding `bias` rounds to the integer n, and leaves 2^n's exponent in the low bits.
            let (bias, high, low) = (12_582_912.0 + 127.0, float(std::f32::consts::LOG2_E), float(1.925_963e-8));
            let biased = x.intrinsic("fma", &[high, float(bias)]).max(float(bias - 126.0)).min(float(bias + 127.0));
            let rest = x.intrinsic("fma", &[low, x.intrinsic("fma", &[high, float(bias) - biased])]);
            exp2(rest) * (biased.bits() << 23).bitcast(Scalar::F32)
        }
        (Math::Tanh, _) => {
            // x + x^3 p(x^2) near zero, where 1 - 2 / (e^2x + 1) would cancel.
            let (size, fma) = (x.intrinsic("fabs", &[]), |a: Value<'a>, b, c| a.intrinsic("fma", &[b, c]));
            let (square, terms) = (size * size, [-0.052_211_802, 0.133_131_16, -0.333_325_98]);
            let series = terms.into_iter().fold(float(0.015_612_626), |sum, term| fma(sum, square, float(term)));
            let share = approximate("rcp.approx.ftz.f", exp2(times(size, 2.0 * std::f32::consts::LOG2_E)) + float(1.0));
            let (near, far) = (fma(series * square, size, size), fma(share, float(-2.0), float(1.0)));
            size.ge(float(0.6)).select(far, near).intrinsic("copysign", &[x])
        }
        (Math::Rsqrt, _) => approximate("rsqrt.approx.ftz.f", x),
        (Math::Exp2, true) => exp2(x),
        (Math::Exp, true) => exp2(times(x, std::f32::consts::LOG2_E)),
        (Math::Log2, true) => log2(x),
        (Math::Log, true) => times(log2(x), std::f32::consts::LN_2),
        (Math::Log10, true) => times(log2(x), std::f32::consts::LOG10_2),
        (Math::Sin, true) => approximate("sin.approx.ftz.f", x),
        (Math::Cos, true) => approximate("cos.approx.ftz.f", x),
        _ => return None,
    })
}

/// A lower bound of a float that is no NaN, from the sums and products that made it. Above the subnormals, the faster
/// flush-to-zero `rsqrt` is exact enough.
fn least<'a>(x: Value<'a>, depth: u32) -> f64 {
    let of = |operand| depth.checked_sub(1).map_or(f64::NEG_INFINITY, |depth| least(operand, depth));
    let product =
        |[a, b]: [Value<'a>; 2]| if a.raw == b.raw || of(a).min(of(b)) >= 0.0 { 0.0 } else { f64::NEG_INFINITY };
    // Rounding cannot take a sum below either term, if neither is negative.
    let sum = |a: f64, b: f64| if a.min(b) >= 0.0 { a.max(b) } else { f64::NEG_INFINITY };
    match [Opcode::FAdd, Opcode::FMul, Opcode::Call].map(|opcode| x.terms(opcode)).each_ref().map(Option::as_deref) {
        [Some(&[a, b]), ..] => sum(of(a), of(b)),
        [_, Some(&[a, b]), _] => product([a, b]),
        // Only `fma` takes three floats.
        [.., Some(&[a, b, c])] => sum(product([a, b]), of(c)),
        _ => x.raw.into_float_value().get_constant().map_or(f64::NEG_INFINITY, |(constant, _)| constant),
    }
}

fn library<'a>(name: &str, operands: &[Value<'a>]) -> Value<'a> {
    let first = operands[0];
    first.code.call(&math_symbol(name, first.ty, operands.len()), first.ty, operands)
}

/// Computes with 16-bit operands in `f32`, which is wide enough that rounding twice changes nothing.
fn in_f32<'a>(operands: &[Value<'a>], compute: impl FnOnce(&[Value<'a>]) -> Value<'a>) -> Value<'a> {
    if !operands[0].ty.is_half() {
        return compute(operands);
    }
    compute(&operands.iter().map(|x| x.cast(Scalar::F32)).collect::<Vec<_>>()).cast(operands[0].ty)
}
