//! Reads and writes tables as `.parquet` and `.arrow`, and exchanges them with other libraries in memory.
//!
//! All three pass through Arrow's arrays. This module matches a schema's columns to the declared cells and feeds their
//! arrays to the table's builder: in bulk by `direct` where it can, and otherwise a value at a time by `import`.

mod annotations;
mod direct;
pub mod exchange;
mod export;
mod import;
mod ipc;
mod parquet;
mod statistics;
mod types;
mod writer;

use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::{cell, iter};

use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, FieldRef, Fields};

pub use self::export::MOST_GROUP_ROWS;
pub use self::ipc::IpcFile;
pub use self::parquet::ParquetFile;
use self::types::LogicalType;
pub use self::writer::ColumnarWriter;
use super::TableBuilder;
use crate::Cause;
use crate::cell::{CellError, CellSource, CellType, OutputSlice};

#[derive(Debug, thiserror::Error)]
pub enum ArrowError {
    #[error("it is truncated, damaged or not in the format that its extension names: {0}")]
    Damaged(String),
    #[error("it is compressed with {0}; save it with snappy, gzip, zstd or LZ4")]
    Codec(&'static str),
    #[error("it cannot cross as Arrow data: {0}")]
    Exchange(String),
    #[error("it cannot be encoded: {0}")]
    Encode(String),
    #[error("column `{name}` holds {found}, which does not convert to `{wanted}`")]
    Type { name: String, found: DataType, wanted: CellType },
    #[error("element [{row}], column `{name}`: {cause}")]
    Value { row: usize, name: String, cause: ValueError },
}

#[derive(Debug, thiserror::Error)]
pub enum ValueError {
    #[error(transparent)]
    Cell(#[from] CellError),
    #[error("it is not UTF-8 text")]
    Encoding,
    #[error("{0} ns is not a whole number of microseconds that fits `i64`")]
    Microseconds(i128),
    #[error(
        "the time {0} ns after 1970 is no midnight of the years 1 to 9999 in the column's zone; declare it as `i64`"
    )]
    NotMidnight(i128),
    #[error("day {0} after 1970 is outside the years 1 to 9999")]
    Day(i32),
}

thread_local!(static IS_DECODING: cell::Cell<bool> = const { cell::Cell::new(false) });

/// Whether a panic on this thread would now be caught and reported as a damaged file. A program's panic hook can ask
/// this to keep quiet about it.
pub fn is_catching_panics() -> bool {
    IS_DECODING.get()
}

/// Calls the `parquet` or `arrow` crate. These panic on some damaged files, so a panic becomes an error too.
fn decode<T, E: ToString>(work: impl FnOnce() -> Result<T, E>) -> Result<T, ArrowError> {
    let before = IS_DECODING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_DECODING.set(before);
    let result = result.map_err(|_| ArrowError::Damaged("the decoder found it inconsistent".to_owned()))?;
    result.map_err(|cause| ArrowError::Damaged(cause.to_string()))
}

/// A column of an Arrow schema that is no struct. Its path names the structs around it.
#[derive(Clone)]
struct ArrowColumn {
    path: Vec<String>,
    logical_type: LogicalType,
}

/// The fields that are no struct, each with the names that lead to it.
fn flatten(fields: &Fields, within: &[String]) -> Vec<(Vec<String>, FieldRef)> {
    let of_field = |field: &FieldRef| {
        let path = [within, std::slice::from_ref(field.name())].concat();
        match field.data_type() {
            DataType::Struct(fields) => flatten(fields, &path),
            _ => vec![(path, field.clone())],
        }
    };
    fields.iter().flat_map(of_field).collect()
}

impl ArrowColumn {
    /// Finds the column of each cell, and checks that its type converts to the cell's.
    fn of_cells(table: &TableBuilder, fields: &Fields) -> Result<Vec<Self>, Cause> {
        let all = flatten(fields, &[]);
        let positions = table.positions(&all.iter().map(|(path, _)| path.join(".")).collect::<Vec<_>>())?;
        let columns = table.cells.iter().zip(positions).map(|(cell, position)| {
            let (path, field) = &all[position];
            match LogicalType::of(field).filter(|found| found.converts_to(cell.cell_type)) {
                Some(logical_type) => Ok(Self { path: path.clone(), logical_type }),
                None => Err(ArrowError::Type {
                    name: cell.name(),
                    found: field.data_type().clone(),
                    wanted: cell.cell_type,
                }),
            }
        });
        Ok(columns.collect::<Result<_, _>>()?)
    }

    /// Appends this column's rows of a record batch to a slice. A value is null where any struct around it is.
    fn import(&self, batch: &RecordBatch, first_row: usize, slice: &mut OutputSlice) -> Result<(), ArrowError> {
        let missing = || ArrowError::Damaged(format!("a batch lacks `{}`", self.path.join(".")));
        let mut array = batch.column_by_name(&self.path[0]).ok_or_else(missing)?;
        let mut nulls = array.logical_nulls();
        for name in &self.path[1..] {
            array = array.as_struct_opt().and_then(|fields| fields.column_by_name(name)).ok_or_else(missing)?;
            nulls = NullBuffer::union(nulls.as_ref(), array.logical_nulls().as_ref());
        }
        if !direct::put(slice, array, self.logical_type, nulls.as_ref()) {
            import::push(&mut slice.buffer, array, self.logical_type, nulls.as_ref()).map_err(|cause| {
                ArrowError::Value { row: first_row + slice.buffer.bits.len(), name: self.path.join("."), cause }
            })?;
            slice.flush();
        }
        Ok(())
    }
}

/// Reads one column of a row group or a record batch, in as many steps as it has slices to fill.
struct ColumnCursor<'a> {
    column: ArrowColumn,
    /// The rows still to read, numbered within the file.
    rows: Range<usize>,
    /// The rows of the last record batch that did not fit the last slice.
    rest: Option<RecordBatch>,
    batches: Box<dyn Iterator<Item = Result<RecordBatch, Cause>> + Send + 'a>,
}

impl<'a> ColumnCursor<'a> {
    fn boxed(
        column: ArrowColumn,
        rows: Range<usize>,
        batches: impl Iterator<Item = Result<RecordBatch, Cause>> + Send + 'a,
    ) -> Box<dyn CellSource + 'a> {
        Box::new(Self { column, rows, rest: None, batches: Box::new(batches) })
    }

    fn next(&mut self) -> Result<Option<RecordBatch>, Cause> {
        self.rest.take().map(Ok).or_else(|| self.batches.next()).transpose()
    }

    fn miscount(&self, than: &str) -> Cause {
        ArrowError::Damaged(format!("`{}` has {than} rows than it claims", self.column.path.join("."))).into()
    }
}

impl CellSource for ColumnCursor<'_> {
    fn fill(&mut self, slice: &mut OutputSlice) -> Result<(), Cause> {
        while slice.remaining() > 0 {
            let batch = self.next()?.ok_or_else(|| self.miscount("fewer"))?;
            let rows = batch.num_rows().min(slice.remaining());
            self.column.import(&batch.slice(0, rows), self.rows.start, slice)?;
            self.rows.start += rows;
            self.rest = (rows < batch.num_rows()).then(|| batch.slice(rows, batch.num_rows() - rows));
        }
        if self.rows.is_empty() {
            self.next()?.map_or(Ok(()), |_| Err(self.miscount("more")))?;
            // Free the decoder now, so that the thread's next column can reuse its memory.
            self.batches = Box::new(iter::empty());
        }
        Ok(())
    }
}
