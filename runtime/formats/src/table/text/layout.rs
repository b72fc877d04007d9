//! Decides, from the start of a text table, its separator, which field holds each column, and where its rows start.

use std::ops::RangeInclusive;

use super::header::{self, FirstLine, TextHead};
use super::{BARS, LineError, LocatedError};
use crate::cell::CellType;
use crate::delimited::records::Records;
use crate::encoding::Text;
use crate::number::excerpt;
use crate::table::Projection;

pub struct TextLayout {
    pub separator: u8,
    /// Where the rows start.
    pub start: usize,
    /// The position of each cell among the fields of a row.
    pub positions: Vec<usize>,
    /// The number of columns. Fields after them must be empty.
    pub width: usize,
    /// How many fields a row may have.
    counts: RangeInclusive<usize>,
    /// Whether every line seen ends with a separator that starts no column.
    is_closed: bool,
    /// Whether spaces follow each separator. Such spaces are no part of a string.
    pub pads_separators: bool,
    /// Whether spaces end each line. These are no part of a string either.
    pub pads_line_ends: bool,
    /// Tells how a first line that could be either a header or a row was read.
    pub note: Option<String>,
}

/// What a record with no text in any field is.
pub enum BlankRecord {
    Row,
    /// A record that may have been meant as a row of nulls, which the table's type cannot hold. It gets a note.
    SkippedRow,
    /// An empty line between the rows of a table of several columns.
    Spacing,
}

impl TextLayout {
    /// `usual_separator` is the one that the file's extension stands for. `names` come from `--columns` or a `.columns`
    /// file.
    pub fn find(
        head: Text,
        usual_separator: u8,
        names: Option<Vec<String>>,
        table: &Projection,
    ) -> Result<Self, LocatedError> {
        let head = TextHead::new(&head, usual_separator);
        match (head.cursors().next().filter(|_| usual_separator == BARS), names) {
            (Some(cursor), names) => {
                let has_names = |first: &Records| names.as_ref().is_some_and(|names| header::has_names(first, names));
                let header = cursor.following().next().filter(has_names);
                match header.and_then(|header| Some((table.positions(&header.all()).ok()?, header))) {
                    Some((positions, header)) => {
                        let note = Some(format!("skipped `{}` as a header", excerpt(header.line())));
                        Ok(Self { note, ..Self::below(header, positions) })
                    }
                    None => Self::without_header(cursor, names, table),
                }
            }
            (None, None) => head.find_header(table).map(|(header, positions)| Self::below(header, positions)),
            (None, Some(names)) => match head.find_header_with(&names, table) {
                Some((header, positions)) => Ok(Self::below(header, positions)),
                None => Self::with_given_names(head, names, table),
            },
        }
    }

    /// The file may still have a header. Its own names are used if they serve, and else the given ones replace them.
    fn with_given_names(head: TextHead, names: Vec<String>, table: &Projection) -> Result<Self, LocatedError> {
        let first_lines: Vec<_> = head.cursors().filter_map(|cursor| cursor.following().next()).collect();
        let fitting = first_lines.iter().find(|first| first.fields.len() == names.len());
        let naming = || first_lines.iter().find(|first| table.positions(&first.all()).is_ok());
        let Some(first) = fitting.or_else(naming).or(first_lines.first()) else {
            return Self::without_header(head.cursors().next().expect("there are separators"), Some(names), table);
        };
        let (verdict, text) = (header::judge_first_line(first, &names, table), excerpt(first.line()));
        if let (FirstLine::Header, Ok(positions)) = (&verdict, table.positions(&first.all())) {
            return Ok(Self::below(first.clone(), positions));
        }
        let (start, note) = match verdict {
            FirstLine::Header => {
                (first.next, Some(format!("skipped `{text}` as a header, whose names the given ones replace")))
            }
            FirstLine::Doubtful => (head.start, Some(format!("read `{text}` as a row; if it is a header, remove it"))),
            FirstLine::Row => (head.start, None),
        };
        Ok(Self {
            note,
            ..Self::without_header(Records::new(first.source.clone(), start, first.separator), Some(names), table)?
        })
    }

    /// The layout of the rows below a header.
    fn below(header: Records, positions: Vec<usize>) -> Self {
        let count = header.fields.len();
        let width = (0..count).find(|&first| header.is_blank_from(first)).unwrap_or(count);
        let mut first = header.clone();
        while first.advance().unwrap_or(false) && first.is_blank_from(0) {}
        let is_spaced = |row: &Records| {
            let has_space = |field: &std::ops::Range<usize>| {
                field.is_empty() || row.source.text.as_bytes()[field.start - 1..=field.start].contains(&b' ')
            };
            row.fields.len() > 1 && row.fields[1..].iter().all(has_space)
        };
        let pads_separators = width > 1 && is_spaced(&header) && is_spaced(&first);
        let pads_line_ends = [&header, &first].iter().all(|row| row.line().ends_with(' '));
        // A column with no name may hold anything.
        let (counts, separator) = (width..=count.max(first.fields.len()), header.separator);
        Self {
            separator,
            start: header.next,
            positions,
            width: count,
            counts,
            is_closed: false,
            pads_separators,
            pads_line_ends,
            note: None,
        }
    }

    fn without_header(records: Records, names: Option<Vec<String>>, table: &Projection) -> Result<Self, LocatedError> {
        let Records { separator, start, .. } = records;
        let (positions, width) = match &names {
            Some(names) => (
                table.positions(names).map_err(|cause| LocatedError { at: start, error: LineError::Given(cause) })?,
                names.len(),
            ),
            None => ((0..table.cells.len()).collect(), table.cells.len()),
        };
        let is_closed = separator == BARS && records.following().all(|row| row.line().trim_end().ends_with('|'));
        let layout = Self {
            separator,
            start,
            positions,
            width,
            counts: width..=width + 1,
            is_closed,
            pads_separators: false,
            pads_line_ends: false,
            note: None,
        };
        let mut first = records;
        while first.advance().unwrap_or(false) && first.line().trim().is_empty() {}
        if names.is_none() && first.end > first.start && !layout.fits(&first) {
            let error = LineError::Unnamed { found: layout.count(&first), declared: width };
            return Err(LocatedError { at: first.start, error });
        }
        Ok(layout)
    }

    /// The number of columns in a record. A closing separator starts none.
    pub fn count(&self, record: &Records) -> usize {
        record.fields.len() - usize::from(self.is_closed && record.fields.last().is_some_and(|last| last.is_empty()))
    }

    #[inline]
    pub fn fits(&self, record: &Records) -> bool {
        self.counts.contains(&record.fields.len())
            && self.count(record) >= *self.counts.start()
            && record.is_blank_from(self.width)
    }

    /// Decides whether a record with no text is a row. Spreadsheets save an empty line as separators alone. In a file
    /// of one column, a null is an empty line or `""`.
    pub fn classify_blank(&self, record: &Records, table: &Projection) -> BlankRecord {
        let is_row = match record.fields.len() {
            1 if self.width != 1 => return BlankRecord::Spacing,
            1 if record.is_quoted(0) => true,
            1 if record.line().is_empty() => self.fits(record) && table.cells.iter().all(|cell| cell.is_optional),
            _ => {
                self.fits(record) && table.cells.iter().all(|cell| cell.is_optional || cell.cell_type == CellType::Str)
            }
        };
        if is_row { BlankRecord::Row } else { BlankRecord::SkippedRow }
    }
}
