//! Resolves a query's names by PostgreSQL's rules, from which DataFusion's differ. Every table and every selected column
//! gets a name that no other has, and every reference names those, so the planner has no choice left to make.
//!
//! This file has queries and expressions, and `from` has tables and joins.

use std::mem;
use std::ops::ControlFlow;

use datafusion_sql::sqlparser::ast::{
    Distinct, Expr, GroupByExpr, Ident, OrderBy, OrderByExpr, OrderByKind, Query, Select, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, SetQuantifier, Spanned, Value, VisitMut, VisitorMut,
};

use super::rewrite::call;
use super::scope::{Column, Scope, no_column, position};
use super::{SEPARATOR, flow, normalised, only_part, span};
use crate::catalog::Catalog;
use crate::error::{Refusal, Result, refusal, unsupported};

/// In all of a query, with each `*` written out.
const MOST_COLUMNS: usize = 200_000;

pub struct Resolver<'a> {
    pub catalog: &'a Catalog,
    /// From the outermost query to the current one.
    pub scopes: Vec<Scope>,
    /// The `WITH` queries in reach: each one's name, its new name and its columns.
    pub views: Vec<(String, Ident, Vec<Column>)>,
    names: usize,
    columns: usize,
}

pub fn resolve(query: &mut Query, catalog: &Catalog) -> Result<()> {
    Resolver { catalog, scopes: Vec::new(), views: Vec::new(), names: 0, columns: 0 }.query(query).map(drop)
}

