//! Recognises numbers as people and spreadsheets write them (`1,5`, `1,234.5`, `1 234,5`, `−3`, `TRUE`), and rewrites
//! them in Rust's syntax. Dense arrays and tables in text both use it.

use std::borrow::Cow;

use super::FieldError;
use crate::number::{NumberError, excerpt};

/// What spreadsheets and statistics programs write for a missing value, besides errors such as `#DIV/0!`.
const MISSING: [&str; 10] = ["na", "n/a", "#n/a", "n.a.", "null", "none", "nil", "missing", "<na>", "\\n"];

/// The character before a number's fraction. The other of the two characters may separate thousands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// Rewrites a field in Rust's syntax, if it is a number with this mark.
    pub fn plain(self, field: &str) -> Option<Cow<'_, str>> {
        let is_number = |text: &str| text.parse::<f64>().is_ok();
        if (self == Self::Point || !field.contains('.')) && is_number(field) {
            return Some(field.into());
        }
        let (mark, other) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let field = field.replace('−', "-");
        let (sign, unsigned) = field.split_at(usize::from(field.starts_with(['+', '-'])));
        let (whole, rest) = unsigned.split_at(unsigned.find([mark, 'e', 'E']).unwrap_or(unsigned.len()));
        let groups: Vec<_> = whole.split([other, ' ', '\u{a0}', '\u{202f}', '\'', '’']).collect();
        if let [first, later @ ..] = groups.as_slice()
            && !later.is_empty()
            && (!matches!(first.len(), 1..=3) || first.starts_with('0') || later.iter().any(|group| group.len() != 3))
        {
            return None;
        }
        let plain = [sign, &groups.concat(), &rest.replace(mark, ".")].concat();
        (!rest.contains(other) && is_number(&plain)).then_some(plain.into())
    }

    /// The decimal mark that a field must be using, if it parses with one mark and not with the other. `1,5` proves a
    /// comma, but `1,234` proves nothing.
    pub fn proved_by(field: &str) -> Option<Self> {
        // The whole of a file may be searched, so the usual fields that prove nothing are passed over quickly.
        let is_either = match field.trim_start_matches('-').split_once(['.', ',']) {
            Some((whole, rest)) => {
                let is_digits = whole.bytes().chain(rest.bytes()).all(|byte| byte.is_ascii_digit());
                is_digits && matches!(whole.len(), 1..=3) && !whole.starts_with('0') && rest.len() == 3
            }
            None => true,
        };
        if is_either {
            return None;
        }
        match (Self::Point.plain(field), Self::Comma.plain(field)) {
            (Some(_), None) => Some(Self::Point),
            (None, Some(_)) => Some(Self::Comma),
            _ => None,
        }
    }
}

/// How one file writes its numbers. All of them must have the same decimal mark.
pub struct NumberFormat {
    pub mark: DecimalMark,
    /// Whether a number has proved the mark. If not, it is a comma where `;` separates fields, and otherwise a point.
    is_certain: bool,
}

impl NumberFormat {
    pub fn new(shown: Option<DecimalMark>, separator: u8) -> Self {
        Self {
            mark: shown.unwrap_or(if separator == b';' { DecimalMark::Comma } else { DecimalMark::Point }),
            is_certain: shown.is_some(),
        }
    }

    /// Rewrites a field in Rust's syntax.
    pub fn plain<'a>(&self, field: &'a str) -> Result<Cow<'a, str>, FieldError> {
        match self.mark.plain(field) {
            Some(_) if !self.is_certain && field.contains(if self.mark == DecimalMark::Point { ',' } else { '.' }) => {
                Err(FieldError::Ambiguous(excerpt(field)))
            }
            Some(plain) => Ok(plain),
            None => match DecimalMark::proved_by(field) {
                Some(_) => Err(FieldError::MixedMarks(excerpt(field))),
                None => Err(NumberError::NotANumber(excerpt(field)).into()),
            },
        }
    }
}

pub fn is_missing(field: &str) -> bool {
    MISSING.iter().any(|word| field.eq_ignore_ascii_case(word))
}

/// Parses `true`, `t` or `1`, and `false`, `f` or `0`, in either case.
pub fn truth(field: &str) -> Option<bool> {
    let is = |words: [&str; 3]| words.iter().any(|word| field.eq_ignore_ascii_case(word));
    is(["true", "t", "1"]).then_some(true).or(is(["false", "f", "0"]).then_some(false))
}

/// Whether a field is a number, with either decimal mark, or `true` or `false`. It helps to tell data from a header.
pub fn is_value(field: &str) -> bool {
    // `t` and `f` are also common names of columns.
    let is_truth = field.len() > 1 && truth(field).is_some();
    DecimalMark::Point.plain(field).is_some() || DecimalMark::Comma.plain(field).is_some() || is_truth
}

/// Whether a field that does not parse was meant as a value, like `1.5x`, `$3`, `12 kg` or `#N/A`, and not as a name.
pub fn resembles_value(field: &str) -> bool {
    let starts_with_digit = field.chars().find(|c| c.is_alphanumeric()).is_some_and(char::is_numeric);
    let is_spreadsheet_error = field.starts_with('#') && !field.contains(|c: char| c == ' ' || c.is_lowercase());
    (starts_with_digit && field.chars().filter(|c| c.is_alphabetic()).count() <= 3)
        || (is_spreadsheet_error && field.len() > 1)
        || matches!(field, "-" | "--" | "–" | "—" | "?" | ".")
        || is_missing(field)
}
