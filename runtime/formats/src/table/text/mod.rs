//! Tables as `.csv`, `.tsv` and `.tbl`.
//!
//! Threads read pieces of whole lines, each as if it started a record. Where a quoted field turns out to run past the
//! end of a piece, the next is read again from that record's start.

mod fields;
mod formulas;
mod header;
mod layout;
mod records;
mod writer;

use std::io;
use std::ops::Range;

use rayon::prelude::*;

use self::fields::Fields;
use self::layout::{Blank, Layout};
use self::records::{QuoteError, Records};
pub use self::writer::TextWriter;
use super::files::PARTS_AT_ONCE;
use super::{Part, Table, TableError, TableFile};
use crate::cell::{CellError, Kind};
use crate::delimited::{FieldError, skipped_rows_note};
use crate::gzip::Window;
use crate::lines::PIECE;
use crate::number::shortened;
use crate::{Cause, Source};

/// The separator of a `.tbl`, which has no header and which no spreadsheet opens.
const BARS: u8 = b'|';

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
    #[error(
        " has the declared names, but looks like a row of the table above it, in whose header {0}; \
         if the lines above it are titles, remove them"
    )]
    NamesInRow(TableError),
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

impl Misread {
    fn explain(self, window: &Window) -> Cause {
        window.line_of(self.at).map_or_else(Cause::from, |line| TextError { line, fault: self.fault }.into())
    }
}

pub struct Text<'a> {
    source: Source<'a>,
    fields: Fields,
    /// It may hold memory and an open file, so it is there only between the first part and the last.
    pass: Option<Pass<'a>>,
}

/// One pass over the file's rows.
struct Pass<'a> {
    window: Window<'a>,
    /// Where in the window the next record starts, and the next piece. They differ if a piece ended within quotes.
    record: usize,
    piece: usize,
    /// The length of the last text that ended within quotes.
    tried: usize,
    rows: usize,
    /// How many rows with no text were skipped, and the line of the first.
    skipped_rows: usize,
    first_skipped_line: Option<usize>,
    unescaped_formulas: usize,
}

/// The outcome of reading a range of the window.
struct Parsed<'a> {
    part: Part<'a>,
    /// Where the last whole record ends.
    end: usize,
    skipped_rows: usize,
    first_skipped: Option<usize>,
    unescaped_formulas: usize,
}

impl<'a> TableFile<'a> for Text<'a> {
    fn parts(&mut self, table: &Table) -> Result<Vec<Part<'a>>, Cause> {
        let before = self.pass.as_ref().map_or(0, Pass::bytes_read);
        let mut pass = self.pass.take().map_or_else(|| self.start_pass(), Ok)?;
        let parts = self.wave(table, &table.used, &mut pass)?;
        self.source.report.advance(pass.bytes_read() - before);
        if parts.is_empty() {
            pass.notes().for_each(|note| self.source.note(note));
        } else {
            self.pass = Some(pass);
        }
        Ok(parts)
    }

    fn count(&self, table: &Table) -> Result<usize, Cause> {
        let mut pass = self.start_pass()?;
        while !self.wave(table, &[], &mut pass)?.is_empty() {}
        Ok(pass.rows)
    }

    fn rows_to_come(&self) -> usize {
        let (rows, done) = self.pass.as_ref().map_or((0, 0), |pass| (pass.rows, pass.bytes_read()));
        (1.1 * rows as f64 * (self.source.len() - done) as f64 / done.max(1) as f64) as usize
    }
}

impl Pass<'_> {
    fn bytes_read(&self) -> usize {
        self.window.bytes_read(self.piece)
    }

    fn is_file_end(&self, at: usize) -> bool {
        self.window.is_last() && at == self.window.text.len()
    }

    fn notes(&self) -> impl Iterator<Item = String> {
        let unescaped = (self.unescaped_formulas > 0).then(|| {
            format!(
                "removed the `'` that keeps a spreadsheet from running a formula from {} quoted string(s); \
                 `--no-formula-escape` turns this off",
                self.unescaped_formulas
            )
        });
        self.first_skipped_line.map(|line| skipped_rows_note(self.skipped_rows, line)).into_iter().chain(unescaped)
    }
}

fn utf8(bytes: &[u8], start: usize) -> Result<&str, Misread> {
    str::from_utf8(bytes).map_err(|error| Misread { at: start + error.valid_up_to(), fault: Fault::Encoding })
}

impl<'a> Text<'a> {
    pub fn open(
        source: Source<'a>,
        usual: u8,
        names: Option<Vec<String>>,
        unescapes_formulas: bool,
        table: &Table,
    ) -> Result<Self, Cause> {
        let window = Window::open(&source, PIECE)?;
        let head = window.text.peek(window.text.piece(0)?)?;
        // With no byte-order mark, UTF-16 passes for UTF-8 in which every other byte is 0.
        if matches!(*head, [0, _, 0, ..] | [_, 0, _, 0, ..]) {
            return Err(TextError { line: 1, fault: Fault::Encoding }.into());
        }
        let head = utf8(&head, 0).map_err(|misread| misread.explain(&window))?;
        let layout = Layout::find(head, usual, names, table).map_err(|misread| misread.explain(&window))?;
        layout.note.iter().for_each(|note| source.note(note));
        source.report.expect(source.len());
        let fields = Fields::new(head, layout, &table.cells, unescapes_formulas && usual != BARS);
        Ok(Self { source, fields, pass: None })
    }

