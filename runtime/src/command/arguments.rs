//! The arguments of the run command, as `clap` parses them. The comments on the fields are the text of `--help`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use gc_formats::{TextEncoding, UnknownEncoding};
use strum::VariantNames;

use super::{InputArguments, timeout};
use crate::SparseFormat;

/// Every run argument but `--device`, whose choices differ between the two programs.
#[derive(Clone, Debug, Default, clap::Args)]
#[allow(rustdoc::broken_intra_doc_links, reason = "the comments are the text of `--help`")]
pub struct RunArguments {
    #[command(flatten)]
    pub given: InputArguments,

    /// Print all outputs in full, as one JSON object
    #[arg(long)]
    pub json: bool,

    /// Write each output in DIR: numbers as NAME.npy or NAME.FIELD.npy, a table as NAME.parquet, the rest as NAME.json
    #[arg(short = 'o', value_name = "DIR")]
    pub output_folder: Option<PathBuf>,

    /// Write one output, in the format of the file's extension
    #[arg(long, value_name = "NAME=FILE", value_parser = assignment)]
    pub save: Vec<(String, String)>,

    /// Do not put an apostrophe before strings that a spreadsheet would run as formulas when writing .csv or .tsv, and
    /// do not remove one when reading
    #[arg(long)]
    pub no_formula_escape: bool,

    /// Use at most this much of the device's memory, such as 2GB or 512MiB [default: what is free]. An artifact that
    /// was built with --stream reads its input in batches that fit
    #[arg(long, value_name = "SIZE", value_parser = memory_size)]
    pub memory: Option<u64>,

    /// Give a batch at most this many rows
    #[arg(long, value_name = "N")]
    pub batch_rows: Option<NonZeroUsize>,

    /// Give up, and write nothing, if reading the inputs and running take longer than this
    #[arg(long, value_name = "SECONDS", value_parser = timeout::seconds)]
    pub timeout: Option<Duration>,

    /// Time repeated runs with the inputs resident, and print one JSON line last
    #[arg(long)]
    pub bench: bool,

    /// Print where the process spent its time, and the time, bytes and bandwidth of each kernel
    #[arg(long)]
    pub profile: bool,
    /// Give a GPU's sparse matrices this format, in place of the mix that is predicted to be fastest
    #[arg(long, value_name = "FORMAT", value_parser = PossibleValuesParser::new(SparseFormat::VARIANTS).try_map(|name| name.parse::<SparseFormat>()))]
    pub sparse_format: Option<SparseFormat>,

    /// Keep a table's columns at their full width on a GPU
    #[arg(long)]
    pub no_pack: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("expected a name, `=` and a value, with no spaces between them")]
pub(super) struct NotAnAssignment;

pub(super) fn assignment(text: &str) -> Result<(String, String), NotAnAssignment> {
    text.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())).ok_or(NotAnAssignment)
}

pub(super) fn encoding(text: &str) -> Result<(Option<String>, TextEncoding), UnknownEncoding> {
    let (input, label) = text.split_once('=').map_or((None, text), |(input, label)| (Some(input.to_owned()), label));
    Ok((input, label.parse()?))
}

#[derive(Debug, thiserror::Error)]
#[error("expected a size above 0, such as 2GB, 1.5GiB or 800MB")]
struct NotASize;

fn memory_size(text: &str) -> Result<u64, NotASize> {
    text.trim().parse::<bytesize::ByteSize>().ok().map(|size| size.as_u64()).filter(|&bytes| bytes > 0).ok_or(NotASize)
}
