//! Scalar functions, and the operators, which reach here as calls.

use std::f64::consts::PI;

use gc_plan::decimal;

use super::conversions::{convert, is_open};
use super::{Binder, operators};
use crate::algebra::{Comparison, Expr, Kind, Op, Type};
use crate::error::{Refusal, Result, refusal, unsupported};
use crate::parse::DeclaredType;

/// The functions of floats that a graph has by the same name, and that are defined for every number.
const OF_ANY_FLOAT: &[&str] =
    &["exp", "cbrt", "sin", "cos", "tan", "atan", "sinh", "cosh", "tanh", "asinh", "erf", "erfc"];

impl Binder<'_> {
    pub(super) fn function(&mut self, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
        let what = &format!("an argument of `{name}`");
        let builtin = |name, ty, arguments: &[Expr]| Expr::call(Op::Builtin(name), ty, arguments);
        let helper = |name, ty, arguments: &[Expr]| Expr::call(Op::Helper(name), ty, arguments);
        let symbol = ["+", "-", "*", "/", "%", "&", "|"].into_iter().find(|&symbol| symbol == name);
        Ok(match (name, &arguments[..]) {
            ("+", [a]) => self.number(a, what)?,
            ("-", [a]) => self.negative(a.clone())?,
            (_, [a, b]) if let Some(symbol) = symbol => self.arithmetic(symbol, a.clone(), b.clone())?,
            (_, [a, b]) if let Some(comparison) = operators::comparison(name) => {
                self.compare(comparison, a.clone(), b.clone())?
            }
            ("is distinct from" | "is not distinct from", [a, b]) => {
                let [a, b] = self.comparable(a.clone(), b.clone())?;
                if name.contains("not") { a.same(b) } else { a.same(b).negated() }
            }
            ("cast", [value, index])
                if let Some(&to) = index.as_exact().and_then(|index| self.notes.types.get(index as usize)) =>
            {
                self.cast(value.clone(), to)?
            }
            ("coalesce", [_, ..]) => self
                .common(arguments, "`coalesce`")?
                .into_iter()
                .rev()
                .reduce(|later, value| value.or_else(later))
                .expect("there is one"),
            ("nullif", [a, b]) => {
                let is_equal = self.compare(Comparison::Eq, a.clone(), b.clone())?;
                let a = if is_open(a) { is_equal.operands()[0].clone() } else { self.storable(a.clone())? };
                is_equal.choose(Expr::null(a.ty), a)
            }
            ("greatest" | "least", [_, ..]) => {
                let extreme = |a: Expr, b: Expr| {
                    let both = match name {
                        "least" => builtin("min", a.ty, &[a.clone(), b.clone()]),
                        _ if a.ty.is_float() => helper("greatest", a.ty, &[a.clone(), b.clone()]),
                        _ => builtin("max", a.ty, &[a.clone(), b.clone()]),
                    };
                    both.or_else(a.or_else(b))
                };
                pairwise(self.common(arguments, &format!("`{name}`"))?, &extreme)
            }
            ("mod", [a, b]) => self.arithmetic("%", a.clone(), b.clone())?,
            ("abs", [a]) => {
                let a = self.number(a, what)?;
                if let Type::Int(_) = a.ty { helper("magnitude", a.ty, &[a]) } else { builtin("abs", a.ty, &[a]) }
            }
            ("sign", [a]) => self.number(a, what).map(|a| builtin("sign", a.ty, &[a]))?,
            ("round" | "floor" | "ceil" | "ceiling" | "trunc", [a]) => self.number(a, what).map(|a| whole(name, a))?,
            ("round", [a, digits]) => {
                let (a, digits) = (self.number(a, what)?, self.integer(digits.clone(), what)?);
                round(a, digits)?
            }
            ("pi", []) => Expr::double(PI),
            (_, [a]) if let Some(&name) = OF_ANY_FLOAT.iter().find(|&&known| known == name) => {
                builtin(name, Type::DOUBLE, &[self.double(a, what)?])
            }
            ("degrees", [a]) => self.double(a, what)?.infix("/", Expr::double(PI / 180.0)),
            ("radians", [a]) => self.double(a, what)?.infix("*", Expr::double(PI / 180.0)),
            ("atan2", [a, b]) => builtin("atan2", Type::DOUBLE, &[self.double(a, what)?, self.double(b, what)?]),
            ("power" | "pow" | "^", [a, b]) => {
                helper("power", Type::DOUBLE, &[self.double(a, what)?, self.double(b, what)?])
            }
            ("sqrt", [a]) => helper("square_root", Type::DOUBLE, &[self.double(a, what)?]),
            ("ln", [a]) => builtin("log", Type::DOUBLE, &[helper("positive", Type::DOUBLE, &[self.double(a, what)?])]),
            ("log" | "log10", [a]) => {
                builtin("log10", Type::DOUBLE, &[helper("positive", Type::DOUBLE, &[self.double(a, what)?])])
            }
            ("log", [base, a]) => {
                let [a, base] = [a, base].map(|value| self.function("ln", vec![value.clone()]));
                self.arithmetic("/", a?, base?)?
            }
            ("asin", [a]) => builtin(
                "asin",
                Type::DOUBLE,
                &[helper("at_most", Type::DOUBLE, &[self.double(a, what)?, Expr::double(1.0)])],
            ),
            ("acos", [a]) => builtin(
                "acos",
                Type::DOUBLE,
                &[helper("at_most", Type::DOUBLE, &[self.double(a, what)?, Expr::double(1.0)])],
            ),
            ("date_part", [Expr { kind: Kind::Str(field), .. }, value]) => self.date_part(field, value.clone())?,
            ("year" | "quarter" | "month" | "day" | "hour" | "minute", [value]) => {
                self.date_part(name, value.clone())?
            }
            ("date_trunc", [Expr { kind: Kind::Str(unit), .. }, value]) => self.date_trunc(unit, value.clone())?,
            ("date", [value]) => self.cast(value.clone(), DeclaredType { ty: Type::Date, size: None })?,
            ("make_date", [_, _, _]) => {
                let parts = arguments.into_iter().map(|part| self.integer(part, what)).collect::<Result<Vec<_>>>()?;
                builtin("date", Type::Date, &parts)
            }
            _ => match self.string_function(name, &arguments)? {
                Some(value) => value,
                None => return Err(self.unknown(name, &arguments)),
            },
        })
    }

    pub(super) fn unknown(&self, name: &str, arguments: &[Expr]) -> Refusal {
        let types = Vec::from_iter(arguments.iter().map(|argument| argument.ty.to_string())).join(", ");
        unsupported(format!("the function `{name}({types})`")).at(self.notes.place(name))
    }

    pub(super) fn number(&mut self, value: &Expr, what: &str) -> Result<Expr> {
        match value.ty {
            _ if is_open(value) => self.double(value, what),
            ty if ty.is_number() => Ok(value.clone()),
            ty => Err(refusal!("{what} must be a number, but this is {ty}")),
        }
    }

    pub(super) fn double(&mut self, value: &Expr, what: &str) -> Result<Expr> {
        self.implicit(value.clone(), Type::DOUBLE, what)
    }
}

