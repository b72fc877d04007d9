//! The literals of dates and timestamps, and what their built-ins and operators need beyond the usual rules.

use strum::VariantNames;

use super::conversions::Side;
use super::types::{Set, Ty};
use super::{Typed, Walk};
use crate::checked::{BinaryOp, Builtin, ExprKind as Checked, TimeUnit};
use crate::error::{Result, invalid};
use crate::source::Span;
use crate::syntax::{Expr, ExprKind};

impl Walk<'_> {
    /// `date('…')` or `timestamp('…')`, whose text is at `place`.
    pub(super) fn time_literal(&mut self, span: Span, builtin: Builtin, text: &str, place: Span) -> Result<Typed> {
        let (ty, bits, example) = match builtin {
            Builtin::Date => {
                let bits = gc_plan::date::parse(text.as_bytes()).map(|days| (days as u32).into());
                (Ty::Date, bits, "a day of the years 1 to 9999 as `'1998-12-01'`")
            }
            _ => {
                let bits = gc_plan::timestamp::parse(text).map(|microseconds| microseconds as u64);
                (Ty::Timestamp, bits, "`'1998-12-01 08:30'`, or at most `'1998-12-01 08:30:00.000001+01:00'`")
            }
        };
        let bits = bits.ok_or_else(|| invalid!(place, "this is no {builtin}").help(format!("write {example}")))?;
        self.typed(span, ty, Checked::Literal(bits))
    }

    /// A date or timestamp as either: a timestamp's day, or a date's midnight.
    pub(super) fn time_as(&mut self, span: Span, time: Typed, to: Ty) -> Result<Typed> {
        if self.solver.element(&time.ty) == self.solver.element(&to) {
            return Ok(Typed { ty: to, ..time });
        }
        let builtin = if to == Ty::Date { Builtin::Date } else { Builtin::Timestamp };
        self.typed(span, to, Checked::Builtin(builtin, vec![time.expr]))
    }

    pub(super) fn is_time(&self, ty: &Ty) -> bool {
        matches!(self.solver.set(ty), Set::DATE | Set::TIMESTAMP | Set::TIMES)
    }

    /// The type of `+` or `-` beside a date or a timestamp.
    pub(super) fn time_arithmetic(&mut self, op: BinaryOp, left: Side, right: Side) -> Result<Ty> {
        let what = &format!("`{}`", op.symbol());
        if op == BinaryOp::Sub && self.is_time(right.1) {
            return self.same(what, left, right).map(|_| Ty::I64);
        }
        if !self.solver.restrict(right.1, Set::INTEGERS) {
            let unit = if self.solver.resolve(left.1) == Ty::Timestamp { "microseconds" } else { "days" };
            let has = self.solver.describe(right.1);
            return Err(invalid!(right.0.span, "{what} needs a number of {unit} here, but this is {has}"));
        }
        Ok(left.1.clone())
    }
}

/// The first argument of `date_trunc`.
pub(super) fn unit(written: &Expr) -> Result<TimeUnit> {
    let ExprKind::Str(text) = &written.kind else {
        return Err(invalid!(written.span, "the unit must be a literal").help("write `date_trunc('month', t)`"));
    };
    text.parse()
        .map_err(|_| invalid!(written.span, "unknown unit `{text}`").choices(text, TimeUnit::VARIANTS.iter().copied()))
}
