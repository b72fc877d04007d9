//! Finds the separator of a dense array's text file, and splits the file into rows of fields with the `csv` crate.

use std::io::{BufReader, Read, Take};
use std::ops::Range;

use csv::{ErrorKind, Reader, ReaderBuilder, StringRecord};

use super::DelimitedError;
use crate::source::ReadSeek;
use crate::{ByteSource, Cause};

/// The separator is looked for in this many bytes at the end of the file, or in its last line if that is longer.
const TAIL: usize = 1 << 20;

#[derive(Clone)]
pub struct DelimitedFile<'a> {
    pub source: ByteSource<'a>,
    pub separator: u8,
    /// Where the rows are, after any byte-order mark and `sep=` line.
    rows: Range<usize>,
}

impl<'a> DelimitedFile<'a> {
    /// Finds the separator: Excel's `sep=` line names it, or else the last line of numbers shows it.
    pub fn new(source: ByteSource<'a>, usual_separator: u8) -> Result<Self, Cause> {
        let head = source.peek(0..source.len().min(64))?;
        let start = 3 * head.chunks(3).take_while(|&mark| mark == "\u{feff}".as_bytes()).count();
        let mut tail_start = source.len().saturating_sub(TAIL).max(start);
        let mut tail = source.peek(tail_start..source.len())?;
        // DOS programs end a file with Ctrl-Z.
        let end = source.len() - tail.iter().rev().take_while(|&&byte| byte == 0x1a).count();
        if let [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] = head[start..] {
            return Ok(Self { source, separator, rows: start + "sep=,".len()..end });
        }
        let separator = loop {
            let text = String::from_utf8_lossy(&tail[..end - tail_start]);
            match text.trim_end().split_once(['\n', '\r']) {
                _ if tail_start == start => break separator(&text, usual_separator),
                Some((_, whole_lines)) => break separator(whole_lines, usual_separator),
                None => tail_start = tail_start.saturating_sub(tail.len()).max(start),
            }
            tail = source.peek(tail_start..source.len())?;
        };
        Ok(Self { source, separator, rows: start..end })
    }

    /// The number of the first line that is not empty from an offset on, or 0 if the file can no longer be read. It
    /// reads everything before that, so it is meant for messages.
    pub fn line(&self, start: usize) -> usize {
        let line = self.source.stream(start).and_then(|stream| {
            let ends = BufReader::new(stream).bytes().take_while(|byte| matches!(byte, Ok(b'\r' | b'\n')));
            self.source.line_of(start + ends.count())
        });
        line.unwrap_or(0)
    }

    pub fn rows(&self) -> Result<RowCursor<'a>, Cause> {
        let bytes = self.source.stream(self.rows.start)?.take(self.rows.len() as u64);
        let reader =
            ReaderBuilder::new().delimiter(self.separator).has_headers(false).flexible(true).from_reader(bytes);
        Ok(RowCursor { file: self.clone(), reader, record: StringRecord::new(), skipped_rows: 0, first_skipped: None })
    }
}

fn separator(text: &str, usual_separator: u8) -> u8 {
    let lines = || text.rsplit(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let has_numbers = |line: &&str| {
        line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '#').starts_with(|c: char| c.is_ascii_digit())
    };
    let line = lines().find(has_numbers).or(lines().next()).unwrap_or_default();
    let unquoted: String = line.split('"').step_by(2).collect();
    let count = |separator: u8| unquoted.matches(char::from(separator)).count();
    // Under `.tsv`, a lone comma is a decimal comma.
    let separates = |&separator: &u8| count(separator) > usize::from(separator == b',' && usual_separator != b',');
    [b';', b'\t', b'|', b',', b' '].into_iter().find(separates).unwrap_or(usual_separator)
}

/// A cursor on the rows that are neither empty nor comments.
pub struct RowCursor<'a> {
    pub file: DelimitedFile<'a>,
    reader: Reader<Take<Box<dyn ReadSeek>>>,
    record: StringRecord,
    /// How many rows of only separators have been skipped, and where the first starts.
    pub skipped_rows: usize,
    pub first_skipped: Option<usize>,
}

impl RowCursor<'_> {
    /// Moves to the next row, if there is one.
    pub fn advance(&mut self) -> Result<bool, Cause> {
        while self.reader.read_record(&mut self.record).map_err(|error| self.explain(error))? {
            let is_comment = self.record.get(0).is_some_and(|first| first == "#" || first.starts_with("# "));
            // A lone `""` is how a column of one writes a missing value. The reader skips lines with nothing on them.
            let is_empty = self.fields().all(str::is_empty) && !self.record.iter().eq([""]);
            if !is_empty && (!is_comment || self.swallows_numbers()) {
                return Ok(true);
            }
            if is_empty && self.record.len() > 1 && self.file.separator != b' ' {
                self.skipped_rows += 1;
                self.first_skipped = self.first_skipped.or(Some(self.start()));
            }
        }
        Ok(false)
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let fields = self.record.iter().map(|field| field.trim_matches(|c: char| c.is_whitespace() || c == '"'));
        fields.filter(|field| self.file.separator != b' ' || !field.is_empty())
    }

    /// Whether a quote that was left open has taken in lines of numbers.
    pub fn swallows_numbers(&self) -> bool {
        let mut later_lines = self.record.as_slice().split(['\n', '\r']).skip(1);
        later_lines.any(|line| line.trim_start_matches([' ', '-', '+', '.']).starts_with(|c: char| c.is_ascii_digit()))
    }

    /// How many of the file's bytes have been read.
    pub fn end(&self) -> usize {
        self.file.rows.start + self.reader.position().byte() as usize
    }

    /// Where the previous row ends. Only empty lines lie between that and this row.
    pub fn start(&self) -> usize {
        self.file.rows.start + self.record.position().map_or(0, |position| position.byte() as usize)
    }

    /// The line on which the row starts.
    pub fn line(&self) -> usize {
        self.file.line(self.start())
    }

    fn explain(&self, error: csv::Error) -> Cause {
        match error.kind() {
            ErrorKind::Utf8 { pos: Some(position), .. } => {
                Cause::Encoding { line: self.file.line(self.file.rows.start + position.byte() as usize) }
            }
            _ => DelimitedError::Syntax(error).into(),
        }
    }
}
