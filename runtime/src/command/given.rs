//! The arguments that say where inputs are and how to read them, for a run and for translating SQL. The comments on the
//! fields are the text of `--help`.

use std::ffi::OsString;
use std::path::PathBuf;

use gc_formats::{Report, Request, STANDARD_INPUT, TextEncoding};
use gc_plan::Input;

use super::arguments::{assignment, encoding};
use super::inputs::{encoding_of, given};

#[derive(Clone, Debug, Default, clap::Args)]
#[allow(rustdoc::broken_intra_doc_links, reason = "the comments are the text of `--help`")]
pub struct InputArguments {
    /// An input, as JSON (xs=[1,2,3], steps=5, day=1998-12-01), as a file (.npy, .json, .jsonl, .csv, .tsv, .tbl,
    /// .parquet, .arrow, .feather, .mtx, .npz, .png, .bin, .txt; text also with .gz or .zst), as a folder or a glob of a
    /// table's files, or as - for standard input
    #[arg(value_name = "NAME=VALUE", value_parser = assignment)]
    pub values: Vec<(String, String)>,

    /// Take each input that is not given by name from DIR/NAME.EXT, where there is one
    #[arg(long = "inputs", value_name = "DIR")]
    pub input_folder: Option<PathBuf>,

    /// The column names of a text table without a header. A file NAME.columns beside the data does the same
    #[arg(long, value_name = "NAME=a,b,…", value_parser = assignment)]
    pub columns: Vec<(String, String)>,

    /// Read this text as null in a .csv, .tsv or .tbl, in strings too. It may be repeated
    #[arg(long = "null", value_name = "TEXT", allow_negative_numbers = true)]
    pub nulls: Vec<String>,

    /// The encoding of all text files, or of one input's, such as windows-1252 [default: UTF-8, or what a byte-order
    /// mark says]
    #[arg(long = "encoding", value_name = "[NAME=]ENCODING", value_parser = encoding)]
    pub encodings: Vec<(Option<String>, TextEncoding)>,
}

impl InputArguments {
    /// As they are written on a command line, last of all.
    pub fn written(&self) -> Vec<OsString> {
        let mut words = Vec::from_iter(
            self.input_folder.iter().map(|folder| OsString::from_iter(["--inputs=".as_ref(), folder.as_os_str()])),
        );
        let columns = self.columns.iter().map(|(name, columns)| format!("--columns={name}={columns}"));
        let nulls = self.nulls.iter().map(|null| format!("--null={null}"));
        let encodings = self.encodings.iter().map(|(name, encoding)| match name {
            Some(name) => format!("--encoding={name}={}", encoding.name()),
            None => format!("--encoding={}", encoding.name()),
        });
        let values = self.values.iter().map(|(name, value)| format!("{name}={value}"));
        words.extend(columns.chain(nulls).chain(encodings).chain(["--".to_owned()]).chain(values).map(OsString::from));
        words
    }

    pub fn request<'a>(&'a self, input: &'a Input, used: &'a [bool], report: &'a Report) -> Request<'a> {
        let (columns, encoding) = (given(&self.columns, &input.name), encoding_of(&self.encodings, input));
        Request { columns, nulls: &self.nulls, encoding, ..Request::new(input, used, report) }
    }

    /// Where a table is, unless it has no file or one that can be read only once, as a pipe.
    pub fn path(&self, name: &str) -> Result<Option<PathBuf>, gc_formats::Error> {
        let path = match (given(&self.values, name), &self.input_folder) {
            (Some(path), _) => (path != STANDARD_INPUT).then(|| path.into()),
            (None, Some(folder)) => gc_formats::table_in_folder(folder, name)?,
            (None, None) => None,
        };
        Ok(path.filter(|path| !path.exists() || path.is_file() || path.is_dir()))
    }
}
