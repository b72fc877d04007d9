//! Names, literals and the expressions that have a syntax of their own.

use datafusion_common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion_common::{Column, DFSchema, ScalarValue, Span};
use datafusion_expr::expr::{Between, BinaryExpr, Case, InList, SetQuantifier};
use datafusion_expr::{self as df, Operator};
use gc_plan::{decimal, name};

use super::{Binder, Source, times};
use crate::algebra::{Comparison, Expr, Kind, Op, Type};
use crate::error::{Result, refusal, unsupported};
use crate::parse::visible_name;

/// An operand that a rule repeats, as that of `BETWEEN`, counts each time.
const MOST_OPERATIONS: usize = 50_000;

impl Binder<'_> {
    pub(super) fn exprs(&mut self, exprs: &[df::Expr], source: &mut Source) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.expr(expr, source)).collect()
    }

    pub(super) fn expr(&mut self, expr: &df::Expr, source: &mut Source) -> Result<Expr> {
        let bound = self.translate(expr, source).and_then(|bound| match bound.size() {
            ..=MOST_OPERATIONS => Ok(bound),
            _ => Err(refusal!("an expression has too many operations: the limit is {MOST_OPERATIONS}")),
        });
        bound.map_err(|error| error.at(self.place(expr)))
    }

    pub(super) fn condition(&mut self, expr: &df::Expr, source: &mut Source) -> Result<Expr> {
        let value = self.expr(expr, source)?;
        self.implicit(value, Type::Bool, "a condition").map_err(|error| error.at(self.place(expr)))
    }

    /// DataFusion keeps only the places of columns. An expression without any is found by its first word.
    pub(super) fn place(&self, expr: &df::Expr) -> Option<Span> {
        let (mut columns, mut word) = (Vec::new(), None);
        let _ = expr.apply(|part| {
            let text = match part {
                df::Expr::Column(column) => {
                    columns.extend(column.spans().first());
                    Some(&*column.name)
                }
                df::Expr::ScalarFunction(call) if call.name() != "cast" => Some(call.name()),
                df::Expr::Placeholder(parameter) => Some(&*parameter.id),
                df::Expr::Literal(value, _) => value.try_as_str().flatten(),
                _ => None,
            };
            word = word.or_else(|| self.notes.place(text?));
            Ok(TreeNodeRecursion::Continue)
        });
        Span::union_iter(columns).or(word)
    }

    fn translate(&mut self, expr: &df::Expr, source: &mut Source) -> Result<Expr> {
        use df::Expr::*;
        let negated_if = |is_negated: bool, value: Expr| if is_negated { value.negated() } else { value };
        Ok(match expr {
            // A query's own casts have become calls, so this one is DataFusion's.
            Cast(df::Cast { expr, .. }) | Alias(df::expr::Alias { expr, .. }) => self.expr(expr, source)?,
            Column(column) => self.named(column, 0)?,
            OuterReferenceColumn(_, column) => self.named(column, usize::from(source.has_scope()))?,
            Literal(value, _) => literal(value)?,
            Placeholder(parameter) => match parameter.id.strip_prefix('$').filter(|name| name::is_identifier(name)) {
                Some(name) => Expr {
                    ty: self.parameters.get(name).copied().unwrap_or(Type::Unknown),
                    kind: Kind::Parameter(name.to_owned()),
                },
                None => return Err(refusal!("a parameter needs a name, as in `$since`")),
            },
            BinaryExpr(self::BinaryExpr { left, op: op @ (Operator::And | Operator::Or), right }) => {
                let operands = [self.condition(left, source)?, self.condition(right, source)?];
                Expr::connect(if *op == Operator::And { Op::And } else { Op::Or }, operands)
            }
            Not(operand) => self.condition(operand, source)?.negated(),
            Negative(operand) => {
                let operand = self.expr(operand, source)?;
                self.negative(operand)?
            }
            IsNull(operand) | IsNotNull(operand) | IsUnknown(operand) | IsNotUnknown(operand) => {
                let operand = self.expr(operand, source)?;
                negated_if(matches!(expr, IsNotNull(_) | IsNotUnknown(_)), self.orderable(operand)?.null_test())
            }
            IsTrue(operand) | IsNotTrue(operand) | IsFalse(operand) | IsNotFalse(operand) => {
                let operand = negated_if(matches!(expr, IsFalse(_) | IsNotFalse(_)), self.condition(operand, source)?);
                negated_if(matches!(expr, IsNotTrue(_) | IsNotFalse(_)), operand.or_else(Expr::truth(false)))
            }
            Between(self::Between { expr, negated, low, high }) => {
                let (value, low, high) = (self.expr(expr, source)?, self.expr(low, source)?, self.expr(high, source)?);
                let ends =
                    [self.compare(Comparison::Ge, value.clone(), low)?, self.compare(Comparison::Le, value, high)?];
                negated_if(*negated, Expr::connect(Op::And, ends))
            }
            InList(list) => negated_if(list.negated, self.in_list(list, source)?),
            Case(case) => self.case(case, source)?,
            Like(like) => negated_if(like.negated, self.like(like, source)?),
            ScalarFunction(call) => {
                let arguments = self.exprs(&call.args, source)?;
                self.function(call.name(), arguments)?
            }
            ScalarSubquery(subquery) => self.scalar_subquery(subquery, source)?,
            Exists(test) => {
                let relation = self.plan(&test.subquery.subquery)?.relation;
                negated_if(test.negated, self.exists(relation, source)?)
            }
            InSubquery(test) => {
                let value = self.expr(&test.expr, source)?;
                negated_if(test.negated, self.any(value, Comparison::Eq, &test.subquery, source)?)
            }
            SetComparison(test) => {
                let comparison = super::operators::comparison(&test.op.to_string());
                let comparison = comparison.ok_or_else(|| unsupported(format!("`{}` with a subquery", test.op)))?;
                let (value, is_all) = (self.expr(&test.expr, source)?, test.quantifier == SetQuantifier::All);
                negated_if(
                    is_all,
                    self.any(value, if is_all { comparison.negated() } else { comparison }, &test.subquery, source)?,
                )
            }
            SimilarTo(_) => return Err(unsupported("`SIMILAR TO`")),
            AggregateFunction(_) | WindowFunction(_) => {
                return Err(refusal!("an aggregate or a window function cannot be used here"));
            }
            other => return Err(unsupported(format!("`{other}`"))),
        })
    }

    /// A column of the innermost scope that has it, after skipping some.
    fn named(&self, column: &Column, skipped: usize) -> Result<Expr> {
        let position = |schema: &DFSchema| {
            let exact = schema
                .iter()
                .position(|(table, field)| *field.name() == column.name && table == column.relation.as_ref());
            exact.or_else(|| schema.maybe_index_of_column(column))
        };
        let found =
            self.scopes.iter().rev().skip(skipped).find_map(|(schema, values)| Some(&values[position(schema)?]));
        found.cloned().ok_or_else(|| {
            refusal!("`{}` must be in the `GROUP BY`, or within an aggregate", visible_name(&column.name))
        })
    }

    fn in_list(&mut self, InList { expr, list, .. }: &InList, source: &mut Source) -> Result<Expr> {
        let (value, mut tests) = (self.expr(expr, source)?, Vec::new());
        for item in list {
            let item = self.expr(item, source)?;
            tests.push(self.compare(Comparison::Eq, value.clone(), item)?);
        }
        let literal = |test: &Expr| match test.as_equality() {
            Some((_, [own, item]))
                if *own == value && item.is_literal() && item.kind != Kind::Null && !item.ty.is_float() =>
            {
                Some(item.clone())
            }
            _ => None,
        };
        Ok(match tests.iter().map(literal).collect::<Option<Vec<_>>>() {
            Some(literals) if literals.len() > 1 => Expr::call(Op::In, Type::Bool, [vec![value], literals].concat()),
            _ => Expr::connect(Op::Or, tests),
        })
    }

    fn case(&mut self, case: &Case, source: &mut Source) -> Result<Expr> {
        let subject = case.expr.as_ref().map(|subject| self.expr(subject, source)).transpose()?;
        let (mut conditions, mut results) = (Vec::new(), Vec::new());
        for (when, then) in &case.when_then_expr {
            conditions.push(match &subject {
                Some(subject) => {
                    self.expr(when, source).and_then(|when| self.compare(Comparison::Eq, subject.clone(), when))?
                }
                None => self.condition(when, source)?,
            });
            results.push(self.expr(then, source)?);
        }
        results.push(
            case.else_expr.as_ref().map_or(Ok(Expr::null(Type::Unknown)), |otherwise| self.expr(otherwise, source))?,
        );
        let mut results = self.common(results, "`CASE`")?;
        let otherwise = results.pop().expect("it was just added");
        Ok(conditions
            .into_iter()
            .zip(results)
            .rfold(otherwise, |otherwise, (condition, then)| condition.choose(then, otherwise)))
    }
}

