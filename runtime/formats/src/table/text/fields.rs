//! Reads each field as its column's type, in the spelling that the start of the file shows.

use gc_plan::{Scalar, date};

use super::layout::Layout;
use super::records::{Records, unquote};
use super::{Fault, formulas};
use crate::cell::dates::{self, Order};
use crate::cell::{Cell, Kind, Piece};
use crate::delimited::FieldError;
use crate::delimited::spelling::{self, Mark, Speller};
use crate::number::{NumberError, excerpt, quick};

pub struct Fields {
    pub layout: Layout,
    speller: Speller,
    /// For each cell, if a date has shown it.
    orders: Vec<Option<Order>>,
    unescapes_formulas: bool,
}

impl Fields {
    pub fn new(head: &str, layout: Layout, cells: &[Cell], unescapes_formulas: bool) -> Self {
        let is_number = |cell: &usize| !matches!(cells[*cell].kind, Kind::Str | Kind::Date);
        let numbers: Vec<_> = (0..cells.len()).filter(is_number).collect();
        let mark = shown(head, &layout, &numbers, |field| field.contains(['.', ',']).then(|| Mark::shown_by(field))?);
        let order = |cell: usize| {
            // Dates that start with the year need no order.
            let of = |field: &str| date::parse(field.as_bytes()).is_none().then(|| Order::shown_by(field))?;
            (cells[cell].kind == Kind::Date).then(|| shown(head, &layout, &[cell], of))?
        };
        Self {
            speller: Speller::new(mark, layout.separator),
            orders: (0..cells.len()).map(order).collect(),
            layout,
            unescapes_formulas,
        }
    }

    /// `unescaped` counts the strings that lose the apostrophe before a formula.
    #[inline]
    pub fn push(&self, record: &Records, cell: usize, piece: &mut Piece, unescaped: &mut usize) -> Result<(), Fault> {
        let place = self.layout.places[cell];
        let range = &record.fields[place];
        let (rest, len) = (&record.text.as_bytes()[range.start..], range.len());
        let usual = match piece.kind {
            Kind::Str => return self.push_str(record, place, piece, unescaped),
            Kind::Date => date::parse(&rest[..len]).map(|days| (days as u64, len)),
            Kind::Scalar(scalar) if scalar.is_integer() => quick::number(rest, scalar),
            _ if self.speller.mark != Mark::Point && rest[..len].contains(&b'.') => None,
            Kind::Scalar(scalar) => quick::number(rest, scalar),
            Kind::Decimal { digits, scale } => quick::decimal(rest, digits, scale),
        };
        match usual {
            Some((bits, taken)) if taken == len => piece.bits.push(bits),
            _ => self.push_spelled(record.field(place).trim(), self.orders[cell], piece)?,
        }
        Ok(())
    }

    #[inline]
    fn push_str(&self, record: &Records, place: usize, piece: &mut Piece, unescaped: &mut usize) -> Result<(), Fault> {
        let mut raw = record.raw(place);
        if self.layout.is_padded[0] && place > 0 {
            raw = raw.trim_start_matches(' ');
        }
        if self.layout.is_padded[1] && place + 1 == record.fields.len() {
            raw = raw.trim_end_matches(' ');
        }
        let is_quoted = raw.starts_with('"');
        match &*unquote(raw) {
            // Where there is one column, writers quote a null so that its line is not empty.
            "" if piece.is_optional && (!is_quoted || self.layout.width == 1) => piece.push_null()?,
            field
                if is_quoted
                    && self.unescapes_formulas
                    && let Some(string) = formulas::unescaped(field) =>
            {
                *unescaped += 1;
                piece.push_str(string);
            }
            string => piece.push_str(string),
        }
        Ok(())
    }

    #[inline(never)]
    fn push_spelled(&self, field: &str, order: Option<Order>, piece: &mut Piece) -> Result<(), Fault> {
        let bits = match piece.kind {
            _ if piece.is_optional && (field.is_empty() || spelling::is_missing(field)) => {
                return Ok(piece.push_null()?);
            }
            kind if field.is_empty() => return Err(Fault::Empty(kind)),
            Kind::Date => dates::days(field, order)? as u64,
            Kind::Scalar(Scalar::Bool) => {
                spelling::truth(field).ok_or_else(|| FieldError::from(NumberError::NotABool(excerpt(field))))?.into()
            }
            Kind::Scalar(Scalar::I64)
                if let Some(time) = field.contains(':').then(|| dates::timestamp(field)).flatten() =>
            {
                time as u64
            }
            _ => {
                let plain = self.speller.plain(field).or_else(|error| {
                    self.speller.plain(&usual_signs(field)).map(|plain| plain.into_owned().into()).or(Err(error))
                })?;
                return Ok(piece.push_text(&plain)?);
            }
        };
        piece.bits.push(bits);
        Ok(())
    }
}

/// What the first of the cells' fields shows that shows anything.
fn shown<T>(head: &str, layout: &Layout, cells: &[usize], show: impl Fn(&str) -> Option<T>) -> Option<T> {
    let mut records = Records::new(head, layout.start, layout.separator);
    while records.advance().ok()? {
        let of_cell = |&cell: &usize| show(records.field(layout.places[cell]).trim());
        if let Some(shown) = cells.iter().filter(|_| layout.fits(&records)).find_map(of_cell) {
            return Some(shown);
        }
    }
    None
}

/// Rewrites what accounts and East Asian keyboards write: `(4.50)`, `4.50-` and `４.５`.
fn usual_signs(field: &str) -> String {
    let narrow = |c| if ('！'..='～').contains(&c) { char::from((c as u32 - '！' as u32) as u8 + b'!') } else { c };
    let field: String = field.chars().map(narrow).collect();
    let negative = field.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')).or(field.strip_suffix('-'));
    match negative.filter(|magnitude| magnitude.starts_with(|c: char| c.is_ascii_digit())) {
        Some(magnitude) => format!("-{magnitude}"),
        None => field,
    }
}
