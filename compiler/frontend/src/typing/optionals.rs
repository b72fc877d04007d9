//! SQL's rules for null. They are spelled out as `If`s here, so that no later pass has to know them.

use super::types::{Set, Ty};
use super::{Typed, Walk};
use crate::checked::{self, BinaryOp, ExprKind as Checked, UnaryOp};
use crate::error::{Result, invalid};
use crate::source::Span;
use crate::syntax::Expr;

impl Walk<'_> {
    pub(super) fn null(&mut self, span: Span) -> Result<Typed> {
        let ty = self.choose(|walk| Ok(walk.solver.open(Set::ANY)))?;
        self.typed(span, ty.optional(), Checked::Null)
    }

    /// Applies a `rule` for leaves that are not optional. If some are, a null among them makes the result null.
    pub(super) fn unless_null<const N: usize>(
        &mut self,
        span: Span,
        operands: [Typed; N],
        rule: impl FnOnce(&mut Self, [Typed; N]) -> Result<Typed>,
    ) -> Result<Typed> {
        if !operands.iter().any(|operand| operand.ty.is_optional()) {
            return rule(self, operands);
        }
        let (mut statements, mut tests, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for operand in operands {
            let operand = self.keep(span, operand, &mut statements)?;
            tests.extend(operand.ty.is_optional().then(|| is_null(&operand)));
            values.push(self.required(span, operand)?);
        }
        let result = rule(self, values.try_into().ok().expect("each operand has a value"))?;
        let ty = result.ty.optional();
        let (null, result) = (self.typed(span, ty.clone(), Checked::Null)?, self.convert(span, result, &ty)?);
        let any_null = tests.into_iter().reduce(either).expect("an operand is optional");
        let result = self.branch(span, any_null, null, result)?;
        self.after(span, statements, result)
    }

    fn required(&mut self, span: Span, value: Typed) -> Result<Typed> {
        let Ty::Optional(ty) = value.ty else { return Ok(value) };
        self.typed(span, (*ty).clone(), Checked::Required(value.expr.into()))
    }

    /// A `bool`, where null counts as false.
    pub(super) fn as_condition(&mut self, expr: &Expr, value: Typed, what: &str) -> Result<Typed> {
        let value = self.required(expr.span, value)?;
        self.require(expr, value, &Ty::BOOL, what)
    }

    pub(super) fn condition(&mut self, expr: &Expr) -> Result<checked::Expr> {
        let value = self.value(expr)?;
        Ok(self.as_condition(expr, value, "a condition")?.expr)
    }

    /// `&&` or `||` of two truths, of which one is optional.
    pub(super) fn three_valued(&mut self, span: Span, op: BinaryOp, [a, b]: [Typed; 2]) -> Result<Typed> {
        let (ty, mut first, mut second) = (Ty::BOOL.optional(), Vec::new(), Vec::new());
        let (a, b) = (self.convert(span, a, &ty)?, self.convert(span, b, &ty)?);
        let (a, b) = (self.keep(span, a, &mut first)?, self.keep(span, b, &mut second)?);
        let decides = |operand: &Typed| {
            let is_true = truth(Checked::Required(operand.expr.clone().into()));
            if op == BinaryOp::Or { is_true } else { not(either(is_null(operand), is_true)) }
        };
        let later = self.branch(span, either(decides(&b), not(is_null(&a))), b, a.clone())?;
        let later = self.after(span, second, later)?;
        let result = self.branch(span, decides(&a), a, later)?;
        self.after(span, first, result)
    }

    fn optional(&mut self, expr: &Expr, what: &str) -> Result<Typed> {
        let value = self.value(expr)?;
        if value.ty.is_optional() {
            return Ok(value);
        }
        let error =
            invalid!(expr.span, "{what} needs an optional value, but this is {}", self.solver.describe(&value.ty));
        Err(error.help(if value.ty.has_optional() { "only its fields can be null" } else { "it is never null" }))
    }

    pub(super) fn null_test(&mut self, span: Span, operand: &Expr) -> Result<Typed> {
        let value = self.optional(operand, "`is_null`")?;
        self.typed(span, Ty::BOOL, Checked::IsNull(value.expr.into()))
    }

    pub(super) fn coalesce(&mut self, span: Span, left: &Expr, right: &Expr) -> Result<Typed> {
        let (value, fallback, mut statements) = (self.optional(left, "`??`")?, self.value(right)?, Vec::new());
        let ty = self.same("`??`", (left, value.ty.required()), (right, &fallback.ty))?;
        let value = self.keep(span, value, &mut statements)?;
        let (test, value) = (is_null(&value), self.required(span, value)?);
        let (fallback, value) = (self.convert(span, fallback, &ty)?, self.convert(span, value, &ty)?);
        let result = self.branch(span, test, fallback, value)?;
        self.after(span, statements, result)
    }
}

fn truth(kind: Checked) -> checked::Expr {
    checked::Expr { ty: checked::Element::Scalar(checked::Scalar::Bool), kind }
}

fn is_null(value: &Typed) -> checked::Expr {
    truth(Checked::IsNull(value.expr.clone().into()))
}

fn not(a: checked::Expr) -> checked::Expr {
    truth(Checked::Unary(UnaryOp::Not, a.into()))
}

fn either(a: checked::Expr, b: checked::Expr) -> checked::Expr {
    truth(Checked::Binary(BinaryOp::BitOr, a.into(), b.into()))
}
