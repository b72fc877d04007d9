//! Turns DataFusion's plan into typed algebra, with PostgreSQL's rules for types and nulls.

mod aggregates;
mod conversions;
mod decorrelate;
mod expressions;
mod functions;
mod joins;
mod operators;
mod strings;
mod subqueries;
mod times;
mod windows;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem;

use datafusion_common::DFSchemaRef;
use datafusion_expr::{self as df, LogicalPlan};

pub use self::aggregates::AGGREGATES;
pub use self::operators::OPERATORS;
use self::subqueries::Source;
pub use self::windows::WINDOW_FUNCTIONS;
use crate::algebra::{
    Column, ColumnId, ColumnSet, Comparison, Expr, Kind, Op, Operator, Query, Relation, SortKey, Type,
};
use crate::catalog::{Catalog, Statistics};
use crate::error::{Refusal, Result, refusal, unsupported};
use crate::parse::{Notes, Parsed, visible_name};

/// With every view, `WITH` query and correlated subquery written out.
pub const MOST_OPERATORS: usize = 5_000;
/// A selected expression with more operations is computed once, and not wherever its name is used.
const MOST_INLINED: usize = 24;

struct Binder<'a> {
    catalog: &'a Catalog,
    notes: &'a Notes,
    columns: Vec<Column>,
    /// The columns that may be null in what has been bound so far.
    nullable: ColumnSet,
    /// The columns that take the first name that they are selected by.
    unnamed: ColumnSet,
    scalars: Vec<Relation>,
    parameters: BTreeMap<String, Type>,
    /// What names mean, from the outermost query to the current operator.
    scopes: Vec<(DFSchemaRef, Vec<Expr>)>,
    operators: usize,
}

/// What a plan gives.
struct Rows {
    relation: Relation,
    /// One for each field of the plan's schema.
    values: Vec<Expr>,
    /// An `ORDER BY` that has yet to be carried out. Most operators drop it.
    order: Vec<SortKey>,
}

impl Rows {
    fn new(relation: Relation, values: Vec<Expr>) -> Self {
        Self { relation, values, order: Vec::new() }
    }
}

pub fn too_many_operators() -> Refusal {
    refusal!("the query's plan has too many operators: the limit is {MOST_OPERATORS}")
}

pub fn bind(Parsed { plan, notes }: &Parsed, catalog: &Catalog) -> Result<Query> {
    let mut binder = Binder {
        catalog,
        notes,
        columns: Vec::new(),
        nullable: ColumnSet::new(),
        unnamed: ColumnSet::new(),
        scalars: Vec::new(),
        parameters: BTreeMap::new(),
        scopes: Vec::new(),
        operators: 0,
    };
    let (relation, outputs) = binder.answer(plan).map_err(|error| error.at(notes.place("")))?;
    if let Some(name) = binder.parameters.keys().find(|&name| name == "answer" || catalog.has(name)) {
        let error = refusal!("`{name}` cannot name both a table and a parameter");
        return Err(error.at(notes.place(&format!("${name}"))));
    }
    let Binder { scalars, columns, parameters, .. } = binder;
    Ok(Query { relation, outputs, scalars, columns, parameters })
}

