//! Tells a text table's header from the titles above it and from the rows below it.
//!
//! Taking a row for the header loses all the rows above it, and taking the header for a row adds one. So a line that has
//! the right names is not enough: its neighbours must agree.

use std::cmp::Reverse;

use super::{LineError, LocatedError};
use crate::cell::{CellType, dates};
use crate::delimited::default_header::{self, Verdict};
use crate::delimited::records::{Quoting, Records};
use crate::delimited::{dialect, spelling};
use crate::encoding::Text;
use crate::table::Projection;
use crate::{NameError, find_columns};

/// The header is looked for in this many lines.
const MOST_TITLES: usize = 1000;
/// What a column holds is judged from this many rows.
const SAMPLE_ROWS: usize = 100;

/// The start of a file's text.
#[derive(Clone, Copy)]
pub struct TextHead<'a> {
    text: &'a Text<'a>,
    /// After any byte-order mark.
    pub start: usize,
    /// The separator that the file's extension stands for.
    usual_separator: u8,
}

/// What the first line is, in a file whose column names were given apart from it.
#[derive(PartialEq)]
pub enum FirstLine {
    Header,
    Row,
    /// It is read as a row, but only the user can know.
    Doubtful,
}

impl<'a> TextHead<'a> {
    pub fn new(text: &'a Text<'a>, usual_separator: u8) -> Self {
        Self { text, start: text.text.len() - text.text.trim_start_matches('\u{feff}').len(), usual_separator }
    }

    /// A cursor before the first record, for each separator. The likeliest comes first.
    pub fn cursors(self) -> impl Iterator<Item = Records<'a>> {
        dialect::separators(self.usual_separator).map(move |it| Records::new(self.text.borrowed(), self.start, it))
    }

    /// Each of the top lines, split by each separator. A title may have a stray quote, so each line is read by itself.
    fn candidates(self) -> impl Iterator<Item = Records<'a>> {
        let starts = self.text.text.match_indices(['\n', '\r']).map(|(end, _)| end + 1);
        let starts = [self.start].into_iter().chain(starts);
        let starts = starts.filter(move |&at| self.text.text[at..].starts_with(|c| c != '\n' && c != '\r'));
        let lines = starts.take(MOST_TITLES).flat_map(move |start| Self { start, ..self }.cursors());
        lines.filter_map(|line| {
            [Quoting::Doubled, Quoting::Backslash].into_iter().find_map(|quoting| {
                let mut line = line.clone();
                line.quoting = quoting;
                line.advance().is_ok().then_some(line)
            })
        })
    }

    /// The first line that names the table's columns, and the field of each of them.
    pub fn find_header(self, table: &Projection) -> Result<(Records<'a>, Vec<usize>), LocatedError> {
        let mut nearest = (None, LocatedError { at: 0, error: LineError::NoHeader });
        for line in self.candidates().filter(|line| !line.is_blank_from(0)) {
            let (at, names) = (line.start, line.all());
            let positions = table.positions(&names);
            let missing = if let Err(NameError::Missing { names, .. }) = &positions { names.len() } else { 0 };
            let found = table.cells.len() - missing;
            let merit = Some((found, Reverse(at), names.len()));
            // A wrong separator leaves the line whole, and a name would match that since punctuation does not count.
            let is_unsplit = || dialect::separators(b',').any(|other| line.line().contains(char::from(other)));
            match positions {
                Ok(_) if names.len() == 1 && !line.is_quoted(0) && is_unsplit() && self.splits(&line, table) => {}
                Ok(positions) => {
                    let Some(above) = self.table_above(&line, &positions, table) else { return Ok((line, positions)) };
                    let error =
                        table.positions(&above.all()).err().map_or(LineError::TwoHeaders, LineError::NamesInRow);
                    return Err(LocatedError { at, error });
                }
                Err(cause @ (NameError::Twice(_) | NameError::Tie { .. })) => {
                    return Err(LocatedError { at, error: LineError::Names(cause) });
                }
                Err(cause) if merit > nearest.0 => {
                    let error = match self.text.check(line.line()) {
                        Err(cause) => LineError::LineEncoding(cause),
                        Ok(()) if found > 0 => LineError::Names(cause),
                        Ok(()) => LineError::NoNames { cause, is_words: is_words(&line) },
                    };
                    nearest = (merit, LocatedError { at, error });
                }
                Err(_) => {}
            }
        }
        Err(nearest.1)
    }

    /// Whether some separator splits a line into several fields, which name the table's columns.
    fn splits(self, line: &Records, table: &Projection) -> bool {
        let mut splits = Self { start: line.start, ..self }.cursors().filter_map(|cursor| cursor.following().next());
        splits.any(|split| split.fields.len() > 1 && table.positions(&split.all()).is_ok())
    }

    /// The likeliest header when no names are declared: the first line that is as wide as most, by the separator that
    /// splits the lines most evenly.
    pub fn guess_header(self) -> Option<Records<'a>> {
        let guess = |cursor: Records<'a>| {
            let lines = self.candidates().filter(|line| line.separator == cursor.separator && !line.is_blank_from(0));
            let lines: Vec<_> = lines.take(SAMPLE_ROWS).collect();
            let count = |width: usize| lines.iter().filter(|line| line.fields.len() == width).count();
            let width =
                lines.iter().rev().map(|line| line.fields.len()).max_by_key(|&width| (width > 1, count(width)))?;
            let is_full = |line: &&Records| {
                line.fields.len() == width
                    && 2 * line.filled().len() >= width
                    && (line.filled().len() > 1 || width == 1 || line.field(0).is_empty())
            };
            let header = lines.iter().find(is_full)?;
            // Decimal commas split the rows evenly too, but their first is then all values.
            let has_names = !header.filled().into_iter().all(is_value);
            let splits_most =
                width > 1 && 2 * count(width) > lines.iter().filter(|line| line.start >= header.start).count();
            Some(((has_names, splits_most, count(width)), header.clone()))
        };
        let guesses: Vec<_> = self.cursors().filter_map(guess).collect();
        guesses.into_iter().rev().max_by_key(|(merit, _)| *merit).map(|(_, header)| header)
    }

    /// A header that has all the given names, in any order.
    pub fn find_header_with(self, names: &[String], table: &Projection) -> Option<(Records<'a>, Vec<usize>)> {
        let line = self.candidates().find(|line| has_names(line, names))?;
        let positions = table.positions(&line.all()).ok()?;
        self.table_above(&line, &positions, table).is_none().then_some((line, positions))
    }

    /// If `line` looks like a row of a table that starts above it, gives that table's header. A title has fewer filled
    /// fields than the header below it, so an earlier line with as many suggests a table. It is taken for a title all
    /// the same if `line` is all words, and a column that is not `str` has its first value below `line`.
    fn table_above(self, line: &Records<'a>, positions: &[usize], table: &Projection) -> Option<Records<'a>> {
        let wide_lines = self.cursors().map(|cursor| wide_lines_above(cursor, line)).find(|lines| !lines.is_empty())?;
        let starts_values = |column: usize| {
            let has_value = |above: &Records| column < above.fields.len() && is_value(above.field(column));
            holds_values_below(line, column) && !wide_lines.iter().any(has_value)
        };
        let mut typed = table.cells.iter().zip(positions).filter(|(cell, _)| cell.cell_type != CellType::Str);
        let is_header = is_words(line) && typed.any(|(_, &column)| starts_values(column));
        wide_lines.into_iter().next().filter(|_| !is_header)
    }
}

