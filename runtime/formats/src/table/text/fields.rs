//! Converts each field of a text table to its column's type.
//!
//! The commonest spellings take a fast path. The others are read with the decimal mark and the order of day and month
//! that the start of the file proves.

use gc_plan::{Scalar, date};

use super::layout::TextLayout;
use super::records::{Records, unquote};
use super::{LineError, formulas};
use crate::cell::dates::{self, DateOrder};
use crate::cell::{Cell, CellBuffer, CellType};
use crate::delimited::FieldError;
use crate::delimited::spelling::{self, DecimalMark, NumberFormat};
use crate::number::{NumberError, excerpt, fast_path};

pub struct FieldParser {
    pub layout: TextLayout,
    number_format: NumberFormat,
    /// For each cell, the order of day and month, if one of its dates has proved it.
    orders: Vec<Option<DateOrder>>,
    unescapes_formulas: bool,
}

impl FieldParser {
    pub fn new(head: &str, layout: TextLayout, cells: &[Cell], unescapes_formulas: bool) -> Self {
        let is_number = |cell: &usize| !matches!(cells[*cell].cell_type, CellType::Str | CellType::Date);
        let numbers: Vec<_> = (0..cells.len()).filter(is_number).collect();
        let mark = first_evidence(head, &layout, &numbers, |field| {
            field.contains(['.', ',']).then(|| DecimalMark::proved_by(field))?
        });
        let order = |cell: usize| {
            // Dates that start with the year need no order.
            let of = |field: &str| date::parse(field.as_bytes()).is_none().then(|| DateOrder::proved_by(field))?;
            (cells[cell].cell_type == CellType::Date).then(|| first_evidence(head, &layout, &[cell], of))?
        };
        Self {
            number_format: NumberFormat::new(mark, layout.separator),
            orders: (0..cells.len()).map(order).collect(),
            layout,
            unescapes_formulas,
        }
    }

    /// `unescaped` counts the strings that lose the apostrophe before a formula.
    #[inline]
    pub fn push(
        &self,
        record: &Records,
        cell: usize,
        buffer: &mut CellBuffer,
        unescaped: &mut usize,
    ) -> Result<(), LineError> {
        let position = self.layout.positions[cell];
        let range = &record.fields[position];
        let (rest, len) = (&record.text.as_bytes()[range.start..], range.len());
        let fast = match buffer.cell_type {
            CellType::Str => return self.push_str(record, position, buffer, unescaped),
            CellType::Date => date::parse(&rest[..len]).map(|days| (days as u64, len)),
            CellType::Scalar(scalar) if scalar.is_integer() => fast_path::number(rest, scalar),
            _ if self.number_format.mark != DecimalMark::Point && rest[..len].contains(&b'.') => None,
            CellType::Scalar(scalar) => fast_path::number(rest, scalar),
            CellType::Decimal { digits, scale } => fast_path::decimal(rest, digits, scale),
        };
        match fast {
            Some((bits, taken)) if taken == len => buffer.bits.push(bits),
            _ => self.push_slowly(record.field(position).trim(), self.orders[cell], buffer)?,
        }
        Ok(())
    }

    #[inline]
    fn push_str(
        &self,
        record: &Records,
        position: usize,
        buffer: &mut CellBuffer,
        unescaped: &mut usize,
    ) -> Result<(), LineError> {
        let mut raw = record.raw(position);
        if self.layout.pads_separators && position > 0 {
            raw = raw.trim_start_matches(' ');
        }
        if self.layout.pads_line_ends && position + 1 == record.fields.len() {
            raw = raw.trim_end_matches(' ');
        }
        let is_quoted = raw.starts_with('"');
        match &*unquote(raw) {
            // Where there is one column, writers quote a null so that its line is not empty.
            "" if buffer.is_optional && (!is_quoted || self.layout.width == 1) => buffer.push_null()?,
            field
                if is_quoted
                    && self.unescapes_formulas
                    && let Some(string) = formulas::unescaped(field) =>
            {
                *unescaped += 1;
                buffer.push_str(string);
            }
            string => buffer.push_str(string),
        }
        Ok(())
    }

    #[inline(never)]
    fn push_slowly(&self, field: &str, order: Option<DateOrder>, buffer: &mut CellBuffer) -> Result<(), LineError> {
        let bits = match buffer.cell_type {
            _ if buffer.is_optional && (field.is_empty() || spelling::is_missing(field)) => {
                return Ok(buffer.push_null()?);
            }
            cell_type if field.is_empty() => return Err(LineError::Empty(cell_type)),
            CellType::Date => dates::days(field, order)? as u64,
            CellType::Scalar(Scalar::Bool) => {
                spelling::truth(field).ok_or_else(|| FieldError::from(NumberError::NotABool(excerpt(field))))?.into()
            }
            CellType::Scalar(Scalar::I64)
                if let Some(time) = field.contains(':').then(|| dates::timestamp(field)).flatten() =>
            {
                time as u64
            }
            _ => {
                let plain = self.number_format.plain(field).or_else(|error| {
                    self.number_format
                        .plain(&normalise_signs(field))
                        .map(|plain| plain.into_owned().into())
                        .or(Err(error))
                })?;
                return Ok(buffer.push_text(&plain)?);
            }
        };
        buffer.bits.push(bits);
        Ok(())
    }
}

/// Applies `show` to the fields of these cells, row by row, and gives its first result.
fn first_evidence<T>(head: &str, layout: &TextLayout, cells: &[usize], show: impl Fn(&str) -> Option<T>) -> Option<T> {
    let mut records = Records::new(head, layout.start, layout.separator);
    while records.advance().ok()? {
        let of_cell = |&cell: &usize| show(records.field(layout.positions[cell]).trim());
        if let Some(first_evidence) = cells.iter().filter(|_| layout.fits(&records)).find_map(of_cell) {
            return Some(first_evidence);
        }
    }
    None
}

/// Rewrites the negative numbers of accountants, `(4.50)` and `4.50-`, and full-width digits such as `４.５`.
fn normalise_signs(field: &str) -> String {
    let narrow = |c| if ('！'..='～').contains(&c) { char::from((c as u32 - '！' as u32) as u8 + b'!') } else { c };
    let field: String = field.chars().map(narrow).collect();
    let negative = field.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(field.strip_suffix('-'));
    match negative.filter(|magnitude| magnitude.starts_with(|c: char| c.is_ascii_digit())) {
        Some(magnitude) => format!("-{magnitude}"),
        None => field,
    }
}
