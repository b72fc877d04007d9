//! The types of the built-ins' arguments and results.

use super::complex::not_for_complex;
use super::types::{Set, Ty};
use super::{Operand, Typed, Walk, times};
use crate::checked::{Builtin, ExprKind as Checked, Scalar};
use crate::error::{Result, counted, invalid};
use crate::source::Span;
use crate::syntax::{Expr, ExprKind};

/// How a built-in is typed.
enum Rule {
    /// The arguments and the result have one type, which is any that can be ordered.
    Ordered,
    /// The arguments and the result have one type of this set.
    Same(Set),
    /// From a float to a `bool`.
    Test,
    /// From a type of this set to its counterpart, which has the same bits: `f32` and `u32`, or `f64` and `u64`.
    Counterpart(Set),
    /// From integers, each of any type, to this type or else the first's.
    Integers(Option<Ty>),
    /// From these types and then integers, each of any type, to the last.
    Fixed(Vec<Ty>, Ty),
    /// From a date or a timestamp, to this one of the two.
    TimeAs(Ty),
    /// From a date, or a timestamp's, to an `i64`.
    DatePart,
    /// From a date or a timestamp and then integers, each of any type, to the first's type.
    SameTime,
    /// From a value, a `bool` and a `str`, to the first's type.
    Guarded,
}

/// How many arguments a built-in takes, and its rule, when it is `given` so many.
fn signature(builtin: Builtin, given: usize) -> (usize, Rule) {
    use Builtin::*;
    match builtin {
        Min | Max => (2, Rule::Ordered),
        Clamp => (3, Rule::Ordered),
        Round if given > 1 => (2, Rule::Same(Set::FRACTIONS)),
        Require => (3, Rule::Guarded),
        CheckedAdd | CheckedSub | CheckedMul => (2, Rule::Same(Set::INTEGERS)),
        StartsWith => (2, Rule::Fixed(vec![Ty::Str, Ty::Str], Ty::BOOL)),
        Position => (2, Rule::Fixed(vec![Ty::Str, Ty::Str], Ty::I64)),
        Concat => (2, Rule::Fixed(vec![Ty::Str, Ty::Str], Ty::Str)),
        Ascii | Unscaled => unreachable!("no graph can name `{builtin}`"),
        Trim | Upper | Lower => (1, Rule::Fixed(vec![Ty::Str], Ty::Str)),
        Abs | Sign => (1, Rule::Same(Set::ARITHMETIC)),
        Sqrt | Rsqrt | Cbrt | Exp | Exp2 | Expm1 | Log | Log2 | Log10 | Log1p | Sin | Cos | Tan | Asin | Acos
        | Atan | Sinh | Cosh | Tanh | Erf | Erfc | Lgamma | Asinh | Acosh | Atanh | Floor | Ceil | Round | Trunc => {
            (1, Rule::Same(Set::FLOATS))
        }
        Pow | Hypot | Atan2 | Copysign => (2, Rule::Same(Set::FLOATS)),
        Fma => (3, Rule::Same(Set::FLOATS)),
        IsNan | IsInf => (1, Rule::Test),
        CountOnes | LeadingZeros | TrailingZeros => (1, Rule::Same(Set::INTEGERS)),
        DivFloor | ModFloor => (2, Rule::Same(Set::INTEGERS)),
        RotateLeft | RotateRight => (2, Rule::Integers(None)),
        ToBits => (1, Rule::Counterpart(Set::WIDE_FLOATS)),
        FromBits => (1, Rule::Counterpart(Set::FLOAT_BITS)),
        Random => (2, Rule::Integers(Some(Ty::Known(Scalar::F64)))),
        Like => (2, Rule::Fixed(vec![Ty::Str, Ty::Str], Ty::BOOL)),
        Len => (1, Rule::Fixed(vec![Ty::Str], Ty::I64)),
        Substring => (3, Rule::Fixed(vec![Ty::Str], Ty::Str)),
        Year | Month | Day | Weekday => (1, Rule::DatePart),
        Hour | Minute | Second => (1, Rule::Fixed(vec![Ty::Timestamp], Ty::I64)),
        Date if given > 1 => (3, Rule::Integers(Some(Ty::Date))),
        Date => (1, Rule::TimeAs(Ty::Date)),
        Timestamp => (1, Rule::TimeAs(Ty::Timestamp)),
        AddMonths => (2, Rule::SameTime),
        // Its unit is written as a first argument, but is no value.
        DateTrunc(_) => (1, Rule::SameTime),
    }
}

