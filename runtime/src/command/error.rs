//! The errors of the run command, the advice that is added to some of them, and their exit statuses.

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use gc_plan::{ArtifactError, BindError, Shortage};

use crate::error::unknown_name;
use crate::{OpenError, RunError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", unknown_name(.kind, .name, .known))]
    UnknownName { kind: &'static str, name: String, known: Vec<String> },
    #[error("input `{0}` is given twice")]
    Repeated(String),
    #[error("only one input can be `-`, which is standard input")]
    PipedTwice,
    #[error("`--columns` names the columns of a table, and input `{0}` is none")]
    NotATable(String),
    #[error("cannot save output `{output}` as {cause}")]
    SaveFormat { output: String, cause: gc_formats::Error },
    #[error("outputs `{}` and `{}` would both be saved as `{}`", .outputs[0], .outputs[1], .file.display())]
    SameFile { outputs: [String; 2], file: PathBuf },
    #[error(
        "input `{input}` is missing\n  help: it is `{declared}`; give it as `{input}=JSON` or `{input}=FILE`, \
         or as `{input}.EXT` in the folder of `--inputs`"
    )]
    Missing { input: String, declared: String },
    /// `sources` says where the inputs at fault came from.
    #[error("{cause}{sources}")]
    Shapes { cause: Box<BindError>, sources: String },
    #[error("out of memory: the input data {0}")]
    TooMuchData(Shortage),
    #[error(
        "{0}\n  help: an artifact from `gc build --stream INPUT` reads that input in batches that fit, \
         unless `--bench` or `--profile` is given"
    )]
    NeedsStream(Box<Self>),
    #[error(
        "{0}\n  help: a stream holds its other inputs whole, and its groups, runs or scattered array several times over; \
         give it more `--memory`"
    )]
    StreamNeedsMemory(RunError),
    #[error("cannot write output `{output}` to {cause}")]
    Output { output: String, cause: gc_formats::Error },
    #[error("cannot rename a field of an earlier output, {0}")]
    StaleField(gc_formats::Error),
    #[error(transparent)]
    Schema(gc_formats::Error),
    #[error("cannot write to standard output: {0}")]
    Print(io::Error),
    #[error(transparent)]
    Artifact(#[from] ArtifactError),
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error(transparent)]
    Function(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Adds the advice to stream, if a run with whole inputs ran out of memory.
    pub(super) fn advising_to_stream(self) -> Self {
        let is_out_of_memory = match &self {
            Self::TooMuchData(_) => true,
            Self::Run(RunError::Unreadable { cause, .. }) => {
                cause.downcast_ref().is_some_and(gc_formats::Error::is_out_of_memory)
            }
            Self::Run(error) => error.is_out_of_memory(),
            _ => false,
        };
        if is_out_of_memory { Self::NeedsStream(self.into()) } else { self }
    }

    /// Adds the advice to raise `--memory`, if a stream ran out of memory.
    pub(super) fn advising_more_memory(self) -> Self {
        match self {
            Self::Run(error @ RunError::OutOfMemory { .. }) => Self::StreamNeedsMemory(error),
            error => error,
        }
    }

    /// 2 for a wrong call, and 1 for a fault in the graph, the data, the artifact or the device.
    fn exit_status(&self) -> u8 {
        match self {
            Self::UnknownName { .. }
            | Self::Repeated(_)
            | Self::PipedTwice
            | Self::NotATable(_)
            | Self::SaveFormat { .. }
            | Self::SameFile { .. } => 2,
            _ => 1,
        }
    }
}

/// Prints any error, and gives the exit status.
pub fn exit(result: Result<(), Error>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    super::tell(format_args!("error: {error}"));
    error.exit_status().into()
}

/// The index of a name that the user gave.
pub(super) fn position<'a>(
    kind: &'static str,
    name: &str,
    known: impl Iterator<Item = &'a String> + Clone,
) -> Result<usize, Error> {
    let index = known.clone().position(|other| other == name);
    index.ok_or_else(|| Error::UnknownName { kind, name: name.to_owned(), known: known.cloned().collect() })
}
