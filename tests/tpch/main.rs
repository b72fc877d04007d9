//! The 22 queries of TPC-H: on small tables, each device against the interpreter. The ignored tests hold each device to
//! the official answers at scale factor 1. Both also take the queries from their SQL.

mod answer;
mod data;
mod sql;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::LazyLock;

use gc::{Fusion, Graph, Options};
use gc_plan::{HostProgram, Value};
use gc_run::command::{InputArguments, RunArguments};
use gc_run::streaming::Streaming;
use gc_run::{DeviceChoice, Preferences, Session};
use gc_tests::{Cuts, run_streamed};
use libtest_mimic::{Arguments, Failed, Trial};

use crate::answer::Answer;

static SMALL_TABLES: LazyLock<PathBuf> = LazyLock::new(|| data::tables(0.01));
static FULL_TABLES: LazyLock<PathBuf> = LazyLock::new(|| data::tables(1.0));

/// These compare rows with something that depends on all of them.
const NEED_TWO_PASSES: [i32; 3] = [2, 17, 21];

/// The SQL queries that are compiled too: one with a right join, and one with a correlated subquery.
const SQL_SAMPLE: [i32; 2] = [13, 17];

#[derive(Clone, Copy, Debug)]
enum Device {
    Interpreter,
    Emulator,
    Machine(DeviceChoice),
}

fn main() -> ExitCode {
    let mut compiled = vec![("cpu", Device::Machine(DeviceChoice::Cpu)), ("emulator", Device::Emulator)];
    if gc_run::has_gpu() {
        compiled.push(("gpu", Device::Machine(DeviceChoice::Gpu(0))));
    }
    let mut trials = Vec::new();
    for query in 1..=22 {
        let devices = compiled.clone();
        trials.push(Trial::test(format!("small/q{query:02}"), move || gc::with_stack(|| small(query, &devices))));
        for &(name, device) in compiled.iter().chain([&("interpreter", Device::Interpreter)]) {
            let test = move || gc::with_stack(|| sql::full(query)?.run(device)?.check_official(query));
            trials.push(Trial::test(format!("sql/official/{name}/q{query:02}"), test).with_ignored_flag(true));
            let test = move || gc::with_stack(|| streamed(query, device));
            let is_usual = name == "interpreter" || (name != "emulator" && query == 3);
            trials.push(Trial::test(format!("streamed/{name}/q{query:02}"), test).with_ignored_flag(!is_usual));
            let test =
                move || gc::with_stack(|| Query::load(query, &FULL_TABLES, &[])?.run(device)?.check_official(query));
            trials.push(Trial::test(format!("official/{name}/q{query:02}"), test).with_ignored_flag(true));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn small_query(number: i32) -> Result<Query, Failed> {
    // The usual parameters of these select next to nothing from small tables.
    let parameters: &[_] = match number {
        8 | 21 => &[("nation_name", "UNITED STATES")],
        17 => &[("brand", "Brand#32"), ("container", "LG PKG")],
        18 => &[("quantity", "250")],
        20 => &[("name_pattern", "f%"), ("nation_name", "UNITED STATES")],
        _ => &[],
    };
    Query::load(number, &SMALL_TABLES, parameters)
}

/// Streams the query's longest table.
fn streamed(number: i32, device: Device) -> Result<(), Failed> {
    let query = small_query(number)?;
    let (signature, table) =
        (query.graph.signature(), (0..query.inputs.len()).max_by_key(|&at| query.inputs[at].len()));
    let table = &signature.inputs[table.expect("a query has inputs")].name;
    let split = match query.graph.split(table) {
        Err(refusal) if NEED_TWO_PASSES.contains(&number) && refusal.to_string().contains("only after the last") => {
            return Ok(());
        }
        split => split?,
    };
    let mut streaming = match device {
        Device::Interpreter => split.interpreted(u64::MAX)?,
        Device::Emulator => split.emulated(Fusion::On, gc::DEFAULT_ARCH, 0, u64::MAX)?,
        Device::Machine(choice) => {
            let artifact = query.graph.build(&Options { stream: Some(table.clone()), ..options(choice) })?;
            Streaming::open(&artifact, &split.stream, choice, None, Preferences::default())?.0
        }
    };
    let expected = query.run(Device::Interpreter)?;
    Cuts::ALL.into_iter().try_for_each(|cuts| {
        let outputs = run_streamed(&mut streaming, &query.inputs, cuts)?;
        Answer::new(&signature.outputs[0].element, &outputs[0]).check(&expected)
    })
}

fn options(choice: DeviceChoice) -> Options {
    let cpu = choice == DeviceChoice::Cpu;
    Options { ptx: (!cpu).then_some(gc::DEFAULT_ARCH), cpu, ..Options::default() }
}

fn small(number: i32, devices: &[(&str, Device)]) -> Result<(), Failed> {
    let query = small_query(number)?;
    let expected = query.run(Device::Interpreter)?;
    if !expected.is_full() {
        return Err("the answer is empty, and so would show nothing".into());
    }
    for &(name, device) in devices {
        let outcome = query.run(device).and_then(|answer| answer.check(&expected));
        outcome.map_err(|failure| format!("{name}: {}", failure.message().unwrap_or("failed")))?;
    }
    let from_sql = sql::small(number)?;
    let sample = devices.iter().filter(|(name, _)| *name == "gpu" || SQL_SAMPLE.contains(&number));
    for &(name, device) in sample.chain([&("interpreter", Device::Interpreter)]) {
        let outcome = from_sql.run(device).and_then(|answer| answer.check(&expected));
        outcome.map_err(|failure| format!("{name}, from SQL: {}", failure.message().unwrap_or("failed")))?;
    }
    Ok(())
}

struct Query {
    graph: Graph,
    inputs: Vec<Value>,
    sizes: Vec<i64>,
}

impl Query {
    fn load(number: i32, tables: &Path, parameters: &[(&str, &str)]) -> Result<Self, Failed> {
        let graph = Graph::check(&gc_tests::root().join(format!("graphs/tpch/q{number:02}.ron")), &[])?;
        Self::new(graph, tables, parameters)
    }

    fn new(graph: Graph, tables: &Path, parameters: &[(&str, &str)]) -> Result<Self, Failed> {
        let values = parameters.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let given = InputArguments { values, input_folder: Some(tables.to_owned()), ..InputArguments::default() };
        let arguments = RunArguments { given, ..RunArguments::default() };
        let (inputs, sizes) = arguments.inputs(graph.signature())?;
        Ok(Self { graph, inputs, sizes })
    }

    fn run(&self, device: Device) -> Result<Answer, Failed> {
        let outputs = match device {
            Device::Interpreter => self.graph.interpret(&self.inputs, &self.sizes)?,
            Device::Emulator => {
                let emulation = self.graph.emulation(Fusion::On, gc::DEFAULT_ARCH)?;
                self.execute(emulation.program(), Box::new(emulation.device(0)?))?
            }
            Device::Machine(choice) => {
                let artifact = self.graph.build(&options(choice))?;
                let opened = gc_run::open(&artifact, choice)?;
                self.execute(opened.program, opened.device)?
            }
        };
        Ok(Answer::new(&self.graph.signature().outputs[0].element, &outputs[0]))
    }

    fn execute(&self, program: &HostProgram, device: Box<dyn gc_run::Device>) -> Result<Vec<Value>, Failed> {
        let mut session = Session::new(self.graph.signature(), program, device)?;
        session.bind(&self.inputs)?;
        session.run()?;
        Ok(session.outputs()?)
    }
}
