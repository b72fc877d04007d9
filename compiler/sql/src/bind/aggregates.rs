//! `GROUP BY`, its grouping sets, and the aggregates.

use std::mem;

use datafusion_expr::expr::AggregateFunction;
use datafusion_expr::{self as df, GroupingSet};
use itertools::Itertools;

use super::conversions::convert;
use super::{Binder, Rows, Source};
use crate::algebra::{Aggregate, AggregateKind, ColumnId, Comparison, Expr, Kind, Op, Operator, Relation, Type};
use crate::error::{Result, refusal, unsupported};
use crate::parse::visible_name;

pub const AGGREGATES: &[&str] = &[
    "avg",
    "bool_and",
    "bool_or",
    "corr",
    "count",
    "every",
    "grouping",
    "max",
    "median",
    "min",
    "percentile_cont",
    "quantile_cont",
    "stddev",
    "stddev_pop",
    "stddev_samp",
    "sum",
    "var_pop",
    "var_samp",
    "variance",
    // These are refused, but as aggregates: otherwise the error would be about their arguments.
    "any_value",
    "array_agg",
    "bit_and",
    "bit_or",
    "covar_pop",
    "covar_samp",
    "mode",
    "percentile_disc",
    "string_agg",
];

/// Adds an aggregate of a type to a `Group` or a `Window`, and gives its value.
pub(super) type Add<'a, 'b> = dyn FnMut(&mut Binder<'b>, AggregateKind, Vec<Expr>, Type) -> Result<Expr> + 'a;

/// An aggregate with its arguments bound. They are null for the rows that its `FILTER` drops.
struct Call<'a> {
    written: &'a df::Expr,
    function: &'a AggregateFunction,
    arguments: Vec<Expr>,
}

impl<'b> Binder<'b> {
    pub(super) fn aggregate(&mut self, group: &df::Aggregate, mut source: Source) -> Result<Rows> {
        let (written_keys, sets) = grouping_sets(&group.group_expr)?;
        let key = |key: &&df::Expr| self.expr(key, &mut source).and_then(|key| self.storable(key));
        let keys = written_keys.iter().map(key).collect::<Result<Vec<_>>>()?;
        let calls = group.aggr_expr.iter().map(|call| self.call(call, &mut source)).collect::<Result<Vec<_>>>()?;
        let input = source.finish();
        let Some(sets) = sets else { return self.group(input, &keys, &Vec::from_iter(0..keys.len()), &calls) };
        let (mut inputs, mut rows) = (Vec::new(), Vec::new());
        for set in sets {
            let input = self.copy(&input)?;
            let Rows { relation, mut values, .. } = self.group(input, &keys, &set, &calls)?;
            // DataFusion has a column here that tells the sets apart, which nothing reads.
            values.insert(keys.len(), Expr::bigint(0));
            inputs.push(relation);
            rows.push(values);
        }
        let columns =
            Vec::from_iter((0..rows[0].len()).map(|at| self.column_for("value", keys.get(at).unwrap_or(&rows[0][at]))));
        self.nullable.extend(&columns);
        let values = self.references(&columns);
        Ok(Rows::new(Relation { operator: Operator::Union { columns, rows }, inputs }, values))
    }

