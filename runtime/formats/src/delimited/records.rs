//! Splits text into records of fields, for tables and arrays alike. LF, CRLF or CR ends a line.
//!
//! `csv_core` reads each quoted field that has escapes or is malformed. Any other has nothing to decode, and a fast path
//! finds its end.

use std::ops::Range;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use memchr::{memchr, memchr2, memrchr2};

use crate::encoding::Text;
use crate::window::TextScanner;
use crate::{ByteSource, Cause};

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum QuoteError {
    #[error("a quote is not closed")]
    Open,
    #[error("text follows a closing quote; within quotes, write a quote twice")]
    Trailing,
}

/// How a file writes a quote within a field.
#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    /// Twice, in a quoted field, as RFC 4180 has it.
    Doubled,
    /// After a backslash, in a quoted field, as Spark does.
    Backslash,
    /// As it is, since no field is quoted.
    Bare,
}

/// A cursor on the records. By default it skips lines with nothing on them.
#[derive(Clone)]
pub struct Records<'a> {
    pub source: Text<'a>,
    pub separator: u8,
    pub quoting: Quoting,
    /// Where the record starts, and where it ends.
    pub start: usize,
    pub end: usize,
    /// Where the line after the record starts.
    pub next: usize,
    pub keeps_empty_lines: bool,
    /// The range of each field, including any quotes.
    pub fields: Vec<Range<usize>>,
    /// The index and the text of each field that has escapes.
    unescaped: Vec<(usize, String)>,
    tokenizer: Tokenizer,
}

/// A reader, which is built when it is first needed, and its output.
#[derive(Default)]
struct Tokenizer(Option<Box<Reader>>, Vec<u8>);

impl Clone for Tokenizer {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<'a> Records<'a> {
    pub fn new(source: Text<'a>, start: usize, separator: u8) -> Self {
        let (fields, unescaped, tokenizer) = Default::default();
        let (quoting, keeps_empty_lines) = (Quoting::Doubled, false);
        Self {
            source,
            separator,
            quoting,
            start,
            end: start,
            next: start,
            keeps_empty_lines,
            fields,
            unescaped,
            tokenizer,
        }
    }

    /// Moves to the next record, if there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool, QuoteError> {
        let bytes = self.source.text.as_bytes();
        let mut at = skip(bytes, self.next, |byte| matches!(byte, b'\n' | b'\r') && !self.keeps_empty_lines);
        (self.start, self.end, self.next) = (at, at, at);
        self.fields.clear();
        self.unescaped.clear();
        if at == bytes.len() {
            return Ok(false);
        }
        loop {
            let first = skip(bytes, at, |byte| byte == b' ');
            let end = if bytes.get(first) == Some(&b'"') && self.quoting != Quoting::Bare {
                let (len, end, unescaped) = self.tokenizer.quoted(&bytes[first..], self.separator, self.quoting)?;
                self.unescaped.extend(unescaped.map(|text| (self.fields.len(), text)));
                self.fields.push(first..first + len);
                first + end
            } else {
                let end = bare_field_end(bytes, at, self.separator);
                self.fields.push(at..end);
                end
            };
            if bytes.get(end) != Some(&self.separator) {
                (self.end, self.next) = (end, end + line_end_len(&bytes[end..]));
                return Ok(true);
            }
            at = end + 1;
        }
    }

    /// After an error, moves past the line on which the record starts.
    pub fn skip_line(&mut self) {
        self.next = skip(self.source.text.as_bytes(), self.start, |byte| !matches!(byte, b'\n' | b'\r'));
    }

    /// Moves past the following lines that hold no quote.
    pub fn skip_to_quote(&mut self) {
        let rest = &self.source.text.as_bytes()[self.next..];
        let line_start = |quote| memrchr2(b'\n', b'\r', &rest[..quote]).map_or(0, |end| end + 1);
        self.next += memchr(b'"', rest).map_or(rest.len(), line_start);
    }

    #[inline]
    pub fn raw(&self, index: usize) -> &str {
        &self.source.text[self.fields[index].clone()]
    }

    #[inline]
    pub fn is_quoted(&self, index: usize) -> bool {
        self.raw(index).starts_with('"') && self.quoting != Quoting::Bare
    }

    /// A field without its quotes and escapes.
    #[inline]
    pub fn field(&self, index: usize) -> &str {
        let raw = self.raw(index);
        match self.unescaped.binary_search_by_key(&index, |(index, _)| *index) {
            Ok(at) => &self.unescaped[at].1,
            Err(_) if self.is_quoted(index) => &raw[1..raw.len() - 1],
            Err(_) => raw,
        }
    }

    pub fn all(&self) -> Vec<&str> {
        (0..self.fields.len()).map(|index| self.field(index)).collect()
    }

    /// Whether the fields from `first` on hold nothing but spaces.
    #[inline]
    pub fn is_blank_from(&self, first: usize) -> bool {
        (first..self.fields.len()).all(|index| self.fields[index].is_empty() || self.field(index).trim().is_empty())
    }

    /// The fields that hold more than spaces, trimmed.
    pub fn filled(&self) -> Vec<&str> {
        self.all().into_iter().map(str::trim).filter(|field| !field.is_empty()).collect()
    }