impl Resolver<'_> {
    pub fn unique(&mut self, name: &str) -> Ident {
        self.names += 1;
        Ident::with_quote('"', format!("{name}{SEPARATOR}{}", self.names))
    }

    pub fn spend(&mut self, columns: usize) -> Result<()> {
        self.columns += columns;
        match self.columns {
            ..=MOST_COLUMNS => Ok(()),
            _ => Err(refusal!("the query's tables have too many columns in all: the limit is {MOST_COLUMNS}")),
        }
    }

    pub fn within<T>(&mut self, scope: &mut Scope, resolve: impl FnOnce(&mut Self) -> T) -> T {
        self.scopes.push(mem::take(scope));
        let result = resolve(self);
        *scope = self.scopes.pop().expect("it was just pushed");
        result
    }

    /// Gives its columns, whose values are their new names.
    pub fn query(&mut self, query: &mut Query) -> Result<Vec<Column>> {
        let outer_views = self.views.len();
        if let Some(with) = query.with.as_ref().filter(|with| with.recursive) {
            return Err(unsupported("`WITH RECURSIVE`").at(span(with.with_token.0.span)));
        }
        for view in query.with.iter_mut().flat_map(|with| &mut with.cte_tables) {
            let (mut columns, name) = (self.query(&mut view.query)?, normalised(&view.alias.name));
            if self.views[outer_views..].iter().any(|(own, ..)| *own == name) {
                return Err(refusal!("`{name}` is defined twice").at(span(view.alias.name.span)));
            }
            super::from::rename(&mut columns, &mut view.alias)?;
            view.alias.name = self.unique(&name);
            self.views.push((name, view.alias.name.clone(), columns));
        }
        let keys = match &mut query.order_by {
            Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) => &mut keys[..],
            _ => &mut [],
        };
        let columns = self.body(&mut query.body, keys)?;
        self.within(&mut Scope::default(), |this| this.expressions(&mut query.limit_clause, &[]))?;
        self.views.truncate(outer_views);
        Ok(columns)
    }

    fn body(&mut self, body: &mut SetExpr, keys: &mut [OrderByExpr]) -> Result<Vec<Column>> {
        let columns = match body {
            SetExpr::Select(select) => {
                let mut scope = self.from(&mut select.from)?;
                return self.within(&mut scope, |this| this.select(select, keys));
            }
            SetExpr::Query(query) => self.query(query)?,
            SetExpr::SetOperation {
                left,
                right,
                set_quantifier: SetQuantifier::None | SetQuantifier::All | SetQuantifier::Distinct,
                ..
            } => {
                let columns = self.body(left, &mut [])?;
                self.body(right, &mut []).map(|_| columns)?
            }
            SetExpr::Values(values) => {
                self.within(&mut Scope::default(), |this| this.expressions(values, &[]))?;
                let names = (1..=values.rows.first().map_or(0, |row| row.len())).map(|at| format!("column{at}"));
                names.map(|name| Column::named(name.clone(), Expr::Identifier(Ident::new(name)))).collect()
            }
            other => return Err(unsupported(format!("`{:.60}`", other.to_string())).at(span(other.span()))),
        };
        self.within(&mut Scope::of_table(None, columns.clone()), |this| {
            keys.iter_mut().try_for_each(|key| this.expressions(key, &[]))
        })?;
        Ok(columns)
    }

    fn select(&mut self, select: &mut Select, keys: &mut [OrderByExpr]) -> Result<Vec<Column>> {
        let mut selected = Vec::new();
        for item in mem::take(&mut select.projection) {
            let columns = self.item(item)?;
            self.spend(columns.len())?;
            selected.extend(columns);
        }
        let mut outputs = selected.clone();
        for output in &mut outputs {
            let alias = self.unique(&output.name);
            let expr = mem::replace(&mut output.value, Expr::Identifier(alias.clone()));
            select.projection.push(SelectItem::ExprWithAlias { expr, alias });
        }
        self.expressions(&mut select.selection, &[])?;
        self.expressions(&mut select.named_window, &[])?;
        self.expressions(&mut select.having, &selected)?;
        self.expressions(&mut select.qualify, &selected)?;
        if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
            keys.iter_mut().try_for_each(|key| self.group_key(key, &selected, &outputs))?;
        }
        if let Some(Distinct::On(on)) = &mut select.distinct {
            // The planner holds these to the first keys of the `ORDER BY`, in terms of the input.
            for key in on.iter_mut().chain(keys.iter_mut().map(|key| &mut key.expr)) {
                self.sort_key(key, &selected, &selected)?;
            }
            return Ok(outputs);
        }
        keys.iter_mut().try_for_each(|key| self.sort_key(&mut key.expr, &selected, &outputs))?;
        Ok(outputs)
    }

    fn innermost(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("every expression has a scope")
    }

    fn item(&mut self, item: SelectItem) -> Result<Vec<Column>> {
        let (mut value, alias) = match item {
            SelectItem::UnnamedExpr(expr) => (expr, None),
            SelectItem::ExprWithAlias { expr, alias } => (expr, Some(alias)),
            SelectItem::Wildcard(options) if options.to_string().is_empty() => {
                return Ok(self.innermost().columns.clone());
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options)
                if options.to_string().is_empty() =>
            {
                return self.table(only_part(&table)?).map(<[_]>::to_vec);
            }
            other => return Err(unsupported(format!("`{other}`")).at(span(other.span()))),
        };
        if alias.is_none()
            && let Some(own) = self.column(&value, &[])?
        {
            return Ok(vec![own]);
        }
        let name = alias.map_or_else(|| default_name(&value), |alias| normalised(&alias));
        self.expressions(&mut value, &[])?;
        // Where a key names a selected number, the planner would take that for the number of a column.
        let value = if is_number(&value) { call("+", [value]) } else { value };
        Ok(vec![Column::named(name, value)])
    }

    /// A bare name is first that of the input's column, and then that of a selected one.
    fn group_key(&mut self, key: &mut Expr, selected: &[Column], outputs: &[Column]) -> Result<()> {
        match key {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                sets.iter_mut().flatten().try_for_each(|key| self.group_key(key, selected, outputs))
            }
            Expr::Identifier(name) if position(&self.innermost().columns, name)?.is_some() => {
                self.expressions(key, &[])
            }
            _ => self.sort_key(key, selected, outputs),
        }
    }

    /// A key that is a selected column, by its name, its number or its expression, becomes that one of `results`.
    fn sort_key(&mut self, key: &mut Expr, selected: &[Column], results: &[Column]) -> Result<()> {
        let mut found = match key {
            Expr::Identifier(name) => position(selected, name)?,
            Expr::Value(literal) if let Value::Number(number, _) = &literal.value => {
                let place = number.parse().ok().filter(|place| (1..=selected.len()).contains(place));
                let place: usize =
                    place.ok_or_else(|| refusal!("there is no column {number}").at(span(literal.span)))?;
                Some(place - 1)
            }
            _ => None,
        };
        if found.is_none() {
            self.expressions(key, selected)?;
            found = selected.iter().position(|column| column.value == *key);
        }
        found.into_iter().for_each(|found| *key = results[found].value.clone());
        Ok(())
    }

    /// Resolves all the expressions in a clause. A name that no table has may be one of the `aliases`.
    pub fn expressions(&mut self, clause: &mut impl VisitMut, aliases: &[Column]) -> Result<()> {
        clause.visit(&mut Walk { resolver: self, aliases, queries: 0 }).break_value().map_or(Ok(()), Err)
    }

    fn table(&self, name: &Ident) -> Result<&[Column]> {
        let found = self.scopes.iter().rev().find_map(|scope| scope.table(&normalised(name)));
        found.ok_or_else(|| refusal!("no table here is called `{}`", name.value).at(span(name.span)))
    }

    /// The column that an expression names, if it is a name.
    fn column(&self, expr: &Expr, aliases: &[Column]) -> Result<Option<Column>> {
        let (name, choices) = match expr {
            Expr::Identifier(name) => {
                let scopes = self.scopes.iter().map(|scope| &*scope.columns).rev();
                (name, Vec::from_iter(scopes.chain([aliases])))
            }
            Expr::CompoundIdentifier(parts) if let [table, name] = &parts[..] => (name, vec![self.table(table)?]),
            Expr::CompoundIdentifier(_) => return Err(unsupported(format!("the name `{expr}`")).at(span(expr.span()))),
            _ => return Ok(None),
        };
        for &columns in &choices {
            let Some(mut column) = position(columns, name)?.map(|found| columns[found].clone()) else { continue };
            if let Expr::CompoundIdentifier(parts) = &mut column.value {
                parts.iter_mut().for_each(|part| part.span = expr.span());
            }
            return Ok(Some(column));
        }
        Err(no_column(name, choices.into_iter().flatten()))
    }

    fn subquery(&mut self, query: &mut Query) -> Result<()> {
        if let Some(resolved) = self.innermost().subqueries.get(query) {
            *query = resolved.clone();
            return Ok(());
        }
        let written = query.clone();
        self.query(query)?;
        self.innermost().subqueries.insert(written, query.clone());
        Ok(())
    }
}