/// Splits the text by the cursor's separator, and gives the records above `line` that have at least as many filled
/// fields as the record that holds `line`.
fn wide_lines_above<'a>(mut cursor: Records<'a>, line: &Records) -> Vec<Records<'a>> {
    let mut above = Vec::new();
    while cursor.next <= line.start {
        match cursor.advance() {
            Ok(true) if cursor.end <= line.start => above.push(cursor.clone()),
            Ok(_) => break,
            // Only a title may have a stray quote.
            Err(_) => cursor.skip_line(),
        }
    }
    let width = cursor.filled().len();
    if width < 2 && cursor.separator != line.separator {
        return Vec::new();
    }
    let is_wide = |record: &Records| {
        let is_remark = record.line().starts_with("# ") || record.line().starts_with("sep=");
        // A column of row labels has no name. pandas leaves its field of the header empty, and R leaves the field out.
        let filled = record.filled().len();
        let lacks_label = match record.fields.len() - filled {
            0 => filled > 1 && !is_words(line),
            empty => empty == 1 && filled > 0 && record.field(0).is_empty(),
        };
        !is_remark && filled + usize::from(lacks_label) >= width.max(1)
    };
    above.into_iter().filter(is_wide).collect()
}

pub fn has_names(line: &Records, names: &[String]) -> bool {
    find_columns(names, &line.all()).is_ok()
}

/// Judges the first line of a file whose column names were given, although it may have a header with other names.
pub fn judge_first_line(line: &Records, names: &[String], table: &Projection) -> FirstLine {
    let letters = |name: &str| String::from_iter(name.to_lowercase().chars().filter(|c| c.is_alphanumeric()));
    let fields = line.all();
    let shares_a_name =
        fields.iter().zip(names).any(|(field, name)| !name.is_empty() && letters(field) == letters(name));
    // One cell of a row may spell a column's name by chance, but hardly two.
    let names_the_table = table.positions(&fields).is_ok() && (table.cells.len() > 1 || fields.len() != names.len());
    let heads_values = || (0..fields.len()).any(|at| !fields[at].trim().is_empty() && holds_values_below(line, at));
    let later_rows = line.following().map(|row| row.all().into_iter().map(|field| field.trim().to_owned()).collect());
    match default_header::judge(&fields, later_rows) {
        Verdict::Header if fields.len() > 1 => FirstLine::Header,
        Verdict::Header | Verdict::Doubtful => FirstLine::Doubtful,
        Verdict::Row if !is_words(line) && !shares_a_name => FirstLine::Row,
        Verdict::Row if is_words(line) && (shares_a_name || names_the_table || heads_values()) => FirstLine::Header,
        Verdict::Row => FirstLine::Doubtful,
    }
}

/// Whether a field looks like a number, a date, a truth value or a missing value, and not like a name.
fn is_value(field: &str) -> bool {
    let field = field.trim();
    spelling::is_value(field) || spelling::resembles_value(field) || dates::days(field, &|| None).is_ok()
}

pub fn is_words(line: &Records) -> bool {
    !line.filled().iter().any(|field| is_value(field))
}

/// Whether a column has values below a line, and no words.
fn holds_values_below(line: &Records, column: usize) -> bool {
    let rows = line.following().take(SAMPLE_ROWS).filter(|row| column < row.fields.len());
    let fields = rows.map(|row| row.field(column).trim().to_owned());
    let fields: Vec<_> = fields.filter(|field| !field.is_empty() && !spelling::is_missing(field)).collect();
    !fields.is_empty() && fields.iter().all(|field| is_value(field))
}