    fn call<'a>(&mut self, written: &'a df::Expr, source: &mut Source) -> Result<Call<'a>> {
        let function = match written {
            df::Expr::Alias(alias) => return self.call(&alias.expr, source),
            df::Expr::AggregateFunction(function) => function,
            other => return Err(unsupported(format!("`{other}` as an aggregate"))),
        };
        let arguments = self.filtered(&function.params.args, function.params.filter.as_deref(), source)?;
        let columns = Expr::call(Op::And, Type::Bool, arguments.clone()).columns();
        if !columns.is_empty() && columns.is_disjoint(&source.columns()) {
            return Err(unsupported("an aggregate of only an outer query's columns").at(self.place(written)));
        }
        Ok(Call { written, function, arguments })
    }

    pub(super) fn filtered(
        &mut self,
        arguments: &[df::Expr],
        filter: Option<&df::Expr>,
        source: &mut Source,
    ) -> Result<Vec<Expr>> {
        let mut arguments = self.exprs(arguments, source)?;
        if let (Some(filter), Some(first)) = (filter, arguments.first_mut()) {
            *first = self.storable(first.clone())?.only_if(self.condition(filter, source)?);
        }
        Ok(arguments)
    }

    /// Groups by the keys at the positions in `set`. The others are null.
    fn group(&mut self, mut input: Relation, keys: &[Expr], set: &[usize], calls: &[Call]) -> Result<Rows> {
        let (mut own_keys, mut aggregates, mut values) = (Vec::new(), Vec::<(ColumnId, Aggregate)>::new(), Vec::new());
        for (at, key) in keys.iter().enumerate() {
            let column = set.contains(&at).then(|| self.column_for("key", key));
            own_keys.extend(column.map(|column| (column, key.clone())));
            values.push(column.map_or(Expr::null(key.ty), |column| self.reference(column)));
        }
        for Call { written, function, arguments } in calls {
            let (name, mut arguments) = (visible_name(function.func.name()), arguments.clone());
            if name == "grouping" {
                let is_missing =
                    |argument| keys.iter().positions(|key| key == argument).map(|at| !set.contains(&at)).min();
                let bits =
                    arguments.iter().try_fold(0, |bits, argument| Some(2 * bits + i128::from(is_missing(argument)?)));
                let bits = bits.filter(|_| arguments.len() < 32).ok_or_else(|| {
                    refusal!("`grouping` takes up to 31 keys of the `GROUP BY`").at(self.place(written))
                })?;
                values.push(Expr::exact(Type::Int(32), bits));
                continue;
            }
            if function.params.distinct && !matches!(name, "count" | "min" | "max") && !arguments.is_empty() {
                let partition = own_keys.iter().map(|(_, key)| key).chain(&arguments).cloned().collect();
                let number;
                (input, number) = self.numbered(mem::take(&mut input), partition, Vec::new())?;
                arguments[0] =
                    self.storable(arguments[0].clone())?.only_if(number.compare(Comparison::Eq, Expr::bigint(1)));
            }
            let mut add = |binder: &mut Self, kind, arguments, ty| {
                let aggregate = Aggregate { kind, arguments };
                let known = aggregates.iter().find(|(_, known)| *known == aggregate).map(|(column, _)| *column);
                let column = known.unwrap_or_else(|| binder.aggregate_column(kind, ty));
                aggregates.extend(known.is_none().then_some((column, aggregate)));
                Ok(binder.reference(column))
            };
            let value = match (name, &function.params.order_by[..], &arguments[..]) {
                ("count", _, [value]) if function.params.distinct => self
                    .orderable(value.clone())
                    .and_then(|value| add(self, AggregateKind::CountDistinct, vec![value], Type::BIGINT)),
                ("percentile_cont", [order], [value, fraction]) => self.quantile(value, fraction, !order.asc, &mut add),
                _ => self.aggregate_function(name, &arguments, &mut add),
            };
            values.push(value.map_err(|error| error.at(self.place(written)))?);
        }
        Ok(Rows::new(input.then(Operator::Group { keys: own_keys, aggregates }), values))
    }

    pub(super) fn aggregate_column(&mut self, kind: AggregateKind, ty: Type) -> ColumnId {
        let name = if kind.is_count() { "count".to_owned() } else { format!("{kind:?}").to_lowercase() };
        let column = self.new_column(&name, ty, !kind.is_count());
        self.unnamed.insert(column);
        column
    }

    /// One of SQL's aggregates, from those of a graph.
    pub(super) fn aggregate_function(&mut self, name: &str, arguments: &[Expr], add: &mut Add<'_, 'b>) -> Result<Expr> {
        use AggregateKind::*;
        let what = &format!("an argument of `{name}`");
        let (kind, value) = match (name, arguments) {
            ("count", [value]) if value.is_literal() && value.kind != Kind::Null => {
                return add(self, Count, Vec::new(), Type::BIGINT);
            }
            ("count", [value]) => (CountValues, self.orderable(value.clone())?),
            ("sum", [value]) => (Sum, self.number(value, what)?),
            ("avg", [value]) => (Mean, self.number(value, what)?),
            ("min", [value]) => (Min, self.storable(value.clone())?),
            ("max", [value]) if value.ty.is_float() => {
                // SQL's NaN is the greatest number, and a graph's loses to any.
                let has_nan =
                    add(self, Max, vec![Expr::call(Op::Builtin("is_nan"), Type::Bool, [value.clone()])], Type::Bool)?;
                return Ok(has_nan.choose(
                    Expr { ty: value.ty, ..Expr::double(f64::NAN) },
                    add(self, Max, vec![value.clone()], value.ty)?,
                ));
            }
            ("max", [value]) => (Max, self.storable(value.clone())?),
            ("bool_and" | "every", [value]) => (Min, self.implicit(value.clone(), Type::Bool, what)?),
            ("bool_or", [value]) => (Max, self.implicit(value.clone(), Type::Bool, what)?),
            ("variance" | "var_samp", [value]) => (Variance, self.number(value, what)?),
            ("stddev" | "stddev_samp", [value]) => (StdDev, self.number(value, what)?),
            ("var_pop" | "stddev_pop", [value]) => {
                let [count, sample] =
                    ["count", "var_samp"].map(|name| self.aggregate_function(name, std::slice::from_ref(value), add));
                let variance = Expr::call(
                    Op::Helper("of_population"),
                    Type::DOUBLE,
                    [sample?.or_else(Expr::double(0.0)), count.clone()?],
                );
                let variance = variance.only_if(count?.compare(Comparison::Gt, Expr::bigint(0)));
                return Ok(if name == "var_pop" {
                    variance
                } else {
                    Expr::call(Op::Builtin("sqrt"), Type::DOUBLE, [variance])
                });
            }
            ("median", [value]) => (Median, self.number(value, what)?),
            ("quantile_cont", [value, fraction]) => return self.quantile(value, fraction, false, add),
            ("corr", [a, b]) => {
                let pair = vec![self.number(a, what)?, self.number(b, what)?];
                return add(self, Corr, pair, Type::DOUBLE);
            }
            _ => return Err(self.unknown(name, arguments)),
        };
        let ty = match (kind, value.ty) {
            (CountValues, _) | (Sum, Type::Int(_)) => Type::BIGINT,
            (Sum | Min | Max, ty) => ty,
            _ => Type::DOUBLE,
        };
        add(self, kind, vec![value], ty)
    }

    fn quantile(&mut self, value: &Expr, fraction: &Expr, descends: bool, add: &mut Add<'_, 'b>) -> Result<Expr> {
        let fraction = convert(self.number(fraction, "a quantile's fraction")?, Type::DOUBLE).as_number();
        let fraction = fraction
            .filter(|fraction| (0.0..=1.0).contains(fraction))
            .ok_or_else(|| refusal!("a quantile's fraction must be a literal from 0 to 1"))?;
        let arguments = vec![
            self.number(value, "what a quantile is taken of")?,
            Expr::double(if descends { 1.0 - fraction } else { fraction }),
        ];
        add(self, AggregateKind::Quantile, arguments, Type::DOUBLE)
    }
}

/// The positions of some of the keys.
type Set = Vec<usize>;

/// The keys, and the grouping sets if the query has any.
fn grouping_sets(written: &[df::Expr]) -> Result<(Vec<&df::Expr>, Option<Vec<Set>>)> {
    const MOST_CUBE_KEYS: usize = 12;
    let [df::Expr::GroupingSet(sets)] = written else { return Ok((written.iter().unique().collect(), None)) };
    let keys = Vec::from_iter(sets.distinct_expr().into_iter().unique());
    let sets: Vec<Vec<&df::Expr>> = match sets {
        GroupingSet::Rollup(all) => (0..=all.len()).rev().map(|count| all[..count].iter().collect()).collect(),
        GroupingSet::Cube(all) if all.len() > MOST_CUBE_KEYS => {
            return Err(refusal!("a `CUBE` has too many keys: the limit is {MOST_CUBE_KEYS}"));
        }
        GroupingSet::Cube(all) => all.iter().powerset().collect(),
        GroupingSet::GroupingSets(sets) => sets.iter().map(|set| set.iter().collect()).collect(),
    };
    let sets = sets.iter().map(|set| keys.iter().positions(|key| set.contains(key)).collect()).collect();
    Ok((keys, Some(sets)))
}
