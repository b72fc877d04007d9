//! The operators and built-ins of scalar code.

use std::cmp::Ordering;

use gc_frontend::checked::{BinaryOp, Builtin, Scalar, UnaryOp};

use crate::decimal::Decimal;
use crate::item::{Item, Unordered};
use crate::number::{Number, toward_odd};
use crate::{Fault, text, time};

pub fn unary(op: UnaryOp, a: &Item) -> Item {
    if let Item::Decimal(a) = a {
        return Item::Decimal(a.map(|unscaled| -unscaled));
    }
    a.map(&|a| match op {
        UnaryOp::Neg if a.ty.is_float() => Number { bits: a.bits ^ a.sign_bit(), ..a },
        UnaryOp::Neg => Number::wrapped(a.ty, -a.int()),
        UnaryOp::Not => Number::wrapped(a.ty, !a.int()),
    })
}

pub fn binary(op: BinaryOp, a: &Item, b: &Item) -> Result<Item, Fault> {
    let holds = |test: fn(Ordering) -> bool| match a.compare(b) {
        Ok(order) => test(order).into(),
        Err(Unordered::Nan) => (op == BinaryOp::Ne).into(),
        Err(Unordered::Null) => Item::Null,
    };
    Ok(match (op, a, b) {
        (BinaryOp::Eq, ..) => holds(Ordering::is_eq),
        (BinaryOp::Ne, ..) => holds(Ordering::is_ne),
        (BinaryOp::Lt, ..) => holds(Ordering::is_lt),
        (BinaryOp::Le, ..) => holds(Ordering::is_le),
        (BinaryOp::Gt, ..) => holds(Ordering::is_gt),
        (BinaryOp::Ge, ..) => holds(Ordering::is_ge),
        (_, Item::Decimal(a), Item::Decimal(b)) => a.arithmetic(op, *b)?,
        (_, Item::Date(_) | Item::Timestamp(_), _) => time::arithmetic(op, a, b)?,
        _ => a.zip(b, &|a, b| if a.ty.is_float() { Ok(float_arithmetic(op, a, b)) } else { arithmetic(op, a, b) })?,
    })
}

fn float_arithmetic(op: BinaryOp, a: Number, b: Number) -> Number {
    let (x, y) = (a.float(), b.float());
    let value = match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x * y,
        BinaryOp::Div => x / y,
        BinaryOp::Rem => x % y,
        _ => unreachable!("the graph was checked: {op:?} is not for floats"),
    };
    Number::rounded(a.ty, value)
}

fn arithmetic(op: BinaryOp, a: Number, b: Number) -> Result<Number, Fault> {
    let (x, y) = (a.int(), b.int());
    // No type is wider than 64 bits, so a shift by 64 leaves nothing but the sign.
    let shift = if (0..64).contains(&y) { y } else { 64 };
    let value = match op {
        BinaryOp::Add => x + y,
        BinaryOp::Sub => x - y,
        BinaryOp::Mul => x.wrapping_mul(y),
        BinaryOp::Div => x / divisor(y)?,
        BinaryOp::Rem => x % divisor(y)?,
        BinaryOp::Shl => x << shift,
        BinaryOp::Shr => x >> shift,
        BinaryOp::BitAnd | BinaryOp::And => x & y,
        BinaryOp::BitOr | BinaryOp::Or => x | y,
        BinaryOp::BitXor => x ^ y,
        _ => unreachable!("{op:?} is a comparison"),
    };
    Ok(Number::wrapped(a.ty, value))
}

fn divisor(y: i128) -> Result<i128, Fault> {
    if y == 0 { Err(Fault::DivisionByZero) } else { Ok(y) }
}

pub fn builtin(f: Builtin, arguments: &[Item]) -> Result<Item, Fault> {
    let item = |index: usize| arguments[index].clone();
    let number = |index: usize| arguments[index].number();
    let retyped = |ty| Number { ty, ..number(0) }.into();
    Ok(match (f, &arguments[0]) {
        (Builtin::Require, _) if arguments[1].is_true() => item(0),
        (Builtin::Require, _) => return Err(Fault::Required(arguments[2].text().to_owned())),
        (Builtin::Abs, Item::Decimal(a)) => Item::Decimal(a.map(i128::abs)),
        (Builtin::Sign, Item::Decimal(a)) => Item::Decimal(a.sign()?),
        (Builtin::Like, Item::Str(a)) => text::like(a, arguments[1].text()).into(),
        (Builtin::Len, Item::Str(a)) => Item::index(a.characters()),
        (Builtin::Substring, Item::Str(a)) => Item::Str(a.substring(number(1).int(), number(2).int())),
        (Builtin::Concat, Item::Str(a)) => {
            text::built(a.len() + arguments[1].text().len(), || [a, arguments[1].text()].concat())?
        }
        (Builtin::Upper, Item::Str(a)) => text::built(a.len(), || text::with_case(a, char::to_uppercase))?,
        (Builtin::Lower, Item::Str(a)) => text::built(a.len(), || text::with_case(a, char::to_lowercase))?,
        (Builtin::Ascii, words) => {
            let bytes = words.fields().iter().flat_map(|word| word.number().bits.to_le_bytes());
            Item::Str(String::from_iter(bytes.take_while(|&byte| byte != 0).map(char::from)).as_str().into())
        }
        (Builtin::Unscaled, Item::Decimal(a)) => Item::Decimal(Decimal { scale: 0, ..*a }),
        (Builtin::Min, _) => item(0).min(item(1)),
        (Builtin::Max, _) => item(0).max(item(1)),
        (Builtin::Clamp, _) => item(0).max(item(1)).min(item(2)),
        (Builtin::Date, _) | (_, Item::Date(_) | Item::Timestamp(_)) => time::builtin(f, arguments)?,
        (Builtin::IsNan, _) => number(0).float().is_nan().into(),
        (Builtin::IsInf, _) => number(0).float().is_infinite().into(),
        (Builtin::ToBits, _) => retyped(if number(0).ty == Scalar::F32 { Scalar::U32 } else { Scalar::U64 }),
        (Builtin::FromBits, _) => retyped(if number(0).ty == Scalar::U32 { Scalar::F32 } else { Scalar::F64 }),
        (Builtin::Random, _) => {
            Number::rounded(Scalar::F64, random(number(0).int() as u64, number(1).int() as u64)).into()
        }
        _ if number(0).ty.is_float() => float_function(f, number(0), |index| number(index).float()).into(),
        _ => integer_function(f, number(0), || number(1).int())?.into(),
    })
}

