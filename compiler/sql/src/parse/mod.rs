//! From a script's text to DataFusion's plan of its query.

mod depth;
mod from;
mod names;
mod planner;
mod rewrite;
mod scope;
mod types;

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion_common::{Location, Span};
use datafusion_expr::LogicalPlan;
use datafusion_sql::sqlparser::ast::helpers::attached_token::AttachedToken;
use datafusion_sql::sqlparser::ast::{
    ColumnDef, ColumnOption, CreateTable, CreateView, Cte, Ident, ObjectName, ObjectType, Query, Spanned, Statement,
    TableAlias, TableAliasColumnDef, With,
};
use datafusion_sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion_sql::sqlparser::parser::Parser;
use datafusion_sql::sqlparser::tokenizer::{self, Token, TokenWithSpan, Tokenizer};

pub use self::types::DeclaredType;
use crate::catalog::{Catalog, TableColumn};
use crate::error::{Refusal, Result, refusal, unsupported};

/// The depth of an expression is at most its tokens, so this also bounds the stack.
const MOST_TOKENS: usize = 100_000;
const MOST_NESTING: usize = 200;

/// Parts a name from the number that makes it unique.
const SEPARATOR: char = '\u{1}';

/// A name without what was added to make it unique.
pub fn visible_name(name: &str) -> &str {
    name.rsplit_once(SEPARATOR).map_or(name, |(name, _)| name)
}

pub struct Parsed {
    pub plan: LogicalPlan,
    pub notes: Notes,
}

/// What the text says and the plan does not.
#[derive(Default)]
pub struct Notes {
    /// Where each word, parameter and string first occurs in the query. Words are in lower case.
    pub places: HashMap<String, Span>,
    /// The types of the casts. A cast names one by its index.
    pub types: Vec<DeclaredType>,
}

pub fn parse(text: &str, catalog: &Catalog) -> Result<Parsed> {
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| syntax_error(&error.to_string(), None))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    if tokens.len() > MOST_TOKENS {
        return Err(refusal!("the query has too many words and signs: the limit is {MOST_TOKENS}"));
    }
    let (mut views, mut found) = (Vec::new(), None);
    for tokens in tokens.split(|token| token.token == Token::SemiColon).filter(|tokens| !tokens.is_empty()) {
        let [first, last] = [0, tokens.len() - 1].map(|at| span(tokens[at].span));
        let mut parser = Parser::new(&PostgreSqlDialect {})
            .with_recursion_limit(MOST_NESTING)
            .with_tokens_with_locations(tokens.to_vec());
        let statement =
            parser.parse_statement().and_then(|statement| parser.expect_token(&Token::EOF).map(|_| statement));
        match statement.map_err(|error| syntax_error(&error.to_string(), last))? {
            Statement::CreateTable(table) if found.is_none() => {
                declare(&table, catalog).map_err(|error| error.at(first))?
            }
            Statement::CreateView(view) if found.is_none() => {
                views.push(as_cte(view).map_err(|error| error.at(first))?)
            }
            Statement::Query(query) if found.is_none() => found = Some((query, tokens, first)),
            // Neither can change the answer.
            Statement::CreateIndex(_) => {}
            Statement::Drop { object_type: ObjectType::View, .. } if found.is_some() => {}
            _ => {
                return Err(
                    refusal!("a script is any `CREATE TABLE`s and `CREATE VIEW`s, and then one query").at(first)
                );
            }
        }
    }
    let (mut query, own_tokens, first) = found.ok_or_else(|| refusal!("the script has no query"))?;
    add_views(&mut query, views);
    let mut notes = Notes::new(own_tokens.iter().chain(&tokens));
    notes.places.extend(first.map(|first| (String::new(), first)));
    let plan = depth::check(&query)
        .and_then(|()| names::resolve(&mut query, catalog))
        .and_then(|()| rewrite::rewrite(&mut query, &mut notes))
        .and_then(|()| planner::plan(query, catalog, &notes));
    Ok(Parsed { plan: plan.map_err(|error| error.at(first))?, notes })
}

