//! Window functions and their frames.

use datafusion_common::ScalarValue;
use datafusion_expr::expr::{NullTreatment, WindowFunction};
use datafusion_expr::{self as df, WindowFrame, WindowFrameBound, WindowFrameUnits};

use super::conversions::convert;
use super::{Binder, Rows, Source};
use crate::algebra::{
    AggregateKind, Bound, ColumnId, Comparison, Expr, Frame, FrameUnit, Op, Operator, Relation, SortKey, Type,
    WindowCall, WindowKind,
};
use crate::error::{Result, refusal, unsupported};
use crate::parse::visible_name;

pub const WINDOW_FUNCTIONS: &[&str] = &[
    "cume_dist",
    "dense_rank",
    "first_value",
    "lag",
    "last_value",
    "lead",
    "nth_value",
    "ntile",
    "percent_rank",
    "rank",
    "row_number",
];

/// The calls that share one order.
struct Window {
    partition: Vec<Expr>,
    order: Vec<SortKey>,
    calls: Vec<(ColumnId, WindowCall)>,
}

impl Binder<'_> {
    pub(super) fn windows(&mut self, plan: &df::Window, mut source: Source) -> Result<Rows> {
        let (mut windows, mut values) = (Vec::<(_, Window)>::new(), self.current());
        for written in &plan.window_expr {
            let function = match written {
                df::Expr::Alias(alias) if let df::Expr::WindowFunction(function) = &*alias.expr => function,
                df::Expr::WindowFunction(function) => function,
                other => return Err(unsupported(format!("`{other}` as a window function"))),
            };
            let keys = (&function.params.partition_by, &function.params.order_by);
            let at = windows.iter().position(|(known, _)| *known == keys).unwrap_or(windows.len());
            if at == windows.len() {
                let partition = self
                    .exprs(keys.0, &mut source)?
                    .into_iter()
                    .map(|key| self.orderable(key))
                    .collect::<Result<_>>()?;
                windows
                    .push((keys, Window { partition, order: self.sort_keys(keys.1, &mut source)?, calls: Vec::new() }));
            }
            let value = self.window_function(function, &mut windows[at].1, &mut source);
            values.push(value.map_err(|error| error.at(self.notes.place(function.fun.name())))?);
        }
        let add = |input: Relation, (_, Window { partition, order, calls })| {
            input.then(Operator::Window { partition, order, calls })
        };
        Ok(Rows::new(windows.into_iter().fold(source.finish(), add), values))
    }

    /// Adds each row's number within its partition, from 1.
    pub(super) fn numbered(
        &mut self,
        input: Relation,
        partition: Vec<Expr>,
        order: Vec<SortKey>,
    ) -> Result<(Relation, Expr)> {
        let partition = partition.into_iter().map(|key| self.orderable(key)).collect::<Result<_>>()?;
        let column = self.new_column("row_number", Type::BIGINT, false);
        let calls = vec![(column, WindowCall::new(WindowKind::RowNumber, Vec::new()))];
        Ok((input.then(Operator::Window { partition, order, calls }), self.reference(column)))
    }

    fn add_call(&mut self, window: &mut Window, call: WindowCall, ty: Type) -> Expr {
        let name = match call.kind {
            WindowKind::RowNumber => "row_number".to_owned(),
            WindowKind::DenseRank => "dense_rank".to_owned(),
            kind => format!("{kind:?}").to_lowercase(),
        };
        let column = self.new_column(&name, ty, !call.arguments.is_empty());
        self.unnamed.insert(column);
        window.calls.push((column, call));
        self.reference(column)
    }

    fn window_function(&mut self, function: &WindowFunction, window: &mut Window, source: &mut Source) -> Result<Expr> {
        use WindowKind::*;
        let (name, parameters) = (visible_name(function.fun.name()), &function.params);
        if parameters.distinct || parameters.null_treatment == Some(NullTreatment::IgnoreNulls) {
            return Err(unsupported("`DISTINCT` or `IGNORE NULLS` in a window function"));
        }
        if parameters.filter.is_some() && WINDOW_FUNCTIONS.contains(&name) {
            return Err(refusal!("`{name}` is no aggregate, so it takes no `FILTER`"));
        }
        let arguments = self.filtered(&parameters.args, parameters.filter.as_deref(), source)?;
        let (frame, what) = (self.frame(&parameters.window_frame, &window.order)?, &format!("an argument of `{name}`"));
        let mut position =
            |binder: &mut Self, kind| binder.add_call(window, WindowCall::new(kind, Vec::new()), Type::BIGINT);
        let ratio = |a: Expr, b: Expr| convert(a, Type::DOUBLE).infix("/", convert(b, Type::DOUBLE));
        let one = || Expr::bigint(1);
        let (kind, arguments) = match (name, &arguments[..]) {
            ("row_number", []) => return Ok(position(self, RowNumber)),
            ("rank", []) => return Ok(position(self, Rank)),
            ("dense_rank", []) => return Ok(position(self, DenseRank)),
            ("percent_rank", []) => {
                let others =
                    Expr::call(Op::Builtin("max"), Type::BIGINT, [position(self, Count).infix("-", one()), one()]);
                return Ok(ratio(position(self, Rank).infix("-", one()), others));
            }
            ("cume_dist", []) => {
                let (all, frame) =
                    (position(self, Count), Frame { unit: FrameUnit::Range, ends: [Bound::Unbounded, Bound::Current] });
                return Ok(ratio(
                    self.add_call(window, WindowCall { kind: Count, arguments, frame }, Type::BIGINT),
                    all,
                ));
            }
            ("ntile", [tiles]) => {
                let arguments = [position(self, RowNumber), position(self, Count), self.integer(tiles.clone(), what)?];
                return Ok(Expr::call(Op::Helper("tile_of"), Type::BIGINT, arguments));
            }
            ("lag" | "lead", [value, rest @ ..]) if rest.len() <= 2 => {
                let distance = rest.first().map_or(Ok(one()), |distance| self.integer(distance.clone(), what))?;
                let distance = if name == "lag" { self.negative(distance)? } else { distance };
                let [value, default] =
                    self.common_pair(value.clone(), rest.get(1).cloned().unwrap_or(Expr::null(Type::Unknown)), what)?;
                (Lead, vec![value, distance, default])
            }
            ("first_value", [value]) => (Nth, vec![self.storable(value.clone())?, one()]),
            ("nth_value", [value, number]) => {
                let number = self.integer(number.clone(), what)?;
                let is_valid = number.clone().compare(Comparison::Gt, Expr::bigint(0));
                (Nth, vec![self.storable(value.clone())?, number.require(is_valid, "`nth_value` counts from 1")])
            }
            ("last_value", [value]) => (Last, vec![self.storable(value.clone())?]),
            _ => {
                return self.aggregate_function(name, &arguments, &mut |binder, kind, arguments, ty| {
                    binder.over_frame(window, &frame, kind, arguments, ty)
                });
            }
        };
        let ty = arguments[0].ty;
        Ok(self.add_call(window, WindowCall { kind, arguments, frame }, ty))
    }

    fn over_frame(
        &mut self,
        window: &mut Window,
        frame: &Frame,
        kind: AggregateKind,
        arguments: Vec<Expr>,
        ty: Type,
    ) -> Result<Expr> {
        let mut add = |kind, value: Option<Expr>| {
            let ty = value.as_ref().map_or(Type::BIGINT, |value| value.ty);
            self.add_call(window, WindowCall { kind, arguments: Vec::from_iter(value), frame: frame.clone() }, ty)
        };
        let Some(value) = arguments.into_iter().next() else { return Ok(add(WindowKind::Count, None)) };
        let is_counted = convert(value.clone().null_test().negated(), Type::BIGINT);
        // A sum of `i64`s could wrap, and one of decimals cannot.
        let term = match value.ty {
            Type::BIGINT => convert(value.clone(), Type::Decimal(0)),
            Type::Int(_) => convert(value.clone(), Type::BIGINT),
            Type::Float(_) => convert(value.clone(), Type::DOUBLE),
            _ => value.clone(),
        };
        Ok(match kind {
            AggregateKind::Min => add(WindowKind::Min, Some(value)),
            AggregateKind::Max => add(WindowKind::Max, Some(value)),
            AggregateKind::Sum => convert(add(WindowKind::Sum, Some(term)), ty),
            AggregateKind::CountValues => add(WindowKind::Sum, Some(is_counted)).or_else(Expr::bigint(0)),
            AggregateKind::Mean => {
                let [sum, count] =
                    [term, is_counted].map(|term| convert(add(WindowKind::Sum, Some(term)), Type::DOUBLE));
                sum.infix("/", count)
            }
            _ => return Err(unsupported(format!("`{}` over a window", format!("{kind:?}").to_lowercase()))),
        })
    }

    fn frame(&mut self, frame: &WindowFrame, order: &[SortKey]) -> Result<Frame> {
        let unit = match frame.units {
            WindowFrameUnits::Rows => FrameUnit::Rows,
            WindowFrameUnits::Groups => FrameUnit::Groups,
            WindowFrameUnits::Range => FrameUnit::Range,
        };
        let [start, end] = [&frame.start_bound, &frame.end_bound].map(|bound| {
            let (distance, is_later) = match bound {
                WindowFrameBound::CurrentRow => return Ok(Bound::Current),
                _ if bound.is_unbounded() => return Ok(Bound::Unbounded),
                WindowFrameBound::Preceding(distance) => (distance, false),
                WindowFrameBound::Following(distance) => (distance, true),
            };
            match (distance, order) {
                // No table has more rows, and an index can take this many more without wrapping.
                (ScalarValue::UInt64(Some(rows)), _) => {
                    Ok(Bound::Offset((*rows).min(1 << 60) as i64 * if is_later { 1 } else { -1 }))
                }
                (ScalarValue::Utf8(Some(text)), [key]) => {
                    let ty = match key.value.ty {
                        Type::Date | Type::Timestamp => Type::Interval,
                        Type::Float(_) => Type::DOUBLE,
                        _ => Type::Decimal(0),
                    };
                    let distance = self.implicit(Expr::text(text), ty, "a frame's offset")?;
                    let limit =
                        self.arithmetic(if is_later == key.descends { "-" } else { "+" }, key.value.clone(), distance)?;
                    self.comparable(key.value.clone(), limit).map(Bound::Value)
                }
                _ => Err(refusal!("a `RANGE` frame with an offset needs exactly one key in its `ORDER BY`")),
            }
        });
        Ok(Frame { unit, ends: [start?, end?] })
    }
}
