//! A buffer in which one thread collects the values of one cell, converting each to the declared type as it is pushed.

use gc_plan::{Scalar, decimal};

use super::dictionary::DictionaryBuilder;
use super::{CellError, CellType, dates};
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

    /// The value must be within the declared digits.
    #[inline]
    pub fn push_unscaled(&mut self, unscaled: i128) {
        let [high, low] = decimal::split(unscaled);
        if high != 0 {
            self.highs.push((self.bits.len(), high));
        }
        self.bits.push(low as u64);
    }

    /// Parses text as the cell's type: a number in the syntax of Rust's floats, `true` or `false`, a date, or any
    /// string.
    pub fn push_text(&mut self, text: &str) -> Result<(), CellError> {
        match self.cell_type {
            CellType::Scalar(scalar) => self.bits.push(number::parse(text, scalar)?),
            CellType::Date => self.bits.push(dates::days(text, None)? as u64),
            CellType::Decimal { digits, scale } => {
                self.push_unscaled(number::parse_scaled(text, digits, scale).map_err(|error| match error {
                    ConversionError::Syntax => NumberError::NotANumber(excerpt(text)).into(),
                    ConversionError::Fraction => CellError::Places { text: excerpt(text), scale },
                    ConversionError::Range => CellError::Digits { text: excerpt(text), digits, scale },
                })?);
            }
            CellType::Str => self.push_str(text),
        }
        Ok(())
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
        !matches!(self, Self::Date | Self::Str) && (self == Self::Scalar(Scalar::Bool)) == (from == Scalar::Bool)
    }
}
