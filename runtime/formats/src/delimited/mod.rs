//! Arrays of rank 1 or 2 as `.csv` and `.tsv`, however a person or a spreadsheet saved them.
//!
//! Rows of words above the numbers are titles or headers, and a note says that they were skipped. From the first row
//! with a number on, every row that is not empty must be all numbers.

pub mod default_header;
mod rows;
pub mod spelling;

use std::io::{self, Write};
use std::ops::Range;

use gc_plan::{Column, Scalar, Value};

use self::default_header::Verdict;
use self::rows::{Rows, Sheet};
use self::spelling::{Mark, Speller};
use crate::batches::Reader;
use crate::dense::Wanted;
use crate::number::{self, NumberError, Printer, excerpt};
use crate::{Batch, Cause, Error, Source};

#[derive(Debug, thiserror::Error)]
pub enum DelimitedError {
    #[error(transparent)]
    Syntax(#[from] csv::Error),
    #[error("line {line}, column {column}: {cause}")]
    Field { line: usize, column: usize, cause: FieldError },
    #[error("no line holds numbers; line {0} is `{1}`")]
    NoNumbers(usize, String),
    #[error(
        "line {line} has {width} columns, but the input has rank 1, which is one row or one column; \
         if its commas are decimal commas, put the line `sep=;` at the top"
    )]
    NotAVector { line: usize, width: usize },
}

#[derive(Debug, thiserror::Error)]
pub enum FieldError {
    #[error(transparent)]
    Number(#[from] NumberError),
    #[error("the value is missing")]
    Missing,
    #[error("there is a value here, but none in this column of line {0}, the first row of numbers")]
    Outside(usize),
    #[error(
        "`{0}` may have a decimal mark or a thousands separator; save the file with decimal points and `,` between fields"
    )]
    Ambiguous(String),
    #[error("`{0}` has another decimal mark than other numbers of the file")]
    MixedMarks(String),
    #[error("this column has no name, so it may hold row labels; remove it, or give it a name")]
    Unnamed,
    #[error("a quote is not closed")]
    OpenQuote,
}

fn at(rows: &Rows, index: usize, cause: FieldError) -> Cause {
    DelimitedError::Field { line: rows.line(), column: index + 1, cause }.into()
}

/// A file that has numbers.
pub struct Numbers<'a> {
    /// On the next row, unless the file has ended.
    rows: Rows<'a>,
    has_ended: bool,
    speller: Speller,
    wanted: Wanted<'a>,
    /// That of the first row of numbers, and the fields that it fills.
    first_line: usize,
    span: Range<usize>,
    /// The array's rows and the file's bytes that have been given.
    done: (usize, usize),
}

impl<'a> Numbers<'a> {
    /// Notes in the report what it skips.
    pub fn open(source: Source<'a>, usual_separator: u8, wanted: Wanted<'a>) -> Result<Option<Self>, Cause> {
        let sheet = Sheet::new(source, usual_separator)?;
        let Some(FirstRow { rows, header, is_doubtful }) = first_row(&sheet)? else { return Ok(None) };
        if let Some(header) = header {
            sheet.source.note(check_header(&header, &rows, wanted.extents.len())?);
        } else if is_doubtful {
            let (line, text) = (rows.line(), excerpt(&rows.fields().collect::<Vec<_>>().join(",")));
            sheet.source.note(format_args!(
                "read line {line}, `{text}`, as numbers; if it is pandas' default header, save with `header=False`"
            ));
        }
        let speller = Speller::new(mark(&sheet)?, sheet.separator);
        // A spreadsheet also saves the empty columns on both sides of the numbers.
        let filled = || rows.fields().enumerate().filter(|(_, field)| !field.is_empty()).map(|(index, _)| index);
        let span = filled().next().unwrap_or(0)..filled().last().unwrap_or(0) + 1;
        Ok(Some(Self { first_line: rows.line(), rows, has_ended: false, speller, wanted, span, done: (0, 0) }))
    }

