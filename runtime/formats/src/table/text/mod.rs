//! Tables as `.csv`, `.tsv` and `.tbl`.
//!
//! Threads read pieces of whole lines, each as if it started a record. Where a quoted field turns out to run past the
//! end of a piece, the next is read again from that record's start.

mod fields;
mod layout;
mod records;

use std::io::{self, Write};
use std::ops::Range;
use std::path::Path;

use gc_plan::{Element, Value};
use rayon::prelude::*;

use self::fields::Fields;
use self::layout::Layout;
use self::records::{QuoteError, Records};
use super::{Batch, Table, TableError};
use crate::cell::{Cell, CellError, Kind, Shown, Viewer};
use crate::delimited::FieldError;
use crate::lines::Lines;
use crate::number::shortened;
use crate::{Cause, Report, Source};

/// The pieces that each thread reads before they are appended.
const PIECES_AT_ONCE: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("line {line}{fault}")]
pub struct TextError {
    line: usize,
    fault: Fault,
}

/// Each message follows the line's number.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error(" is not UTF-8 text; save the file as UTF-8")]
    Encoding,
    #[error(": the file is empty, and needs a header that names the columns")]
    NoHeader,
    #[error(": {0}")]
    Names(TableError),
    #[error(": {0}; if the file has no header, name its columns with `--columns`")]
    NoNames(TableError),
    #[error(": by the names from `--columns` or the .columns file, {0}")]
    Given(TableError),
    #[error(
        " has {found} columns and the input has {declared}, so they cannot match by position; \
         name the file's columns with `--columns` or a .columns file"
    )]
    Unnamed { found: usize, declared: usize },
    #[error(
        " has {found} fields, but the table has {width} columns: `{text}`{}",
        if .found > .width { "; a field that holds the separator needs quotes" } else { "" }
    )]
    Count { found: usize, width: usize, text: String },
    #[error(", column {column}: {cause}")]
    Quote { column: usize, cause: QuoteError },
    #[error(", column {column} (`{name}`): {cause}")]
    Field { column: usize, name: String, cause: Box<Fault> },
    #[error("the field is empty, which `{0}` cannot hold; declare it as `{0}?`")]
    Empty(Kind),
    #[error(transparent)]
    Spelling(#[from] FieldError),
    #[error(transparent)]
    Cell(#[from] CellError),
    #[error(": {0}")]
    Io(#[from] io::Error),
}

/// A fault, with the byte of the file where it is.
struct Misread {
    at: usize,
    fault: Fault,
}

pub fn read(
    table: &mut Table,
    path: &Path,
    usual: u8,
    names: Option<Vec<String>>,
    report: &Report,
) -> Result<(), Cause> {
    let mut source = Source::open(path, report)?;
    let lines = Lines::new(&mut source)?;
    let explain =
        |Misread { at, fault }| lines.line_of(at).map_or_else(Cause::from, |line| TextError { line, fault }.into());
    let head = lines.read(lines.piece(0)?)?;
    let head = utf8(&head, 0).map_err(explain)?;
    let layout = Layout::find(head, usual, names, table).map_err(explain)?;
    let reader = Reader { lines: &lines, layout: &layout, fields: Fields::new(head, &layout, &table.cells) };

    // `tried` is the length of the last text that ended within quotes.
    let (earlier_rows, mut start, mut tried) = (table.rows, layout.start, 0);
    for wave in lines.pieces(start)?.chunks(PIECES_AT_ONCE * rayon::current_num_threads()) {
        let guesses: Vec<_> = wave.par_iter().with_max_len(1).map(|piece| reader.batch(table, piece.clone())).collect();
        let mut batches = Vec::new();
        for (piece, guess) in wave.iter().zip(guesses) {
            let (batch, stop) = match piece.end - start {
                _ if piece.start == start => guess,
                len if len < 2 * tried && piece.end < lines.len() => continue,
                _ => reader.batch(table, start..piece.end),
            }
            .map_err(explain)?;
            batches.push(batch);
            (start, tried) = (stop, piece.end - stop);
        }
        let rows = table.rows - earlier_rows + batches.iter().map(|batch| batch.rows).sum::<usize>();
        let to_come = rows as f64 * (lines.len() - start) as f64 / start.max(1) as f64;
        table.append(batches, earlier_rows + rows + (1.1 * to_come) as usize)?;
    }
    Ok(())
}

fn utf8(bytes: &[u8], start: usize) -> Result<&str, Misread> {
    let text =
        str::from_utf8(bytes).map_err(|error| Misread { at: start + error.valid_up_to(), fault: Fault::Encoding })?;
    // With no byte-order mark, UTF-16 passes for UTF-8 in which every other byte is 0.
    if start == 0 && matches!(bytes, [0, _, 0, ..] | [_, 0, _, 0, ..]) {
        return Err(Misread { at: 0, fault: Fault::Encoding });
    }
    Ok(text)
}

struct Reader<'a> {
    lines: &'a Lines<'a>,
    layout: &'a Layout,
    fields: Fields<'a>,
}

impl Reader<'_> {
    /// Reads the records that end within a range, and gives where it stopped.
    fn batch(&self, table: &Table, range: Range<usize>) -> Result<(Batch, usize), Misread> {
        let bytes = self.lines.read(range.clone()).map_err(|cause| Misread { at: range.start, fault: cause.into() })?;
        let mut record = Records::new(utf8(&bytes, range.start)?, 0, self.layout.separator);
        let most = memchr::memchr_iter(b'\n', &bytes).count() + 1;
        let mut batch = Batch { rows: 0, pieces: table.stores.iter().map(|(_, store)| store.piece(most)).collect() };
        let may_be_empty = table.cells.iter().all(|cell| cell.is_optional || cell.kind == Kind::Str);
        let misread = |at, fault| Misread { at: range.start + at, fault };
        loop {
            match record.advance() {
                Ok(true) => {}
                Ok(false) => return Ok((batch, range.end)),
                Err(QuoteError::Open) if range.end < self.lines.len() => {
                    return Ok((batch, range.start + record.start));
                }
                Err(cause) => {
                    let at = record.fields.last().map_or(record.start, |field| field.end);
                    return Err(misread(at, Fault::Quote { column: record.fields.len() + 1, cause }));
                }
            }
            let fits = self.layout.fits(&record);
            if record.is_blank_from(0) && !self.is_empty_row(&record, fits && may_be_empty) {
                continue;
            }
            if !fits {
                let (found, width, text) =
                    (self.layout.count(&record), self.layout.width, shortened(record.line(), 80));
                return Err(misread(record.start, Fault::Count { found, width, text }));
            }
            for ((cell, _), piece) in table.stores.iter().zip(&mut batch.pieces) {
                self.fields.push(&record, *cell, piece).map_err(|cause| {
                    let (place, name) = (self.layout.places[*cell], table.cells[*cell].name());
                    misread(record.fields[place].start, Fault::Field { column: place + 1, name, cause: cause.into() })
                })?;
            }
            batch.rows += 1;
        }
    }

    /// Whether a record with no text is a row. Spreadsheets save an empty line as separators alone, and the only field of
    /// a row as `""`.
    fn is_empty_row(&self, record: &Records, is_valid: bool) -> bool {
        match record.fields.len() {
            1 => self.layout.width == 1 && record.raw(0).starts_with('"'),
            _ => is_valid,
        }
    }
}

