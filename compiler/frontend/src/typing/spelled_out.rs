//! `round` with digits and the casts from and to strings, which are spelled out with the prelude's functions.

use std::mem;

use super::types::{Set, Ty};
use super::{Choices, Typed, Walk};
use crate::checked::{BinaryOp, Builtin, Element, ExprKind as Checked, Scalar, UnaryOp};
use crate::error::{Result, invalid};
use crate::source::Span;
use crate::syntax::{Expr, ExprKind};

const WHOLE: Ty = Ty::Decimal(0);

impl Walk<'_> {
    pub(super) fn round_to_digits(&mut self, span: Span, arguments: &[Expr], mut values: Vec<Typed>) -> Result<Typed> {
        self.among("`round`", (&arguments[0], &values[0].ty), Set::FRACTIONS)?;
        self.among("the digits of `round`", (&arguments[1], &values[1].ty), Set::INTEGERS)?;
        let Element::Decimal(scale) = self.solver.element(&values[0].ty) else {
            // A draft does not yet know whether the value is a decimal.
            let ty = values[0].ty.clone();
            if self.is_draft() && !self.solver.set(&ty).is_within(Set::FLOATS) {
                return Ok(values.remove(0));
            }
            let wide = self.call_prelude(span, "round_to_digits", values)?;
            return self.convert(span, wide, &ty);
        };
        let digits = literal(&arguments[1]).filter(|digits| (-19..=38).contains(digits));
        let digits = digits.ok_or_else(|| {
            invalid!(arguments[1].span, "the digits of a decimal's `round` must be a literal from -19 to 38")
        })?;
        let value = values.remove(0);
        if digits >= 0 {
            return self.convert(span, value, &Ty::Decimal(digits as u8));
        }
        let places = digits.unsigned_abs() as u8;
        if scale + places > gc_plan::decimal::MOST_DIGITS {
            return Err(invalid!(span, "this `round` would need more than 38 digits after the point"));
        }
        let units = self.times(span, value, (1, places), scale + places)?;
        let units = self.convert(span, units, &WHOLE)?;
        self.times(span, units, (10i128.pow(places.into()), 0), 0)
    }

    /// A decimal times a constant, which is given unscaled and with its scale.
    fn times(&mut self, span: Span, value: Typed, (factor, factor_scale): (i128, u8), scale: u8) -> Result<Typed> {
        let factor = self.typed(span, Ty::Decimal(factor_scale), Checked::Decimal(factor))?;
        self.typed(span, Ty::Decimal(scale), Checked::Binary(BinaryOp::Mul, value.expr.into(), factor.expr.into()))
    }

    /// A string as a number or a date.
    pub(super) fn parsed(&mut self, span: Span, text: Typed, to: &Element) -> Result<Typed> {
        let value = match *to {
            Element::Date => self.call_prelude(span, "parse_date", vec![text])?,
            Element::Decimal(scale) => {
                let places = self.typed(span, Ty::I64, Checked::Literal(scale.into()))?;
                let unscaled = self.call_prelude(span, "parse_unscaled", vec![text, places])?;
                self.times(span, unscaled, (1, scale), scale)?
            }
            Element::Scalar(scalar) if scalar.is_float() => self.call_prelude(span, "parse_float", vec![text])?,
            _ => self.call_prelude(span, "parse_integer", vec![text])?,
        };
        self.convert(span, value, &to.into())
    }

    /// A value that is no tuple or record, as a string.
    pub(super) fn formatted(&mut self, span: Span, value: Typed) -> Result<Typed> {
        // A draft may not yet know the value's type, so it has made no call, and has settled no result for one.
        if self.is_draft() {
            return self.typed(span, Ty::Str, Checked::Str(String::new()));
        }
        let (name, values) = match self.solver.element(&value.ty) {
            Element::Scalar(Scalar::Bool) => {
                let [yes, no] = ["true", "false"].map(|text| self.typed(span, Ty::Str, Checked::Str(text.into())));
                return self.branch(span, value.expr, yes?, no?);
            }
            Element::Scalar(scalar) if scalar.is_integer() => ("format_integer", vec![value]),
            Element::Scalar(Scalar::F64) => ("format_f64", vec![value]),
            Element::Scalar(_) => ("format_f32", vec![value]),
            Element::Decimal(scale) => {
                let digits = self.typed(span, WHOLE, Checked::Builtin(Builtin::Unscaled, vec![value.expr]))?;
                ("format_decimal", vec![digits, self.typed(span, Ty::I64, Checked::Literal(scale.into()))?])
            }
            Element::Date => ("format_date", vec![value]),
            _ => ("format_timestamp", vec![value]),
        };
        let words = Ty::from(&Element::Tuple(vec![Element::Scalar(Scalar::U64); 6]));
        let settled = mem::replace(&mut self.choices, Choices::Settled(vec![words].into_iter()));
        let words = self.call_prelude(span, name, values)?;
        self.choices = settled;
        self.typed(span, Ty::Str, Checked::Builtin(Builtin::Ascii, vec![words.expr]))
    }
}

fn literal(expr: &Expr) -> Option<i64> {
    match &expr.kind {
        ExprKind::Number(number) => number.digits.parse().ok(),
        ExprKind::Unary(UnaryOp::Neg, operand) => literal(operand).map(|value| -value),
        _ => None,
    }
}
