//! Parses the records of a `.csv`, `.tsv` or `.tbl`, and converts each field to its column's type.
//!
//! The commonest spellings take a fast path. The others are read by the file's dialect.

use gc_plan::{Scalar, date};

use super::chunks::{Note, NoteCounts, ParsedChunk, RecordParser, TextFile};
use super::layout::{BlankRecord, TextLayout};
use super::{BARS, LineError, LocatedError, formulas, read_head};
use crate::cell::{CellBuffer, CellType, times};
use crate::delimited::FieldError;
use crate::delimited::dialect::Dialect;
use crate::delimited::records::{QuoteError, Records};
use crate::delimited::spelling;
use crate::encoding::Text;
use crate::number::{NumberError, excerpt, fast_path, shortened};
use crate::table::Projection;
use crate::{ByteSource, Cause, Request};

pub struct FieldParser<'a> {
    layout: TextLayout,
    dialect: Dialect<'a>,
    table: Projection,
    /// The texts that the user has named as nulls.
    nulls: &'a [String],
    unescapes_formulas: bool,
}

impl<'a> FieldParser<'a> {
    /// `names` come from `--columns` or a `.columns` file.
    pub fn open(
        source: ByteSource<'a>,
        usual_separator: u8,
        names: Option<Vec<String>>,
        table: &Projection,
        request: Request<'a>,
    ) -> Result<TextFile<'a>, Cause> {
        let (head, window) = read_head(&source)?;
        let layout = TextLayout::find(head.borrowed(), usual_separator, names, table);
        let layout = layout.map_err(|located| located.explain(&window, 0))?;
        layout.note.iter().for_each(|note| source.note(note));
        let cells = table.cells.iter().zip(&layout.positions);
        let numbers = cells.filter(|(cell, _)| cell.cell_type.takes(Scalar::F64)).map(|(_, &at)| at).collect();
        let above = &head.text[..layout.start];
        let dialect = Dialect::of_table(source.clone(), above, layout.separator, layout.width, Some(numbers));
        let unescapes_formulas = request.unescapes_formulas && usual_separator != BARS;
        let parser = Self { layout, dialect, table: table.clone(), nulls: request.nulls, unescapes_formulas };
        Ok(TextFile::new(source, above.len(), parser))
    }

    #[inline]
    fn push(
        &self,
        record: &Records,
        position: usize,
        buffer: &mut CellBuffer,
        notes: &mut NoteCounts,
    ) -> Result<(), LineError> {
        let range = &record.fields[position];
        let (rest, len) = (&record.source.text.as_bytes()[range.start..], range.len());
        let fast = match buffer.cell_type {
            CellType::Str => return self.push_str(record, position, buffer, notes),
            _ if self.nulls.iter().any(|null| null == record.field(position).trim()) => return Ok(buffer.push_null()?),
            cell_type => match self.fast_path(rest, len, cell_type) {
                None if record.is_quoted(position) => self.fast_path(&rest[1..], len - 2, cell_type),
                bits => bits,
            },
        };
        match fast {
            Some(bits) => buffer.bits.push(bits),
            None => self.push_slowly(record, position, buffer)?,
        }
        Ok(())
    }

    /// The bits of the first `len` bytes. More may follow them, which lets digits be loaded 8 at a time.
    #[inline(always)]
    fn fast_path(&self, rest: &[u8], len: usize, cell_type: CellType) -> Option<u64> {
        let (bits, taken) = match cell_type {
            CellType::Timestamp | CellType::Scalar(Scalar::I64) if rest[..len].get(4) == Some(&b'-') => {
                times::iso_timestamp(&rest[..len]).map(|time| (time as u64, len))
            }
            CellType::Str | CellType::Timestamp => None,
            CellType::Date => date::parse(&rest[..len]).map(|days| (days as u64, len)),
            CellType::Scalar(scalar) if scalar.is_integer() => fast_path::number(rest, scalar),
            _ if !self.dialect.has_decimal_points() && rest[..len].contains(&b'.') => None,
            CellType::Scalar(scalar) => fast_path::number(rest, scalar),
            CellType::Decimal { digits, scale } => fast_path::decimal(rest, digits, scale),
        }?;
        (taken == len).then_some(bits)
    }

    #[inline]
    fn push_str(
        &self,
        record: &Records,
        position: usize,
        buffer: &mut CellBuffer,
        notes: &mut NoteCounts,
    ) -> Result<(), LineError> {
        let (mut field, is_quoted) = (record.field(position), record.is_quoted(position));
        record.source.check(field)?;
        if self.layout.pads_separators && position > 0 && !is_quoted {
            field = field.trim_start_matches(' ');
        }
        if self.layout.pads_line_ends && position + 1 == record.fields.len() && !is_quoted {
            field = field.trim_end_matches(' ');
        }
        if is_quoted {
            // Where there is one column, writers quote a null so that its line is not empty.
            if field.is_empty() && buffer.is_optional && self.layout.width == 1 {
                return Ok(buffer.push_null()?);
            } else if let Some(string) = formulas::unescaped(field).filter(|_| self.unescapes_formulas) {
                notes.add(Note::UnescapedFormula, record.start);
                field = string;
            }
        } else if buffer.is_optional {
            if field.is_empty() || self.nulls.iter().any(|null| null == field) {
                return Ok(buffer.push_null()?);
            } else if self.nulls.is_empty() && matches!(field, "NA" | "NULL" | "\\N") {
                notes.add(Note::NullWord, record.start);
            }
        }
        buffer.push_str(field);
        Ok(())
    }

    #[inline(never)]
    fn push_slowly(&self, record: &Records, position: usize, buffer: &mut CellBuffer) -> Result<(), LineError> {
        let (field, order) = (record.field(position).trim(), &|| self.dialect.date_order(position));
        record.source.check(field)?;
        let holds_nan = buffer.cell_type.is_float();
        let is_missing = || spelling::is_missing(field) || !holds_nan && matches!(field, "NaN" | "nan" | "NaT");
        match buffer.cell_type {
            _ if buffer.is_optional && (field.is_empty() || is_missing()) => buffer.push_null()?,
            cell_type if field.is_empty() => return Err(LineError::Empty(cell_type)),
            CellType::Date | CellType::Timestamp => buffer.push_ordered_text(field, order)?,
            CellType::Scalar(Scalar::Bool) => {
                let truth =
                    spelling::truth(field).ok_or_else(|| FieldError::from(NumberError::NotABool(excerpt(field))))?;
                buffer.bits.push(truth.into());
            }
            _ if field.contains(':') => buffer.push_ordered_text(field, order)?,
            _ => match self.dialect.plain(field) {
                Ok(plain) => buffer.push_text(&plain)?,
                Err(_) if let Ok(plain) = self.dialect.plain(&normalise_signs(field)) => buffer.push_text(&plain)?,
                Err(FieldError::Number(_)) => buffer.push_ordered_text(field, order)?,
                Err(error) => return Err(error.into()),
            },
        }
        Ok(())
    }
}

