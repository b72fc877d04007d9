//! Some rows of one cell, as one thread reads them.

use gc_plan::{Scalar, decimal};

use super::strings::Strings;
use super::{CellError, Kind, dates};
use crate::number::{self, Misfit, NumberError, Printer, excerpt};

pub struct Piece {
    pub kind: Kind,
    pub is_optional: bool,
    /// The main leaf of each row.
    pub bits: Vec<u64>,
    /// The rows that are null.
    pub nulls: Vec<usize>,
    /// The rows of a decimal whose high leaf is not 0, with that leaf.
    pub(super) highs: Vec<(usize, i64)>,
    pub strings: Strings,
}

impl Piece {
    pub fn push_null(&mut self) -> Result<(), CellError> {
        if !self.is_optional {
            return Err(CellError::Null(self.kind));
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

    /// A number in Rust's syntax for floats, `true` or `false`, a date, or any string.
    pub fn push_text(&mut self, text: &str) -> Result<(), CellError> {
        match self.kind {
            Kind::Scalar(scalar) => self.bits.push(number::parse(text, scalar)?),
            Kind::Date => self.bits.push(dates::days(text, None)? as u64),
            Kind::Decimal { digits, scale } => {
                self.push_unscaled(number::parse_scaled(text, digits, scale).map_err(|misfit| match misfit {
                    Misfit::Syntax => NumberError::NotANumber(excerpt(text)).into(),
                    Misfit::Fraction => CellError::Places { text: excerpt(text), scale },
                    Misfit::Range => CellError::Digits { text: excerpt(text), digits, scale },
                })?);
            }
            Kind::Str => self.push_str(text),
        }
        Ok(())
    }

    /// A float becomes the decimal that it prints as.
    #[inline]
    pub fn push_number(&mut self, bits: u64, from: Scalar) -> Result<(), CellError> {
        match self.kind {
            Kind::Scalar(to) => self.bits.push(if from == to { bits } else { number::convert(bits, from, to)? }),
            _ => self.push_text(Printer::default().print(bits, from))?,
        }
        Ok(())
    }
}

impl Kind {
    /// Whether [`Piece::push_number`] takes such numbers, where they fit.
    pub fn takes(self, from: Scalar) -> bool {
        !matches!(self, Self::Date | Self::Str) && (self == Self::Scalar(Scalar::Bool)) == (from == Scalar::Bool)
    }
}