    fn read(&mut self, most_rows: usize) -> Result<Value, Cause> {
        let Self { rows, span, wanted, .. } = self;
        let mut column = Column::new(wanted.scalar);
        while !self.has_ended && column.len() < most_rows.saturating_mul(span.len()) {
            let mut count = 0;
            for (index, field) in rows.fields().enumerate() {
                if span.contains(&index) {
                    column.push(value(field, &self.speller, wanted.scalar).map_err(|cause| at(rows, index, cause))?);
                    count += 1;
                } else if !field.is_empty() {
                    return Err(at(rows, index, FieldError::Outside(self.first_line)));
                }
            }
            if count < span.len() {
                return Err(at(rows, span.start + count, FieldError::Missing));
            }
            self.has_ended = !rows.advance()?;
            if let Some(start) = rows.first_skipped.filter(|_| self.has_ended) {
                rows.sheet.source.note(skipped_rows_note(rows.skipped_rows, rows.sheet.line(start)));
            }
            if !self.has_ended && wanted.extents.len() == 1 && span.len() > 1 {
                return Err(DelimitedError::NotAVector { line: self.first_line, width: span.len() }.into());
            }
        }
        Ok(Value { shape: self.shape_of(column.len() / self.span.len()), columns: vec![column] })
    }

    fn shape_of(&self, lines: usize) -> Vec<usize> {
        if self.wanted.extents.len() == 1 { vec![lines * self.span.len()] } else { vec![lines, self.span.len()] }
    }

    fn count(&self) -> Result<usize, Cause> {
        let Some(FirstRow { mut rows, .. }) = first_row(&self.rows.sheet)? else { return Ok(0) };
        let mut lines = 1;
        while rows.advance()? {
            lines += 1;
        }
        Ok(lines)
    }
}

impl Reader for Numbers<'_> {
    fn next(&mut self, most_rows: usize) -> Result<Batch, Error> {
        let value = self.read(most_rows).map_err(|cause| self.rows.sheet.source.error(cause))?;
        let (source, (first_row, bytes)) = (&self.rows.sheet.source, self.done);
        self.done = (first_row + value.shape[0], if self.has_ended { source.len() } else { self.rows.end() });
        source.report.advance(self.done.1 - bytes);
        Ok(Batch { first_row: first_row as u64, value })
    }

    fn shape(&self) -> Result<Vec<usize>, Error> {
        Ok(self.shape_of(self.count().map_err(|cause| self.rows.sheet.source.error(cause))?))
    }
}

pub fn skipped_rows_note(count: usize, first_line: usize) -> String {
    format!("skipped {count} row(s) in which every field is empty, the first on line {first_line}")
}

type Header = Vec<String>;

/// Where an array's numbers start.
struct FirstRow<'a> {
    rows: Rows<'a>,
    header: Option<Header>,
    /// Whether that row could also be a header.
    is_doubtful: bool,
}

/// As [`first_numbers`], but past a header that is made of numbers.
fn first_row<'a>(sheet: &Sheet<'a>) -> Result<Option<FirstRow<'a>>, Cause> {
    let Some((mut rows, header)) = first_numbers(sheet)? else { return Ok(None) };
    let Some((mut later, None)) = first_numbers(sheet)? else {
        return Ok(Some(FirstRow { rows, header, is_doubtful: false }));
    };
    let first: Header = rows.fields().map(str::to_owned).collect();
    // The column of row labels has no name.
    let labels = usize::from(first.len() > 1 && first[0].is_empty());
    let next_row = || later.advance().ok()?.then(|| later.fields().skip(labels).map(str::to_owned).collect());
    let verdict = default_header::judge(&first[labels..], std::iter::from_fn(next_row));
    let header = (matches!(verdict, Verdict::Header) && rows.advance()?).then_some(first);
    Ok(Some(FirstRow { rows, header, is_doubtful: matches!(verdict, Verdict::Doubtful) }))
}