impl Notes {
    fn new<'a>(tokens: impl Iterator<Item = &'a TokenWithSpan>) -> Self {
        let mut notes = Self::default();
        for TokenWithSpan { token, span: place } in tokens {
            let text = match token {
                Token::Word(word) if word.quote_style.is_some() => word.value.clone(),
                Token::Word(word) => word.value.to_lowercase(),
                Token::SingleQuotedString(text) => text.clone(),
                other => other.to_string(),
            };
            if let Some(place) = span(*place) {
                notes.places.entry(text).or_insert(place);
            }
        }
        notes
    }

    pub fn place(&self, text: &str) -> Option<Span> {
        self.places.get(visible_name(text)).copied()
    }
}

fn flow(outcome: Result<()>) -> ControlFlow<Refusal> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn span(span: tokenizer::Span) -> Option<Span> {
    Span::try_from_sqlparser_span(span)
}

/// The parser gives the place only as the end of its message.
fn syntax_error(message: &str, otherwise: Option<Span>) -> Refusal {
    let message = message.trim_start_matches("sql parser error: ");
    let located = message.rsplit_once(" at Line: ").and_then(|(message, place)| {
        let (line, column) = place.split_once(", Column: ")?;
        let start = Location { line: line.parse().ok()?, column: column.parse().ok()? };
        Some((message, Some(Span::new(start, Location { column: start.column + 1, ..start }))))
    });
    let (message, place) = located.unwrap_or((message, otherwise));
    refusal!("this is not valid SQL: {message}").at(place)
}

/// A name as it is meant: in lower case, unless it is quoted.
fn normalised(name: &Ident) -> String {
    if name.quote_style.is_some() { name.value.clone() } else { name.value.to_ascii_lowercase() }
}

fn only_part(name: &ObjectName) -> Result<&Ident> {
    let part = name.0.first().filter(|_| name.0.len() == 1).and_then(|part| part.as_ident());
    part.ok_or_else(|| unsupported(format!("a name with a schema, `{name}`,")).at(span(name.span())))
}

fn declare(table: &CreateTable, catalog: &Catalog) -> Result<()> {
    if table.query.is_some() {
        return Err(unsupported("`CREATE TABLE … AS`"));
    }
    let column = |ColumnDef { name, data_type, options }: &ColumnDef| {
        let declared = DeclaredType::new(data_type).map_err(|error| error.at(span(name.span)))?;
        let is_required = |option: &ColumnOption| matches!(option, ColumnOption::NotNull | ColumnOption::PrimaryKey(_));
        Ok(TableColumn {
            name: normalised(name),
            ty: declared.ty,
            digits: declared.size.map_or(gc_plan::decimal::MOST_DIGITS, |digits| digits as u8),
            is_nullable: !options.iter().any(|option| is_required(&option.option)),
            statistics: Default::default(),
        })
    };
    catalog.declare(normalised(only_part(&table.name)?), table.columns.iter().map(column).collect::<Result<_>>()?)
}

fn as_cte(view: CreateView) -> Result<Cte> {
    let columns = view.columns.into_iter().map(|column| TableAliasColumnDef { name: column.name, data_type: None });
    let alias =
        TableAlias { explicit: false, name: only_part(&view.name)?.clone(), columns: columns.collect(), at: None };
    Ok(Cte { alias, query: view.query, from: None, materialized: None, closing_paren_token: AttachedToken::empty() })
}

fn add_views(query: &mut Query, views: Vec<Cte>) {
    if !views.is_empty() {
        let empty = || With { with_token: AttachedToken::empty(), recursive: false, cte_tables: Vec::new() };
        query.with.get_or_insert_with(empty).cte_tables.splice(..0, views);
    }
}