impl Walk<'_> {
    pub(super) fn builtin(&mut self, span: Span, builtin: Builtin, arguments: &[Expr]) -> Result<Typed> {
        let (builtin, arguments) = match (builtin, arguments) {
            (Builtin::Date | Builtin::Timestamp, [Expr { kind: ExprKind::Str(text), span: place, .. }]) => {
                return self.time_literal(span, builtin, text, *place);
            }
            (Builtin::DateTrunc(_), _) => {
                check_arity(span, &format!("`{builtin}`"), 2, arguments)?;
                (Builtin::DateTrunc(times::unit(&arguments[0])?), &arguments[1..])
            }
            (Builtin::Require, [_, _, message]) if !matches!(message.kind, ExprKind::Str(_)) => {
                return Err(invalid!(message.span, "the message of `require` must be a string literal"));
            }
            (Builtin::Concat, [_, _, _, ..]) => return self.concatenation(span, arguments),
            other => other,
        };
        match signature(builtin, arguments.len()).0 {
            1 => self.builtin_of::<1>(span, builtin, arguments),
            2 => self.builtin_of::<2>(span, builtin, arguments),
            3 => self.builtin_of::<3>(span, builtin, arguments),
            _ => unreachable!("`{builtin}` takes more arguments than any other"),
        }
    }

    /// Joins halves, which keeps the expression shallow.
    fn concatenation(&mut self, span: Span, arguments: &[Expr]) -> Result<Typed> {
        if let [only] = arguments {
            return self.value(only);
        }
        let (first, second) = arguments.split_at(arguments.len() / 2);
        let halves = [self.concatenation(span, first)?, self.concatenation(span, second)?];
        let places = [&first[0], &second[0]];
        self.unless_null(span, halves, |walk, halves| {
            let halves = places.into_iter().zip(halves);
            let halves =
                halves.map(|(expr, half)| Ok(walk.require(expr, half, &Ty::Str, "this argument of `concat`")?.expr));
            let halves = halves.collect::<Result<_>>()?;
            walk.typed(span, Ty::Str, Checked::Builtin(Builtin::Concat, halves))
        })
    }

    fn builtin_of<const N: usize>(&mut self, span: Span, builtin: Builtin, arguments: &[Expr]) -> Result<Typed> {
        check_arity(span, &format!("`{builtin}`"), N, arguments)?;
        let values = arguments.iter().map(|argument| self.value(argument)).collect::<Result<Vec<_>>>()?;
        let values: [_; N] = values.try_into().ok().expect("the arity was checked");
        self.unless_null(span, values, |walk, values| walk.apply(span, builtin, arguments, values.into()))
    }

    fn apply(&mut self, span: Span, builtin: Builtin, arguments: &[Expr], mut values: Vec<Typed>) -> Result<Typed> {
        let what = &format!("`{builtin}`");
        match builtin {
            Builtin::Abs | Builtin::Exp | Builtin::Log | Builtin::Sqrt if values[0].ty.is_complex() => {
                return self.call_prelude(span, &format!("complex_{builtin}"), values);
            }
            _ if values.iter().any(|value| value.ty.is_complex()) => return Err(not_for_complex(span, what)),
            Builtin::Pow if self.are_integers(&values) => return self.call_prelude(span, "integer_pow", values),
            Builtin::Round if values.len() == 2 => return self.round_to_digits(span, arguments, values),
            _ => {}
        }
        let rule = signature(builtin, arguments.len()).1;
        if matches!(rule, Rule::TimeAs(_) | Rule::DatePart | Rule::SameTime) {
            self.among(what, (&arguments[0], &values[0].ty), Set::TIMES)?;
        }
        let mut one_type = |set| self.one_type(what, set, arguments, &values);
        let all = |ty: &Ty| vec![ty.clone(); values.len()];
        let (parameters, result) = match rule {
            Rule::Ordered => one_type(None).map(|ty| (all(&ty), ty))?,
            Rule::Same(set) => one_type(Some(set)).map(|ty| (all(&ty), ty))?,
            Rule::Test => (all(&one_type(Some(Set::FLOATS))?), Ty::BOOL),
            Rule::Counterpart(set) => one_type(Some(set)).map(|ty| (all(&ty), self.solver.counterpart(&ty)))?,
            Rule::Integers(result) => {
                for (expr, value) in arguments.iter().zip(&values) {
                    self.among(what, (expr, &value.ty), Set::INTEGERS)?;
                }
                (values.iter().map(|value| value.ty.clone()).collect(), result.unwrap_or_else(|| values[0].ty.clone()))
            }
            Rule::Fixed(mut parameters, result) => {
                parameters.resize_with(values.len(), || self.solver.open(Set::INTEGERS));
                (parameters, result)
            }
            Rule::TimeAs(ty) => return self.time_as(span, values.remove(0), ty),
            Rule::DatePart => {
                values = vec![self.time_as(span, values.remove(0), Ty::Date)?];
                (vec![Ty::Date], Ty::I64)
            }
            Rule::Guarded => {
                self.among(what, (&arguments[0], &values[0].ty), Set::ANY)?;
                (vec![values[0].ty.clone(), Ty::BOOL, Ty::Str], values[0].ty.clone())
            }
            Rule::SameTime => {
                let mut parameters = vec![values[0].ty.clone()];
                parameters.resize_with(values.len(), || self.solver.open(Set::INTEGERS));
                (parameters, values[0].ty.clone())
            }
        };
        let role = format!("this argument of {what}");
        let values = itertools::izip!(arguments, values, &parameters);
        let values = values.map(|(expr, value, ty)| self.require(expr, value, ty, &role));
        let values = values.collect::<Result<Vec<_>>>()?;
        match builtin {
            Builtin::CheckedAdd | Builtin::CheckedSub | Builtin::CheckedMul => {
                self.call_prelude(span, &format!("integer_{builtin}"), values)
            }
            Builtin::StartsWith | Builtin::Position | Builtin::Trim => {
                self.call_prelude(span, &format!("text_{builtin}"), values)
            }
            _ => self.typed(
                span,
                result,
                Checked::Builtin(builtin, values.into_iter().map(|value| value.expr).collect()),
            ),
        }
    }

    /// Whether some of the values are known to be integers, and the others can be, which they then are. Literals alone
    /// are not.
    fn are_integers(&mut self, values: &[Typed]) -> bool {
        let sets: Vec<_> = values.iter().map(|value| self.solver.set(&value.ty)).collect();
        sets.iter().any(|set| set.is_within(Set::INTEGERS))
            && sets.iter().all(|set| set.meets(Set::INTEGERS))
            && values.iter().all(|value| self.solver.restrict(&value.ty, Set::INTEGERS))
    }

    /// The type of all the arguments.
    fn one_type(&mut self, what: &str, set: Option<Set>, arguments: &[Expr], values: &[Typed]) -> Result<Ty> {
        let mut ty = values[0].ty.clone();
        for side @ (expr, argument) in arguments.iter().zip(values.iter().map(|value| &value.ty)) {
            ty = self.same(what, (&arguments[0], &ty), side)?;
            if let Some(set) = set {
                self.among(what, side, set)?;
            }
            if argument.has_optional() {
                let has = self.solver.describe(argument);
                return Err(invalid!(expr.span, "{what} cannot order {has}, which has an optional field")
                    .help("say what stands for null, as in `x ?? 0`"));
            }
        }
        Ok(ty)
    }

    pub(super) fn len(&mut self, span: Span, argument: &Expr) -> Result<Typed> {
        match self.operand(argument)? {
            Operand::Stored(array) if array.source.rank > 0 => {
                let array = array.source;
                super::refuse_sparse(&array.element, &array.name, argument.span, "`len`")?;
                self.typed(span, Ty::I64, Checked::Len(Box::new(array)))
            }
            other => {
                let value = self.as_value(argument, other)?;
                if let Some((length, _)) = self.as_local_array(&value.ty) {
                    let length = self.typed(span, Ty::I64, Checked::Literal(length as u64))?;
                    let has_effect =
                        value.expr.all().any(|part| part.assigned().is_some() || part.kind == Checked::Break);
                    return self.after(span, Vec::from_iter(has_effect.then_some(value.expr)), length);
                }
                if !self.solver.unify(value.ty.required(), &Ty::Str) {
                    let has = self.solver.describe(&value.ty);
                    return Err(invalid!(argument.span, "`len` needs an array or a `str`, but this is {has}"));
                }
                let arguments = std::slice::from_ref(argument);
                self.unless_null(span, [value], |walk, values| walk.apply(span, Builtin::Len, arguments, values.into()))
            }
        }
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
