//! Makes a sparse input from entries in any order: sorted by column within each row, with repeats added up.

pub mod json;
#[cfg(feature = "matrix")]
pub mod npz;

use bytemuck::Pod;
use gc_plan::{Column, Element, MOST_SPARSE_EXTENT, Scalar, Sparse, Value};

use crate::Cause;
use crate::number::{self, NumberError};

/// Fewer entries than this are not worth sharing between threads.
const LEAST_SHARED: usize = 1 << 16;

#[derive(Debug, thiserror::Error)]
pub enum SparseError {
    #[error("a sparse matrix has at most {MOST_SPARSE_EXTENT} rows and columns, but this has {0} and {1}")]
    Shape(usize, usize),
    #[error("entry {index} is at [{row}, {col}], outside the shape {shape:?}; rows and columns count from 0")]
    Outside { index: usize, row: i64, col: i64, shape: [usize; 2] },
    #[error("the entries at [{row}, {col}], counting from 0, add up, and {cause}")]
    Sum { row: usize, col: i32, cause: NumberError },
}

/// A row, a column, and a value's bits.
pub type Entry = (i32, i32, u64);

pub fn check_shape([rows, cols]: [usize; 2]) -> Result<[usize; 2], SparseError> {
    if rows.max(cols) > MOST_SPARSE_EXTENT { Err(SparseError::Shape(rows, cols)) } else { Ok([rows, cols]) }
}

/// As [`from_entries`], for entries that may be outside the shape.
pub fn from_unchecked(
    shape: [usize; 2],
    scalar: Scalar,
    entries: impl Iterator<Item = (i64, i64, u64)> + Clone,
) -> Result<Value, Cause> {
    let [rows, cols] = check_shape(shape)?;
    let outside = entries.clone().enumerate().find(|&(_, (row, col, _))| row as usize >= rows || col as usize >= cols);
    match outside {
        Some((index, (row, col, _))) => Err(SparseError::Outside { index, row, col, shape }.into()),
        None => from_entries(shape, scalar, entries.map(|(row, col, bits)| (row as i32, col as i32, bits))),
    }
}

/// A counting sort by row. It keeps the entries' order, so that repeats add up in the order of the file.
pub fn from_entries(
    shape: [usize; 2],
    scalar: Scalar,
    entries: impl Iterator<Item = Entry> + Clone,
) -> Result<Value, Cause> {
    let mut offsets = Column::zeroed(Scalar::I64, shape[0] + 1)?;
    // Each row's count becomes its start, and then, as it is filled, its end.
    let next = &mut offsets.as_mut_slice::<i64>()[1..];
    entries.clone().for_each(|(row, ..)| next[row as usize] += 1);
    let len = next.iter_mut().fold(0, |start, next| start + std::mem::replace(next, start)) as usize;
    let (mut col, mut value) = (Column::zeroed(Scalar::I32, len)?, Column::zeroed(scalar, len)?);
    let cols = col.as_mut_slice();
    entries.for_each(|(row, col, bits)| {
        let at = next[row as usize] as usize;
        next[row as usize] += 1;
        cols[at] = col;
        value.set(at, bits);
    });
    from_rows(shape, [offsets, col, value])
}

/// From compressed rows whose offsets and columns are in range.
pub fn from_rows(shape: [usize; 2], [offsets, mut col, mut value]: [Column; 3]) -> Result<Value, Cause> {
    let (starts, cols) = (offsets.as_slice(), col.as_mut_slice());
    let has_repeats = match value.scalar().bytes() {
        1 => sort_rows::<u8>(starts, cols, value.as_mut_slice()),
        2 => sort_rows::<u16>(starts, cols, value.as_mut_slice()),
        4 => sort_rows::<u32>(starts, cols, value.as_mut_slice()),
        _ => sort_rows::<u64>(starts, cols, value.as_mut_slice()),
    };
    let matrix = Value { shape: shape.into(), columns: vec![offsets, col, value] };
    if has_repeats { add_repeats(Sparse::of(&matrix)) } else { Ok(matrix) }
}

/// Sorts each row by column, and tells whether any column repeats. `col` and `value` start at `offsets[0]`.
fn sort_rows<T: Pod + Send>(offsets: &[i64], col: &mut [i32], value: &mut [T]) -> bool {
    let at = |offset: i64| (offset - offsets[0]) as usize;
    if offsets.len() > 2 && col.len() > LEAST_SHARED {
        let middle = offsets.len() / 2;
        let (col, value) = (col.split_at_mut(at(offsets[middle])), value.split_at_mut(at(offsets[middle])));
        let (first, second) = rayon::join(
            || sort_rows(&offsets[..=middle], col.0, value.0),
            || sort_rows(&offsets[middle..], col.1, value.1),
        );
        return first || second;
    }
    let rises = |col: &[i32]| col.is_sorted_by(|a, b| a < b);
    let (mut pairs, mut has_repeats) = (Vec::new(), false);
    for row in offsets.windows(2) {
        let (col, value) = (&mut col[at(row[0])..at(row[1])], &mut value[at(row[0])..at(row[1])]);
        if !rises(col) {
            pairs.extend(col.iter().copied().zip(value.iter().copied()));
            pairs.sort_by_key(|&(col, _)| col);
            pairs.drain(..).enumerate().for_each(|(index, pair)| (col[index], value[index]) = pair);
            has_repeats |= !rises(col);
        }
    }
    has_repeats
}

fn add_repeats(sorted: Sparse) -> Result<Value, Cause> {
    let scalar = sorted.value.scalar();
    let mut offsets = Column::zeroed(Scalar::I64, sorted.offsets.len())?;
    let [mut cols, mut sums] = [Scalar::I32, scalar].map(|scalar| Column::with_capacity(scalar, sorted.col.len()));
    for row in 0..sorted.rows() {
        let mut values = sorted.row(row).map(|at| sorted.value.get(at));
        for run in sorted.col[sorted.row(row)].chunk_by(i32::eq) {
            let sum = number::sum(values.by_ref().take(run.len()), scalar);
            sums.push(sum.map_err(|cause| SparseError::Sum { row, col: run[0], cause })?);
            cols.push(run[0] as u64);
        }
        offsets.set(row + 1, cols.len() as u64);
    }
    Ok(Value { shape: vec![sorted.rows(), sorted.cols], columns: vec![offsets, cols, sums] })
}

pub fn entries(matrix: Sparse<'_>) -> impl Iterator<Item = Entry> {
    (0..matrix.rows())
        .flat_map(move |row| matrix.row(row).map(move |at| (row as i32, matrix.col[at], matrix.value.get(at))))
}

/// The entries as an array of `(row, col, value)`.
pub fn as_triples(matrix: &Value) -> (Element, Value) {
    let row = Column::from_bits(Scalar::I32, entries(Sparse::of(matrix)).map(|(row, ..)| row as u64));
    let columns = vec![row, matrix.columns[1].clone(), matrix.columns[2].clone()];
    let element = Element::Tuple(columns.iter().map(|column| Element::Scalar(column.scalar())).collect());
    (element, Value { shape: vec![columns[0].len()], columns })
}
