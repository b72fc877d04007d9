//! Conversions between types: those that happen by themselves, and `CAST`.

use gc_plan::{date, decimal, timestamp};

use super::{Binder, times};
use crate::algebra::{Comparison, Expr, Kind, Op, Type};
use crate::error::{Result, refusal, unsupported};
use crate::parse::DeclaredType;

/// Whether its context decides its type, as it does that of a quoted literal.
pub(super) fn is_open(value: &Expr) -> bool {
    value.ty == Type::Unknown || matches!(value.kind, Kind::Str(_))
}

/// The type that both convert to by themselves.
fn wider(a: Type, b: Type) -> Option<Type> {
    use Type::*;
    Some(match (a, b) {
        _ if a == b => a,
        (Int(a), Int(b)) => Int(a.max(b)),
        (Decimal(a), Decimal(b)) => Decimal(a.max(b)),
        (Int(_), Decimal(scale)) | (Decimal(scale), Int(_)) => Decimal(scale),
        (Date, Timestamp) | (Timestamp, Date) => Timestamp,
        _ if a.is_number() && b.is_number() => Type::DOUBLE,
        _ => return None,
    })
}

pub(super) fn fits(value: i128, ty: Type) -> bool {
    match ty {
        Type::Int(bits) => (-1 << (bits - 1)..1 << (bits - 1)).contains(&value),
        _ => value.unsigned_abs() <= decimal::largest(decimal::MOST_DIGITS) as u128,
    }
}

/// The graph's `as`, which a literal that keeps its value does without.
pub(super) fn convert(value: Expr, to: Type) -> Expr {
    let scale = |ty| if let Type::Decimal(scale) = ty { scale } else { 0 };
    let rescaled = |exact: i128| 10i128.pow(scale(to).checked_sub(scale(value.ty))?.into()).checked_mul(exact);
    match (&value.kind, to) {
        _ if value.ty == to => value,
        (Kind::Null, _) => Expr::null(to),
        (&Kind::Exact(exact), Type::Int(_) | Type::Decimal(_))
            if let Some(exact) = rescaled(exact).filter(|&exact| fits(exact, to)) =>
        {
            Expr::exact(to, exact)
        }
        (&Kind::Exact(exact), Type::DOUBLE) => {
            Expr::double(decimal::text(exact, scale(value.ty)).parse().expect("it is a number"))
        }
        (&Kind::Exact(days), Type::Timestamp) => Expr::exact(to, timestamp::midnight(days as i32).into()),
        (_, Type::Timestamp) => Expr::call(Op::Builtin("timestamp"), to, [value]),
        _ => Expr::call(Op::Cast, to, [value]),
    }
}