struct Walk<'a, 'c> {
    resolver: &'a mut Resolver<'c>,
    aliases: &'a [Column],
    /// How many subqueries it is within. Those are resolved as they are entered.
    queries: usize,
}

impl VisitorMut for Walk<'_, '_> {
    type Break = Refusal;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Refusal> {
        self.queries += 1;
        flow(if self.queries == 1 { self.resolver.subquery(query) } else { Ok(()) })
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<Refusal> {
        self.queries -= 1;
        flow(Ok(()))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Refusal> {
        let column = if self.queries == 0 { self.resolver.column(expr, self.aliases) } else { Ok(None) };
        flow(column.map(|column| column.into_iter().for_each(|column| *expr = column.value)))
    }
}

fn is_number(expr: &Expr) -> bool {
    match expr {
        Expr::Value(literal) => matches!(literal.value, Value::Number(..)),
        Expr::Nested(expr) | Expr::UnaryOp { expr, .. } => is_number(expr),
        _ => false,
    }
}

/// PostgreSQL's name for a column that the query does not name, with `column` for its `?column?`.
fn default_name(expr: &Expr) -> String {
    match expr {
        Expr::Identifier(name) => normalised(name),
        Expr::CompoundIdentifier(parts) if let Some(name) = parts.last() => normalised(name),
        Expr::Function(function) => function.name.to_string().to_lowercase(),
        Expr::Nested(expr) | Expr::Cast { expr, .. } => default_name(expr),
        _ => "column".to_owned(),
    }
}
