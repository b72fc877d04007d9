//! Decides how a text file is written: its separator, its quoting, its decimal mark and the order of day and month.
//!
//! All but the separator are decided when a field first depends on them, by reading the file from its top to the first
//! evidence. So the verdict is the same however far down that lies, and a file that raises no doubt is read only once.

use std::borrow::Cow;
use std::sync::OnceLock;

use memchr::{memchr, memmem};

use super::FieldError;
use super::records::{FileRecords, Quoting, Records};
use super::spelling::{DecimalMark, NumberFormat};
use crate::cell::dates::DateOrder;
use crate::{ByteSource, Cause};

/// The separators, from the least likely to be part of a field to the most.
const SEPARATORS: [u8; 4] = *b";\t|,";
/// An array's separator is looked for in this many bytes at the end of the file, or in its last line if that is longer.
const TAIL: usize = 1 << 20;

pub struct Dialect<'a> {
    pub source: ByteSource<'a>,
    /// Where the rows start.
    pub start: usize,
    pub separator: u8,
    /// The columns that hold numbers, or `None` if all do.
    numbers: Option<Vec<usize>>,
    may_have_bare_quotes: bool,
    quoting: OnceLock<Quoting>,
    number_format: OnceLock<NumberFormat>,
    /// The order of each column's dates, if one of them proves it.
    date_orders: Vec<OnceLock<Option<DateOrder>>>,
}

/// The separators to try on a table's header. `usual` is the one that the file's extension stands for.
pub fn separators(usual: u8) -> impl Iterator<Item = u8> {
    [usual].into_iter().chain([b','].into_iter().chain(SEPARATORS[..3].iter().copied()).filter(move |&it| it != usual))
}

impl<'a> Dialect<'a> {
    /// The dialect of a table, whose separator is the one that splits its header. `above` is the text before its rows.
    pub fn of_table(
        source: ByteSource<'a>,
        above: &str,
        separator: u8,
        width: usize,
        numbers: Option<Vec<usize>>,
    ) -> Self {
        Self {
            source,
            start: above.len(),
            separator,
            numbers,
            // Many programs write TSV with no quoting at all. One that quotes its header does not.
            may_have_bare_quotes: separator == b'\t' && !above.trim_end().ends_with('"'),
            quoting: OnceLock::new(),
            number_format: OnceLock::new(),
            date_orders: vec![OnceLock::new(); width],
        }
    }

    /// The dialect of an array of numbers, in decoded text. Excel's `sep=` line names the separator, or else the last
    /// line of numbers shows it.
    pub fn of_array(source: ByteSource<'a>, usual_separator: u8) -> Result<Self, Cause> {
        let head = source.peek(0..source.len().min(64))?;
        let mut start = 3 * head.chunks(3).take_while(|&mark| mark == "\u{feff}".as_bytes()).count();
        let mut tail_len = TAIL;
        let separator = loop {
            if let [b's', b'e', b'p', b'=', separator @ ..0x80, b'\r' | b'\n', ..] = head[start..] {
                start += "sep=,".len();
                break separator;
            }
            let tail_start = source.len().saturating_sub(tail_len).max(start);
            let tail = source.peek(tail_start..source.len())?;
            let text = String::from_utf8_lossy(&tail);
            match text.trim_end().split_once(['\n', '\r']) {
                _ if tail_start == start => break separator_of_numbers(&text, usual_separator),
                Some((_, whole_lines)) => break separator_of_numbers(whole_lines, usual_separator),
                None => tail_len *= 2,
            }
        };
        Ok(Self { start, may_have_bare_quotes: false, ..Self::of_table(source.clone(), "", separator, 0, None) })
    }