impl Binder<'_> {
    /// Gives a type to a value that [is open](is_open).
    fn decide(&mut self, value: Expr, ty: Type) -> Result<Expr> {
        Ok(match value.kind {
            Kind::Null if ty == Type::Interval => times::interval([(); 3].map(|()| Expr::null(Type::BIGINT))),
            Kind::Parameter(name) if ty == Type::Interval => {
                return Err(unsupported(format!("an interval as the parameter `${name}`")));
            }
            Kind::Parameter(name) => {
                let known = *self.parameters.entry(name.clone()).or_insert(ty);
                self.implicit(Expr { ty: known, kind: Kind::Parameter(name) }, ty, "a parameter")?
            }
            Kind::Str(text) => {
                read(&text, ty).ok_or_else(|| refusal!("'{text}' is no valid {ty}").at(self.notes.place(&text)))?
            }
            kind => Expr { ty, kind },
        })
    }

    pub(super) fn implicit(&mut self, value: Expr, to: Type, what: &str) -> Result<Expr> {
        match value.ty {
            _ if is_open(&value) => self.decide(value, to),
            ty if wider(ty, to) == Some(to) => Ok(convert(value, to)),
            ty => Err(refusal!("{what} must be {to}, but this is {ty}")),
        }
    }

    pub(super) fn integer(&mut self, value: Expr, what: &str) -> Result<Expr> {
        self.implicit(value, Type::BIGINT, what)
    }

    /// A value that a column can hold.
    pub(super) fn storable(&mut self, value: Expr) -> Result<Expr> {
        match value.ty {
            Type::Unknown => self.decide(value, Type::Str),
            Type::Interval => {
                Err(refusal!("an interval as a column's value is not supported: take `extract(epoch FROM …)` of it"))
            }
            _ => Ok(value),
        }
    }

    /// A storable value that is ordered as this one is.
    pub(super) fn orderable(&mut self, value: Expr) -> Result<Expr> {
        if value.ty == Type::Interval { self.microseconds(&value) } else { self.storable(value) }
    }

    /// Converts values to the one type that holds them all.
    pub(super) fn common(&mut self, values: Vec<Expr>, what: &str) -> Result<Vec<Expr>> {
        if values.iter().all(|value| value.kind == Kind::Null && value.ty == Type::Unknown) {
            return Ok(vec![Expr::null(Type::Str); values.len()]);
        }
        let ty = common_type(&values, what)?;
        if ty == Type::Interval {
            return Err(unsupported(format!("an interval in {what}")));
        }
        let values = values.into_iter().map(|value| if is_open(&value) { self.decide(value, ty) } else { Ok(value) });
        // A quoted number may have a larger scale than the others.
        let values = values.collect::<Result<Vec<_>>>()?;
        let ty = common_type(&values, what)?;
        Ok(values.into_iter().map(|value| convert(value, ty)).collect())
    }

    pub(super) fn common_pair(&mut self, a: Expr, b: Expr, what: &str) -> Result<[Expr; 2]> {
        Ok(self.common(vec![a, b], what)?.try_into().expect("there are two"))
    }

    /// As [`common_pair`](Self::common_pair), but decimals keep their scales.
    pub(super) fn operands(&mut self, operands: [Expr; 2], what: &str) -> Result<[Expr; 2]> {
        let ty = common_type(&operands, what)?;
        let [a, b] = operands.map(|value| match (value.ty, ty) {
            _ if is_open(&value) => self.decide(value, ty),
            (Type::Decimal(_), Type::Decimal(_)) => Ok(value),
            (_, Type::Decimal(_)) => Ok(convert(value, Type::Decimal(0))),
            _ => Ok(convert(value, ty)),
        });
        Ok([a?, b?])
    }

    pub(super) fn cast(&mut self, value: Expr, DeclaredType { ty: to, size }: DeclaredType) -> Result<Expr> {
        use Type::*;
        // A bare `DECIMAL` keeps all the digits that there are.
        let is_bare = matches!(to, Decimal(_)) && size.is_none();
        let value = if is_open(&value) { self.decide(value, to)? } else { value };
        let cast = match (value.ty, to) {
            (Decimal(_), _) | (Float(64), _) if is_bare => value,
            (Int(_), _) if is_bare => convert(value, Decimal(0)),
            (Float(_), _) if is_bare => convert(value, Type::DOUBLE),
            (from, _) if from == to => value,
            (Int(from), Int(bits)) if from < bits => convert(value, to),
            // Only a decimal's cast to an integer fails where the value does not fit.
            (Int(_) | Decimal(_), Int(_)) => convert(convert(value, Decimal(0)), to),
            (Float(_), Int(_)) => convert(convert(Expr::call(Op::Builtin("round"), value.ty, [value]), Decimal(0)), to),
            (Bool, Int(_)) | (Date, Timestamp) => convert(value, to),
            (Int(_), Bool) => Expr::zero(value.ty).compare(Comparison::Ne, value),
            (from, _) if from.is_number() && to.is_number() => convert(value, to),
            (Timestamp, Date) => times::as_date(&value).unwrap_or_else(|| Expr::call(Op::Builtin("date"), to, [value])),
            (Str, _) if is_bare => return Err(refusal!("a cast from text needs a scale, as in `DECIMAL(15, 2)`")),
            (from, _)
                if (from == Str || to == Str)
                    && let Some(cast) = super::strings::cast(value.clone(), to) =>
            {
                cast
            }
            (from, _) => return Err(unsupported(format!("a cast from {from} to {to}"))),
        };
        Ok(match (to, size) {
            (Str, Some(characters)) => Expr::call(
                Op::Builtin("substring"),
                Str,
                [cast, Expr::bigint(0), Expr::bigint(characters.min(u32::MAX.into()) as i64)],
            ),
            (Decimal(_), Some(digits @ ..38)) => {
                let largest = decimal::largest(digits as u8);
                match cast.as_exact() {
                    Some(exact) if exact.abs() <= largest => cast,
                    _ => Expr::call(Op::Helper("at_most"), to, [cast, Expr::exact(to, largest)]),
                }
            }
            _ => cast,
        })
    }
}

fn common_type(values: &[Expr], what: &str) -> Result<Type> {
    let mut types = values.iter().filter(|value| !is_open(value)).map(|value| value.ty);
    let first = types.next().unwrap_or(Type::Str);
    types.try_fold(first, |a, b| {
        wider(a, b).ok_or_else(|| refusal!("{what} needs values of one type, but has {a} and {b}"))
    })
}

/// A quoted literal as a value of a type. A decimal has the scale that it is written in.
fn read(text: &str, ty: Type) -> Option<Expr> {
    let trimmed = text.trim();
    Some(match ty {
        Type::Str | Type::Unknown => Expr::text(text),
        Type::Bool => match &*trimmed.to_lowercase() {
            "t" | "true" | "y" | "yes" | "on" | "1" => Expr::truth(true),
            "f" | "false" | "n" | "no" | "off" | "0" => Expr::truth(false),
            _ => return None,
        },
        Type::Int(_) => Expr::exact(ty, trimmed.parse().ok().filter(|&value| fits(value, ty))?),
        Type::Float(_) => convert(Expr::double(trimmed.parse().ok()?), ty),
        Type::Decimal(_) => {
            let (whole, fraction) = trimmed.split_once('.').unwrap_or((trimmed, ""));
            let scale = u8::try_from(fraction.len())
                .ok()
                .filter(|&scale| scale <= decimal::MOST_DIGITS && !fraction.starts_with(['+', '-']))?;
            Expr::exact(
                Type::Decimal(scale),
                format!("{whole}{fraction}").parse().ok().filter(|&value| fits(value, ty))?,
            )
        }
        // PostgreSQL drops a time of day.
        Type::Date if trimmed.len() > 10 => {
            Expr::exact(ty, timestamp::parts(read(text, Type::Timestamp)?.as_exact()? as i64).0.into())
        }
        Type::Date => Expr::exact(ty, date::parse(trimmed.as_bytes())?.into()),
        // PostgreSQL would ignore an offset from UTC, and a graph would apply it.
        Type::Timestamp if trimmed.get(10..).is_some_and(|time| time.contains(['+', '-'])) => return None,
        Type::Timestamp => Expr::exact(ty, timestamp::parse(trimmed)?.into()),
        Type::Interval => {
            let parsed =
                datafusion_common::arrow::compute::kernels::cast_utils::parse_interval_month_day_nano(trimmed).ok()?;
            times::interval([parsed.months.into(), parsed.days.into(), parsed.nanoseconds / 1000].map(Expr::bigint))
        }
    })
}
