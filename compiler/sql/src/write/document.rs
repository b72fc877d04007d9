//! The graph's file: its names, and its layout as RON.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use gc_plan::name;
use itertools::Itertools;

use super::code::field_name;
use super::{helpers, unique};
use crate::algebra::{Operator, Query, Relation, Type};
use crate::catalog::{Table, TableColumn};

const WIDTH: usize = 120;
const INDENT: &str = "    ";
/// The variables of the code that is written. They would hide a parameter of the same name.
const VARIABLES: [&str; 10] = ["r", "l", "i", "j", "from", "to", "low", "high", "total", "at"];
/// A node's name is cut to so many characters.
const LONGEST_NAME: usize = 40;

pub struct Document {
    names: HashSet<String>,
    /// Each table, with the positions of the columns that are read.
    tables: Vec<(Rc<Table>, BTreeSet<usize>)>,
    parameters: BTreeMap<String, Type>,
    /// The name that each helper has here.
    helpers: BTreeMap<&'static str, String>,
    nodes: Vec<(String, String)>,
    /// The name of the node that has each definition.
    known: HashMap<String, String>,
}

impl Document {
    pub fn new(query: &Query) -> Self {
        fn add_tables(relation: &Relation, names: &mut HashSet<String>) {
            if let Operator::Scan { table, .. } = &relation.operator {
                names.insert(table.name.clone());
            }
            relation.inputs.iter().for_each(|input| add_tables(input, names));
        }
        let mut names: HashSet<_> = query.parameters.keys().cloned().chain(["answer".to_owned()]).collect();
        query.scalars.iter().chain([&query.relation]).for_each(|relation| add_tables(relation, &mut names));
        let (tables, helpers, nodes, known) = Default::default();
        Self { names, tables, parameters: query.parameters.clone(), helpers, nodes, known }
    }

    fn new_name(&mut self, wanted: &str) -> String {
        let name = wanted.chars().take(LONGEST_NAME).map(|c| if name::continues_identifier(c) { c } else { '_' });
        unique(&String::from_iter(name).to_lowercase(), &mut self.names)
    }

    pub fn read(&mut self, table: &Rc<Table>, columns: impl Iterator<Item = usize>) {
        match self.tables.iter_mut().find(|(known, _)| known.name == table.name) {
            Some((_, read)) => read.extend(columns),
            None => self.tables.push((table.clone(), columns.collect())),
        }
    }

    /// The name by which code reads a parameter.
    pub fn parameter(&mut self, name: &str) -> String {
        if VARIABLES.contains(&name) {
            self.add(&format!("{name}_value"), format!("Value({})", string(name)))
        } else {
            name.to_owned()
        }
    }

    pub fn helper(&mut self, helper: &'static str) -> String {
        if !self.helpers.contains_key(helper) {
            let name = self.new_name(helper);
            self.helpers.insert(helper, name);
        }
        self.helpers[helper].clone()
    }

    /// Adds a node unless there is an equal one, and gives its name.
    pub fn add(&mut self, name: &str, definition: String) -> String {
        if let Some(known) = self.known.get(&definition) {
            return known.clone();
        }
        let name = self.new_name(name);
        self.push(&name, definition);
        name
    }

    pub fn push(&mut self, name: &str, definition: String) {
        self.known.insert(definition.clone(), name.to_owned());
        self.nodes.push((name.to_owned(), definition));
    }

    pub fn is_last(&self, node: &str) -> bool {
        self.nodes.last().is_some_and(|(name, _)| name == node)
    }

