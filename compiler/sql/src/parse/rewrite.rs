//! Prepares a query's syntax tree for DataFusion's planner.
//!
//! Operators, casts and functions with a syntax of their own become plain calls, which the planner leaves alone.

use std::collections::HashMap;
use std::mem;
use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList,
    FunctionArguments, Ident, Interval, LimitClause, ObjectName, Query, Spanned, UnaryOperator, Value, VisitMut,
    VisitorMut, visit_relations,
};

use super::planner::is_scalar;
use super::{DeclaredType, Notes, SEPARATOR, flow, span};
use crate::bind::{MOST_OPERATORS, OPERATORS, too_many_operators};
use crate::error::{Refusal, Result, refusal, unsupported};

pub fn rewrite(query: &mut Query, notes: &mut Notes) -> Result<()> {
    query
        .visit(&mut Rewriter { notes, calls: HashMap::new(), tables: HashMap::new() })
        .break_value()
        .map_or(Ok(()), Err)
}

struct Rewriter<'a> {
    notes: &'a mut Notes,
    /// The number of each distinct call of an aggregate or a window function.
    calls: HashMap<Expr, usize>,
    /// How many tables each `WITH` query reads, with the others that it uses written out.
    tables: HashMap<String, usize>,
}

impl VisitorMut for Rewriter<'_> {
    type Break = Refusal;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Refusal> {
        if let Some(fetch) = query.fetch.take_if(|fetch| !fetch.with_ties && !fetch.percent) {
            let empty = LimitClause::LimitOffset { limit: None, offset: None, limit_by: Vec::new() };
            match query.limit_clause.get_or_insert(empty) {
                LimitClause::LimitOffset { limit: limit @ None, .. } => *limit = fetch.quantity.or(Some(number(1))),
                _ => return flow(Err(unsupported("`FETCH` beside `LIMIT`"))),
            }
        }
        if query.fetch.is_some() {
            return flow(Err(unsupported("`FETCH` with `TIES` or `PERCENT`").at(self.notes.place("fetch"))));
        }
        for cte in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            // Equal nodes are shared in any case.
            cte.materialized = None;
            // The planner walks each use, so a chain of queries that each use the last one twice would never end.
            let mut count = 0;
            visit_relations(&cte.query, |name| {
                count += self.tables.get(&name.to_string()).unwrap_or(&1);
                flow(if count > MOST_OPERATORS { Err(too_many_operators().at(span(name.span()))) } else { Ok(()) })
            })?;
            self.tables.insert(cte.alias.name.to_string(), count.max(1));
        }
        flow(Ok(()))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Refusal> {
        flow(self.plain(take(expr)).map(|plain| *expr = plain))
    }
}

