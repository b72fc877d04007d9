//! `gc`: builds, checks, explains, runs, tests and formats graphs, and serves editors.

mod arguments;
mod debugging;
mod files;
mod fmt;
mod lsp;
mod sql;
mod test;
mod tokens;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use gc::{Device, Graph, Options};
use gc_run::DeviceChoice;
use gc_run::command::InputArguments;

use crate::arguments::{Arguments, Build, Command, Explain, Format, Run, Source, Target};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Compile(#[from] gc::Error),
    #[error(transparent)]
    Save(#[from] gc_plan::ArtifactError),
    #[error(transparent)]
    Run(#[from] gc_run::command::Error),
    #[error(transparent)]
    Sql(#[from] sql::Error),
    #[error(transparent)]
    Files(#[from] files::Error),
    #[error(transparent)]
    Lsp(#[from] lsp::Error),
    /// `gc test` or `gc fmt` has reported what is wrong.
    #[error("{0}")]
    Failed(String),
}

fn main() -> ExitCode {
    // SAFETY: no thread has been started.
    unsafe { gc_run::command::set_up_process() };
    let outcome = gc::with_stack(|| match Arguments::parse().command {
        Command::Build(arguments) => build(arguments),
        Command::Check { graph, key: false } => print(graph.check()?.describe()),
        Command::Check { graph, key: true } => print(format!("{:?}", graph.check()?.checked())),
        Command::Test(arguments) => arguments.run(),
        Command::Fmt(arguments) => arguments.run(),
        Command::Lsp { .. } => Ok(lsp::serve()?),
        Command::Explain(arguments) => explain(arguments),
        Command::Run(arguments) => run(*arguments),
        Command::Sql { query, tables } => {
            let text = sql::translate(&query, &tables)?;
            Graph::check_text(&query, &text, &[])?;
            print(text)
        }
        Command::Schema(arguments) => Ok(arguments.print()?),
        Command::Completions { shell } => Ok(gc_run::command::print_completions(shell, Arguments::command())?),
    });
    let message = match outcome {
        Ok(()) => return ExitCode::SUCCESS,
        Err(Error::Run(error)) => return gc_run::command::exit(Err(error)),
        Err(Error::Compile(gc::Error::Graph(error))) => error.to_string(),
        Err(Error::Sql(sql::Error::Refused(message))) => message,
        Err(error) => format!("error: {error}"),
    };
    note(message);
    ExitCode::FAILURE
}

/// Reads a graph, or a SQL query over these tables.
fn check(path: &Path, tables: &InputArguments, extra_outputs: &[String]) -> Result<Graph, Error> {
    Ok(match path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("sql")) {
        true => Graph::check_text(path, &sql::translate(path, tables)?, extra_outputs)?,
        false if files::is_standard_input(path) => {
            let checked = gc_frontend::check("<stdin>".as_ref(), &files::read(path)?, extra_outputs);
            Graph::of("graph".as_ref(), checked.map_err(gc::Error::from)?)?
        }
        false => Graph::check(path, extra_outputs)?,
    })
}

impl Source {
    fn check(self) -> Result<Graph, Error> {
        check(&self.path, &InputArguments { input_folder: self.input_folder, ..InputArguments::default() }, &[])
    }
}

fn build(Build { graph, folder, target, gpu, assemble, fuse, stream, no_pack, mapping }: Build) -> Result<(), Error> {
    let ptx = target.contains(&Target::Ptx).then_some(gpu.arch);
    let options = Options {
        ptx,
        assemble,
        cpu: target.contains(&Target::Cpu),
        fusion: fuse.fusion(),
        mapping,
        pack: !no_pack,
        stream: stream.input,
    };
    let graph = graph.check()?;
    let artifact = graph.build(&options)?;
    note_nodes_in_order(&graph);
    let folder = folder.unwrap_or_else(|| Path::new("build").join(&artifact.plan().name));
    artifact.save(&folder)?;
    note(format!("built {}", folder.display()));
    Ok(())
}

fn explain(Explain { graph, format, ir, fuse, stream }: Explain) -> Result<(), Error> {
    let graph = graph.check()?;
    let explain = |graph: &Graph| {
        if ir {
            return graph.ir(fuse.fusion());
        }
        graph.explain(fuse.fusion()).map(|explanation| match format {
            Format::Text => explanation.to_string(),
            Format::Json => explanation.json(),
            Format::Dot => explanation.dot(),
        })
    };
    let Some(input) = stream.input else { return print(explain(&graph)?) };
    let split = graph.split(&input)?;
    let parts = split.parts.iter().map(|(part, graph)| {
        explain(graph).map(|text| match (format, part.name(), text.trim_end()) {
            (Format::Text, name, text) => format!("== {name}\n{text}"),
            (Format::Json, name, text) => format!("\"{name}\": {text}"),
            (Format::Dot, name, text) => format!("// {name}\n{text}"),
        })
    });
    let parts = parts.collect::<Result<Vec<_>, _>>()?;
    print(match format {
        Format::Text => format!("{}\n\n{}", split.stream.describe(graph.signature()), parts.join("\n\n")),
        Format::Json => format!("{{{}}}", parts.join(",\n")),
        Format::Dot => parts.join("\n"),
    })
}

fn run(run: Run) -> Result<(), Error> {
    let Run { graph, mut device, extra_outputs, debugging, arguments, gpu, fuse, stream, emulator_seed } = run;
    if debugging.is_on() {
        if !matches!(device, Device::Interpreter | Device::Machine(DeviceChoice::Auto)) {
            let message = "`--trace` and `--trap-nan` run on the interpreter, so they take no other `--device`";
            Arguments::command().error(ErrorKind::ArgumentConflict, message).exit();
        }
        device = Device::Interpreter;
    }
    let graph = check(&graph, &arguments.given, &extra_outputs)?;
    let (signature, fusion) = (graph.signature(), fuse.fusion());
    arguments.check(signature)?;
    note_nodes_in_order(&graph);
    let split = || stream.input.as_deref().filter(|_| arguments.streams()).map(|input| graph.split(input)).transpose();
    let memory = arguments.memory.unwrap_or(u64::MAX);
    let ran = match device {
        Device::Interpreter if let Some(split) = split()? => {
            note("device: interpreter".into());
            return Ok(arguments.run_stream(split.interpreted(memory)?)?);
        }
        Device::Interpreter => return debugging.interpret(&graph, &arguments),
        Device::Emulator if let Some(split) = split()? => {
            note("device: emulator".into());
            arguments.run_stream(split.emulated(fusion, gpu.arch, emulator_seed, memory)?)
        }
        Device::Emulator => {
            let emulation = graph.emulation(fusion, gpu.arch)?;
            arguments.run_program(signature, emulation.program(), Box::new(emulation.device(emulator_seed)?))
        }
        Device::Machine(choice) => {
            let targets = Options::for_device(choice);
            let (ptx, pack) = (targets.ptx.and(Some(gpu.arch)), !arguments.no_pack);
            arguments
                .run_artifact(&graph.build(&Options { ptx, fusion, pack, stream: stream.input, ..targets })?, choice)
        }
    };
    Ok(ran.map_err(|error| debugging::advising_the_interpreter(&graph, error))?)
}

fn note_nodes_in_order(graph: &Graph) {
    graph.notes().into_iter().for_each(note);
}

fn print(text: impl ToString) -> Result<(), Error> {
    Ok(gc_run::command::print(|out| writeln!(out, "{}", text.to_string().trim_end()))?)
}

/// Unlike `eprintln!`, does not panic if standard error is closed.
fn note(text: String) {
    let _ = writeln!(io::stderr(), "{}", text.trim_end());
}
