//! Reads and writes arrays, sparse matrices and tables as files, in the format that each file's extension names.
//!
//! The commands and the Python and C libraries call this crate to turn a file into a `Value` of an input's declared
//! type, and an output into a file. [`read`] and [`write`](fn@write) take a whole value; [`Batches`] and [`Appender`]
//! take some rows at a time, for streams.
//!
//! | modules | job |
//! |---|---|
//! | `json`, `npy`, `delimited`, `mtx`, `sparse`, `image`, `table` | one format or family of formats each |
//! | `format`, `folder`, `listing` | find the files of an input, and their formats |
//! | `source`, `compression`, `encoding`, `window`, `lines`, `atomic_file` | read and write bytes and text |
//! | `pages` | keeps a Parquet table in its files until it is bound, and lays its pages out for a GPU |
//! | `names`, `schema` | match fields to columns, and find the type of a file |
//! | `number`, `cell`, `dense` | convert values to the declared types, for all formats alike |

// A build that leaves out some formats does not use all of the shared code.
#![cfg_attr(not(all(feature = "arrow", feature = "csv", feature = "matrix")), allow(unused))]

mod appender;
mod atomic_file;
mod batches;
mod cell;
mod compression;
#[cfg(feature = "csv")]
mod delimited;
mod dense;
mod encoding;
mod error;
mod folder;
mod format;
#[cfg(feature = "png")]
mod image;
pub mod json;
mod lines;
mod listing;
pub mod memory;
#[cfg(feature = "matrix")]
mod mtx;
mod names;
mod npy;
#[cfg(feature = "matrix")]
mod npz;
mod number;
#[cfg(all(feature = "arrow", feature = "csv", feature = "matrix", feature = "png"))]
mod schema;
mod source;
mod sparse;
mod summary;
mod table;
mod window;

use std::io::Write;
use std::path::{Path, PathBuf};

use gc_plan::{Element, Input, Value};

pub use self::appender::{Appender, PendingFiles};
#[cfg(feature = "arrow")]
pub use self::batches::Opened;
pub use self::batches::{Batches, RowBatch};
pub use self::encoding::{TextEncoding, UnknownEncoding};
pub use self::error::{Cause, Error};
pub use self::folder::{files_in_folder, read_from_folder, set_aside_stale_fields, table_in_folder};
pub use self::format::Format;
pub use self::listing::is_pattern;
pub use self::names::{NameError, find_columns};
#[cfg(all(feature = "arrow", feature = "csv", feature = "matrix", feature = "png"))]
pub use self::schema::input_type;
use self::source::ByteSource;
pub use self::source::{Report, STANDARD_INPUT};
pub use self::summary::{SUMMARY_ROWS, summary};
pub use self::table::Statistics;
#[cfg(feature = "arrow")]
pub use self::table::arrow::{is_catching_panics, pages};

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
    /// Texts that stand for null in a text table, besides the usual ones.
    pub nulls: &'a [String],
    /// The encoding of text with no byte-order mark, if it is not UTF-8.
    pub encoding: Option<TextEncoding>,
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
        Self {
            input,
            used,
            columns: None,
            nulls: &[],
            encoding: None,
            unescapes_formulas: true,
            all_inputs: &[],
            output_files: &[],
            report,
        }
    }
}

/// Reads an input from a file, or a table from a folder or a glob, and converts it to its declared type. The value's
/// shape has the input's rank, except that an empty array's may end at its first 0.
pub fn read(path: &Path, request: Request) -> Result<Value, Error> {
    Ok(batches::open(path, request)?.next(usize::MAX)?.value)
}

/// Writes a value to a file, which appears whole or not at all.
pub fn write(path: &Path, element: &Element, value: &Value) -> Result<(), Error> {
    Appender::create(path, element, value.shape.len())?.finish_with(value)?.persist()
}

/// Gives a file these bytes, whole or not at all.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    let write = || {
        let mut file = atomic_file::AtomicFile::create(path)?;
        file.out.write_all(bytes).and_then(|()| file.out.flush())?;
        file.persist()
    };
    write().map_err(|cause| Cause::from(cause).at(path))
}
