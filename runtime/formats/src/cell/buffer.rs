//! A buffer in which one thread collects the values of one cell, converting each to the declared type as it is pushed.

use gc_plan::{Scalar, decimal};

use super::dates::ProvedOrder;
use super::dictionary::DictionaryBuilder;
use super::{CellError, CellType, dates, times};
use crate::number::{self, ConversionError, NumberError, NumberPrinter, excerpt};

pub struct CellBuffer {
    pub cell_type: CellType,
    pub is_optional: bool,
    /// The last leaf of each row: a number, a day, the low word of a decimal, or an entry of `strings`.
    pub bits: Vec<u64>,
    /// The rows that are null.
    pub nulls: Vec<usize>,
    /// The rows of a decimal whose high leaf is not 0, with that leaf.
    pub(super) highs: Vec<(usize, i64)>,
    pub strings: DictionaryBuilder,
}

impl CellBuffer {
    pub fn push_null(&mut self) -> Result<(), CellError> {
        if !self.is_optional {
            return Err(CellError::Null(self.cell_type));
        }
        self.nulls.push(self.bits.len());
        self.bits.push(0);
        Ok(())
    }

    #[inline]
    pub fn push_str(&mut self, string: &str) {
        self.bits.push(self.strings.add(string).into());
    }

    /// Repeats the only row, so that there are `rows`.
    pub fn repeat(&mut self, rows: usize) {
        self.bits.resize(rows, self.bits[0]);
        self.nulls = self.nulls.iter().flat_map(|_| 0..rows).collect();
        self.highs = self.highs.iter().flat_map(|&(_, high)| (0..rows).map(move |row| (row, high))).collect();
    }

    /// The value must be within the declared digits.
    #[inline]
    pub fn push_unscaled(&mut self, unscaled: i128) {
        let [high, low] = decimal::split(unscaled);
        if high != 0 {
            self.highs.push((self.bits.len(), high));
        }
        self.bits.push(low as u64);
    }

    /// Parses text as the cell's type: a number in the syntax of Rust's floats, `true` or `false`, a date, a time, or
    /// any string.
    pub fn push_text(&mut self, text: &str) -> Result<(), CellError> {
        self.push_ordered_text(text, &|| None)
    }

    /// As [`push_text`](Self::push_text), where other dates may show the order of day and month.
    pub fn push_ordered_text(&mut self, text: &str, order: ProvedOrder) -> Result<(), CellError> {
        let pushed = match self.cell_type {
            CellType::Scalar(scalar) => {
                number::parse(text, scalar).map(|bits| self.bits.push(bits)).map_err(Into::into)
            }
            CellType::Date => dates::days(text, order).map(|days| self.bits.push(days as u64)),
            CellType::Timestamp => times::timestamp(text, order).map(|time| self.bits.push(time as u64)),
            CellType::Decimal { digits, scale } => {
                let unscaled = number::parse_scaled(text, digits, scale).map_err(|error| match error {
                    ConversionError::Syntax => NumberError::NotANumber(excerpt(text)).into(),
                    ConversionError::Fraction => CellError::Places { text: excerpt(text), scale },
                    ConversionError::Range => CellError::Digits { text: excerpt(text), digits, scale },
                });
                unscaled.map(|unscaled| self.push_unscaled(unscaled))
            }
            CellType::Str => {
                self.push_str(text);
                Ok(())
            }
        };
        match pushed {
            Err(CellError::Number(NumberError::NotANumber(_))) if let Some(time) = times::microseconds(text, order) => {
                if self.cell_type != CellType::Scalar(Scalar::I64) {
                    return Err(CellError::Time(excerpt(text), self.cell_type));
                }
                time.map(|time| self.bits.push(time as u64))
            }
            pushed => pushed,
        }
    }

    /// Converts a number to the cell's type. For a decimal, a float counts as its shortest printed form.
    #[inline]
    pub fn push_number(&mut self, bits: u64, from: Scalar) -> Result<(), CellError> {
        match self.cell_type {
            CellType::Scalar(to) => self.bits.push(if from == to { bits } else { number::convert(bits, from, to)? }),
            _ => self.push_text(NumberPrinter::default().print(bits, from))?,
        }
        Ok(())
    }
}

impl CellType {
    /// Whether [`CellBuffer::push_number`] accepts numbers of this type, provided that they fit.
    pub fn takes(self, from: Scalar) -> bool {
        !matches!(self, Self::Date | Self::Timestamp | Self::Str)
            && (self == Self::Scalar(Scalar::Bool)) == (from == Scalar::Bool)
    }
}
