//! Resolves the names in a `FROM`. `USING` and `NATURAL` become `ON`.

use std::mem;

use datafusion_sql::sqlparser::ast::{
    BinaryOperator, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Spanned, TableAlias, TableFactor,
    TableWithJoins, Value,
};

use super::names::Resolver;
use super::rewrite::call;
use super::scope::{Column, Scope, no_column, position};
use super::{normalised, only_part, span};
use crate::error::{Result, refusal, unsupported};

impl Resolver<'_> {
    pub fn from(&mut self, items: &mut [TableWithJoins]) -> Result<Scope> {
        let mut scope = Scope::default();
        for item in items {
            let own = self.joins(item, &scope)?;
            scope.extend(own).map_err(|error| error.at(span(item.span())))?;
        }
        Ok(scope)
    }

    /// A `LATERAL` subquery sees what comes `before` it.
    fn joins(&mut self, item: &mut TableWithJoins, before: &Scope) -> Result<Scope> {
        let mut scope = self.factor(&mut item.relation, &[before])?;
        for join in &mut item.joins {
            let (mut right, place) = (self.factor(&mut join.relation, &[before, &scope])?, span(join.relation.span()));
            use JoinOperator::*;
            let (constraint, merge): (_, fn(Expr, Expr) -> Expr) = match &mut join.join_operator {
                Join(own) | Inner(own) | CrossJoin(own) | Left(own) | LeftOuter(own) => (own, |left, _| left),
                Right(own) | RightOuter(own) => (own, |_, right| right),
                FullOuter(own) => (own, |left, right| call("coalesce", [left, right])),
                _ => return Err(unsupported("this kind of join").at(place)),
            };
            let names = match constraint {
                JoinConstraint::Using(names) => {
                    Some(names.iter().map(|name| only_part(name).cloned()).collect::<Result<_>>()?)
                }
                JoinConstraint::Natural => Some(shared_names(&scope.columns, &right.columns)),
                JoinConstraint::On(_) | JoinConstraint::None => None,
            };
            let keys = names.map(|names| take_keys(&names, &mut scope.columns, &mut right.columns)).transpose()?;
            scope.extend(right).map_err(|error| error.at(place))?;
            let Some(keys) = keys else {
                self.within(&mut scope, |this| this.expressions(constraint, &[]))?;
                continue;
            };
            // A key may be made of a column of every table so far.
            self.spend(keys.len() * scope.tables.len())?;
            let binary = |op, left: Expr, right: Expr| Expr::BinaryOp { left: left.into(), op, right: right.into() };
            let tests =
                keys.iter().map(|[left, right]| binary(BinaryOperator::Eq, left.value.clone(), right.value.clone()));
            let all = tests.reduce(|a, b| binary(BinaryOperator::And, a, b));
            *constraint = JoinConstraint::On(all.unwrap_or(Expr::value(Value::Boolean(true))));
            let merged = keys.into_iter().map(|[left, right]| Column { value: merge(left.value, right.value), ..left });
            scope.columns.splice(..0, merged);
        }
        Ok(scope)
    }

    fn factor(&mut self, factor: &mut TableFactor, before: &[&Scope]) -> Result<Scope> {
        let all_before = || {
            let mut all = Scope::default();
            before.iter().try_for_each(|&scope| all.extend(scope.clone())).map(|()| all)
        };
        let (mut columns, own_name, alias) = match factor {
            TableFactor::Table { name, alias, args: None, sample: None, .. } => {
                let own = only_part(name)?.clone();
                (self.named_table(&own, name)?, Some(own), alias)
            }
            TableFactor::Derived { lateral, subquery, alias, sample: None } => {
                let mut seen = if *lateral { all_before()? } else { Scope::default() };
                (self.within(&mut seen, |this| this.query(subquery))?, None, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return self.joins(table_with_joins, &all_before()?);
            }
            _ => return Err(unsupported(format!("`{factor}` as a table")).at(span(factor.span()))),
        };
        self.spend(columns.len())?;
        alias.iter_mut().try_for_each(|alias| rename(&mut columns, alias))?;
        let name = alias.take().map(|alias| alias.name).or(own_name);
        let mut new = self.unique(name.as_ref().map_or("subquery", |name| &name.value));
        new.span = name.as_ref().map_or(new.span, |name| name.span);
        for column in &mut columns {
            let Expr::Identifier(own) = &column.value else { unreachable!("a table's columns are names") };
            column.value = Expr::CompoundIdentifier(vec![new.clone(), own.clone()]);
        }
        *alias = Some(TableAlias { explicit: true, name: new, columns: Vec::new(), at: None });
        Ok(Scope::of_table(name.as_ref(), columns))
    }

    /// The columns of a `WITH` query, whose new name goes in `place`, or else of a table.
    fn named_table(&mut self, name: &Ident, place: &mut ObjectName) -> Result<Vec<Column>> {
        if let Some((_, new, columns)) = self.views.iter().rfind(|(own, ..)| *own == normalised(name)) {
            *place = vec![Ident { span: name.span, ..new.clone() }].into();
            return Ok(columns.clone());
        }
        let table = self.catalog.table(&normalised(name)).map_err(|error| error.at(span(name.span)))?;
        let names = || table.columns.iter().map(|column| &column.name);
        let column = |name: &String| Column {
            takes_any_case: names().all(|other| other == name || !other.eq_ignore_ascii_case(name)),
            ..Column::named(name.clone(), Expr::Identifier(Ident::with_quote('"', name)))
        };
        Ok(names().map(column).collect())
    }
}

/// Gives the first columns the names that an alias lists, and takes those out of it.
pub fn rename(columns: &mut [Column], alias: &mut TableAlias) -> Result<()> {
    let names = mem::take(&mut alias.columns);
    if names.len() > columns.len() {
        let error = refusal!("`{}` has {} column(s), but {} names", alias.name.value, columns.len(), names.len());
        return Err(error.at(span(alias.name.span)));
    }
    for (column, new) in columns.iter_mut().zip(names) {
        (column.name, column.takes_any_case) = (normalised(&new.name), false);
    }
    Ok(())
}

/// The keys of a `NATURAL` join.
fn shared_names(left: &[Column], right: &[Column]) -> Vec<Ident> {
    let shared = |column: &Column| {
        let mut spellings = [column.name.clone(), column.name.to_ascii_lowercase()].into_iter();
        spellings.find(|name| column.answers_to(name) && right.iter().any(|other| other.answers_to(name)))
    };
    left.iter().filter_map(shared).map(|name| Ident::with_quote('"', name)).collect()
}

fn take_keys(names: &[Ident], left: &mut Vec<Column>, right: &mut Vec<Column>) -> Result<Vec<[Column; 2]>> {
    let take = |columns: &mut Vec<Column>, name| {
        let found = position(columns, name)?.ok_or_else(|| no_column(name, &*columns))?;
        Ok(columns.remove(found))
    };
    names.iter().map(|name| Ok([take(left, name)?, take(right, name)?])).collect()
}
