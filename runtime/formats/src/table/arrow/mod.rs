//! Tables as `.parquet` and `.arrow`, both by way of Arrow's arrays.

mod export;
mod import;
pub mod ipc;
pub mod parquet;

use std::cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Fields};
use rayon::prelude::*;

use super::{Batch, Table};
use crate::Cause;
use crate::cell::{CellError, Kind, Piece};

#[derive(Debug, thiserror::Error)]
pub enum ArrowError {
    #[error("it is truncated, damaged or not in the format that its extension names: {0}")]
    Damaged(String),
    #[error("it is compressed with {0}; save it with snappy, gzip, zstd or LZ4")]
    Codec(&'static str),
    #[error("it cannot be encoded: {0}")]
    Encode(String),
    #[error("column `{name}` holds {found}, which does not convert to `{wanted}`")]
    Type { name: String, found: DataType, wanted: Kind },
    #[error("element [{row}], column `{name}`: {cause}")]
    Value { row: usize, name: String, cause: ValueError },
}

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error(transparent)]
    Cell(#[from] CellError),
    #[error("it is not UTF-8 text")]
    Encoding,
    #[error("the time {0} ns after 1970 is not a whole number of {1}")]
    Time(i128, &'static str),
    #[error("day {0} after 1970 is outside the years 1 to 9999")]
    Day(i128),
}

/// Runs a decoder, which may also panic on a damaged file.
fn decode<T, E: ToString>(work: impl FnOnce() -> Result<T, E>) -> Result<T, ArrowError> {
    thread_local!(static IS_DECODING: cell::Cell<bool> = const { cell::Cell::new(false) });
    static SILENCE: Once = Once::new();
    SILENCE.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_DECODING.get() {
                usual(info)
            }
        }));
    });
    let before = IS_DECODING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_DECODING.set(before);
    let result = result.map_err(|_| ArrowError::Damaged("its parts disagree".to_owned()))?;
    result.map_err(|cause| ArrowError::Damaged(cause.to_string()))
}

/// A file's column that is no struct, with the structs that lead to it.
#[derive(Clone)]
struct Leaf {
    path: Vec<String>,
    data_type: DataType,
}

impl Leaf {
    fn all(fields: &Fields, within: &[String]) -> Vec<Self> {
        let of_field = |field: &arrow_schema::FieldRef| {
            let path = [within, std::slice::from_ref(field.name())].concat();
            match field.data_type() {
                DataType::Struct(fields) => Self::all(fields, &path),
                data_type => vec![Self { path, data_type: data_type.clone() }],
            }
        };
        fields.iter().flat_map(of_field).collect()
    }

    /// The column of each cell in use. All the cells are checked.
    fn in_use(table: &Table, fields: &Fields) -> Result<Vec<Self>, Cause> {
        let all = Self::all(fields, &[]);
        let places = table.places(&all.iter().map(|leaf| leaf.path.join(".")).collect::<Vec<_>>())?;
        for (cell, &place) in table.cells.iter().zip(&places) {
            let found = all[place].data_type.clone();
            if !import::converts(&found, cell.kind) {
                return Err(ArrowError::Type { name: cell.name(), found, wanted: cell.kind }.into());
            }
        }
        Ok(table.stores.iter().map(|(cell, _)| all[places[*cell]].clone()).collect())
    }

    /// Adds its rows in a batch to a piece. It is null where any struct around it is.
    fn import(&self, batch: &RecordBatch, piece: &mut Piece) -> Result<(), ArrowError> {
        let missing = || ArrowError::Damaged(format!("a batch lacks `{}`", self.path.join(".")));
        let mut array = batch.column_by_name(&self.path[0]).ok_or_else(missing)?;
        let mut nulls = array.logical_nulls();
        for name in &self.path[1..] {
            array = array.as_struct_opt().and_then(|fields| fields.column_by_name(name)).ok_or_else(missing)?;
            nulls = NullBuffer::union(nulls.as_ref(), array.logical_nulls().as_ref());
        }
        let pushed = import::push(piece, array, nulls.as_ref());
        pushed.map_err(|cause| ArrowError::Value { row: piece.bits.len(), name: self.path.join("."), cause })
    }
}

/// Reads a file's parts on all threads. `rows` is their total, if that is known.
fn load<P: Send>(
    table: &mut Table,
    mut parts: impl Iterator<Item = P>,
    rows: usize,
    read: impl Fn(&Table, P) -> Result<Batch, ArrowError> + Sync,
) -> Result<(), Cause> {
    let (expected, mut done) = (table.rows.saturating_add(rows), 0);
    loop {
        let wave: Vec<_> = parts.by_ref().take(rayon::current_num_threads()).collect();
        if wave.is_empty() {
            return Ok(());
        }
        let mut batches = Vec::new();
        for batch in wave.into_par_iter().map(|part| read(table, part)).collect::<Vec<_>>() {
            let batch = batch.map_err(|error| match error {
                ArrowError::Value { row, name, cause } => ArrowError::Value { row: done + row, name, cause },
                error => error,
            })?;
            done += batch.rows;
            batches.push(batch);
        }
        table.append(batches, expected)?;
    }
}

/// Makes a batch from its columns, each on a thread of its own.
fn by_columns(
    table: &Table,
    rows: usize,
    fill: impl Fn(usize, &mut Piece) -> Result<(), ArrowError> + Sync,
) -> Result<Batch, ArrowError> {
    let piece = |index: usize| {
        let mut piece = table.stores[index].1.piece(0);
        fill(index, &mut piece)?;
        let short = || ArrowError::Damaged(format!("a column has {} rows of {rows}", piece.bits.len()));
        if piece.bits.len() == rows { Ok(piece) } else { Err(short()) }
    };
    let pieces: Vec<_> = (0..table.stores.len()).into_par_iter().with_max_len(1).map(piece).collect();
    Ok(Batch { rows, pieces: pieces.into_iter().collect::<Result<_, _>>()? })
}