impl Binder<'_> {
    fn answer(&mut self, plan: &LogicalPlan) -> Result<(Relation, Vec<(String, Expr)>)> {
        let Rows { mut relation, values, order } = self.plan(plan)?;
        if !order.is_empty() {
            relation = relation.then(Operator::Sort { keys: order, from: None, to: None });
        }
        let (mut taken, mut outputs) = (HashSet::new(), Vec::new());
        for (field, value) in plan.schema().fields().iter().zip(values) {
            outputs.push((crate::write::unique(visible_name(field.name()), &mut taken), self.storable(value)?));
        }
        if outputs.is_empty() { Err(unsupported("a query that selects nothing")) } else { Ok((relation, outputs)) }
    }

    fn plan(&mut self, plan: &LogicalPlan) -> Result<Rows> {
        self.spend(1)?;
        Ok(match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan.table_name.table())?,
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row => Rows::new(Relation::default(), Vec::new()),
            LogicalPlan::SubqueryAlias(alias) => self.plan(&alias.input)?,
            LogicalPlan::Subquery(lateral) => self.plan(&lateral.subquery)?,
            LogicalPlan::Values(values) => {
                let row = |row: &Vec<df::Expr>| self.exprs(row, &mut Source::default());
                let rows = values.values.iter().map(row).collect::<Result<_>>()?;
                let (columns, rows) = self.stacked(plan, rows)?;
                let values = self.references(&columns);
                Rows::new(Relation { operator: Operator::Values { columns, rows }, inputs: Vec::new() }, values)
            }
            LogicalPlan::Projection(projection) => self.over(&projection.input, |binder, source, order| {
                Ok(Rows { order, ..binder.project(&projection.expr, &projection.schema, source)? })
            })?,
            LogicalPlan::Filter(filter) => self.over(&filter.input, |binder, source, order| {
                Ok(Rows { relation: binder.filter(&filter.predicate, source)?, values: binder.current(), order })
            })?,
            LogicalPlan::Sort(sort) => self.sort(sort)?,
            LogicalPlan::Limit(limit) => self.limit(limit)?,
            LogicalPlan::Aggregate(group) => {
                self.over(&group.input, |binder, source, _| binder.aggregate(group, source))?
            }
            LogicalPlan::Window(window) => {
                self.over(&window.input, |binder, source, _| binder.windows(window, source))?
            }
            LogicalPlan::Distinct(df::Distinct::All(input)) => {
                let rows = self.plan(input)?;
                self.distinct(rows)?
            }
            LogicalPlan::Distinct(df::Distinct::On(on)) => {
                self.over(&on.input, |binder, source, _| binder.distinct_on(on, source))?
            }
            LogicalPlan::Join(join) => self.join(join)?,
            LogicalPlan::Union(union) => {
                let inputs = union.inputs.iter().map(|input| self.plan(input)).collect::<Result<Vec<_>>>()?;
                let (inputs, rows) = inputs.into_iter().map(|input| (input.relation, input.values)).unzip();
                let (columns, rows) = self.stacked(plan, rows)?;
                let values = self.references(&columns);
                Rows::new(Relation { operator: Operator::Union { columns, rows }, inputs }, values)
            }
            other => return Err(unsupported(format!("`{}`", other.display()))),
        })
    }

    fn spend(&mut self, operators: usize) -> Result<()> {
        self.operators += operators;
        if self.operators > MOST_OPERATORS { Err(too_many_operators()) } else { Ok(()) }
    }

    fn copy(&mut self, relation: &Relation) -> Result<Relation> {
        self.spend(relation.size()).map(|()| relation.clone())
    }

    /// Binds an operator whose expressions name the columns of `input`.
    fn over(
        &mut self,
        input: &LogicalPlan,
        operator: impl FnOnce(&mut Self, Source, Vec<SortKey>) -> Result<Rows>,
    ) -> Result<Rows> {
        let Rows { relation, values, order } = self.plan(input)?;
        self.within(input.schema(), values, |binder| operator(binder, Source::new([relation]), order))
    }

    fn within<T>(&mut self, schema: &DFSchemaRef, values: Vec<Expr>, bind: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push((schema.clone(), values));
        let result = bind(self);
        self.scopes.pop();
        result
    }

    /// The values of the current operator's input.
    fn current(&self) -> Vec<Expr> {
        self.scopes.last().map(|(_, values)| values.clone()).unwrap_or_default()
    }

    fn new_column(&mut self, name: &str, ty: Type, is_nullable: bool) -> ColumnId {
        let column = ColumnId(self.columns.len());
        self.columns.push(Column { name: name.to_owned(), ty, statistics: Statistics::default() });
        self.nullable.extend(is_nullable.then_some(column));
        column
    }

    /// A new column that will hold a value. It is named as the value's own column, if that is one.
    fn column_for(&mut self, name: &str, value: &Expr) -> ColumnId {
        let column = self.new_column(name, value.ty, self.may_be_null(value));
        match value.as_column() {
            Some(original) => self.columns[column.0] = self.columns[original.0].clone(),
            None => drop(self.unnamed.insert(column)),
        }
        column
    }

    fn reference(&self, column: ColumnId) -> Expr {
        Expr { ty: self.columns[column.0].ty, kind: Kind::Column(column) }
    }

    fn references(&self, columns: &[ColumnId]) -> Vec<Expr> {
        columns.iter().map(|&column| self.reference(column)).collect()
    }

    fn may_be_null(&self, value: &Expr) -> bool {
        match &value.kind {
            Kind::Null | Kind::Scalar(..) => true,
            Kind::Column(column) => self.nullable.contains(column),
            _ => value.operands().iter().any(|operand| self.may_be_null(operand)),
        }
    }

    /// Has the relation compute those of the values that are `wanted`, which then become its columns.
    fn compute(&mut self, relation: Relation, values: &mut [Expr], wanted: impl Fn(&Expr) -> bool) -> Result<Relation> {
        let mut computed = Vec::new();
        for value in values.iter_mut().filter(|value| wanted(value) && value.kind != Kind::Null) {
            *value = self.storable(value.clone())?;
            let column = self.column_for("value", value);
            computed.push((column, mem::replace(value, self.reference(column))));
        }
        Ok(relation.map(computed))
    }

    fn scan(&mut self, name: &str) -> Result<Rows> {
        let (table, mut columns) = (self.catalog.table(name)?, Vec::new());
        for column in &table.columns {
            let id = self.new_column(&column.name, column.ty, column.is_nullable);
            self.columns[id.0].statistics = column.statistics;
            columns.push(id);
        }
        let values = self.references(&columns);
        Ok(Rows::new(Relation { operator: Operator::Scan { table, columns }, inputs: Vec::new() }, values))
    }

    fn project(&mut self, exprs: &[df::Expr], schema: &DFSchemaRef, mut source: Source) -> Result<Rows> {
        let mut values = self.exprs(exprs, &mut source)?;
        let is_large = |value: &Expr| value.size() > MOST_INLINED && value.ty != Type::Interval;
        let relation = self.compute(source.finish(), &mut values, is_large)?;
        for (field, value) in schema.fields().iter().zip(&values) {
            if let Some(column) = value.as_column().filter(|column| self.unnamed.remove(column)) {
                self.columns[column.0].name = visible_name(field.name()).to_owned();
            }
        }
        Ok(Rows::new(relation, values))
    }

    /// Gives each column of some rows one type.
    fn stacked(&mut self, plan: &LogicalPlan, rows: Vec<Vec<Expr>>) -> Result<(Vec<ColumnId>, Vec<Vec<Expr>>)> {
        let (mut columns, mut converted) = (Vec::new(), vec![Vec::new(); rows.len()]);
        for (at, field) in plan.schema().fields().iter().enumerate() {
            let values = self.common(rows.iter().map(|row| row[at].clone()).collect(), "a column of several rows")?;
            let values = values.into_iter().map(|value| self.storable(value)).collect::<Result<Vec<_>>>()?;
            let is_nullable = values.iter().any(|value| self.may_be_null(value));
            columns.push(self.new_column(visible_name(field.name()), values[0].ty, is_nullable));
            converted.iter_mut().zip(values).for_each(|(row, value)| row.push(value));
        }
        Ok((columns, converted))
    }

    /// A subquery in a key may name columns that are not selected, so those stay in scope.
    fn sort(&mut self, sort: &df::Sort) -> Result<Rows> {
        let sorted = |binder: &mut Self, mut source: Source| {
            let order = binder.sort_keys(&sort.expr, &mut source)?;
            Ok(Rows { relation: source.finish(), values: binder.current(), order })
        };
        let LogicalPlan::Projection(selected) = &*sort.input else {
            return self.over(&sort.input, |binder, source, _| sorted(binder, source));
        };
        self.over(&selected.input, |binder, source, _| {
            let Rows { relation, values, .. } = binder.project(&selected.expr, &selected.schema, source)?;
            binder.within(&selected.schema, values, |binder| sorted(binder, Source::new([relation])))
        })
    }

    fn sort_keys(&mut self, keys: &[df::SortExpr], source: &mut Source) -> Result<Vec<SortKey>> {
        let key = |key: &df::SortExpr| {
            let value = self.expr(&key.expr, source)?;
            Ok(SortKey { value: self.orderable(value)?, descends: !key.asc, nulls_first: key.nulls_first })
        };
        keys.iter().map(key).collect()
    }

    fn limit(&mut self, limit: &df::Limit) -> Result<Rows> {
        let Rows { relation, values, order } = self.plan(&limit.input)?;
        let mut count = |count: &Option<Box<df::Expr>>| {
            let Some(count) = count else { return Ok(None) };
            let count = self.expr(count, &mut Source::default())?;
            let count = self.integer(count, "`LIMIT` or `OFFSET`")?;
            let (is_valid, message) =
                (count.clone().compare(Comparison::Ge, Expr::bigint(0)), "`LIMIT` and `OFFSET` cannot be negative");
            match count.kind {
                Kind::Null => Ok(None),
                Kind::Exact(0..) => Ok(Some(count)),
                Kind::Exact(_) => Err(refusal!("{message}")),
                _ if self.may_be_null(&count) || !count.columns().is_empty() => {
                    Err(unsupported("a `LIMIT` or `OFFSET` that depends on a table"))
                }
                _ => Ok(Some(count.require(is_valid, message))),
            }
        };
        let (from, count) = (count(&limit.skip)?, count(&limit.fetch)?);
        let to = match (&from, count) {
            (Some(from), Some(count)) => Some(match (from.as_exact(), count.as_exact()) {
                (Some(from), Some(count)) => Expr::bigint((from + count).min(i64::MAX.into()) as i64),
                _ => Expr::call(Op::Builtin("checked_add"), Type::BIGINT, [from.clone(), count]),
            }),
            (_, count) => count,
        };
        // The rows are now in order, but a later `Join` for a subquery need not keep that.
        let sorted = relation.then(Operator::Sort { keys: order.clone(), from, to });
        Ok(Rows { relation: sorted, values, order })
    }

    fn distinct(&mut self, Rows { relation, values, .. }: Rows) -> Result<Rows> {
        let (mut keys, mut columns) = (Vec::new(), HashMap::new());
        let mut key = |value: Expr| {
            let value = self.storable(value)?;
            Ok(*columns.entry(value).or_insert_with_key(|value| {
                keys.push((self.column_for("key", value), value.clone()));
                keys[keys.len() - 1].0
            }))
        };
        let columns = values.into_iter().map(&mut key).collect::<Result<Vec<_>>>()?;
        Ok(Rows::new(relation.then(Operator::Group { keys, aggregates: Vec::new() }), self.references(&columns)))
    }

    fn distinct_on(&mut self, on: &df::DistinctOn, mut source: Source) -> Result<Rows> {
        let partition = self.exprs(&on.on_expr, &mut source)?;
        let order = self.sort_keys(on.sort_expr.as_deref().unwrap_or_default(), &mut source)?;
        let Rows { relation, values, .. } = self.project(&on.select_expr, &on.schema, source)?;
        let (relation, number) = self.numbered(relation, partition, order.clone())?;
        Ok(Rows { relation: relation.filter([number.compare(Comparison::Eq, Expr::bigint(1))]), values, order })
    }
}
