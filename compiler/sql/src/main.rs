//! `gc-sql`: prints the graph of a SQL query. `gc` runs it for a `.sql` file, and so builds without DataFusion.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Parser;
use gc_run::command::InputArguments;
use gc_sql::{Catalog, Files, MOST_BYTES};

/// Prints the graph of a SQL query. `gc sql` does the same, and also checks the graph
#[derive(Parser)]
#[command(name = "gc-sql", version)]
struct Arguments {
    /// The query's file
    #[arg(value_name = "QUERY.sql")]
    query: PathBuf,
    #[command(flatten)]
    tables: InputArguments,
}

fn main() -> ExitCode {
    // SAFETY: no thread has been started.
    unsafe { gc_run::command::set_up_process() };
    let Err(message) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "{message}");
    ExitCode::FAILURE
}

fn run(Arguments { query, tables }: Arguments) -> Result<(), String> {
    let name = query.display().to_string();
    let text = read(&query).map_err(|cause| format!("error: cannot read `{name}`: {cause}"))?;
    let graph = gc_sql::translate(&name, text.trim_start_matches('\u{feff}'), &Catalog::new(Files(tables)));
    let graph = graph.map_err(|error| error.to_string())?;
    gc_run::command::print(|out| out.write_all(graph.as_bytes())).map_err(|error| format!("error: {error}"))
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MOST_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MOST_BYTES {
        return Err(io::Error::other(format!("it has too many bytes: the limit is {MOST_BYTES}")));
    }
    String::from_utf8(bytes).map_err(io::Error::other)
}
