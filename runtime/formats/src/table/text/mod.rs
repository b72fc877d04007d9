//! Reads and writes tables as `.csv`, `.tsv` and `.tbl`.
//!
//! The start of the file decides its layout: the separator, the header, and how numbers and dates are spelled. Threads
//! then parse chunks of whole lines, each on the speculation that its chunk starts a record. If a quoted field turns
//! out to run past the end of a chunk, the next chunk is parsed again from the start of that record.

mod fields;
mod formulas;
mod header;
mod layout;
mod records;
mod writer;

use std::io;
use std::ops::Range;

use rayon::prelude::*;

use self::fields::FieldParser;
use self::layout::{BlankRecord, TextLayout};
use self::records::{QuoteError, Records};
pub use self::writer::TextWriter;
use super::files::MORSELS_PER_THREAD;
use super::{Morsel, TableBuilder, TableError, TableFile};
use crate::cell::{CellError, CellType};
use crate::delimited::{FieldError, skipped_rows_note};
use crate::gzip::TextWindow;
use crate::lines::CHUNK_SIZE;
use crate::number::shortened;
use crate::{ByteSource, Cause};

/// The separator of a `.tbl`, which has no header and which no spreadsheet opens.
const BARS: u8 = b'|';

#[derive(Debug, thiserror::Error)]
#[error("line {line}{error}")]
pub struct TextError {
    line: usize,
    error: LineError,
}

/// What is wrong with a line. Each message continues the text `line N`.
#[derive(Debug, thiserror::Error)]
enum LineError {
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
    Field { column: usize, name: String, cause: Box<LineError> },
    #[error("the field is empty, which `{0}` cannot hold; declare it as `{0}?`")]
    Empty(CellType),
    #[error(transparent)]
    Spelling(#[from] FieldError),
    #[error(transparent)]
    Cell(#[from] CellError),
    #[error(": {0}")]
    Io(#[from] io::Error),
}

/// An error, with its offset in the text. Its line is counted only if it is reported.
struct LocatedError {
    at: usize,
    error: LineError,
}

impl LocatedError {
    fn explain(self, window: &TextWindow) -> Cause {
        window.line_of(self.at).map_or_else(Cause::from, |line| TextError { line, error: self.error }.into())
    }
}

pub struct TextFile<'a> {
    source: ByteSource<'a>,
    fields: FieldParser,
    /// The pass holds memory and an open file, so it exists only from the first morsel to the last.
    pass: Option<TextPass<'a>>,
}

/// One pass over the file's rows.
struct TextPass<'a> {
    window: TextWindow<'a>,
    /// The offsets in the window of the next record and of the next chunk. They differ if a chunk ended within quotes.
    record: usize,
    chunk: usize,
    /// How long an unfinished record was when it was last parsed. It is parsed again only when that has doubled, to
    /// keep the time linear.
    unfinished_len: usize,
    rows: usize,
    /// How many rows with no text were skipped, and the line of the first.
    skipped_rows: usize,
    first_skipped_line: Option<usize>,
    unescaped_formulas: usize,
}

/// The outcome of reading a range of the window.
struct ParsedChunk<'a> {
    morsel: Morsel<'a>,
    /// Where the last whole record ends.
    end: usize,
    skipped_rows: usize,
    first_skipped: Option<usize>,
    unescaped_formulas: usize,
}

impl<'a> TableFile<'a> for TextFile<'a> {
    fn morsels(&mut self, table: &TableBuilder) -> Result<Vec<Morsel<'a>>, Cause> {
        let before = self.pass.as_ref().map_or(0, TextPass::bytes_read);
        let mut pass = self.pass.take().map_or_else(|| self.start_pass(), Ok)?;
        let morsels = self.next_morsels(table, &table.used, &mut pass)?;
        self.source.report.advance(pass.bytes_read() - before);
        if morsels.is_empty() {
            pass.notes().for_each(|note| self.source.note(note));
        } else {
            self.pass = Some(pass);
        }
        Ok(morsels)
    }

    fn count(&self, table: &TableBuilder) -> Result<usize, Cause> {
        let mut pass = self.start_pass()?;
        while !self.next_morsels(table, &[], &mut pass)?.is_empty() {}
        Ok(pass.rows)
    }

    fn rows_to_come(&self) -> usize {
        let (rows, done) = self.pass.as_ref().map_or((0, 0), |pass| (pass.rows, pass.bytes_read()));
        (1.1 * rows as f64 * (self.source.len() - done) as f64 / done.max(1) as f64) as usize
    }
}