/// Whether a built-in never rounds a float.
pub fn is_exact(f: Builtin) -> bool {
    use Builtin::*;
    matches!(f, Min | Max | Clamp | Abs | Sign | Copysign | Floor | Ceil | Round | Trunc | FromBits | Random | Require)
}

fn float_function(f: Builtin, a: Number, argument: impl Fn(usize) -> f64) -> Number {
    let x = a.float();
    let value = match f {
        Builtin::Abs => return Number { bits: a.bits & !a.sign_bit(), ..a },
        Builtin::Sign if x == 0.0 || x.is_nan() => return a,
        Builtin::Sign => x.signum(),
        Builtin::Sqrt => x.sqrt(),
        Builtin::Rsqrt => 1.0 / x.sqrt(),
        Builtin::Cbrt => x.cbrt(),
        Builtin::Exp => x.exp(),
        Builtin::Exp2 => x.exp2(),
        Builtin::Expm1 => x.exp_m1(),
        Builtin::Log => x.ln(),
        Builtin::Log2 => x.log2(),
        Builtin::Log10 => x.log10(),
        Builtin::Log1p => x.ln_1p(),
        Builtin::Pow => x.powf(argument(1)),
        Builtin::Hypot => x.hypot(argument(1)),
        // An `f32` result could be rounded onto a tie in `f64`. An `f16` result could not.
        Builtin::Fma if a.ty == Scalar::F32 => (x as f32).mul_add(argument(1) as f32, argument(2) as f32).into(),
        // So could a `bf16` result. Its product is exact, and Knuth's two-sum gives what the addition loses.
        Builtin::Fma if a.ty == Scalar::Bf16 => {
            let (product, addend) = (x * argument(1), argument(2));
            let (sum, kept) = (product + addend, product + addend - product);
            toward_odd(sum, (product - (sum - kept)) + (addend - kept))
        }
        Builtin::Fma => x.mul_add(argument(1), argument(2)),
        Builtin::Sin => x.sin(),
        Builtin::Cos => x.cos(),
        Builtin::Tan => x.tan(),
        Builtin::Asin => x.asin(),
        Builtin::Acos => x.acos(),
        Builtin::Atan => x.atan(),
        Builtin::Atan2 => x.atan2(argument(1)),
        Builtin::Sinh => x.sinh(),
        Builtin::Cosh => x.cosh(),
        Builtin::Tanh => x.tanh(),
        Builtin::Erf => libm::erf(x),
        Builtin::Erfc => libm::erfc(x),
        Builtin::Lgamma => libm::lgamma(x),
        Builtin::Asinh => libm::asinh(x),
        Builtin::Acosh if x < 1.0 => f64::NAN,
        Builtin::Acosh => libm::acosh(x),
        Builtin::Atanh => libm::atanh(x),
        Builtin::Copysign => x.copysign(argument(1)),
        Builtin::Floor => x.floor(),
        Builtin::Ceil => x.ceil(),
        Builtin::Round => x.round_ties_even(),
        Builtin::Trunc => x.trunc(),
        _ => unreachable!("the graph was checked: `{f}` is not for floats"),
    };
    Number::rounded(a.ty, value)
}

fn integer_function(f: Builtin, a: Number, second: impl Fn() -> i128) -> Result<Number, Fault> {
    let (x, width) = (a.int(), a.ty.bits());
    let div_floor = |y: i128| divisor(y).map(|y| (x * y.signum()).div_euclid(y.abs()));
    let rotate_left = |count: i128| {
        let (bits, count) = (i128::from(a.bits), count.rem_euclid(width.into()) as u32);
        bits << count | bits >> (width - count)
    };
    let value = match f {
        Builtin::Abs => x.abs(),
        Builtin::Sign => x.signum(),
        Builtin::DivFloor => div_floor(second())?,
        Builtin::ModFloor => x - div_floor(second())? * second(),
        Builtin::CountOnes => a.bits.count_ones().into(),
        Builtin::LeadingZeros => (a.bits.leading_zeros() - (64 - width)).into(),
        Builtin::TrailingZeros => a.bits.trailing_zeros().min(width).into(),
        Builtin::RotateLeft => rotate_left(second()),
        Builtin::RotateRight => rotate_left(-second()),
        _ => unreachable!("the graph was checked: `{f}` is not for integers"),
    };
    Ok(Number::wrapped(a.ty, value))
}

/// The top 53 bits of output `index` of SplitMix64, as a fraction.
fn random(seed: u64, index: u64) -> f64 {
    let z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ z >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    ((z ^ z >> 31) >> 11) as f64 / (1u64 << 53) as f64
}