fn literal(value: &ScalarValue) -> Result<Expr> {
    Ok(match *value {
        _ if value.is_null() => Expr::null(Type::Unknown),
        ScalarValue::Boolean(Some(value)) => Expr::truth(value),
        ScalarValue::Int64(Some(value)) => {
            Expr::exact(Type::Int(if i32::try_from(value).is_ok() { 32 } else { 64 }), value.into())
        }
        ScalarValue::UInt64(Some(value)) => Expr::exact(Type::Decimal(0), value.into()),
        ScalarValue::Decimal128(Some(unscaled), _, scale @ 0..=38) => Expr::exact(Type::Decimal(scale as u8), unscaled),
        ScalarValue::Decimal128(Some(unscaled), _, scale) => {
            let whole = 10i128.checked_pow(scale.unsigned_abs().into()).and_then(|power| power.checked_mul(unscaled));
            match whole.filter(|whole| scale < 0 && whole.abs() <= decimal::largest(decimal::MOST_DIGITS)) {
                Some(whole) => Expr::exact(Type::Decimal(0), whole),
                None => Expr::double(format!("{unscaled}e{}", -i32::from(scale)).parse().expect("it is a number")),
            }
        }
        ScalarValue::Decimal256(Some(unscaled), _, scale) => {
            Expr::double(format!("{unscaled}e{}", -i32::from(scale)).parse().expect("it is a number"))
        }
        ScalarValue::IntervalMonthDayNano(Some(interval)) => times::interval(
            [interval.months.into(), interval.days.into(), interval.nanoseconds / 1000].map(Expr::bigint),
        ),
        _ if let Some(Some(text)) = value.try_as_str() => Expr::text(text),
        _ => return Err(unsupported(format!("the literal `{value}`"))),
    })
}
