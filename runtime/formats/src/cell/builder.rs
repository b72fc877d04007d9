//! Builds the columns of one cell. It grows them, gives each thread a slice to fill, and merges the threads'
//! dictionaries.

use std::mem;

use gc_plan::{AppendError, Column, ColumnTooLong, MOST_ENTRIES, Scalar, decimal};
use rayon::prelude::*;

use super::dictionary::DictionaryBuilder;
use super::{Cell, CellBuffer, CellSource, CellType, OutputSlice};
use crate::Cause;

pub struct CellBuilder {
    cell_type: CellType,
    is_optional: bool,
    /// The cell's leaves. One that is always 0 is never written, so the system gives it no physical memory.
    columns: Vec<Column>,
    strings: DictionaryBuilder,
}

/// An error in filling the columns, with the index of the morsel and the row within it.
pub struct FillError {
    pub morsel: usize,
    pub row: usize,
    pub cause: Cause,
}

impl CellBuilder {
    pub fn new(cell: &Cell) -> Self {
        let columns = cell.is_optional.then_some(Scalar::Bool).into_iter().chain(cell.cell_type.element().leaves());
        let columns = columns.map(Column::new).collect();
        Self {
            cell_type: cell.cell_type,
            is_optional: cell.is_optional,
            columns,
            strings: DictionaryBuilder::new(true),
        }
    }

    /// An empty buffer for this cell, with capacity for `rows`.
    pub fn buffer(&self, rows: usize) -> CellBuffer {
        let Self { cell_type, is_optional, .. } = *self;
        let strings = DictionaryBuilder::new(self.strings.deduplicates());
        CellBuffer {
            cell_type,
            is_optional,
            bits: Vec::with_capacity(rows),
            nulls: Vec::new(),
            highs: Vec::new(),
            strings,
        }
    }

    /// Gives the cell's leaves, when one buffer holds all its rows.
    pub fn finish_with(mut self, mut buffer: CellBuffer) -> Result<Vec<Column>, Cause> {
        let len = buffer.bits.len();
        self.extend(vec![(len, &mut buffer)], len).map_err(|error| error.cause)?;
        Ok(self.take(len)?)
    }

    /// Appends the given number of rows from each source, in parallel. `expected` estimates the final number of rows,
    /// to reserve memory for.
    pub fn extend(&mut self, sources: Vec<(usize, &mut dyn CellSource)>, expected: usize) -> Result<(), FillError> {
        let at_start = |cause: Cause| FillError { morsel: 0, row: 0, cause };
        let buffers: Vec<_> = sources.iter().map(|(rows, _)| (*rows, self.buffer(0))).collect();
        let mut slices = slices(&mut self.columns, buffers, expected).map_err(|cause| at_start(cause.into()))?;
        let fill = |(index, (slice, (_, source))): (_, (&mut OutputSlice, (_, &mut dyn CellSource)))| {
            slice.clear();
            source.fill(slice).err().map(|cause| FillError { morsel: index, row: slice.rows(), cause })
        };
        // With one source, do not start the thread pool.
        let error = match sources.len() {
            1 => slices.iter_mut().zip(sources).enumerate().find_map(fill),
            _ => slices.par_iter_mut().zip(sources).enumerate().with_max_len(1).find_map_first(fill),
        };
        error.map_or(Ok(()), Err)?;

        let mut renumberings = Vec::new();
        for mut slice in slices.into_iter().filter(|slice| !slice.buffer.strings.dictionary.is_empty()) {
            let entries = self.strings.merge(mem::replace(&mut slice.buffer.strings, DictionaryBuilder::new(false)));
            if self.strings.dictionary.len() > MOST_ENTRIES {
                return Err(at_start(AppendError::TooManyStrings.into()));
            }
            if !entries.iter().copied().eq(0..entries.len() as u32) {
                renumberings.push((slice, entries));
            }
        }
        if !renumberings.is_empty() {
            renumberings.into_par_iter().for_each(|(slice, entries)| slice.renumber(&entries));
        }
        Ok(())
    }

    /// Takes the cell's leaves, padded with zeros to `len` rows if the cell was not read, and leaves the builder empty.
    pub fn take(&mut self, len: usize) -> Result<Vec<Column>, ColumnTooLong> {
        let fresh = self.columns.iter().map(|column| Column::new(column.scalar())).collect();
        let mut columns = mem::replace(&mut self.columns, fresh);
        columns.iter_mut().try_for_each(|column| column.resize(len))?;
        if self.cell_type == CellType::Str {
            let fresh = DictionaryBuilder::new(self.strings.deduplicates());
            columns[usize::from(self.is_optional)].set_dictionary(mem::replace(&mut self.strings, fresh).dictionary);
        }
        Ok(columns)
    }

    /// Makes an empty builder reuse the memory of leaves that it gave earlier.
    pub fn recycle(&mut self, spare: &mut impl Iterator<Item = Column>) {
        for (column, mut spare) in self.columns.iter_mut().zip(spare) {
            spare.truncate(0);
            spare.take_dictionary();
            *column = spare;
        }
    }
}

/// Lengthens a cell's leaves, and splits the new rows into a slice of the given length for each buffer.
fn slices(
    columns: &mut [Column],
    buffers: Vec<(usize, CellBuffer)>,
    expected: usize,
) -> Result<Vec<OutputSlice<'_>>, ColumnTooLong> {
    let Some(&(_, CellBuffer { cell_type, is_optional, .. })) = buffers.first() else { return Ok(Vec::new()) };
    let more = buffers.iter().fold(0usize, |more, (rows, _)| more.saturating_add(*rows));
    let is_decimal = matches!(cell_type, CellType::Decimal { .. });
    let is_long = matches!(cell_type, CellType::Decimal { digits, .. } if decimal::largest(digits) > i64::MAX.into());
    let (is_null, values) = columns.split_at_mut(is_optional.into());
    let (high, main) = values.split_at_mut(is_decimal.into());
    let width = main[0].scalar().bytes();
    let [is_null, high, main] = [is_null.first_mut(), high.first_mut().filter(|_| is_long), main.first_mut()]
        .map(|column| column.map_or(Ok(&mut [][..]), |column| lengthen(column, more, expected)));
    let (mut is_null, mut high, mut main) = (is_null?, high?, main?);
    let slice = |(rows, buffer): (usize, CellBuffer)| {
        let [is_null, high, main] = [(&mut is_null, 1), (&mut high, 8), (&mut main, width)]
            .map(|(rest, width)| rest.split_off_mut(..rows * width).unwrap_or_default());
        OutputSlice::new(buffer, rows, is_null, high, main)
    };
    Ok(buffers.into_iter().map(slice).collect())
}

/// Adds `more` rows to a column, and gives their bytes.
fn lengthen(column: &mut Column, more: usize, expected: usize) -> Result<&mut [u8], ColumnTooLong> {
    let (start, len) = (column.bytes().len(), column.len().saturating_add(more));
    if len > column.capacity() && expected >= len.max(2 * column.len()) {
        // The estimate may be too high, so a failure to reserve it is no error.
        _ = column.reserve(expected);
    }
    column.resize(len)?;
    Ok(&mut column.bytes_mut()[start..])
}