impl Rewriter<'_> {
    /// The planner tells such calls apart by how it prints them, which is without brackets or subqueries. So their names
    /// get numbers.
    fn numbered(&mut self, mut call: Expr) -> Expr {
        let next = self.calls.len();
        let number = *self.calls.entry(call.clone()).or_insert(next);
        if let Expr::Function(Function { name, .. }) = &mut call {
            let new = format!("{}{SEPARATOR}{number}", name.to_string().to_lowercase());
            *name = vec![Ident::with_span(name.span(), new)].into();
        }
        call
    }

    fn plain(&mut self, mut expr: Expr) -> Result<Expr> {
        Ok(match expr {
            Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } => expr,
            Expr::BinaryOp { left, op, right } if OPERATORS.contains(&&*op.to_string()) => {
                call(&op.to_string(), [*left, *right])
            }
            Expr::BinaryOp { ref op, .. } => {
                return Err(unsupported(format!("the operator `{op}`")).at(span(expr.span())));
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: ref operand }
                if matches!(**operand, Expr::Value(_) | Expr::Interval(_)) =>
            {
                expr
            }
            // The parser binds `^` tighter than a sign, and PostgreSQL does not.
            Expr::UnaryOp { op: UnaryOperator::Minus, expr: ref operand } if matches!(&**operand, Expr::Function(call) if call.name.to_string() == "^") =>
            {
                return Err(unsupported("`-a ^ b` without brackets").at(self.notes.place("^")));
            }
            Expr::UnaryOp { op: op @ (UnaryOperator::Plus | UnaryOperator::Minus), expr } => {
                call(&op.to_string(), [*expr])
            }
            Expr::IsDistinctFrom(a, b) => call("is distinct from", [*a, *b]),
            Expr::IsNotDistinctFrom(a, b) => call("is not distinct from", [*a, *b]),
            Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type, format: None, .. } => {
                self.cast(*expr, &data_type)?
            }
            Expr::Cast { .. } => return Err(unsupported(format!("`{expr}`")).at(span(expr.span()))),
            Expr::TypedString(typed) => self.cast(Expr::Value(typed.value), &typed.data_type)?,
            Expr::Extract { field, expr, .. } => call("date_part", [text(field.to_string()), *expr]),
            Expr::Position { expr, r#in } => call("strpos", [*r#in, *expr]),
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                let from = substring_from.map_or_else(|| number(1), |from| *from);
                call("substring", [*expr, from].into_iter().chain(substring_for.map(|count| *count)))
            }
            Expr::Interval(Interval { ref value, .. }) if !matches!(**value, Expr::Value(_) | Expr::UnaryOp { .. }) => {
                return Err(
                    refusal!("an interval takes a literal: write `n * INTERVAL '1 day'`").at(span(value.span()))
                );
            }
            Expr::Interval(interval) => Expr::Interval(Interval { leading_precision: None, ..interval }),
            Expr::Tuple(_) => return Err(unsupported("a row of values in brackets").at(span(expr.span()))),
            Expr::AtTimeZone { .. } => return Err(unsupported("`AT TIME ZONE`").at(span(expr.span()))),
            Expr::Array(_) => return Err(unsupported("an array").at(self.notes.place("array"))),
            Expr::Function(Function { ref name, ref over, ref filter, ref within_group, .. })
                if (over.is_some() || filter.is_some() || !within_group.is_empty())
                    && is_scalar(&name.to_string().to_lowercase()) =>
            {
                return Err(unsupported(format!("`{name}` as an aggregate or a window function")).at(span(name.span())));
            }
            Expr::Function(Function { ref name, args: FunctionArguments::List(ref mut list), .. }) => {
                if let [FunctionArg::Unnamed(all @ FunctionArgExpr::Wildcard)] = &mut list.args[..] {
                    *all = FunctionArgExpr::Expr(Expr::value(Value::Boolean(true)));
                }
                if is_scalar(&name.to_string().to_lowercase()) { expr } else { self.numbered(expr) }
            }
            _ => expr,
        })
    }

    fn cast(&mut self, value: Expr, to: &DataType) -> Result<Expr> {
        if let (DataType::Interval { fields: None, precision: None }, Expr::Value(_)) = (to, &value) {
            let (leading_field, leading_precision, last_field, fractional_seconds_precision) = (None, None, None, None);
            let value = value.into();
            return Ok(Expr::Interval(Interval {
                value,
                leading_field,
                leading_precision,
                last_field,
                fractional_seconds_precision,
            }));
        }
        let declared = DeclaredType::new(to).map_err(|error| error.at(span(value.span())))?;
        let types = &mut self.notes.types;
        let index = types.iter().position(|&known| known == declared).unwrap_or(types.len());
        types.extend((index == types.len()).then_some(declared));
        Ok(call("cast", [value, number(index)]))
    }
}

fn take(expr: &mut Expr) -> Expr {
    mem::replace(expr, Expr::value(Value::Null))
}

fn text(text: String) -> Expr {
    Expr::value(Value::SingleQuotedString(text))
}

fn number(value: usize) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub fn call(name: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(FunctionArgExpr::Expr(argument))).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(name)]),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}
