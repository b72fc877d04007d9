//! Finds, from the start of a text table, its separator, its columns and its first row.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use super::records::Records;
use super::{Fault, Misread};
use crate::table::{Table, place};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The header is looked for in so many lines.
const MOST_TITLES: usize = 1000;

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
}

impl Layout {
    /// `usual` is the separator that the file's extension stands for. With `|`, there is no header.
    pub fn find(head: &str, usual: u8, names: Option<Vec<String>>, table: &Table) -> Result<Self, Misread> {
        let start = head.len() - head.trim_start_matches('\u{feff}').len();
        let separators = || [usual].into_iter().chain(SEPARATORS);
        match names {
            _ if usual == b'|' => Self::without_header(Records::new(head, start, usual), names, table),
            None => Self::with_header(head, start, MOST_TITLES, separators, table),
            Some(names) => Self::with_header(head, start, 1, separators, table).or_else(|_| {
                let cursor = |separator| Records::new(head, start, separator);
                let fits = |&separator: &u8| rows(cursor(separator)).next().is_some_and(|row| row.0 == names.len());
                Self::without_header(cursor(separators().find(fits).unwrap_or(usual)), Some(names), table)
            }),
        }
    }

    fn with_header<I: Iterator<Item = u8>>(
        head: &str,
        start: usize,
        most_lines: usize,
        separators: impl Fn() -> I,
        table: &Table,
    ) -> Result<Self, Misread> {
        let starts = [start].into_iter().chain(head.match_indices(['\n', '\r']).map(|(end, _)| end + 1));
        let starts = starts.filter(|&at| head[at..].starts_with(|c| c != '\n' && c != '\r')).take(most_lines);
        let mut nearest = (None, Misread { at: 0, fault: Fault::NoHeader });
        for (at, separator) in starts.flat_map(|at| separators().map(move |separator| (at, separator))) {
            let mut header = Records::new(head, at, separator);
            if header.advance().is_err() {
                continue;
            }
            let names = header.all();
            let found = table.cells.iter().filter(|cell| place(&cell.name(), &names).is_ok()).count();
            let merit = Some((found, Reverse(at), names.len()));
            match table.places(&names) {
                Ok(places) => return Ok(Self::below(header, places)),
                Err(cause @ crate::table::TableError::Twice(_)) => {
                    return Err(Misread { at, fault: Fault::Names(cause) });
                }
                Err(cause) if merit > nearest.0 => {
                    let fault = if found > 0 { Fault::Names(cause) } else { Fault::NoNames(cause) };
                    nearest = (merit, Misread { at, fault });
                }
                Err(_) => {}
            }
        }
        Err(nearest.1)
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
        Self { separator, start: header.end, places, width: count, counts, is_closed: false, is_padded }
    }

    fn without_header(records: Records, names: Option<Vec<String>>, table: &Table) -> Result<Self, Misread> {
        let Records { separator, start, .. } = records;
        let (places, width) = match &names {
            Some(names) => {
                (table.places(names).map_err(|cause| Misread { at: start, fault: Fault::Given(cause) })?, names.len())
            }
            None => ((0..table.cells.len()).collect(), table.cells.len()),
        };
        let is_closed = separator == b'|' && rows(records.clone()).all(|(_, is_closed)| is_closed);
        let layout =
            Self { separator, start, places, width, counts: width..=width + 1, is_closed, is_padded: [false; 2] };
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
}

/// The number of fields of each record, and whether it ends with a separator.
fn rows(mut records: Records) -> impl Iterator<Item = (usize, bool)> {
    std::iter::from_fn(move || {
        while records.advance().ok()? {
            if !records.line().trim().is_empty() {
                return Some((
                    records.fields.len(),
                    records.line().trim_end().ends_with(char::from(records.separator)),
                ));
            }
        }
        None
    })
}
