//! What the names in one `SELECT` mean.

use std::collections::HashMap;

use datafusion_sql::sqlparser::ast::{Expr, Ident, Query};
use itertools::Itertools;

use super::{normalised, span};
use crate::error::{Refusal, Result, refusal};

#[derive(Clone)]
pub struct Column {
    pub name: String,
    /// A table's `Price` may be written without quotes.
    pub takes_any_case: bool,
    /// What stands for it in the resolved query.
    pub value: Expr,
}

impl Column {
    pub fn named(name: String, value: Expr) -> Self {
        Self { name, takes_any_case: false, value }
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.takes_any_case && self.name.to_ascii_lowercase() == name
    }
}

/// The tables of a `FROM`, or some of them.
#[derive(Clone, Default)]
pub struct Scope {
    pub tables: Vec<(String, Vec<Column>)>,
    /// What `*` gives. A key of `USING` is here once.
    pub columns: Vec<Column>,
    /// Each subquery as it was written, and resolved. The planner matches expressions by equality, so equal ones must
    /// stay so.
    pub subqueries: HashMap<Query, Query>,
}

impl Scope {
    pub fn of_table(name: Option<&Ident>, columns: Vec<Column>) -> Self {
        let tables = Vec::from_iter(name.map(|name| (normalised(name), columns.clone())));
        Self { tables, columns, ..Self::default() }
    }

    pub fn extend(&mut self, other: Self) -> Result<()> {
        if let Some((name, _)) = other.tables.iter().find(|(name, _)| self.table(name).is_some()) {
            return Err(refusal!("`{name}` names two tables of one `FROM`: give one an alias"));
        }
        self.tables.extend(other.tables);
        self.columns.extend(other.columns);
        Ok(())
    }

    pub fn table(&self, name: &str) -> Option<&[Column]> {
        self.tables.iter().find(|(own, _)| own == name).map(|(_, columns)| &**columns)
    }
}

/// The place of the column that has a name. Several may have it only if they are the same.
pub fn position(columns: &[Column], name: &Ident) -> Result<Option<usize>> {
    let written = normalised(name);
    let mut found = columns.iter().enumerate().filter(|(_, column)| column.answers_to(&written));
    let Some((first, column)) = found.next() else { return Ok(None) };
    match found.all(|(_, other)| other.value == column.value) {
        true => Ok(Some(first)),
        false => Err(refusal!("`{}` is ambiguous: several columns have that name", name.value).at(span(name.span))),
    }
}

pub fn no_column<'a>(name: &Ident, columns: impl IntoIterator<Item = &'a Column>) -> Refusal {
    let distance = |column: &&Column| strsim::osa_distance(&column.name.to_lowercase(), &name.value.to_lowercase());
    let nearest = columns.into_iter().sorted_by_cached_key(distance).map(|column| format!("`{}`", column.name));
    let help = Some(nearest.unique().take(3).join(", ")).filter(|names| !names.is_empty());
    let help = help.map(|names| format!("; the nearest here: {names}")).unwrap_or_default();
    refusal!("there is no column `{}`{help}", name.value).at(span(name.span))
}
