//! Finds the common type of two operands or branches, and converts values to it. Four things convert by themselves: a
//! value to an optional, an integer to a decimal, a decimal to a larger scale, and a float to a complex number.

use super::types::{Set, Ty};
use super::{Typed, Walk};
use crate::checked::{Element, ExprKind as Checked, Scalar};
use crate::error::{Diagnostic, Result, invalid};
use crate::source::Span;
use crate::syntax::{Expr, ExprKind};

/// An operand as it is written, and its type.
pub(super) type Side<'a> = (&'a Expr, &'a Ty);

const BETWEEN_TIMES: &str = "`date(t)` is a timestamp's day, and `timestamp(d)` a date's midnight";

impl Walk<'_> {
    /// The scale, if this is a decimal.
    pub(super) fn scale(&self, ty: &Ty) -> Option<u8> {
        if let Ty::Decimal(scale) = self.solver.resolve(ty) { Some(scale) } else { None }
    }

    /// The least type that both convert to.
    pub(super) fn common(&mut self, a: &Ty, b: &Ty) -> Option<Ty> {
        match (a, b) {
            (Ty::Fields(names, a), Ty::Fields(others, b)) if names == others && a.len() == b.len() => {
                let fields = a.iter().zip(b.iter()).map(|(a, b)| self.common(a, b));
                Some(Ty::Fields(names.clone(), fields.collect::<Option<_>>()?))
            }
            _ if a.is_complex() => self.converts(b, a).then(|| a.clone()),
            _ if b.is_complex() => self.converts(a, b).then(|| b.clone()),
            (Ty::Optional(_), _) | (_, Ty::Optional(_)) => Some(self.common(a.required(), b.required())?.optional()),
            _ => match self.scale(a).max(self.scale(b)) {
                Some(scale) => {
                    [a, b].iter().all(|ty| self.solver.restrict(ty, Set::EXACT)).then_some(Ty::Decimal(scale))
                }
                None => self.solver.unify(a, b).then(|| a.clone()),
            },
        }
    }

    pub(super) fn converts(&mut self, from: &Ty, to: &Ty) -> bool {
        match (from, to) {
            (Ty::Fields(names, from), Ty::Fields(others, to)) if names == others && from.len() == to.len() => {
                from.iter().zip(to.iter()).all(|(from, to)| self.converts(from, to))
            }
            _ if to.is_complex() && from.is_leaf() => self.solver.unify(from, &to.fields()[0]),
            (_, Ty::Optional(to)) => self.converts(from.required(), to),
            _ if self.scale(to).is_some() => {
                self.solver.restrict(from, Set::EXACT) && (self.is_draft() || self.scale(from) <= self.scale(to))
            }
            _ => self.solver.unify(from, to),
        }
    }

    /// `value` as a type that it converts or casts to, leaf by leaf.
    pub(super) fn convert(&mut self, span: Span, value: Typed, to: &Ty) -> Result<Typed> {
        if self.solver.element(&value.ty) == self.solver.element(to) {
            return Ok(Typed { ty: to.clone(), ..value });
        }
        let kind = match to {
            _ if to.is_complex() && value.ty.is_leaf() => return self.as_complex(span, value),
            Ty::Fields(names, types) => {
                let mut statements = Vec::new();
                let fields = self.spread(span, value, &mut statements)?;
                let fields = fields.into_iter().zip(types.iter()).map(|(field, to)| self.convert(span, field, to));
                let fields = fields.collect::<Result<_>>()?;
                let whole = self.compose(span, names.clone(), fields)?;
                return self.after(span, statements, whole);
            }
            Ty::Optional(_) if value.expr.kind == Checked::Null => Checked::Null,
            Ty::Optional(to) if value.ty.is_optional() => {
                return self.unless_null(span, [value], |walk, [value]| walk.convert(span, value, to));
            }
            Ty::Optional(to) => Checked::Optional(self.convert(span, value, to)?.expr.into()),
            _ => Checked::Cast(value.expr.into()),
        };
        self.typed(span, to.clone(), kind)
    }

    /// Converts the `value` of `expr` to the wanted type. `what` names its role.
    pub(super) fn require(&mut self, expr: &Expr, value: Typed, wanted: &Ty, what: &str) -> Result<Typed> {
        if self.converts(&value.ty, wanted) {
            return self.convert(expr.span, value, wanted);
        }
        Err(self.mismatch((expr, &value.ty), wanted, what))
    }

    pub(super) fn mismatch(&self, (expr, actual): Side, wanted: &Ty, what: &str) -> Diagnostic {
        let expr = expr.result();
        let (has, needs) = (self.solver.describe(actual), self.solver.describe(wanted));
        let error = invalid!(expr.span, "{what} must be {needs}, but this is {has}");
        if actual.is_optional() && !wanted.is_optional() {
            return error.help("say what stands for null, as in `x ?? 0`");
        }
        self.suggest_cast(error, (expr, actual), wanted)
    }

    /// Types an expression that must be one of a set.
    pub(super) fn value_in(&mut self, expr: &Expr, set: Set, what: &str) -> Result<Typed> {
        let (value, wanted) = (self.value(expr)?, self.solver.open(set));
        self.require(expr, value, &wanted, what)
    }

    /// The one type of two operands of `what`.
    pub(super) fn same(&mut self, what: &str, left: Side, right: Side) -> Result<Ty> {
        if let Some(common) = self.common(left.1, right.1) {
            return Ok(common);
        }
        // Blame the operand that is better converted.
        let rank = |ty: &Ty| match self.solver.element(ty.required()) {
            Element::Scalar(Scalar::Bool) | Element::Str => 0,
            Element::Scalar(scalar) if scalar.is_integer() => 1,
            Element::Decimal(_) => 2,
            _ => 3,
        };
        let (blamed, other) = if rank(left.1) < rank(right.1) { (left, right) } else { (right, left) };
        let (a, b) = (self.solver.describe(left.1), self.solver.describe(right.1));
        let error = invalid!(blamed.0.result().span, "{what} needs two values of one type, but has {a} and {b}");
        Err(self.suggest_cast(error, (blamed.0.result(), blamed.1), other.1))
    }

    /// Makes an operand of `what` one of a set.
    pub(super) fn among(&mut self, what: &str, (expr, ty): Side, set: Set) -> Result<()> {
        if self.solver.restrict(ty, set) {
            return Ok(());
        }
        let error = invalid!(expr.span, "{what} needs {}, but this is {}", set.describe(), self.solver.describe(ty));
        Err(self.suggest_cast(error, (expr, ty), &set.fallback()))
    }

    fn suggest_cast(&self, error: Diagnostic, (expr, actual): Side, wanted: &Ty) -> Diagnostic {
        use Element::{Date, Decimal, Str, Timestamp};
        use ExprKind::{Binary, Coalesce, If, Number};
        if self.names.is_spelled_out {
            return error;
        }
        match (self.solver.element(actual.required()), self.solver.element(wanted.required()), &expr.kind) {
            (Str, Date, ExprKind::Str(_)) => error.help("a date is written `date('1998-12-01')`"),
            (Str, Timestamp, ExprKind::Str(_)) => error.help("a timestamp is written `timestamp('1998-12-01 08:30')`"),
            (Str, Date | Timestamp, _) => {
                error.help("declare the column as a `date` or a `timestamp` to read it as one")
            }
            (Date, Timestamp, _) | (Timestamp, Date, _) => error.help(BETWEEN_TIMES),
            (Str, Element::Scalar(Scalar::U8), ExprKind::Str(_)) => {
                error.help("one character is a `u8` when written `b'A'`")
            }
            (Element::Scalar(_) | Decimal(_), to @ (Element::Scalar(_) | Decimal(_)), kind) => match (to, kind) {
                (Element::Scalar(Scalar::Bool), _) => error.help("compare it, as in `x != 0`"),
                (_, Number(_)) => error,
                (to, kind) => error.help_cast(expr.span, matches!(kind, Binary(..) | Coalesce(..) | If(..)), to),
            },
            _ => error,
        }
    }

    pub(super) fn cast(&mut self, span: Span, operand: &Expr, to: &Element) -> Result<Typed> {
        let (value, wanted) = (self.value(operand)?, Ty::from(to));
        let ty = value.ty.required().clone();
        match to.required() {
            Element::Complex(_) => return self.cast_to_complex(span, operand, value, &wanted),
            Element::Tuple(_) | Element::Record(_) => {
                return self.require(operand, value, &wanted, "the operand of `as`");
            }
            Element::Scalar(Scalar::Bool) if value.expr.kind != Checked::Null => {
                return Err(invalid!(span, "nothing casts to `bool`").help("compare it, as in `x != 0`"));
            }
            target @ (Element::Scalar(_) | Element::Decimal(_) | Element::Date)
                if self.solver.element(&ty) == Element::Str =>
            {
                let parsed = self.unless_null(span, [value], |walk, [text]| walk.parsed(span, text, target))?;
                return if to.is_optional() { self.convert(span, parsed, &wanted) } else { Ok(parsed) };
            }
            Element::Str
                if value.expr.kind != Checked::Null && ty.is_leaf() && self.solver.element(&ty) != Element::Str =>
            {
                let text = self.unless_null(span, [value], |walk, [value]| walk.formatted(span, value))?;
                return if to.is_optional() { self.convert(span, text, &wanted) } else { Ok(text) };
            }
            Element::Scalar(Scalar::Bool) | Element::Date | Element::Timestamp | Element::Str => {
                let is_same = self.solver.unify(&ty, wanted.required());
                let error = invalid!(span, "nothing casts to `{}`", to.required());
                match self.is_time(wanted.required()) {
                    _ if is_same => {}
                    true if self.is_time(&ty) => return Err(error.help(BETWEEN_TIMES)),
                    true => return Err(error.help(format!("add a number to `{}('1970-01-01')`", to.required()))),
                    false => return Err(error),
                }
            }
            _ if !self.solver.restrict(&ty, Set::CASTABLE) => {
                let has = self.solver.describe(&ty);
                let error = invalid!(operand.span, "`as` needs a number or a `bool`, but this is {has}");
                return Err(match self.solver.element(&ty) {
                    time if self.is_time(&ty) => error.help(format!("subtract `{time}('1970-01-01')` to get a number")),
                    _ if ty.is_leaf() => error,
                    _ if ty.is_complex() => error.help("take `z.re`, `z.im` or `abs(z)`"),
                    _ => error.help("cast each field"),
                });
            }
            _ => {}
        }
        let cast = self.unless_null(span, [value], |walk, [mut value]| {
            if value.ty == Ty::BOOL && matches!(to.required(), Element::Decimal(_)) {
                value = walk.convert(span, value, &Ty::Known(Scalar::U8))?;
            }
            walk.convert(span, value, wanted.required())
        })?;
        if to.is_optional() { self.convert(span, cast, &wanted) } else { Ok(cast) }
    }
}
