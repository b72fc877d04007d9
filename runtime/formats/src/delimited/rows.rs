//! A cursor on the rows of a dense array's text file that are neither empty nor comments.

use std::sync::Arc;

use super::dialect::Dialect;
use super::records::{FileRecords, QuoteError, Quoting};
use super::{DelimitedError, FieldError};
use crate::Cause;

pub struct RowCursor<'a> {
    pub dialect: Arc<Dialect<'a>>,
    records: FileRecords<'a>,
    /// How many rows of only separators have been skipped, and where the first starts.
    pub skipped_rows: usize,
    pub first_skipped: Option<usize>,
}

impl<'a> RowCursor<'a> {
    pub fn open(dialect: &Arc<Dialect<'a>>) -> Result<Self, Cause> {
        Ok(Self { dialect: dialect.clone(), records: dialect.records()?, skipped_rows: 0, first_skipped: None })
    }

    /// Moves to the next row, if there is one.
    pub fn advance(&mut self) -> Result<bool, Cause> {
        while self.next_record()? {
            let record = &self.records.record;
            let is_comment = record.field(0) == "#" || record.field(0).starts_with("# ");
            // A lone `""` is how a column of one writes a missing value.
            let is_empty = self.fields().all(str::is_empty) && record.line() != "\"\"";
            if !is_empty && (!is_comment || self.swallows_numbers()) {
                return Ok(true);
            }
            if is_empty && record.fields.len() > 1 && self.dialect.separator != b' ' {
                self.skipped_rows += 1;
                self.first_skipped = self.first_skipped.or(Some(self.start()));
            }
        }
        Ok(false)
    }

    fn next_record(&mut self) -> Result<bool, Cause> {
        let outcome = self.records.advance(|_| Quoting::Doubled)?;
        let record = &mut self.records.record;
        match outcome {
            Ok(has_record) => Ok(has_record),
            // A title may have a stray quote.
            Err(QuoteError::Trailing) => {
                record.quoting = Quoting::Bare;
                _ = record.advance();
                record.quoting = Quoting::Doubled;
                Ok(true)
            }
            Err(QuoteError::Open) => Err(self.error(self.records.record.fields.len(), FieldError::OpenQuote)),
        }
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let record = &self.records.record;
        // DOS programs end a file with Ctrl-Z.
        let is_padding = |c: char| c.is_whitespace() || c == '"' || c == '\x1a';
        let fields = (0..record.fields.len()).map(move |index| record.raw(index).trim_matches(is_padding));
        fields.filter(|field| self.dialect.separator != b' ' || !field.is_empty())
    }

    /// Whether a quote that was left open has taken in lines of numbers.
    pub fn swallows_numbers(&self) -> bool {
        let mut later_lines = self.records.record.line().split(['\n', '\r']).skip(1);
        later_lines.any(|line| line.trim_start_matches([' ', '-', '+', '.']).starts_with(|c: char| c.is_ascii_digit()))
    }

    pub fn start(&self) -> usize {
        self.records.start()
    }

    /// The line on which the row starts.
    pub fn line(&self) -> usize {
        self.line_at(self.start())
    }

    /// The line at an offset, or 0 if the file can no longer be read.
    pub fn line_at(&self, at: usize) -> usize {
        self.dialect.source.line_of(at).unwrap_or(0)
    }

    /// An error in a field of this row. Bad bytes in the row are the likelier cause.
    pub fn error(&self, index: usize, cause: FieldError) -> Cause {
        let record = &self.records.record;
        match record.source.check(record.line()) {
            Ok(()) if !record.line().contains('\0') => {
                DelimitedError::Field { line: self.line(), column: index + 1, cause }.into()
            }
            _ => Cause::Encoding { line: self.line() },
        }
    }
}
