//! Finds, from the start of a text table, its separator, its columns and its first row.

use std::ops::RangeInclusive;

use super::header::{self, FirstLine, Head};
use super::records::Records;
use super::{BARS, Fault, Misread};
use crate::cell::Kind;
use crate::number::excerpt;
use crate::table::Table;

pub struct Layout {
    pub separator: u8,
    /// Where the rows start.
    pub start: usize,
    /// The field of each cell.
    pub places: Vec<usize>,
    /// The number of columns. Fields after them must be empty.
    pub width: usize,
    /// How many fields a row may have.
    counts: RangeInclusive<usize>,
    /// Whether every line seen ends with a separator that starts no column.
    is_closed: bool,
    /// Whether spaces follow each separator, and whether they end each line. Such spaces are no part of a string.
    pub is_padded: [bool; 2],
    /// Tells how a first line that could be either a header or a row was read.
    pub note: Option<String>,
}

/// What a record with no text in any field is.
pub enum Blank {
    Row,
    /// It may have been meant as a row of nulls, which the table's type cannot hold.
    SkippedRow,
    Spacing,
}

impl Layout {
    /// `usual` is the separator that the file's extension stands for. With `|`, there is no header.
    pub fn find(head: &str, usual: u8, names: Option<Vec<String>>, table: &Table) -> Result<Self, Misread> {
        let head = Head::new(head, usual);
        match (head.cursors().next().filter(|_| usual == BARS), names) {
            (Some(cursor), names) => {
                let has_names = |first: &Records| names.as_ref().is_some_and(|names| header::has_names(first, names));
                let header = cursor.following().next().filter(has_names);
                match header.and_then(|header| Some((table.places(&header.all()).ok()?, header))) {
                    Some((places, header)) => {
                        let note = Some(format!("skipped `{}` as a header", excerpt(header.line())));
                        Ok(Self { note, ..Self::below(header, places) })
                    }
                    None => Self::without_header(cursor, names, table),
                }
            }
            (None, None) => head.find_header(table).map(|(header, places)| Self::below(header, places)),
            (None, Some(names)) => match head.find_header_with(&names, table) {
                Some((header, places)) => Ok(Self::below(header, places)),
                None => Self::with_given_names(head, names, table),
            },
        }
    }

    /// The file may still have a header. Its own names are used if they serve, and else the given ones replace them.
    fn with_given_names(head: Head, names: Vec<String>, table: &Table) -> Result<Self, Misread> {
        let first_lines: Vec<_> = head.cursors().filter_map(|cursor| cursor.following().next()).collect();
        let fitting = first_lines.iter().find(|first| first.fields.len() == names.len());
        let naming = || first_lines.iter().find(|first| table.places(&first.all()).is_ok());
        let Some(first) = fitting.or_else(naming).or(first_lines.first()) else {
            return Self::without_header(head.cursors().next().expect("there are separators"), Some(names), table);
        };
        let (verdict, text) = (header::judge_first_line(first, &names, table), excerpt(first.line()));
        if let (FirstLine::Header, Ok(places)) = (&verdict, table.places(&first.all())) {
            return Ok(Self::below(first.clone(), places));
        }
        let (start, note) = match verdict {
            FirstLine::Header => {
                (first.next, Some(format!("skipped `{text}` as a header, whose names the given ones replace")))
            }
            FirstLine::Doubtful => (head.start, Some(format!("read `{text}` as a row; if it is a header, remove it"))),
            FirstLine::Row => (head.start, None),
        };
        Ok(Self { note, ..Self::without_header(Records::new(first.text, start, first.separator), Some(names), table)? })
    }

    fn below(header: Records, places: Vec<usize>) -> Self {
        let count = header.fields.len();
        let width = (0..count).find(|&first| header.is_blank_from(first)).unwrap_or(count);
        let mut first = header.clone();
        while first.advance().unwrap_or(false) && first.is_blank_from(0) {}
        let is_spaced = |row: &Records| {
            let has_space = |field: &std::ops::Range<usize>| {
                field.is_empty() || row.text.as_bytes()[field.start - 1..=field.start].contains(&b' ')
            };
            row.fields.len() > 1 && row.fields[1..].iter().all(has_space)
        };
        let is_padded = [
            width > 1 && is_spaced(&header) && is_spaced(&first),
            [&header, &first].iter().all(|row| row.line().ends_with(' ')),
        ];
        // A column with no name may hold anything.
        let (counts, separator) = (width..=count.max(first.fields.len()), header.separator);
        Self { separator, start: header.next, places, width: count, counts, is_closed: false, is_padded, note: None }
    }

    fn without_header(records: Records, names: Option<Vec<String>>, table: &Table) -> Result<Self, Misread> {
        let Records { separator, start, .. } = records;
        let (places, width) = match &names {
            Some(names) => {
                (table.places(names).map_err(|cause| Misread { at: start, fault: Fault::Given(cause) })?, names.len())
            }
            None => ((0..table.cells.len()).collect(), table.cells.len()),
        };
        let is_closed = separator == BARS && records.following().all(|row| row.line().trim_end().ends_with('|'));
        let layout = Self {
            separator,
            start,
            places,
            width,
            counts: width..=width + 1,
            is_closed,
            is_padded: [false; 2],
            note: None,
        };
        let mut first = records;
        while first.advance().unwrap_or(false) && first.line().trim().is_empty() {}
        if names.is_none() && first.end > first.start && !layout.fits(&first) {
            let fault = Fault::Unnamed { found: layout.count(&first), declared: width };
            return Err(Misread { at: first.start, fault });
        }
        Ok(layout)
    }

    /// The columns that a record has.
    pub fn count(&self, record: &Records) -> usize {
        record.fields.len() - usize::from(self.is_closed && record.fields.last().is_some_and(|last| last.is_empty()))
    }

    #[inline]
    pub fn fits(&self, record: &Records) -> bool {
        self.counts.contains(&record.fields.len())
            && self.count(record) >= *self.counts.start()
            && record.is_blank_from(self.width)
    }

    /// Spreadsheets save an empty line as separators alone. In a file of one column, a null is an empty line or `""`.
    pub fn classify_blank(&self, record: &Records, table: &Table) -> Blank {
        let is_row = match record.fields.len() {
            1 if self.width != 1 => return Blank::Spacing,
            1 if record.raw(0).starts_with('"') => true,
            1 if record.line().is_empty() => self.fits(record) && table.cells.iter().all(|cell| cell.is_optional),
            _ => self.fits(record) && table.cells.iter().all(|cell| cell.is_optional || cell.kind == Kind::Str),
        };
        if is_row { Blank::Row } else { Blank::SkippedRow }
    }
}
