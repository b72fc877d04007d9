//! Exact decimals. Their conversions go through fractions of unbounded integers.

use std::fmt;

use gc_frontend::checked::{BinaryOp, Element, Scalar};
use gc_plan::decimal::{MOST_DIGITS, largest};
use num_bigint::BigInt;
use num_rational::BigRational;
use num_traits::ToPrimitive;

use crate::Fault;
use crate::item::Item;
use crate::number::Number;

/// `unscaled` ÷ 10^`scale`.
#[derive(Clone, Copy, Debug)]
pub struct Decimal {
    pub unscaled: i128,
    pub scale: u8,
}

impl Decimal {
    /// Fails past 38 digits. `None` stands for a value that did not even fit an `i128`.
    fn checked(unscaled: Option<i128>, scale: u8) -> Result<Self, Fault> {
        let fits = |unscaled: &i128| unscaled.unsigned_abs() <= largest(MOST_DIGITS) as u128;
        unscaled.filter(fits).map(|unscaled| Self { unscaled, scale }).ok_or(Fault::DecimalOverflow)
    }

    pub fn map(self, f: impl Fn(i128) -> i128) -> Self {
        Self { unscaled: f(self.unscaled), ..self }
    }

    pub fn sign(self) -> Result<Self, Fault> {
        Self::checked(Some(self.unscaled.signum() * power_of_ten(self.scale)), self.scale)
    }

    pub fn arithmetic(self, op: BinaryOp, other: Self) -> Result<Item, Fault> {
        let (x, y) = (self.unscaled, other.unscaled);
        let result = match op {
            BinaryOp::Add => Self::checked(x.checked_add(y), self.scale),
            BinaryOp::Sub => Self::checked(x.checked_sub(y), self.scale),
            BinaryOp::Mul => Self::checked(x.checked_mul(y), self.scale + other.scale),
            BinaryOp::Div => {
                let scale = self.scale.max(other.scale);
                let float = |a: Self| a.unscaled as f64 * power_of_ten(scale - a.scale) as f64;
                return Ok(Number::rounded(Scalar::F64, float(self) / float(other)).into());
            }
            _ => unreachable!("the graph was checked: {op:?} is not for decimals"),
        };
        result.map(Item::Decimal)
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&gc_plan::decimal::text(self.unscaled, self.scale))
    }
}

fn power_of_ten(exponent: u8) -> i128 {
    10i128.pow(exponent.into())
}

/// `item as to`, where either is a decimal.
pub fn cast(item: &Item, to: &Element) -> Result<Item, Fault> {
    let misfit = || {
        let value = match item {
            Item::Decimal(decimal) => decimal.to_string(),
            _ if item.number().ty.is_float() => format!("{:?}", item.number().float()),
            _ => item.int().to_string(),
        };
        Fault::Misfit { value, to: to.to_string() }
    };
    let value = match item {
        Item::Decimal(decimal) => BigRational::new_raw(decimal.unscaled.into(), power_of_ten(decimal.scale).into()),
        _ if item.number().ty.is_float() => BigRational::from_float(item.number().float()).ok_or_else(misfit)?,
        _ => BigInt::from(item.int()).into(),
    };
    match *to {
        Element::Decimal(scale) => {
            let unscaled = (value * BigInt::from(power_of_ten(scale))).round().to_integer();
            Decimal::checked(unscaled.to_i128(), scale).map(Item::Decimal).map_err(|_| misfit())
        }
        Element::Scalar(ty) if ty.is_float() => Ok(nearest(&value, ty).into()),
        Element::Scalar(ty) => {
            let whole = value.to_integer().to_i128().expect("it is no larger than a decimal");
            Some(Number::wrapped(ty, whole)).filter(|number| number.int() == whole).map(Item::from).ok_or_else(misfit)
        }
        _ => unreachable!("the graph was checked: nothing casts to `{to}`"),
    }
}

/// The mean of some integers, or of some decimals of one scale, from their exact sum.
pub fn mean(items: &[Item]) -> Number {
    let as_decimal = |item: &Item| match item {
        Item::Decimal(decimal) => *decimal,
        _ => Decimal { unscaled: item.int(), scale: 0 },
    };
    let sum = items.iter().map(|item| as_decimal(item).unscaled).sum();
    let divisor = BigInt::from(power_of_ten(as_decimal(&items[0]).scale)) * items.len();
    nearest(&BigRational::new_raw(sum, divisor), Scalar::F64)
}

/// The float nearest to a fraction. For a narrower type than `f64` it first rounds to odd, so that the second rounding
/// cannot meet a false tie.
fn nearest(value: &BigRational, ty: Scalar) -> Number {
    let float = value.to_f64().expect("a fraction is no NaN");
    let near = BigRational::from_float(float).expect("an `f64` reaches past every decimal");
    let float = match near {
        _ if ty == Scalar::F64 || float.to_bits() & 1 == 1 => float,
        near if near < *value => float.next_up(),
        near if near > *value => float.next_down(),
        _ => float,
    };
    Number::rounded(ty, float)
}
