//! The errors of this crate: a [`Cause`], which wraps each format's own errors, and the path of the file at fault.

use std::io;
use std::path::PathBuf;

use gc_plan::{AppendError, ColumnTooLong, Scalar};

use crate::cell::CellError;
use crate::json::JsonError;
use crate::npy::NpyError;

#[derive(Debug, thiserror::Error)]
#[error("`{path}`: {cause}")]
pub struct Error {
    pub path: PathBuf,
    pub cause: Box<Cause>,
}

#[derive(Debug, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Memory(#[from] ColumnTooLong),
    #[error(
        "a file's format is known by its extension, which must be one of {0}; text may also be compressed, as .csv.gz or .csv.zst"
    )]
    UnknownFormat(String),
    #[error("it is {0}, which cannot be read; save the data as Parquet or CSV")]
    Foreign(&'static str),
    #[error("this format holds {holds}, and not `{wanted}`; `.json` holds any value")]
    Unsuitable { holds: &'static str, wanted: String },
    #[error("`{0}` is for the same input; remove one of the two, or give the input by name")]
    Rival(PathBuf),
    #[error("it is named for this input, but cannot be read as it; convert it, move it, or give the input by name")]
    Unrecognised,
    #[error(transparent)]
    Listing(#[from] crate::listing::ListingError),
    #[error("its shape is {shape:?}, but that of `{other}` is {other_shape:?}")]
    FieldShape { shape: Vec<usize>, other: PathBuf, other_shape: Vec<usize> },
    #[error("its shape is {shape:?}, of rank {}, but the input has rank {wanted}", .shape.len())]
    Rank { shape: Vec<usize>, wanted: usize },
    #[error("it holds `{found}`, which does not convert to `{wanted}`")]
    Type { found: Scalar, wanted: Scalar },
    #[error("element {indices:?}: {cause}")]
    Element { indices: Vec<usize>, cause: CellError },
    #[error(transparent)]
    Cell(#[from] CellError),
    #[error(transparent)]
    Append(#[from] AppendError),
    #[error("a scalar or a sparse matrix cannot be read or written in batches")]
    NoRows,
    #[error("line {line} {}", crate::encoding::BadBytes)]
    Encoding { line: usize },
    #[error(transparent)]
    Json(#[from] JsonError),
    #[error(transparent)]
    Npy(#[from] NpyError),
    #[error(transparent)]
    Sparse(#[from] crate::sparse::SparseError),
    #[error("line {line}: the file is truncated, damaged or not {compression} data: {cause}")]
    Compressed { line: usize, compression: &'static str, cause: io::Error },
    #[cfg(feature = "matrix")]
    #[error(transparent)]
    Mtx(#[from] crate::mtx::MtxError),
    #[cfg(feature = "matrix")]
    #[error(transparent)]
    Npz(#[from] crate::sparse::npz::NpzError),
    #[cfg(feature = "matrix")]
    #[error("`.npz` is only read; write an array as `.npy`, and a sparse matrix as `.mtx`, `.mtx.gz` or `.json`")]
    OnlyRead,
    #[cfg(feature = "csv")]
    #[error(transparent)]
    Delimited(#[from] crate::delimited::DelimitedError),
    #[error(transparent)]
    Names(#[from] crate::NameError),
    #[error("it has no column that can be read")]
    NoColumns,
    #[error("none of its files has a column `{0}`")]
    InNoFile(String),
    #[error("its partition `{name}`: {cause}")]
    Partition { name: String, cause: CellError },
    #[cfg(feature = "csv")]
    #[error(transparent)]
    Text(#[from] crate::table::text::TextError),
    #[cfg(feature = "arrow")]
    #[error(transparent)]
    Arrow(#[from] crate::table::arrow::ArrowError),
    #[error("it is a folder or a glob, which only a table can be; for a folder of inputs, use `--inputs`")]
    Folder,
    #[cfg(feature = "png")]
    #[error(transparent)]
    Image(#[from] crate::image::ImageError),
}

impl Error {
    pub fn is_out_of_memory(&self) -> bool {
        matches!(*self.cause, Cause::Memory(_) | Cause::Append(AppendError::Memory(_)))
    }
}

impl Cause {
    /// The declared fields that a file has no column for, if that is the fault.
    pub(crate) fn missing_columns(&self) -> &[String] {
        let cause = match self {
            Self::Names(cause) => Some(cause),
            #[cfg(feature = "csv")]
            Self::Text(cause) => cause.names(),
            _ => None,
        };
        if let Some(crate::NameError::Missing { names, .. }) = cause { names } else { &[] }
    }

    pub(crate) fn at(self, path: impl Into<PathBuf>) -> Error {
        Error { path: path.into(), cause: self.into() }
    }
}