    pub fn records(&self) -> Result<FileRecords<'a>, Cause> {
        FileRecords::open(&self.source, self.start, self.separator)
    }

    /// The quoting with which to split a chunk of the file. Most chunks split the same with any.
    pub fn quoting(&self, chunk: &str) -> Quoting {
        let bytes = chunk.as_bytes();
        let has_escapes =
            || memchr(b'\\', bytes).is_some() && [b"\\\"", b"\\\\"].iter().any(|it| memmem::find(bytes, *it).is_some());
        if memchr(b'"', bytes).is_none() || !self.may_have_bare_quotes && !has_escapes() {
            return Quoting::Doubled;
        }
        *self.quoting.get_or_init(|| match self.may_have_bare_quotes {
            true if self.splits_with(Quoting::Doubled) => Quoting::Doubled,
            true if self.splits_with(Quoting::Backslash) => Quoting::Backslash,
            true => {
                self.source.note("read its quotes as text, since some of them do not enclose a field");
                Quoting::Bare
            }
            false if self.splits_with(Quoting::Backslash) && !self.splits_with(Quoting::Doubled) => Quoting::Backslash,
            false => Quoting::Doubled,
        })
    }

    /// Whether the file has no stray quote by this quoting. A doubled quote with no backslash near settles it early.
    fn splits_with(&self, quoting: Quoting) -> bool {
        let Ok(mut records) = self.records() else { return true };
        let mut joined = None;
        while let Ok(outcome) = records.advance(|_| quoting) {
            let record = &records.record;
            let doubles = |index: usize| record.is_quoted(index) && record.field(index).contains('"');
            if self.may_have_bare_quotes && joins_rows(record) {
                joined = joined.or_else(|| records.scanner.window.line_of(records.start()).ok());
            }
            match outcome {
                Ok(true) if record.line().contains('\\') || !(0..record.fields.len()).any(doubles) => {}
                Ok(true) => return quoting == Quoting::Doubled,
                Ok(false) => break,
                Err(_) => return false,
            }
            records.record.skip_to_quote();
        }
        if let Some(line) = joined {
            self.source.note(format_args!("a quoted field that starts on line {line} takes in lines that look like rows; if its quotes are text, quote the field"));
        }
        true
    }

    /// Whether the file is already known to have decimal points, so that a fast path can read them.
    #[inline]
    pub fn has_decimal_points(&self) -> bool {
        self.number_format.get().is_some_and(|format| format.mark == DecimalMark::Point)
    }

    /// Rewrites a number in Rust's syntax.
    pub fn plain<'f>(&self, field: &'f str) -> Result<Cow<'f, str>, FieldError> {
        if !field.contains(['.', ',']) {
            return NumberFormat::new(Some(DecimalMark::Point), self.separator).plain(field);
        }
        let proof = |record: &Records| {
            let of_column = |&column: &usize| DecimalMark::proved_by(field_at(record, column)?);
            match &self.numbers {
                Some(columns) => columns.iter().find_map(of_column),
                None if record.line().starts_with('#') => None,
                None => (0..record.fields.len()).find_map(|column| of_column(&column)),
            }
        };
        self.number_format.get_or_init(|| NumberFormat::new(self.first_evidence(proof), self.separator)).plain(field)
    }

    pub fn date_order(&self, column: usize) -> Option<DateOrder> {
        let proof = |record: &Records| DateOrder::proved_by(field_at(record, column)?);
        *self.date_orders[column].get_or_init(|| self.first_evidence(proof))
    }

    /// The first result of `proof` on the records. A fault in the file ends the search, and is left to the reader.
    fn first_evidence<T>(&self, proof: impl Fn(&Records) -> Option<T>) -> Option<T> {
        let mut records = self.records().ok()?;
        loop {
            match records.advance(|chunk| self.quoting(chunk)).ok()? {
                Ok(true) if let Some(evidence) = proof(&records.record) => return Some(evidence),
                Ok(true) => {}
                Ok(false) => return None,
                // A title may have a stray quote.
                Err(_) => records.record.skip_line(),
            }
        }
    }
}

/// Whether a record spans lines that would each be a whole row if its quotes were text.
fn joins_rows(record: &Records) -> bool {
    let is_row = |line: &str| line.split(char::from(record.separator)).count() == record.fields.len();
    record.line().contains('\n') && record.line().lines().all(is_row)
}

fn field_at<'r>(record: &'r Records, column: usize) -> Option<&'r str> {
    (column < record.fields.len()).then(|| record.field(column).trim())
}

fn separator_of_numbers(text: &str, usual_separator: u8) -> u8 {
    let lines = || text.rsplit(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let has_numbers = |line: &&str| {
        line.trim_start_matches(|c: char| !c.is_alphanumeric() && c != '#').starts_with(|c: char| c.is_ascii_digit())
    };
    let line = lines().find(has_numbers).or(lines().next()).unwrap_or_default();
    let unquoted: String = line.split('"').step_by(2).collect();
    let count = |separator: u8| unquoted.matches(char::from(separator)).count();
    // Under `.tsv`, a lone comma is a decimal comma.
    let separates = |&separator: &u8| count(separator) > usize::from(separator == b',' && usual_separator != b',');
    SEPARATORS.into_iter().chain([b' ']).find(separates).unwrap_or(usual_separator)
}
