//! Reads and writes tables as text: `.csv`, `.tsv`, `.tbl` and JSON.
//!
//! `chunks` cuts a file up for the threads, which parse its records by `fields` or `json`. For delimited text, `layout`
//! and `header` first find the rows and the columns.

mod chunks;
mod fields;
mod formulas;
mod header;
pub mod json;
mod layout;
mod writer;

use std::io;

pub use self::fields::FieldParser;
pub use self::header::{TextHead, is_words};
pub use self::writer::TextWriter;
use crate::cell::{CellError, CellType};
use crate::delimited::FieldError;
use crate::delimited::records::{FileRecords, QuoteError};
use crate::encoding::{BadBytes, Text};
use crate::lines::CHUNK_SIZE;
use crate::window::TextWindow;
use crate::{ByteSource, Cause, NameError};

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
pub enum LineError {
    #[error(" {0}")]
    LineEncoding(BadBytes),
    #[error("it {0}")]
    Encoding(#[from] BadBytes),
    #[error(": the file is empty, and needs a header that names the columns")]
    NoHeader,
    #[error(": {0}")]
    Names(NameError),
    #[error(": {cause}; if the file has no header, name its columns with `--columns`")]
    NoNames { cause: NameError, is_words: bool },
    #[error(
        " has the declared names, but looks like a row of the table above it, in whose header {0}; \
         if the lines above it are titles, remove them"
    )]
    NamesInRow(NameError),
    #[error(" has the declared names, and so has a line above it; remove one of them")]
    TwoHeaders,
    #[error(": by the names from `--columns` or the .columns file, {0}")]
    Given(NameError),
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
    #[error(", character {column}: {cause}")]
    Json { column: usize, cause: String },
    #[error(": `{0}` is no object, as a row of a table must be")]
    NotAnObject(String),
    #[error("{}, column `{name}`: {cause}", .element.map_or(String::new(), |row| format!(", element [{row}]")))]
    Value { element: Option<usize>, name: String, cause: Box<LineError> },
    #[error(transparent)]
    Key(NameError),
    #[error("the row lacks this key, which `{0}` cannot hold; declare it as `{0}?`")]
    NoKey(CellType),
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
pub struct LocatedError {
    at: usize,
    error: LineError,
}

impl LocatedError {
    /// `start` is the position in the window that the offset counts from.
    fn explain(self, window: &TextWindow, start: usize) -> Cause {
        window.line_of(start + self.at).map_or_else(Cause::from, |line| TextError { line, error: self.error }.into())
    }
}

impl TextError {
    /// The error for a stray quote in the record that a cursor is on.
    pub fn of_quote(records: &FileRecords, cause: QuoteError) -> Cause {
        let error = LineError::Quote { column: records.record.fields.len() + 1, cause };
        LocatedError { at: 0, error }.explain(&records.scanner.window, records.start())
    }

    pub fn is_of_empty_file(&self) -> bool {
        matches!(self.error, LineError::NoHeader)
    }

    /// The fault in the names of a line that passes for a header: it has some of the declared names, or only words.
    pub fn names(&self) -> Option<&NameError> {
        match &self.error {
            LineError::Names(cause) | LineError::Given(cause) | LineError::NoNames { cause, is_words: true } => {
                Some(cause)
            }
            _ => None,
        }
    }
}

/// The first chunk of a file's text, and the window that it is from.
pub fn read_head<'a>(source: &ByteSource<'a>) -> Result<(Text<'static>, TextWindow<'a>), Cause> {
    let window = TextWindow::open(source, CHUNK_SIZE)?;
    let head = Text::new(&window.text.peek(window.text.chunk(0)?)?).into_owned();
    // With no byte-order mark, UTF-16 passes for UTF-8 in which every other byte is 0.
    if matches!(head.text.as_bytes(), [0, _, 0, ..] | [_, 0, _, 0, ..]) {
        return Err(Cause::Encoding { line: 1 });
    }
    Ok((head, window))
}
