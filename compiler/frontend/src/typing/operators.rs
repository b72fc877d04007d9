//! Operators, casts and built-ins.

use super::types::{Set, Ty};
use super::{Typed, Walk};
use crate::checked::{BinaryOp, Builtin, ExprKind as Checked, Scalar, UnaryOp};
use crate::error::{Result, counted, invalid};
use crate::source::Span;
use crate::syntax::{Expr, ExprKind};

/// An operand as it is written, and its type.
pub(super) type Side<'a> = (&'a Expr, &'a Ty);

impl Walk<'_> {
    /// Makes two operands of `what` one type.
    pub(super) fn same(&mut self, what: &str, left: Side, right: Side) -> Result<()> {
        if self.solver.unify(left.1, right.1) {
            return Ok(());
        }
        // Blame the operand that is better converted: a `bool` before an integer, and that before a float.
        let rank = |ty: &Ty| match ty.is_leaf().then(|| self.solver.set(ty).fallback()) {
            Some(Scalar::Bool) => 0,
            Some(scalar) if scalar.is_integer() => 1,
            _ => 2,
        };
        let (blamed, other) = if rank(left.1) < rank(right.1) { (left, right) } else { (right, left) };
        let (a, b) = (self.solver.describe(left.1), self.solver.describe(right.1));
        let error = invalid!(blamed.0.result().span, "{what} needs two values of one type, but has {a} and {b}");
        Err(self.suggest_cast(error, blamed.0.result(), blamed.1, other.1))
    }

    /// Makes an operand of `what` one of a set.
    fn among(&mut self, what: &str, (expr, ty): Side, set: Set) -> Result<()> {
        if self.solver.restrict(ty, set) {
            return Ok(());
        }
        let error = invalid!(expr.span, "{what} needs {}, but this is {}", set.describe(), self.solver.describe(ty));
        Err(self.suggest_cast(error, expr, ty, &Ty::Known(set.fallback())))
    }

    fn all_numbers(&mut self, what: &str, (expr, ty): Side) -> Result<()> {
        if ty.is_leaf() {
            return self.among(what, (expr, ty), Set::NUMBERS);
        }
        if ty.leaves().into_iter().all(|leaf| self.solver.restrict(leaf, Set::NUMBERS)) {
            return Ok(());
        }
        Err(invalid!(expr.span, "{what} needs a number in every field, but this is {}", self.solver.describe(ty)))
    }

    pub(super) fn unary(&mut self, span: Span, op: UnaryOp, operand: &Expr) -> Result<Typed> {
        let Typed { ty, expr } = self.value(operand)?;
        match op {
            UnaryOp::Neg => self.all_numbers("`-`", (operand, &ty))?,
            UnaryOp::Not => self.among("`!`", (operand, &ty), Set::BITWISE)?,
        }
        self.typed(span, ty, Checked::Unary(op, Box::new(expr)))
    }

    pub(super) fn binary(&mut self, span: Span, op: BinaryOp, left: &Expr, right: &Expr) -> Result<Typed> {
        let (a, b) = (self.value(left)?, self.value(right)?);
        let ty = self.binary_type(op, (left, &a.ty), (right, &b.ty))?;
        self.typed(span, ty, Checked::Binary(op, Box::new(a.expr), Box::new(b.expr)))
    }

    fn binary_type(&mut self, op: BinaryOp, left: Side, right: Side) -> Result<Ty> {
        use BinaryOp::*;
        let what = &format!("`{}`", op.symbol());
        match op {
            Mul if left.1.is_leaf() && !right.1.is_leaf() => return self.scaled(what, right, left),
            Mul | Div if !left.1.is_leaf() => return self.scaled(what, left, right),
            Add | Sub => {
                self.same(what, left, right)?;
                self.all_numbers(what, left)?;
            }
            Mul | Div | Rem => {
                self.among(what, left, Set::NUMBERS)?;
                self.among(what, right, Set::NUMBERS)?;
                self.same(what, left, right)?;
            }
            Shl | Shr => {
                self.among(what, left, Set::INTEGERS)?;
                self.among(what, right, Set::INTEGERS)?;
            }
            BitAnd | BitXor | BitOr => {
                self.among(what, left, Set::BITWISE)?;
                self.same(what, left, right)?;
            }
            And | Or => {
                for (expr, ty) in [left, right] {
                    self.require(expr, ty, &Ty::BOOL, &format!("an operand of {what}"))?;
                }
            }
            Eq | Ne | Lt | Le | Gt | Ge => return self.same(what, left, right).map(|()| Ty::BOOL),
        }
        Ok(left.1.clone())
    }

    fn scaled(&mut self, what: &str, (_, fields): Side, factor: Side) -> Result<Ty> {
        let fits = self.solver.restrict(factor.1, Set::NUMBERS)
            && fields.leaves().into_iter().all(|leaf| self.solver.unify(leaf, factor.1));
        if fits {
            return Ok(fields.clone());
        }
        let (fields, by) = (self.solver.describe(fields), self.solver.describe(factor.1));
        Err(invalid!(factor.0.span, "{what} cannot scale {fields} by {by}")
            .help("a tuple or record is scaled by one number, of the type that all its fields have"))
    }

    pub(super) fn cast(&mut self, span: Span, operand: &Expr, to: Scalar) -> Result<Typed> {
        let Typed { ty, expr } = self.value(operand)?;
        if to == Scalar::Bool {
            return Err(invalid!(span, "nothing casts to `bool`").help("compare it, as in `x != 0`"));
        }
        if !ty.is_leaf() {
            return Err(invalid!(
                operand.span,
                "`as` needs a number or a `bool`, but this is {}",
                self.solver.describe(&ty)
            )
            .help("cast each field"));
        }
        self.typed(span, Ty::Known(to), Checked::Cast(Box::new(expr)))
    }

    pub(super) fn builtin(&mut self, span: Span, builtin: Builtin, arguments: &[Expr]) -> Result<Typed> {
        use Builtin::*;
        let what = &format!("`{builtin}`");
        let arity = match builtin {
            Clamp | Fma => 3,
            Min | Max | Pow | Hypot | Atan2 | DivFloor | ModFloor | RotateLeft | RotateRight | Random => 2,
            _ => 1,
        };
        let set = match builtin {
            Min | Max | Clamp => None,
            Abs | Sign => Some(Set::NUMBERS),
            DivFloor | ModFloor | CountOnes | LeadingZeros | TrailingZeros | RotateLeft | RotateRight | Random => {
                Some(Set::INTEGERS)
            }
            ToBits => Some(Set::WIDE_FLOATS),
            FromBits => Some(Set::FLOAT_BITS),
            _ => Some(Set::FLOATS),
        };
        check_arity(span, what, arity, arguments)?;
        let values = arguments.iter().map(|argument| self.value(argument)).collect::<Result<Vec<_>>>()?;
        let first = (&arguments[0], &values[0].ty);
        for side in arguments.iter().zip(values.iter().map(|value| &value.ty)) {
            if !matches!(builtin, RotateLeft | RotateRight | Random) {
                self.same(what, first, side)?;
            }
            if let Some(set) = set {
                self.among(what, side, set)?;
            }
        }
        let ty = match builtin {
            IsNan | IsInf => Ty::BOOL,
            Random => Ty::Known(Scalar::F64),
            ToBits | FromBits => self.solver.twin(first.1),
            _ => first.1.clone(),
        };
        self.typed(span, ty, Checked::Builtin(builtin, values.into_iter().map(|value| value.expr).collect()))
    }

    pub(super) fn len(&mut self, span: Span, arguments: &[Expr]) -> Result<Typed> {
        check_arity(span, "`len`", 1, arguments)?;
        let array = self.array(&arguments[0], "`len`")?.source;
        super::refuse_sparse(&array.element, &array.name, arguments[0].span, "`len`")?;
        self.typed(span, Ty::I64, Checked::Len(Box::new(array)))
    }

    pub(super) fn dim(&mut self, span: Span, arguments: &[Expr]) -> Result<Typed> {
        check_arity(span, "`dim`", 2, arguments)?;
        let (array, axis) = (self.array(&arguments[0], "`dim`")?.source, &arguments[1]);
        let written = match &axis.kind {
            ExprKind::Number(number) if number.suffix.is_none_or(Scalar::is_integer) => number.digits.parse().ok(),
            _ => None,
        };
        let written = written.ok_or_else(|| invalid!(axis.span, "the axis of `dim` must be an integer literal"))?;
        let axis = super::axis(&array, written, axis.span)?;
        self.typed(span, Ty::I64, Checked::Dim(Box::new(array), axis))
    }
}

pub(super) fn check_arity(span: Span, what: &str, arity: usize, arguments: &[Expr]) -> Result<()> {
    if arguments.len() == arity {
        return Ok(());
    }
    Err(invalid!(span, "{what} takes {}, but is given {}", counted(arity, "argument", "arguments"), arguments.len()))
}
