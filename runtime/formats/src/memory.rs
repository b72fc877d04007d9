//! Converts values that another library holds in memory to an input's declared type, by the same rules as for files.
//!
//! The Python package uses this for NumPy's arrays, SciPy's matrices and Arrow's tables.

use gc_plan::{Column, Scalar, Value};

use crate::sparse::{self, SparseError};
#[cfg(feature = "arrow")]
pub use crate::table::arrow::exchange::{export_arrow, import_arrow_array, import_arrow_stream};
use crate::{Cause, dense};

/// Converts an array to another type of number. Every element must fit.
pub fn numbers(shape: Vec<usize>, column: Column, to: Scalar) -> Result<Value, Cause> {
    if (column.scalar() == Scalar::Bool) != (to == Scalar::Bool) {
        return Err(Cause::Type { found: column.scalar(), wanted: to });
    }
    dense::convert(0, shape, column, to)
}

fn convert(column: Column, to: Scalar) -> Result<Column, Cause> {
    Ok(numbers(vec![column.len()], column, to)?.columns.remove(0))
}

/// A sparse input from the row, the column and the value of each entry. Repeats add up after they have been converted.
pub fn coordinates(shape: [usize; 2], [row, col, value]: [Column; 3], to: Scalar) -> Result<Value, Cause> {
    let (row, col, value) = (convert(row, Scalar::I64)?, convert(col, Scalar::I64)?, convert(value, to)?);
    if row.len() != value.len() || col.len() != value.len() {
        return Err(SparseError::Coordinates.into());
    }
    let positions = row.as_slice::<i64>().iter().zip(col.as_slice::<i64>());
    sparse::from_unchecked(shape, to, positions.zip(value.iter()).map(|((&row, &col), bits)| (row, col, bits)))
}

/// A sparse input from compressed rows, whose columns may come in any order and repeat.
pub fn compressed_rows(shape: [usize; 2], [offsets, col, value]: [Column; 3], to: Scalar) -> Result<Value, Cause> {
    let [rows, cols] = sparse::check_shape(shape)?;
    let (offsets, mut col, mut value) =
        (convert(offsets, Scalar::I64)?, convert(col, Scalar::I32)?, convert(value, to)?);
    let ends = offsets.as_slice::<i64>();
    if ends.len() != rows + 1 || ends[0] != 0 || !ends.is_sorted() || ends[rows] as usize > col.len().min(value.len()) {
        return Err(SparseError::Offsets.into());
    }
    col.truncate(ends[rows] as usize);
    value.truncate(ends[rows] as usize);
    if let Some(index) = col.as_slice::<i32>().iter().position(|&col| col as u32 as usize >= cols) {
        let row = ends.partition_point(|&end| end as usize <= index) as i64 - 1;
        return Err(SparseError::Outside { index, row, col: col.as_slice::<i32>()[index].into(), shape }.into());
    }
    sparse::from_rows(shape, [offsets, col, value])
}
