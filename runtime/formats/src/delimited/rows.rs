//! Splits delimited text into rows of fields.

use csv::{Reader, ReaderBuilder, StringRecord};

#[derive(Clone, Copy)]
pub struct Sheet<'a> {
    text: &'a str,
    pub separator: u8,
    /// Where the rows start, after any `sep=` line.
    start: usize,
}

impl<'a> Sheet<'a> {
    /// Finds the separator: Excel's `sep=` line names it, or else the last line of numbers shows it.
    pub fn new(text: &'a str, usual: u8) -> Self {
        // DOS programs end a file with Ctrl-Z.
        let text = text.trim_end_matches('\u{1a}');
        if let [b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..] = *text.as_bytes() {
            return Self { text, separator, start: "sep=,".len() };
        }
        let lines = || text.rsplit(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
        let has_numbers = |line: &&str| {
            line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '#')
                .starts_with(|c: char| c.is_ascii_digit())
        };
        let line = lines().find(has_numbers).or(lines().next()).unwrap_or_default();
        let unquoted: String = line.split('"').step_by(2).collect();
        let count = |separator: u8| unquoted.matches(char::from(separator)).count();
        // Under `.tsv`, a lone comma is a decimal comma.
        let separates = |&separator: &u8| count(separator) > usize::from(separator == b',' && usual != b',');
        let separator = [b';', b'\t', b'|', b',', b' '].into_iter().find(separates).unwrap_or(usual);
        Self { text, separator, start: 0 }
    }

    pub fn rows(self) -> Rows<'a> {
        let bytes = &self.text.as_bytes()[self.start..];
        let reader =
            ReaderBuilder::new().delimiter(self.separator).has_headers(false).flexible(true).from_reader(bytes);
        Rows { sheet: self, reader, record: StringRecord::new() }
    }
}

/// A cursor on the rows that are neither empty nor comments.
pub struct Rows<'a> {
    sheet: Sheet<'a>,
    reader: Reader<&'a [u8]>,
    record: StringRecord,
}

impl Rows<'_> {
    /// Moves to the next row, if there is one.
    pub fn advance(&mut self) -> Result<bool, csv::Error> {
        while self.reader.read_record(&mut self.record)? {
            let is_comment = self.record.get(0).is_some_and(|first| first == "#" || first.starts_with("# "));
            // A lone `""` is how a column of one writes a missing value. The reader skips lines with nothing on them.
            let is_empty = self.fields().all(str::is_empty) && !self.record.iter().eq([""]);
            if !is_empty && (!is_comment || self.swallows_numbers()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let fields = self.record.iter().map(|field| field.trim_matches(|c: char| c.is_whitespace() || c == '"'));
        fields.filter(|field| self.sheet.separator != b' ' || !field.is_empty())
    }

    /// Whether a quote that was left open has taken in lines of numbers.
    pub fn swallows_numbers(&self) -> bool {
        let mut later_lines = self.record.as_slice().split(['\n', '\r']).skip(1);
        later_lines.any(|line| line.trim_start_matches([' ', '-', '+', '.']).starts_with(|c: char| c.is_ascii_digit()))
    }

    /// The line on which the row starts, from 1. It counts from the top, so it is for messages only.
    pub fn line(&self) -> usize {
        let Sheet { text, start, .. } = self.sheet;
        let after_last_row = start + self.record.position().map_or(0, |position| position.byte() as usize);
        let before = &text[..text.len() - text[after_last_row..].trim_start_matches(['\r', '\n']).len()];
        1 + before.matches('\n').count() + before.matches('\r').count() - before.matches("\r\n").count()
    }
}
