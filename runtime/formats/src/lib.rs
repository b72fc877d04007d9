//! Reads and writes arrays, sparse matrices and tables as files, in the format that each file's extension names.
//!
//! The commands and the Python and C libraries call this crate to turn a file into a `Value` of an input's declared
//! type, and an output into a file. [`read`] and [`write`](fn@write) take a whole value; [`Batches`] and [`Appender`]
//! take some rows at a time, for streams.
//!
//! | modules | job |
//! |---|---|
//! | `json`, `npy`, `delimited`, `mtx`, `sparse`, `image`, `table` | one format or family of formats each |
//! | `folder`, `listing` | find the files of an input in a folder |
//! | `source`, `lines`, `gzip`, `atomic_file` | read and write bytes |
//! | `number`, `cell`, `dense` | convert values to the declared types, for all formats alike |

// A build that leaves out some formats does not use all of the shared code.
#![cfg_attr(not(all(feature = "arrow", feature = "csv", feature = "matrix")), allow(unused))]

mod appender;
mod atomic_file;
mod batches;
mod cell;
#[cfg(feature = "csv")]
mod delimited;
mod dense;
mod error;
mod folder;
mod gzip;
#[cfg(feature = "png")]
mod image;
pub mod json;
mod lines;
mod listing;
pub mod memory;
#[cfg(feature = "matrix")]
mod mtx;
mod npy;
mod number;
mod source;
mod sparse;
mod summary;
mod table;

use std::path::{Path, PathBuf};

use gc_plan::{Element, Input, Scalar, Value, array_type};

pub use self::appender::{Appender, PendingFiles};
pub use self::batches::{Batches, RowBatch};
pub use self::error::{Cause, Error};
pub use self::folder::{files_in_folder, read_from_folder, set_aside_stale_fields};
use self::source::ByteSource;
pub use self::source::Report;
pub use self::summary::{SUMMARY_ROWS, summary};
pub use self::table::Statistics;
#[cfg(feature = "arrow")]
pub use self::table::arrow::is_catching_panics;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Npy,
    Bytes,
    /// Text with a separator between fields. The byte is the separator that the extension stands for.
    #[cfg(feature = "csv")]
    Delimited(u8),
    #[cfg(feature = "png")]
    Png,
    #[cfg(feature = "matrix")]
    Mtx,
    #[cfg(feature = "matrix")]
    Npz,
    #[cfg(feature = "arrow")]
    Parquet,
    #[cfg(feature = "arrow")]
    Arrow,
}

const EXTENSIONS: &[(&str, Format)] = &[
    ("json", Format::Json),
    ("npy", Format::Npy),
    #[cfg(feature = "csv")]
    ("csv", Format::Delimited(b',')),
    #[cfg(feature = "csv")]
    ("tsv", Format::Delimited(b'\t')),
    #[cfg(feature = "csv")]
    ("tbl", Format::Delimited(b'|')),
    #[cfg(feature = "arrow")]
    ("parquet", Format::Parquet),
    #[cfg(feature = "arrow")]
    ("arrow", Format::Arrow),
    #[cfg(feature = "png")]
    ("png", Format::Png),
    #[cfg(feature = "matrix")]
    ("mtx", Format::Mtx),
    #[cfg(feature = "matrix")]
    ("npz", Format::Npz),
    ("bin", Format::Bytes),
    ("txt", Format::Bytes),
];

impl Format {
    /// The format that a file's extension names. A text format's may be followed by `.gz`.
    pub fn of(path: &Path) -> Result<Self, Error> {
        let name = gzip::without_suffix(path).file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let known = EXTENSIONS.iter().find(|(known, _)| name.ends_with(&format!(".{known}")));
        let format =
            known.map(|&(_, format)| format).filter(|format| format.may_be_gzipped() || !gzip::is_gzipped(path));
        let all = || EXTENSIONS.iter().map(|(known, _)| format!(".{known}")).collect::<Vec<_>>().join(", ");
        format.ok_or_else(|| Cause::UnknownFormat(all()).at(path))
    }

    fn may_be_gzipped(self) -> bool {
        match self {
            Self::Json | Self::Bytes => true,
            #[cfg(feature = "csv")]
            Self::Delimited(_) => true,
            #[cfg(feature = "matrix")]
            Self::Mtx => true,
            _ => false,
        }
    }

