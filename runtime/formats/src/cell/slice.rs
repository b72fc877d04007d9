//! A range of rows in a cell's final columns. Each thread fills its own range, so the rows need no merging afterwards.

use std::mem;

use bytemuck::cast_slice_mut;

use super::CellBuffer;
use crate::Cause;
use crate::dense::Word;

/// A source of one cell's values, such as parsed text or a column of a Parquet row group.
pub trait CellSource: Send {
    /// Fills the whole slice. After an error, the slice holds the rows before the one at fault.
    fn fill(&mut self, slice: &mut OutputSlice) -> Result<(), Cause>;
}

impl CellSource for CellBuffer {
    fn fill(&mut self, slice: &mut OutputSlice) -> Result<(), Cause> {
        mem::swap(self, &mut slice.buffer);
        slice.flush();
        Ok(())
    }
}

pub struct OutputSlice<'a> {
    /// Values that are converted one at a time wait here for [`flush`](Self::flush). It also holds the dictionary of
    /// all the slice's strings.
    pub buffer: CellBuffer,
    filled: usize,
    len: usize,
    /// The bytes of the three leaves. `is_null` is empty unless the cell is optional, and `high` unless it is a long
    /// decimal.
    is_null: &'a mut [u8],
    high: &'a mut [u8],
    main: &'a mut [u8],
}

impl<'a> OutputSlice<'a> {
    pub(super) fn new(
        buffer: CellBuffer,
        len: usize,
        is_null: &'a mut [u8],
        high: &'a mut [u8],
        main: &'a mut [u8],
    ) -> Self {
        Self { buffer, filled: 0, len, is_null, high, main }
    }

    /// Zeroes the leaves that are written only for some rows, since the memory may be from an earlier batch.
    pub(super) fn clear(&mut self) {
        self.is_null.fill(0);
        self.high.fill(0);
    }

    pub fn rows(&self) -> usize {
        self.filled + self.buffer.bits.len()
    }

    pub fn remaining(&self) -> usize {
        self.len - self.rows()
    }

    /// Moves the buffered values into the columns.
    pub fn flush(&mut self) {
        let bits = mem::take(&mut self.buffer.bits);
        for (row, high) in self.buffer.highs.drain(..) {
            cast_slice_mut(self.high)[self.filled + row] = high;
        }
        let nulls = mem::take(&mut self.buffer.nulls).into_iter();
        match self.main.len().checked_div(self.len) {
            None => true,
            Some(1) => self.put(&bits, nulls, |bits| (bits as u8, true)),
            Some(2) => self.put(&bits, nulls, |bits| (bits as u16, true)),
            Some(4) => self.put(&bits, nulls, |bits| (bits as u32, true)),
            Some(_) => self.put(&bits, nulls, |bits| (bits, true)),
        };
    }

    /// Converts values in bulk into the last leaf. If any does not fit, it adds no rows and gives `false`. `nulls` are
    /// indices into `values`.
    #[inline]
    pub fn put<A: Copy, B: Word>(
        &mut self,
        values: &[A],
        nulls: impl Iterator<Item = usize>,
        convert: impl Fn(A) -> (B, bool),
    ) -> bool {
        let main = &mut cast_slice_mut(self.main)[self.filled..][..values.len()];
        if !crate::dense::convert_all(values, main, convert) {
            return false;
        }
        nulls.for_each(|row| (main[row], self.is_null[self.filled + row]) = (B::zeroed(), 1));
        self.filled += values.len();
        true
    }

    /// Maps each string's index in the slice's own dictionary to its index in the merged one. Nulls stay 0.
    pub(super) fn renumber(self, entries: &[u32]) {
        let main = cast_slice_mut::<_, u32>(self.main);
        main.iter_mut().for_each(|entry| *entry = entries[*entry as usize]);
        main.iter_mut().zip(self.is_null).filter(|(_, is_null)| **is_null != 0).for_each(|(entry, _)| *entry = 0);
    }
}
