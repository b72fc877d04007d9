//! Keeps the tables of a logic test as files, and answers its queries.

use std::collections::HashMap;
use std::fs;

use gc::{Fusion, Graph, Options};
use gc_plan::{Column, Element, HostProgram, Input, Value};
use gc_run::command::InputArguments;
use gc_run::{DeviceChoice, Session};
use gc_sql::{Catalog, Files};
use libtest_mimic::Failed;
use serde_json::{Map, Value as Json};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug)]
pub enum Device {
    Interpreter,
    Cpu,
    Emulator,
}

pub enum Outcome {
    Refused(gc_sql::Error),
    /// The rows that each device gives.
    Answers(Vec<Vec<Vec<String>>>),
}

#[derive(Default)]
struct Table {
    definition: String,
    columns: Vec<String>,
    rows: Vec<Map<String, Json>>,
}

pub struct Database {
    folder: TempDir,
    tables: HashMap<String, Table>,
    /// Made for the first query after a change.
    catalog: Option<Catalog>,
    /// The leaves of each table's columns that have been read since then.
    columns: HashMap<(String, String), Vec<Column>>,
}

/// The text before a list in brackets, and its items.
fn list(text: &str) -> (&str, Vec<&str>) {
    let (before, items) = text.trim().strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
    (before.trim(), items.split(',').map(str::trim).filter(|item| !item.is_empty()).collect())
}

impl Database {
    pub fn new() -> Result<Self, Failed> {
        Ok(Self { folder: TempDir::new()?, tables: HashMap::new(), catalog: None, columns: HashMap::new() })
    }

    /// These tests' statements are of few forms, and their strings hold no comma or quote.
    pub fn execute(&mut self, sql: &str) -> Result<(), Failed> {
        self.catalog = None;
        if let Some((name, columns)) = sql.strip_prefix("CREATE TABLE").map(list) {
            let columns = columns.iter().filter_map(|column| column.split(' ').next()).map(str::to_owned).collect();
            self.tables.insert(name.to_owned(), Table { definition: format!("{sql};"), columns, rows: Vec::new() });
        } else if let Some((target, values)) =
            sql.strip_prefix("INSERT INTO").and_then(|rest| rest.split_once("VALUES"))
        {
            let (name, named) = list(target);
            let table = self.tables.get_mut(name).ok_or("there is no such table")?;
            let columns =
                if named.is_empty() { table.columns.clone() } else { named.into_iter().map(str::to_owned).collect() };
            let values = list(values)
                .1
                .into_iter()
                .map(|value| serde_json::from_str(&value.replace('\'', "\"").replace("NULL", "null")));
            table.rows.push(columns.into_iter().zip(values.collect::<Result<Vec<_>, _>>()?).collect());
        } else if !sql.starts_with("CREATE INDEX") {
            return Err(format!("an unknown statement: {sql}").into());
        }
        Ok(())
    }

    pub fn query(&mut self, sql: &str, devices: &[Device]) -> Result<Outcome, Failed> {
        let mut script = String::new();
        if self.catalog.is_none() {
            self.columns.clear();
            for (name, table) in &self.tables {
                fs::write(self.folder.path().join(format!("{name}.json")), serde_json::to_string(&table.rows)?)?;
                script += &table.definition;
            }
        }
        let files =
            || Files(InputArguments { input_folder: Some(self.folder.path().into()), ..InputArguments::default() });
        let catalog = self.catalog.get_or_insert_with(|| Catalog::new(files()));
        let text = match gc_sql::translate("query.sql", &(script + sql), catalog) {
            Ok(text) => text,
            Err(refusal) => return Ok(Outcome::Refused(refusal)),
        };
        let graph = Graph::check_text("query.sql".as_ref(), &text, &[])?;
        let mut inputs =
            graph.signature().inputs.iter().map(|input| self.read(input)).collect::<Result<Vec<_>, _>>()?;
        let sizes = graph.signature().bind(&mut inputs)?;
        let answer = |&device: &Device| {
            Ok(rows(&graph.signature().outputs[0].element, &run(&graph, &inputs, &sizes, device)?[0]))
        };
        Ok(Outcome::Answers(devices.iter().map(answer).collect::<Result<_, Failed>>()?))
    }

    /// Reads each column only once.
    fn read(&mut self, input: &Input) -> Result<Value, Failed> {
        let mut columns = Vec::new();
        for field in input.element.field_names().into_iter().zip(input.element.fields().into_iter().cloned()) {
            let key = (input.name.clone(), field.0.clone());
            if !self.columns.contains_key(&key) {
                let input = Input { element: Element::Record(vec![field]), ..input.clone() };
                let (used, report) = (vec![true; input.element.leaves().len()], gc_formats::Report::default());
                let value =
                    gc_formats::read_from_folder(self.folder.path(), gc_formats::Request::new(&input, &used, &report))?;
                self.columns.insert(key.clone(), value.ok_or("the table has no file")?.columns);
            }
            columns.extend_from_slice(&self.columns[&key]);
        }
        Ok(Value { shape: vec![columns[0].len()], columns })
    }
}

fn run(graph: &Graph, inputs: &[Value], sizes: &[i64], device: Device) -> Result<Vec<Value>, Failed> {
    let execute = |program: &HostProgram, device| -> Result<_, Failed> {
        let mut session = Session::new(graph.signature(), program, device)?;
        session.bind(inputs)?;
        session.run()?;
        Ok(session.outputs()?)
    };
    match device {
        Device::Interpreter => Ok(graph.interpret(inputs, sizes)?),
        Device::Cpu => {
            let artifact = graph.build(&Options { ptx: None, ..Options::default() })?;
            let opened = gc_run::open(&artifact, DeviceChoice::Cpu)?;
            execute(opened.program, opened.device)
        }
        Device::Emulator => {
            let emulation = graph.emulation(Fusion::On, gc::DEFAULT_ARCH)?;
            execute(emulation.program(), Box::new(emulation.device(0)?))
        }
    }
}

/// As the tests print them. They have only integers and strings.
fn rows(element: &Element, table: &Value) -> Vec<Vec<String>> {
    let cells = element.cells();
    let text = |row: usize, cell: &Element, first: usize| {
        let column = &table.columns[first + usize::from(cell.is_optional())];
        match cell.required() {
            _ if cell.is_optional() && table.columns[first].get(row) != 0 => "NULL".to_owned(),
            Element::Scalar(scalar) if scalar.is_integer() => scalar.extend(column.get(row)).to_string(),
            Element::Str => column.string(row).to_owned(),
            other => panic!("no query gives `{other}`"),
        }
    };
    (0..table.len()).map(|row| cells.iter().map(|(cell, leaves)| text(row, cell, leaves.start)).collect()).collect()
}