    /// The format in which a file is to be written. It is an error if that cannot hold a value of this type.
    pub fn for_writing(path: &Path, element: &Element, rank: usize) -> Result<Self, Error> {
        let format = Self::of(path)?;
        #[cfg(feature = "matrix")]
        if format == Self::Npz {
            return Err(Cause::OnlyRead.at(path));
        }
        format.check(element, rank).map_err(|cause| cause.at(path))?;
        Ok(format)
    }

    fn is_for_tables(self) -> bool {
        match self {
            #[cfg(feature = "csv")]
            Self::Delimited(_) => true,
            #[cfg(feature = "arrow")]
            Self::Parquet | Self::Arrow => true,
            _ => false,
        }
    }

    fn check(self, element: &Element, rank: usize) -> Result<(), Cause> {
        let is_plain = matches!(element, Element::Scalar(_));
        let is_bytes = *element == Element::Scalar(Scalar::U8);
        let holds = match self {
            _ if self.is_for_tables() && is_table(element, rank) => return Ok(()),
            #[cfg(feature = "arrow")]
            Self::Parquet | Self::Arrow => "a table, such as `{id: i64, name: str}[n]`",
            Self::Npy if !is_plain => "an array of numbers (`-o` and `--inputs` use a NAME.FIELD.npy for each field)",
            Self::Bytes if !is_bytes || rank != 1 => "raw bytes, as `u8[n]` (numbers as text go in a `.csv`)",
            #[cfg(feature = "csv")]
            Self::Delimited(_) if !is_plain || !matches!(rank, 1 | 2) => {
                "a table, or an array of numbers of rank 1 or 2"
            }
            #[cfg(feature = "png")]
            Self::Png if !is_bytes || !matches!(rank, 2 | 3) => "an image, as `u8[h, w]` or `u8[h, w, 3 or 4]`",
            #[cfg(feature = "matrix")]
            Self::Mtx if !(element.is_sparse() || is_plain && matches!(rank, 1 | 2)) => {
                "a sparse matrix, or an array of numbers of rank 1 or 2"
            }
            #[cfg(feature = "matrix")]
            Self::Npz if !element.is_sparse() => "a sparse matrix",
            _ => return Ok(()),
        };
        Err(Cause::Unsuitable { holds, wanted: array_type(element, vec!["_".into(); rank]) })
    }
}

/// Whether an array is a table: records, of rank 1.
pub fn is_table(element: &Element, rank: usize) -> bool {
    matches!(element, Element::Record(_)) && rank == 1
}

/// Whether a value can be cut along its first axis.
fn has_rows(element: &Element, rank: usize) -> bool {
    rank > 0 && !element.is_sparse()
}

/// Which input to read, and how.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub input: &'a Input,
    /// For each leaf of the input, whether the graph uses it. The others may be left as zeros.
    pub used: &'a [bool],
    /// The column names of a text table without a header, with commas between.
    pub columns: Option<&'a str>,
    /// Whether to remove the apostrophe that keeps a spreadsheet from running a quoted string as a formula.
    pub unescapes_formulas: bool,
    /// All the graph's inputs. A file that has the exact name of one is never taken for another.
    pub all_inputs: &'a [Input],
    /// The files that this run will write. None may lie in a folder that is read as a table.
    pub output_files: &'a [PathBuf],
    pub report: &'a Report,
}

impl<'a> Request<'a> {
    /// A request with the default settings.
    pub fn new(input: &'a Input, used: &'a [bool], report: &'a Report) -> Self {
        Self { input, used, columns: None, unescapes_formulas: true, all_inputs: &[], output_files: &[], report }
    }
}

/// Reads an input from a file, or a table from a folder of files, and converts it to its declared type. The value's
/// shape has the input's rank, except that an empty array's may end at its first 0.
pub fn read(path: &Path, request: Request) -> Result<Value, Error> {
    Ok(batches::open(path, request)?.next(usize::MAX)?.value)
}

/// Writes a value to a file, which appears whole or not at all.
pub fn write(path: &Path, element: &Element, value: &Value) -> Result<(), Error> {
    Appender::create(path, element, value.shape.len())?.finish_with(value)?.persist()
}
