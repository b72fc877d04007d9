//! The columns of one cell, which grow by pieces.

use gc_plan::{Column, ColumnTooLong, MOST_ENTRIES, Scalar};

use super::strings::Strings;
use super::{Cell, Kind, Piece};
use crate::Cause;
use crate::dense::{Word, by_width};

/// A column is only as long as its last write needed, so that one of zeros takes no memory.
pub struct Store {
    kind: Kind,
    is_optional: bool,
    len: usize,
    main: Column,
    is_null: Column,
    high: Column,
    strings: Strings,
}

impl Store {
    pub fn new(cell: &Cell) -> Self {
        let main = match cell.kind {
            Kind::Scalar(scalar) => scalar,
            Kind::Date => Scalar::I32,
            Kind::Decimal { .. } => Scalar::I64,
            Kind::Str => Scalar::U32,
        };
        let [main, is_null, high] = [main, Scalar::Bool, Scalar::I64].map(Column::new);
        Self {
            kind: cell.kind,
            is_optional: cell.is_optional,
            len: 0,
            main,
            is_null,
            high,
            strings: Strings::new(true),
        }
    }

    /// An empty piece, with room for `rows`.
    pub fn piece(&self, rows: usize) -> Piece {
        let Self { kind, is_optional, .. } = *self;
        let strings = Strings::new(self.strings.are_few());
        Piece { kind, is_optional, bits: Vec::with_capacity(rows), nulls: Vec::new(), highs: Vec::new(), strings }
    }

    /// `expected` is a guess at the final number of rows.
    pub fn append(&mut self, mut piece: Piece, expected: usize) -> Result<(), Cause> {
        let (start, end) = (self.len, self.len + piece.bits.len());
        if !piece.strings.dictionary.is_empty() {
            let entries = self.strings.merge(&piece.strings);
            if self.strings.dictionary.len() > MOST_ENTRIES {
                return Err(Cause::TooManyStrings);
            }
            piece.bits.iter_mut().for_each(|entry| *entry = entries[*entry as usize].into());
        }
        for &row in &piece.nulls {
            piece.bits[row] = 0;
            grow(&mut self.is_null, end, expected)?.set(start + row, 1);
        }
        for &(row, high) in &piece.highs {
            grow(&mut self.high, end, expected)?.set(start + row, high as u64);
        }
        let main = grow(&mut self.main, end, expected)?;
        by_width!(main.scalar(), narrow(&piece.bits, &mut main.as_mut_slice()[start..end]));
        self.len = end;
        Ok(())
    }

    /// The cell's leaves, with zeros for the rows up to `len` that were not read.
    pub fn finish(self, len: usize) -> Result<Vec<Column>, ColumnTooLong> {
        let mut columns = match self.kind {
            Kind::Scalar(_) | Kind::Date => vec![self.main],
            Kind::Decimal { .. } => vec![self.high, self.main],
            Kind::Str => vec![self.main, Column::new(Scalar::U32), Column::new(Scalar::U32)],
        };
        if self.is_optional {
            columns.insert(0, self.is_null);
        }
        for column in &mut columns {
            grow(column, len, len)?.truncate(len);
        }
        if self.kind == Kind::Str {
            columns[usize::from(self.is_optional)].set_dictionary(self.strings.dictionary);
        }
        Ok(columns)
    }
}

#[inline]
fn grow(column: &mut Column, len: usize, expected: usize) -> Result<&mut Column, ColumnTooLong> {
    if column.len() < len {
        let ample = Column::zeroed(column.scalar(), expected.max(len).max(2 * column.len()));
        let mut longer = ample.or_else(|_| Column::zeroed(column.scalar(), len + len / 8))?;
        longer.bytes_mut()[..column.bytes().len()].copy_from_slice(column.bytes());
        *column = longer;
    }
    Ok(column)
}

fn narrow<T: Word>(from: &[u64], to: &mut [T]) {
    to.iter_mut().zip(from).for_each(|(to, &bits)| *to = T::low(bits));
}