impl TextPass<'_> {
    fn bytes_read(&self) -> usize {
        self.window.bytes_read(self.chunk)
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

fn utf8(bytes: &[u8], start: usize) -> Result<&str, LocatedError> {
    str::from_utf8(bytes).map_err(|error| LocatedError { at: start + error.valid_up_to(), error: LineError::Encoding })
}

impl<'a> TextFile<'a> {
    pub fn open(
        source: ByteSource<'a>,
        usual_separator: u8,
        names: Option<Vec<String>>,
        unescapes_formulas: bool,
        table: &TableBuilder,
    ) -> Result<Self, Cause> {
        let window = TextWindow::open(&source, CHUNK_SIZE)?;
        let head = window.text.peek(window.text.chunk(0)?)?;
        // With no byte-order mark, UTF-16 passes for UTF-8 in which every other byte is 0.
        if matches!(*head, [0, _, 0, ..] | [_, 0, _, 0, ..]) {
            return Err(TextError { line: 1, error: LineError::Encoding }.into());
        }
        let head = utf8(&head, 0).map_err(|located| located.explain(&window))?;
        let layout =
            TextLayout::find(head, usual_separator, names, table).map_err(|located| located.explain(&window))?;
        layout.note.iter().for_each(|note| source.note(note));
        source.report.add_total(source.len());
        let fields = FieldParser::new(head, layout, &table.cells, unescapes_formulas && usual_separator != BARS);
        Ok(Self { source, fields, pass: None })
    }

    fn start_pass(&self) -> Result<TextPass<'a>, Cause> {
        let (window, start) = (TextWindow::open(&self.source, CHUNK_SIZE)?, self.fields.layout.start);
        Ok(TextPass {
            window,
            record: start,
            chunk: start,
            unfinished_len: 0,
            rows: 0,
            skipped_rows: 0,
            first_skipped_line: None,
            unescaped_formulas: 0,
        })
    }

    /// Parses the given cells of the next chunks, on all threads. It gives no morsels only at the end of the file.
    fn next_morsels(
        &self,
        table: &TableBuilder,
        cells: &[usize],
        pass: &mut TextPass,
    ) -> Result<Vec<Morsel<'a>>, Cause> {
        let (mut morsels, most_chunks) = (Vec::new(), MORSELS_PER_THREAD * rayon::current_num_threads());
        while morsels.is_empty() && !pass.is_file_end(pass.chunk) {
            if pass.chunk == pass.window.text.len() {
                pass.window.slide(pass.record, most_chunks * CHUNK_SIZE)?;
                (pass.record, pass.chunk) = (0, pass.chunk - pass.record);
            }
            let chunks = pass.window.text.chunks(pass.chunk).take(most_chunks).collect::<io::Result<Vec<_>>>()?;
            let (text, end) = (&pass.window.text.clone(), pass.window.is_last().then_some(pass.window.text.len()));
            let parse = |range: Range<usize>| self.parse(table, cells, text, range.clone(), Some(range.end) == end);
            let speculations: Vec<_> = chunks.par_iter().with_max_len(1).cloned().map(parse).collect();
            for (chunk, speculation) in chunks.iter().zip(speculations) {
                pass.chunk = chunk.end;
                let parsed = match chunk.end - pass.record {
                    _ if chunk.start == pass.record => speculation,
                    len if len < 2 * pass.unfinished_len && !pass.is_file_end(chunk.end) => continue,
                    _ => parse(pass.record..chunk.end),
                }
                .map_err(|located| located.explain(&pass.window))?;
                (pass.record, pass.unfinished_len) = (parsed.end, chunk.end - parsed.end);
                pass.rows += parsed.morsel.rows;
                pass.skipped_rows += parsed.skipped_rows;
                pass.unescaped_formulas += parsed.unescaped_formulas;
                if let (None, Some(at)) = (pass.first_skipped_line, parsed.first_skipped) {
                    pass.first_skipped_line = Some(pass.window.line_of(at)?);
                }
                morsels.push(parsed.morsel);
            }
        }
        Ok(morsels)
    }

    /// Parses the records that end within a range of the text. `ends_file` says that no more text follows the range.
    fn parse(
        &self,
        table: &TableBuilder,
        cells: &[usize],
        text: &ByteSource,
        range: Range<usize>,
        ends_file: bool,
    ) -> Result<ParsedChunk<'a>, LocatedError> {
        let layout = &self.fields.layout;
        let located = |at, error| LocatedError { at: range.start + at, error };
        let bytes = text.peek(range.clone()).map_err(|cause| located(0, cause.into()))?;
        let mut record = Records::new(utf8(&bytes, range.start)?, 0, layout.separator);
        record.keeps_empty_lines = layout.width == 1;
        let most = memchr::memchr_iter(b'\n', &bytes).count() + 1;
        let mut buffers: Vec<_> = cells.iter().map(|&cell| table.builders[cell].buffer(most)).collect();
        let (mut rows, mut skipped_rows, mut first_skipped, mut unescaped_formulas) = (0, 0, None, 0);
        let end = loop {
            match record.advance() {
                Ok(true) => {}
                Ok(false) => break range.end,
                Err(QuoteError::Open) if !ends_file => break range.start + record.start,
                Err(cause) => {
                    let at = record.fields.last().map_or(record.start, |field| field.end);
                    return Err(located(at, LineError::Quote { column: record.fields.len() + 1, cause }));
                }
            }
            match record.is_blank_from(0).then(|| layout.classify_blank(&record, table)) {
                None | Some(BlankRecord::Row) => {}
                Some(BlankRecord::Spacing) => continue,
                Some(BlankRecord::SkippedRow) => {
                    skipped_rows += 1;
                    first_skipped.get_or_insert(range.start + record.start);
                    continue;
                }
            }
            if !layout.fits(&record) {
                let (found, width, text) = (layout.count(&record), layout.width, shortened(record.line(), 80));
                return Err(located(record.start, LineError::Count { found, width, text }));
            }
            for (cell, buffer) in cells.iter().zip(&mut buffers) {
                self.fields.push(&record, *cell, buffer, &mut unescaped_formulas).map_err(|cause| {
                    let (position, name) = (layout.positions[*cell], table.cells[*cell].name());
                    located(
                        record.fields[position].start,
                        LineError::Field { column: position + 1, name, cause: cause.into() },
                    )
                })?;
            }
            rows += 1;
        };
        let cells = Some(buffers.into_iter().map(|buffer| Box::new(buffer) as _).collect());
        let morsel = Morsel { rows, cells, is_divisible: false };
        Ok(ParsedChunk { morsel, end, skipped_rows, first_skipped, unescaped_formulas })
    }
}
