//! The tokenizer of text tables: splits text into records of fields, with RFC 4180's quotes. LF, CRLF or CR ends a
//! line.

use std::borrow::Cow;
use std::ops::Range;

use memchr::memchr;

#[derive(Debug, thiserror::Error)]
pub enum QuoteError {
    #[error("a quote is not closed")]
    Open,
    #[error("text follows a closing quote; within quotes, write a quote twice")]
    Trailing,
}

/// A cursor on the records. By default it skips lines with nothing on them.
#[derive(Clone)]
pub struct Records<'a> {
    pub text: &'a str,
    pub separator: u8,
    /// Where the record starts, and where it ends.
    pub start: usize,
    pub end: usize,
    /// Where the line after the record starts.
    pub next: usize,
    pub keeps_empty_lines: bool,
    /// The range of each field, including any quotes.
    pub fields: Vec<Range<usize>>,
}

impl<'a> Records<'a> {
    pub fn new(text: &'a str, start: usize, separator: u8) -> Self {
        Self { text, separator, start, end: start, next: start, keeps_empty_lines: false, fields: Vec::new() }
    }

    /// Moves to the next record, if there is one.
    #[inline]
    pub fn advance(&mut self) -> Result<bool, QuoteError> {
        let bytes = self.text.as_bytes();
        let mut at = skip(bytes, self.next, |byte| matches!(byte, b'\n' | b'\r') && !self.keeps_empty_lines);
        (self.start, self.end, self.next) = (at, at, at);
        self.fields.clear();
        if at == bytes.len() {
            return Ok(false);
        }
        loop {
            let first = skip(bytes, at, |byte| byte == b' ');
            let end = if bytes.get(first) == Some(&b'"') {
                self.quoted(first)?
            } else {
                let end = self.field_end(at);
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

    /// The offset of the next separator or line end. It tests 8 bytes at a time.
    #[inline]
    fn field_end(&self, mut at: usize) -> usize {
        const EACH: u64 = u64::MAX / 255;
        let (bytes, ends) = (self.text.as_bytes(), [self.separator, b'\n', b'\r']);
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

    /// Takes a field from its opening quote, and gives where it ends.
    fn quoted(&mut self, start: usize) -> Result<usize, QuoteError> {
        let (bytes, mut end) = (self.text.as_bytes(), start);
        while bytes.get(end) == Some(&b'"') {
            end += 2 + memchr(b'"', &bytes[end + 1..]).ok_or(QuoteError::Open)?;
        }
        let next = skip(bytes, end, |byte| byte == b' ');
        if self.field_end(next) != next {
            return Err(QuoteError::Trailing);
        }
        self.fields.push(start..end);
        Ok(next)
    }

    pub fn raw(&self, index: usize) -> &'a str {
        &self.text[self.fields[index].clone()]
    }

    pub fn field(&self, index: usize) -> Cow<'a, str> {
        unquote(self.raw(index))
    }

    pub fn all(&self) -> Vec<Cow<'a, str>> {
        (0..self.fields.len()).map(|index| self.field(index)).collect()
    }

    /// Whether the fields from `first` on hold nothing but spaces.
    pub fn is_blank_from(&self, first: usize) -> bool {
        (first..self.fields.len()).all(|index| self.fields[index].is_empty() || self.field(index).trim().is_empty())
    }

    /// The fields that hold more than spaces, trimmed.
    pub fn filled(&self) -> Vec<String> {
        self.all().iter().map(|field| field.trim().to_owned()).filter(|field| !field.is_empty()).collect()
    }

    /// The records after this one that are not blank, up to any with a stray quote.
    pub fn following(&self) -> impl Iterator<Item = Self> + use<'a> {
        let mut records = self.clone();
        std::iter::from_fn(move || records.advance().ok()?.then(|| records.clone())).filter(|row| !row.is_blank_from(0))
    }

    pub fn line(&self) -> &'a str {
        &self.text[self.start..self.end]
    }
}

#[inline]
pub fn unquote(raw: &str) -> Cow<'_, str> {
    match raw.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) if inside.contains('"') => inside.replace("\"\"", "\"").into(),
        Some(inside) => inside.into(),
        None => raw.into(),
    }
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
