//! `gc schema`, which prints the input type of a file. The comments on the fields are the text of `--help`.

use std::io::Write;
use std::path::PathBuf;

use gc_formats::{Report, Request, TextEncoding};
use gc_plan::{Element, Input, Signature};

use super::inputs::tell_notes;
use super::{Error, print};

#[derive(Clone, Debug, clap::Args)]
pub struct SchemaArguments {
    /// A file, a table's folder, a glob, or - for standard input
    #[arg(value_name = "FILE")]
    path: PathBuf,

    /// The column names of a text table without a header
    #[arg(long, value_name = "a,b,…")]
    columns: Option<String>,

    /// Read this text as null in a .csv, .tsv or .tbl. It may be repeated
    #[arg(long = "null", value_name = "TEXT", allow_negative_numbers = true)]
    nulls: Vec<String>,

    /// The encoding of text, such as windows-1252 [default: UTF-8, or what a byte-order mark says]
    #[arg(long)]
    encoding: Option<TextEncoding>,
}

impl SchemaArguments {
    pub fn print(&self) -> Result<(), Error> {
        let (report, element) = (Report::default(), Element::Record(Vec::new()));
        let unknown = Input { name: String::new(), element, digits: Vec::new(), extents: Vec::new(), default: None };
        let (columns, nulls, encoding) = (self.columns.as_deref(), &self.nulls, self.encoding);
        let input = gc_formats::input_type(
            &self.path,
            Request { columns, nulls, encoding, ..Request::new(&unknown, &[], &report) },
        );
        tell_notes(&report);
        let input = input.map_err(Error::Schema)?;
        let size = |axis: usize| ["n", "m", "k"].get(axis).map_or_else(|| format!("n{axis}"), |&size| size.to_owned());
        let signature = Signature { sizes: (0..input.extents.len()).map(size).collect(), ..Signature::default() };
        print(|out| writeln!(out, "{}", signature.input_type(&input)))
    }
}