    /// The records after this one that are not blank, up to any with a stray quote.
    pub fn following(&self) -> impl Iterator<Item = Self> + use<'a> {
        let mut records = self.clone();
        std::iter::from_fn(move || records.advance().ok()?.then(|| records.clone())).filter(|row| !row.is_blank_from(0))
    }

    pub fn line(&self) -> &str {
        &self.source.text[self.start..self.end]
    }
}

impl Tokenizer {
    /// Reads a field from its opening quote. Gives its length, where it ends after any spaces, and its text if that has
    /// escapes.
    #[inline]
    fn quoted(
        &mut self,
        bytes: &[u8],
        separator: u8,
        quoting: Quoting,
    ) -> Result<(usize, usize, Option<String>), QuoteError> {
        let escape = (quoting == Quoting::Backslash).then_some(b'\\');
        if let Some(inside) = memchr2(b'"', escape.unwrap_or(b'"'), &bytes[1..])
            && let [b'"', next, ..] = bytes[1 + inside..]
            && [separator, b'\n', b'\r'].contains(&next)
        {
            return Ok((inside + 2, inside + 2, None));
        }
        let Self(reader, output) = self;
        let reader =
            reader.get_or_insert_with(|| ReaderBuilder::new().delimiter(separator).escape(escape).build().into());
        reader.reset();
        let (mut taken, mut len) = (0, 0);
        loop {
            // A line end stands for the end of the text, where the reader would close any quote.
            let input = if taken < bytes.len() { &bytes[taken..] } else { b"\n" };
            let (result, read, written, fields) = reader.read_record(input, &mut output[len..], &mut [0]);
            (taken, len) = (taken + read, len + written);
            match result {
                _ if fields == 1 => break,
                _ if taken > bytes.len() => return Err(QuoteError::Open),
                ReadRecordResult::OutputFull => output.resize(2 * len + 256, 0),
                _ => {}
            }
        }
        let raw = &bytes[..taken - 1];
        let spaces = raw.iter().rev().take_while(|&&byte| byte == b' ').count();
        let (raw, text) = (&raw[..raw.len() - spaces], &output[..len - spaces]);
        // The reader takes anything. In a sound field it has dropped only the two quotes and a byte for each escape.
        let escapes = text.iter().filter(|&&byte| byte == b'"' || Some(byte) == escape).count();
        if !raw.ends_with(b"\"") || raw.len() != text.len() + 2 + escapes {
            return Err(QuoteError::Trailing);
        }
        Ok((raw.len(), taken - 1, (escapes > 0).then(|| String::from_utf8_lossy(text).into_owned())))
    }
}

/// The offset of the next separator or line end. It tests 8 bytes at a time.
#[inline]
fn bare_field_end(bytes: &[u8], mut at: usize, separator: u8) -> usize {
    const EACH: u64 = u64::MAX / 255;
    let ends = [separator, b'\n', b'\r'];
    while let Some(&word) = bytes[at..].first_chunk() {
        // The lowest byte that is 0 gets its top bit set.
        let zeros = |word: u64| word.wrapping_sub(EACH) & !word & (EACH * 0x80);
        let found =
            ends.iter().fold(0, |found, &end| found | zeros(u64::from_le_bytes(word) ^ (EACH * u64::from(end))));
        if found != 0 {
            return at + found.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    skip(bytes, at, |byte| !ends.contains(&byte))
}

/// Python's `csv` module ends lines with CR CR LF on Windows, unless it is told otherwise.
#[inline]
fn line_end_len(rest: &[u8]) -> usize {
    match rest {
        [] => 0,
        [b'\r', b'\r', b'\n', ..] => 3,
        [b'\r', b'\n', ..] => 2,
        _ => 1,
    }
}

#[inline]
fn skip(bytes: &[u8], start: usize, is_skipped: impl Fn(u8) -> bool) -> usize {
    start + bytes[start..].iter().take_while(|&&byte| is_skipped(byte)).count()
}

/// A cursor on all the records of a file, for one thread.
pub struct FileRecords<'a> {
    pub scanner: TextScanner<'a>,
    pub record: Records<'static>,
}

impl<'a> FileRecords<'a> {
    pub fn open(file: &ByteSource<'a>, start: usize, separator: u8) -> Result<Self, Cause> {
        Ok(Self { scanner: TextScanner::open(file, start)?, record: Records::new(Text::default(), 0, separator) })
    }

    /// Moves to the next record, if there is one. `quoting` gives that of a chunk of text.
    pub fn advance(&mut self, quoting: impl Fn(&str) -> Quoting) -> Result<Result<bool, QuoteError>, Cause> {
        loop {
            match self.record.advance() {
                Ok(false) | Err(QuoteError::Open) if !self.scanner.is_last() => {}
                outcome => return Ok(outcome),
            }
            let Records { separator, keeps_empty_lines, start, .. } = self.record;
            let text = self.scanner.next(start)?;
            self.record =
                Records { quoting: quoting(&text.text), keeps_empty_lines, ..Records::new(text, 0, separator) };
        }
    }

    /// Where the record starts in the scanner's window.
    pub fn start(&self) -> usize {
        self.scanner.chunk.start + self.record.start
    }
}
