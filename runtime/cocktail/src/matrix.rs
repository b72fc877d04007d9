//! A validated matrix in compressed sparse row form, from which the layouts are made, and its transpose. A row's
//! columns may come in any order.

use std::borrow::Cow;
use std::ops::Range;

use gc_plan::{Column, ColumnTooLong, MOST_SPARSE_EXTENT, Scalar, Sparse};
use rayon::prelude::*;

pub struct Matrix<'a> {
    cols: usize,
    /// `i64` offsets, `i32` columns and the values.
    columns: [Cow<'a, Column>; 3],
}

impl<'a> Matrix<'a> {
    /// Takes offsets and columns of any integer type, and values. Returns `None` if they are no valid matrix.
    pub fn checked([offsets, col, value]: [&'a Column; 3], cols: i64) -> Result<Option<Self>, ColumnTooLong> {
        let (Some(rows), Ok(cols)) = (offsets.len().checked_sub(1), usize::try_from(cols)) else { return Ok(None) };
        let (offsets, col) = (converted(offsets, Scalar::I64)?, converted(col, Scalar::I32)?);
        let matrix = Self { cols, columns: [offsets, col, Cow::Borrowed(value)] };
        let Sparse { offsets, col, .. } = matrix.view();
        let is_valid = rows.max(cols) <= MOST_SPARSE_EXTENT
            && [offsets[0], offsets[rows], value.len() as i64] == [0, col.len() as i64, col.len() as i64]
            && offsets.is_sorted()
            && col.par_iter().map(|&col| col as u32 as usize + 1).max().unwrap_or(0) <= cols;
        Ok(is_valid.then_some(matrix))
    }

    pub(crate) fn view(&self) -> Sparse<'_> {
        let [offsets, col, value] = &self.columns;
        Sparse { cols: self.cols, offsets: offsets.as_slice(), col: col.as_slice(), value }
    }

    pub fn into_columns(self) -> [Cow<'a, Column>; 3] {
        self.columns
    }

    /// The transpose, by a counting sort. Each thread reads all the column indices, and moves the entries in its own
    /// range of columns.
    pub fn transposed(&self) -> Result<Self, ColumnTooLong> {
        let (matrix, threads) = (self.view(), rayon::current_num_threads());
        let (entries, width) = (matrix.col.len(), matrix.value.scalar().bytes());
        let mut offsets = Column::zeroed(Scalar::I64, self.cols + 1)?;
        let ends = &mut offsets.as_mut_slice::<i64>()[1..];
        let each = self.cols.div_ceil(threads).max(1);
        ends.par_chunks_mut(each).enumerate().for_each(|(part, counts)| {
            for &col in matrix.col {
                counts.get_mut((col as usize).wrapping_sub(part * each)).into_iter().for_each(|count| *count += 1);
            }
        });
        // Each count becomes its column's start. Filling the column then advances it to the column's end.
        ends.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));

        let (mut row, mut value) =
            (Column::zeroed(Scalar::I32, entries)?, Column::zeroed(matrix.value.scalar(), entries)?);
        let cuts: Vec<_> = (0..threads)
            .map(|part| ends.partition_point(|&start| (start as usize) < part * entries / threads))
            .chain([self.cols])
            .collect();
        let starts: Vec<_> = cuts.iter().map(|&col| ends.get(col).map_or(entries, |&start| start as usize)).collect();
        let lens = || starts.windows(2).map(|pair| pair[1] - pair[0]);
        let parts = (
            cut(ends, cuts.windows(2).map(|pair| pair[1] - pair[0])),
            cut(row.as_mut_slice::<i32>(), lens()),
            cut(value.bytes_mut(), lens().map(|len| len * width)),
        );
        parts.into_par_iter().enumerate().for_each(|(part, (ends, rows, values))| {
            let source = Values::of(matrix);
            for row in 0..matrix.rows() {
                for entry in matrix.row(row) {
                    if let Some(end) = ends.get_mut((matrix.col[entry] as usize).wrapping_sub(cuts[part])) {
                        let place = *end as usize - starts[part];
                        (*end, rows[place]) = (*end + 1, row as i32);
                        source.copy(entry, values, place);
                    }
                }
            }
        });
        Ok(Self { cols: matrix.rows(), columns: [offsets, row, value].map(Cow::Owned) })
    }
}

/// Converts a column of integers. One that does not fit becomes -1, which validation then refuses.
fn converted(column: &Column, to: Scalar) -> Result<Cow<'_, Column>, ColumnTooLong> {
    if column.scalar() == to {
        return Ok(Cow::Borrowed(column));
    }
    let mut converted = Column::zeroed(to, column.len())?;
    converted.bytes_mut().par_chunks_mut(to.bytes()).enumerate().for_each(|(index, bytes)| {
        let value = column.scalar().extend(column.get(index));
        let value = if to.extend(value as u64) == value { value } else { -1 };
        bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
    });
    Ok(Cow::Owned(converted))
}

/// A matrix's values, as bytes.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    bytes: &'a [u8],
    pub width: usize,
}

impl<'a> Values<'a> {
    pub fn of(matrix: Sparse<'a>) -> Self {
        Self { bytes: matrix.value.bytes(), width: matrix.value.scalar().bytes() }
    }

    /// Other values of the same type.
    pub fn with_bytes(self, bytes: &[u8]) -> Values<'_> {
        Values { bytes, width: self.width }
    }

    pub fn range(self, entries: Range<usize>) -> &'a [u8] {
        &self.bytes[entries.start * self.width..entries.end * self.width]
    }

    #[inline]
    pub fn copy(self, entry: usize, to: &mut [u8], place: usize) {
        let mut copy = |width| to[place * width..][..width].copy_from_slice(&self.bytes[entry * width..][..width]);
        // A constant width makes it one move.
        match self.width {
            4 => copy(4),
            8 => copy(8),
            width => copy(width),
        }
    }
}

/// Splits a slice into consecutive parts of these lengths.
pub fn cut<T>(mut all: &mut [T], lens: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lens.map(|len| all.split_off_mut(..len).expect("the parts fit")).collect()
}

pub fn entries_in(matrix: Sparse, rows: &[u32]) -> usize {
    rows.par_iter().map(|&row| matrix.row(row as usize).len()).sum()
}