/// With `|`, there is no header, and a separator ends each line.
pub fn write(out: &mut impl Write, separator: u8, element: &Element, value: &Value) -> io::Result<()> {
    let (cells, mut viewer) = (Cell::all(element, &[]), Viewer::new(&value.columns));
    let mut put = |index: usize, text: &str| {
        let is_special = |byte| byte == separator || matches!(byte, b'"' | b'\n' | b'\r');
        if text.bytes().any(is_special) || text.starts_with('\u{feff}') || cells.len() == 1 && text.trim().is_empty() {
            write!(out, "\"{}\"", text.replace('"', "\"\""))?;
        } else {
            out.write_all(text.as_bytes())?;
        }
        match separator {
            _ if index + 1 < cells.len() => out.write_all(&[separator]),
            b'|' => out.write_all(b"|\n"),
            _ => out.write_all(b"\n"),
        }
    };
    if separator != b'|' {
        cells.iter().enumerate().try_for_each(|(index, cell)| put(index, &cell.name()))?;
    }
    for row in 0..value.len() {
        for (index, cell) in cells.iter().enumerate() {
            match viewer.show(cell, row) {
                Shown::Null => put(index, "")?,
                Shown::Bare(text) | Shown::Word(text) | Shown::Str(text) => put(index, text)?,
            }
        }
    }
    Ok(())
}