    /// The whole text. The last node is the answer.
    pub fn finish(mut self) -> String {
        "answer".clone_into(&mut self.nodes.last_mut().expect("there is an answer").0);
        let mut inputs = Vec::new();
        for (table, mut read) in std::mem::take(&mut self.tables) {
            // Its rows are counted by a column, and a string would be the slowest to read.
            let any = table.columns.iter().position(|column| column.ty != Type::Str).unwrap_or(0);
            read.extend(read.is_empty().then_some(any));
            let field = |column: &TableColumn| {
                let ty = if let Type::Decimal(scale) = column.ty {
                    format!("decimal({}, {scale})", column.digits)
                } else {
                    column.ty.element().to_string()
                };
                format!("{}: {ty}{}", field_name(&column.name), if column.is_nullable { "?" } else { "" })
            };
            let fields = read.into_iter().map(|at| field(&table.columns[at])).join(", ");
            let rows = self.new_name(&format!("{}_rows", table.name));
            inputs.push((table.name.clone(), string(&format!("{{{fields}}}[{rows}]"))));
        }
        inputs.extend(self.parameters.iter().map(|(name, ty)| (name.clone(), string(&ty.element().to_string()))));
        let functions =
            self.helpers.iter().map(|(helper, name)| (name.clone(), string(helpers::code(helper)))).collect();
        let sections = [("inputs", inputs), ("functions", functions), ("nodes", self.nodes)];
        let section = |(title, entries): (&str, Vec<(String, String)>)| {
            let entries = entries
                .iter()
                .map(|(name, value)| wrapped(&format!("{INDENT}{INDENT}{}: {value},", string(name))))
                .join("\n");
            format!("{INDENT}{title}: {{\n{entries}\n{INDENT}}},\n")
        };
        let sections = sections.into_iter().filter(|(_, entries)| !entries.is_empty()).map(section).join("");
        format!("Graph(\n{sections}{INDENT}outputs: [\"answer\"],\n)\n")
    }
}

/// A RON string.
pub fn string(text: &str) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_control() => format!("\\u{{{:x}}}", u32::from(c)),
        _ => c.to_string(),
    };
    format!("\"{}\"", String::from_iter(text.chars().map(escape)))
}

pub fn node(kind: &str, fields: &[(&str, String)]) -> String {
    format!("{kind}({})", fields.iter().map(|(name, value)| format!("{name}: {value}")).join(", "))
}

/// A RON map, with an entry on each line if there are several.
pub fn entries(entries: &[String]) -> String {
    match entries {
        [] => "{}".to_owned(),
        [only] => format!("{{ {only} }}"),
        _ => format!(
            "{{\n{}{INDENT}{INDENT}}}",
            entries.iter().map(|entry| format!("{INDENT}{INDENT}{INDENT}{entry},\n")).join("")
        ),
    }
}

/// Breaks the lines that are too long at spaces, but never within a literal or a name in backticks. It prefers the
/// spaces between a node's fields, then those between the parts of a record or a condition.
fn wrapped(text: &str) -> String {
    let mut lines = Vec::new();
    for line in text.lines() {
        let indent = format!("{}{INDENT}", &line[..line.len() - line.trim_start().len()]);
        let (mut breaks, mut quote, mut is_code, mut is_escaped, mut depth) = (Vec::new(), None, false, false, 0usize);
        for (at, c) in line.char_indices().skip(indent.len() - INDENT.len()) {
            let (before, after) = line.split_at(at);
            match c {
                '"' if !is_escaped => is_code = !is_code,
                '\'' | '`' if quote.is_none_or(|open| open == c) => quote = quote.xor(Some(c)),
                _ if quote.is_some() => {}
                '(' | '[' | '{' => depth += 1,
                ')' | ']' | '}' => depth = depth.saturating_sub(1),
                ' ' if before.ends_with([',', ';'])
                    || [" && ", " || ", " else "].iter().any(|word| after.starts_with(word)) =>
                {
                    breaks.push((at, depth + usize::from(is_code)))
                }
                _ => {}
            }
            is_escaped = c == '\\' && !is_escaped;
        }
        let (mut start, mut breaks) = (0, &breaks[..]);
        loop {
            let own_indent = if start == 0 { "" } else { &indent };
            let last = start + WIDTH.saturating_sub(own_indent.len());
            let fitting = &breaks[..breaks.partition_point(|&(at, _)| at <= last)];
            let best =
                fitting.iter().enumerate().max_by_key(|&(_, &(at, depth))| (at + WIDTH / 2 > last, usize::MAX - depth));
            let Some(&(end, _)) = breaks.get(best.map_or(0, |(index, _)| index)).filter(|_| line.len() > last) else {
                lines.push(format!("{own_indent}{}", &line[start..]));
                break;
            };
            lines.push(format!("{own_indent}{}", &line[start..end]));
            (start, breaks) = (end + 1, &breaks[breaks.partition_point(|&(at, _)| at <= end)..]);
        }
    }
    lines.join("\n")
}
