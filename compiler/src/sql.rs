//! Has `gc-sql` translate a query. That is a program of its own because DataFusion takes longer to build than `gc` does.

use std::io;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};

use gc_run::command::InputArguments;

const PROGRAM: &str = "gc-sql";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "SQL needs the program `{PROGRAM}`, beside `gc` or in PATH: {0}\n  = help: `cargo build --release -p gc-sql` builds it"
    )]
    Missing(io::Error),
    /// Its text is whole, and begins with `error:`.
    #[error("{0}")]
    Refused(String),
    #[error("a bug in gc: `{PROGRAM}` ended with {0}\n{1}")]
    Crashed(ExitStatus, String),
}

/// The text of the query's graph.
pub fn translate(query: &Path, tables: &InputArguments) -> Result<String, Error> {
    let beside = std::env::current_exe().map(|own| own.with_file_name(PROGRAM)).ok().filter(|path| path.is_file());
    let mut words = tables.written();
    let first_value = words.iter().position(|word| word == "--").map_or(0, |at| at + 1);
    words.insert(first_value, query.into());
    let output = Command::new(beside.unwrap_or(PROGRAM.into()))
        .args(words)
        .stdin(Stdio::inherit())
        .output()
        .map_err(Error::Missing)?;
    let [graph, message] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    match output.status.code() {
        Some(0) => Ok(graph),
        Some(1) => Err(Error::Refused(message)),
        _ => Err(Error::Crashed(output.status, message)),
    }
}
