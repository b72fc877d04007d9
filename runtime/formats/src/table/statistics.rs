//! The minimum and maximum of each column in each row group, converted to the declared types.
//!
//! A stream evaluates its filters on these to prune the row groups that cannot match.

use gc_plan::{Scalar, Value, date, decimal, timestamp};

use crate::cell::{Cell, CellBuffer, CellBuilder, CellType};
use crate::number;

/// Two tables with a row for each row group. They bound the values that are neither null nor NaN.
#[derive(Debug)]
pub struct Statistics {
    pub min: Value,
    pub max: Value,
    /// For each leaf and row group, whether the bounds can be used. A null flag has the bounds 0 and 0, which can be
    /// used if the row group is known to have no nulls.
    pub is_known: Vec<Vec<bool>>,
}

/// The bounds of one cell in each row group so far.
pub struct CellBounds {
    ends: [CellBuffer; 2],
    is_known: Vec<bool>,
    has_no_nulls: Vec<bool>,
}

impl CellBounds {
    /// Adds a row group. `push` is called with 0 for the minimum and 1 for the maximum, and gives `None` if that is
    /// unknown.
    pub fn push(&mut self, has_no_nulls: bool, push: impl Fn(usize, &mut CellBuffer) -> Option<()>) {
        self.is_known.push(self.ends.iter_mut().enumerate().all(|(end, buffer)| push(end, buffer).is_some()));
        self.has_no_nulls.push(has_no_nulls);
        self.ends.iter_mut().for_each(|buffer| buffer.bits.resize(self.is_known.len(), 0));
    }

    /// Adds a row group whose bounds are those of the type, so that a filter on this cell prunes nothing but one on
    /// another still can.
    pub fn push_widest(&mut self) {
        self.push(false, |end, buffer| {
            match buffer.cell_type {
                CellType::Scalar(scalar) if scalar.is_float() => {
                    buffer.bits.push(
                        number::convert([f64::NEG_INFINITY, f64::INFINITY][end].to_bits(), Scalar::F64, scalar).ok()?,
                    );
                }
                CellType::Scalar(scalar) => {
                    let most = u64::MAX >> (64 - scalar.bits() + u32::from(scalar.is_signed()));
                    buffer.bits.push([if scalar.is_signed() { !most } else { 0 }, most][end]);
                }
                CellType::Date => buffer.bits.push(*[date::RANGE.start(), date::RANGE.end()][end] as u64),
                CellType::Timestamp => {
                    buffer.bits.push(*[timestamp::RANGE.start(), timestamp::RANGE.end()][end] as u64)
                }
                CellType::Decimal { digits, .. } => buffer.push_unscaled([-1, 1][end] * decimal::largest(digits)),
                // Strings have no greatest. Unicode reserves its last code point, so no text starts with a run of it.
                CellType::Str => buffer.push_str(&String::from(char::MAX).repeat(16 * end)),
            }
            Some(())
        });
    }
}

impl Statistics {
    /// `gather` is called for each cell's index, and adds the bounds of every row group.
    pub(super) fn new(cells: &[Cell], gather: impl Fn(usize, &mut CellBounds) -> Option<()>) -> Option<Self> {
        let mut values = [(); 2].map(|()| Value { shape: Vec::new(), columns: Vec::new() });
        let mut is_known = Vec::new();
        for (index, cell) in cells.iter().enumerate() {
            let ends = [(); 2].map(|()| CellBuilder::new(cell).buffer(0));
            let mut bounds = CellBounds { ends, is_known: Vec::new(), has_no_nulls: Vec::new() };
            gather(index, &mut bounds)?;
            for (value, buffer) in values.iter_mut().zip(bounds.ends) {
                value.shape = vec![buffer.bits.len()];
                value.columns.extend(CellBuilder::new(cell).finish_with(buffer).ok()?);
            }
            is_known.extend(cell.is_optional.then_some(bounds.has_no_nulls));
            is_known.resize(cell.leaves.end, bounds.is_known);
        }
        let [min, max] = values;
        Some(Self { min, max, is_known })
    }
}