    fn start_pass(&self) -> Result<Pass<'a>, Cause> {
        let (window, start) = (Window::open(&self.source, PIECE)?, self.fields.layout.start);
        Ok(Pass {
            window,
            record: start,
            piece: start,
            tried: 0,
            rows: 0,
            skipped_rows: 0,
            first_skipped_line: None,
            unescaped_formulas: 0,
        })
    }

    /// Reads some cells of the next pieces on all threads. Only at the file's end are there no parts.
    fn wave(&self, table: &Table, cells: &[usize], pass: &mut Pass) -> Result<Vec<Part<'a>>, Cause> {
        let (mut parts, most_pieces) = (Vec::new(), PARTS_AT_ONCE * rayon::current_num_threads());
        while parts.is_empty() && !pass.is_file_end(pass.piece) {
            if pass.piece == pass.window.text.len() {
                pass.window.slide(pass.record, most_pieces * PIECE)?;
                (pass.record, pass.piece) = (0, pass.piece - pass.record);
            }
            let pieces = pass.window.text.pieces(pass.piece).take(most_pieces).collect::<io::Result<Vec<_>>>()?;
            let (text, end) = (&pass.window.text.clone(), pass.window.is_last().then_some(pass.window.text.len()));
            let parse = |range: Range<usize>| self.parse(table, cells, text, range.clone(), Some(range.end) == end);
            let guesses: Vec<_> = pieces.par_iter().with_max_len(1).cloned().map(parse).collect();
            for (piece, guess) in pieces.iter().zip(guesses) {
                pass.piece = piece.end;
                let parsed = match piece.end - pass.record {
                    _ if piece.start == pass.record => guess,
                    len if len < 2 * pass.tried && !pass.is_file_end(piece.end) => continue,
                    _ => parse(pass.record..piece.end),
                }
                .map_err(|misread| misread.explain(&pass.window))?;
                (pass.record, pass.tried) = (parsed.end, piece.end - parsed.end);
                pass.rows += parsed.part.rows;
                pass.skipped_rows += parsed.skipped_rows;
                pass.unescaped_formulas += parsed.unescaped_formulas;
                if let (None, Some(at)) = (pass.first_skipped_line, parsed.first_skipped) {
                    pass.first_skipped_line = Some(pass.window.line_of(at)?);
                }
                parts.push(parsed.part);
            }
        }
        Ok(parts)
    }

    /// Reads the records that end within a range of the text.
    fn parse(
        &self,
        table: &Table,
        cells: &[usize],
        text: &Source,
        range: Range<usize>,
        ends_file: bool,
    ) -> Result<Parsed<'a>, Misread> {
        let layout = &self.fields.layout;
        let misread = |at, fault| Misread { at: range.start + at, fault };
        let bytes = text.peek(range.clone()).map_err(|cause| misread(0, cause.into()))?;
        let mut record = Records::new(utf8(&bytes, range.start)?, 0, layout.separator);
        record.keeps_empty_lines = layout.width == 1;
        let most = memchr::memchr_iter(b'\n', &bytes).count() + 1;
        let mut pieces: Vec<_> = cells.iter().map(|&cell| table.stores[cell].piece(most)).collect();
        let (mut rows, mut skipped_rows, mut first_skipped, mut unescaped_formulas) = (0, 0, None, 0);
        let end = loop {
            match record.advance() {
                Ok(true) => {}
                Ok(false) => break range.end,
                Err(QuoteError::Open) if !ends_file => break range.start + record.start,
                Err(cause) => {
                    let at = record.fields.last().map_or(record.start, |field| field.end);
                    return Err(misread(at, Fault::Quote { column: record.fields.len() + 1, cause }));
                }
            }
            match record.is_blank_from(0).then(|| layout.classify_blank(&record, table)) {
                None | Some(Blank::Row) => {}
                Some(Blank::Spacing) => continue,
                Some(Blank::SkippedRow) => {
                    skipped_rows += 1;
                    first_skipped.get_or_insert(range.start + record.start);
                    continue;
                }
            }
            if !layout.fits(&record) {
                let (found, width, text) = (layout.count(&record), layout.width, shortened(record.line(), 80));
                return Err(misread(record.start, Fault::Count { found, width, text }));
            }
            for (cell, piece) in cells.iter().zip(&mut pieces) {
                self.fields.push(&record, *cell, piece, &mut unescaped_formulas).map_err(|cause| {
                    let (place, name) = (layout.places[*cell], table.cells[*cell].name());
                    misread(record.fields[place].start, Fault::Field { column: place + 1, name, cause: cause.into() })
                })?;
            }
            rows += 1;
        };
        let cells = Some(pieces.into_iter().map(|piece| Box::new(piece) as _).collect());
        let part = Part { rows, cells, is_divisible: false };
        Ok(Parsed { part, end, skipped_rows, first_skipped, unescaped_formulas })
    }
}