impl RecordParser for FieldParser<'_> {
    fn parse(&self, text: Text, ends_file: bool, chunk: &mut ParsedChunk) -> Result<usize, LocatedError> {
        let (Self { layout, table, .. }, located) = (self, |at, error| Err(LocatedError { at, error }));
        let mut record = Records::new(text.borrowed(), 0, layout.separator);
        (record.quoting, record.keeps_empty_lines) = (self.dialect.quoting(&text.text), layout.width == 1);
        loop {
            match record.advance() {
                Ok(true) => {}
                Ok(false) => return Ok(record.start),
                Err(QuoteError::Open) if !ends_file => return Ok(record.start),
                Err(cause) => {
                    let at = record.fields.last().map_or(record.start, |field| field.end);
                    return located(at, LineError::Quote { column: record.fields.len() + 1, cause });
                }
            }
            match record.is_blank_from(0).then(|| layout.classify_blank(&record, table)) {
                None | Some(BlankRecord::Row) => {}
                Some(BlankRecord::Spacing) => continue,
                Some(BlankRecord::SkippedRow) => {
                    chunk.notes.add(Note::SkippedRow, record.start);
                    continue;
                }
            }
            if !layout.fits(&record) {
                if let Err(cause) = text.check(record.line()) {
                    return located(record.start, LineError::LineEncoding(cause));
                }
                let (found, width, text) = (layout.count(&record), layout.width, shortened(record.line(), 80));
                return located(record.start, LineError::Count { found, width, text });
            }
            for (&cell, buffer) in table.used.iter().zip(&mut chunk.buffers) {
                let position = layout.positions[cell];
                if let Err(cause) = self.push(&record, position, buffer, &mut chunk.notes) {
                    let (column, name, cause) = (position + 1, table.cells[cell].name(), cause.into());
                    return located(record.fields[position].start, LineError::Field { column, name, cause });
                }
            }
            chunk.rows += 1;
        }
    }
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