/// A cursor on the first row of numbers, with the last row of words above it. A file with no rows has none.
fn first_numbers<'a>(sheet: &Sheet<'a>) -> Result<Option<(Rows<'a>, Option<Header>)>, Cause> {
    let mut rows = sheet.rows()?;
    let mut header: Option<Header> = None;
    // The error of a skipped row that is a value after all, if the numbers come next and are one column.
    let mut doubt = None;
    while rows.advance()? {
        if rows.swallows_numbers() {
            return Err(at(&rows, rows.fields().count().saturating_sub(1), FieldError::OpenQuote));
        }
        let filled: Vec<_> = rows.fields().filter(|field| !field.is_empty()).collect();
        let any = |test: fn(&str) -> bool| filled.iter().any(|field| test(field));
        if filled.is_empty() {
            doubt = doubt.or_else(|| Some((rows.start(), FieldError::Missing)));
        } else if !any(spelling::is_value) && any(|field| !spelling::resembles_value(field)) {
            let ends_in_number = any(|field| field.rsplit(' ').next().is_some_and(spelling::is_value));
            let error = || (rows.start(), NumberError::NotANumber(excerpt(filled[0])).into());
            doubt = (header.is_some() && ends_in_number).then(error);
            header = Some(rows.fields().map(str::to_owned).collect());
        } else {
            if let Some((start, cause)) = doubt.filter(|_| filled.len() == 1) {
                return Err(DelimitedError::Field { line: sheet.line(start), column: 1, cause }.into());
            }
            return Ok(Some((rows, header)));
        }
    }
    let mut rows = sheet.rows()?;
    if rows.advance()? {
        return Err(
            DelimitedError::NoNumbers(rows.line(), excerpt(&rows.fields().collect::<Vec<_>>().join(" "))).into()
        );
    }
    Ok(None)
}

/// Compares the last row of words with the first of numbers, and gives the note that says it was skipped.
fn check_header(header: &[String], rows: &Rows, rank: usize) -> Result<String, Cause> {
    let names: Vec<_> = header.iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
    let filled = rows.fields().filter(|field| !field.is_empty()).count();
    // Under one name, `1,5` may be a column's only number.
    let line = rows.fields().collect::<Vec<_>>().join(",");
    if (rank, header.len(), filled, rows.sheet.separator) == (1, 1, 2, b',') && Mark::Comma.plain(&line).is_some() {
        return Err(DelimitedError::NotAVector { line: rows.line(), width: filled }.into());
    }
    for (index, (name, field)) in header.iter().zip(rows.fields()).enumerate() {
        // pandas and R write row numbers in a first column with no name.
        if index == 0 && name.is_empty() && !field.is_empty() && names.len() + 1 == filled {
            return Err(at(rows, index, FieldError::Unnamed));
        }
        if !name.is_empty() && field.is_empty() && names.len() > filled {
            return Err(at(rows, index, FieldError::Missing));
        }
    }
    Ok(format!("skipped the text above line {}, which ends with `{}`", rows.line(), excerpt(&names.join(", "))))
}

/// The first decimal mark that a number shows.
fn mark(sheet: &Sheet) -> Result<Option<Mark>, Cause> {
    let mut rows = sheet.rows()?;
    while rows.advance()? {
        if let Some(mark) = rows.fields().filter(|field| field.contains(['.', ','])).find_map(Mark::shown_by) {
            return Ok(Some(mark));
        }
    }
    Ok(None)
}

fn value(field: &str, speller: &Speller, scalar: Scalar) -> Result<u64, FieldError> {
    match scalar {
        _ if field.is_empty() => Err(FieldError::Missing),
        Scalar::Bool => Ok(spelling::truth(field).ok_or_else(|| NumberError::NotABool(excerpt(field)))?.into()),
        _ => Ok(number::parse(&speller.plain(field)?, scalar)?),
    }
}

/// Writes rank 1 as a column and rank 2 as rows, with no header.
pub fn write(out: &mut impl Write, separator: u8, shape: &[usize], column: &Column) -> io::Result<()> {
    let (width, mut printer) = (*shape.get(1).unwrap_or(&1), Printer::default());
    for (index, bits) in column.iter().enumerate() {
        out.write_all(printer.print(bits, column.scalar()).as_bytes())?;
        out.write_all(&[if (index + 1) % width == 0 { b'\n' } else { separator }])?;
    }
    Ok(())
}