/// Combines halves, since `combine` repeats its operands and a chain would double with each value.
fn pairwise(mut values: Vec<Expr>, combine: &impl Fn(Expr, Expr) -> Expr) -> Expr {
    if values.len() == 1 {
        return values.remove(0);
    }
    let later = values.split_off(values.len() / 2);
    combine(pairwise(values, combine), pairwise(later, combine))
}

/// `round`, `floor`, `ceil` or `trunc`.
fn whole(name: &str, value: Expr) -> Expr {
    let (op, ty) = match (name, value.ty) {
        (_, Type::Int(_) | Type::Decimal(0)) => return value,
        ("round", Type::Decimal(_)) => return convert(value, Type::Decimal(0)),
        ("floor", Type::Decimal(_)) => (Op::Helper("decimal_floor"), Type::Decimal(0)),
        ("trunc", Type::Decimal(_)) => (Op::Helper("decimal_trunc"), Type::Decimal(0)),
        (_, Type::Decimal(_)) => (Op::Helper("decimal_ceil"), Type::Decimal(0)),
        ("round", ty) => (Op::Helper("round_half_up"), ty),
        ("floor", ty) => (Op::Builtin("floor"), ty),
        ("trunc", ty) => (Op::Builtin("trunc"), ty),
        (_, ty) => (Op::Builtin("ceil"), ty),
    };
    Expr::call(op, ty, [value])
}

fn round(value: Expr, digits: Expr) -> Result<Expr> {
    let most = i128::from(decimal::MOST_DIGITS);
    Ok(match (value.ty, digits.as_exact()) {
        (Type::Float(_), _) => Expr::call(Op::Helper("round_to"), Type::DOUBLE, [convert(value, Type::DOUBLE), digits]),
        (_, Some(digits)) if (-most / 2..=most).contains(&digits) => {
            let value = if let Type::Int(_) = value.ty { convert(value, Type::Decimal(0)) } else { value };
            Expr::call(Op::Builtin("round"), Type::Decimal(digits.max(0) as u8), [value, Expr::bigint(digits as i64)])
        }
        _ => return Err(unsupported("rounding an exact number to digits that are no literal from -19 to 38")),
    })
}
