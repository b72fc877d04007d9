//! Reads and writes dense arrays of rank 1 or 2 as `.csv` and `.tsv`. Tables in those formats are in `table::text`,
//! which shares the `records`, the `dialect` and the `spelling` of numbers.
//!
//! Rows of words above the numbers are titles or headers, and are skipped with a note. From the first row with a number
//! on, every row that is not empty must be all numbers.

pub mod default_header;
pub mod dialect;
pub mod records;
mod rows;
pub mod spelling;

use std::io::{self, Write};
use std::ops::Range;
use std::sync::Arc;

use gc_plan::{Column, Scalar, Value};

use self::default_header::Verdict;
use self::dialect::Dialect;
use self::rows::RowCursor;
use self::spelling::DecimalMark;
use crate::batches::BatchReader;
use crate::cell::times;
use crate::dense::ArrayRequest;
use crate::number::{self, NumberError, NumberPrinter, excerpt};
use crate::{ByteSource, Cause, Error, RowBatch};

#[derive(Debug, thiserror::Error)]
pub enum DelimitedError {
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
    #[error("`{0}` is a date or a time, which only a table can hold; declare one, such as `{{at: timestamp}}[n]`")]
    Time(String),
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

/// Reads the rows of a file that has at least one number.
pub struct DenseReader<'a> {
    /// A cursor on the next row, unless the file has ended.
    rows: RowCursor<'a>,
    has_ended: bool,
    wanted: ArrayRequest<'a>,
    /// The line of the first row of numbers.
    first_line: usize,
    /// The fields that the first row fills, and that every row must fill.
    span: Range<usize>,
    rows_given: usize,
    bytes_reported: usize,
}

impl<'a> DenseReader<'a> {
    /// Gives `None` for a file with no rows. Any skipped header gets a note.
    pub fn open(source: ByteSource<'a>, usual_separator: u8, wanted: ArrayRequest<'a>) -> Result<Option<Self>, Cause> {
        let file = Arc::new(Dialect::of_array(source, usual_separator)?);
        let Some(FirstRow { rows, header, is_doubtful }) = first_row(&file, wanted.scalar)? else { return Ok(None) };
        if let Some(header) = header {
            file.source.note(check_header(&header, &rows, wanted.extents.len())?);
        } else if is_doubtful {
            let (line, text) = (rows.line(), excerpt(&rows.fields().collect::<Vec<_>>().join(",")));
            file.source.note(format_args!(
                "read line {line}, `{text}`, as numbers; if it is pandas' default header, save with `header=False`"
            ));
        }
        // A spreadsheet also saves the empty columns on both sides of the numbers.
        let filled = || rows.fields().enumerate().filter(|(_, field)| !field.is_empty()).map(|(index, _)| index);
        let span = filled().next().unwrap_or(0)..filled().last().unwrap_or(0) + 1;
        Ok(Some(Self {
            first_line: rows.line(),
            rows,
            has_ended: false,
            wanted,
            span,
            rows_given: 0,
            bytes_reported: 0,
        }))
    }

    fn read(&mut self, most_rows: usize) -> Result<Value, Cause> {
        let Self { rows, span, wanted, .. } = self;
        let mut column = Column::new(wanted.scalar);
        while !self.has_ended && column.len() < most_rows.saturating_mul(span.len()) {
            let mut count = 0;
            for (index, field) in rows.fields().enumerate() {
                if span.contains(&index) {
                    column.push(value(field, &rows.dialect, wanted.scalar).map_err(|cause| rows.error(index, cause))?);
                    count += 1;
                } else if !field.is_empty() {
                    return Err(rows.error(index, FieldError::Outside(self.first_line)));
                }
            }
            if count < span.len() {
                return Err(rows.error(span.start + count, FieldError::Missing));
            }
            self.has_ended = !rows.advance()?;
            if let Some(start) = rows.first_skipped.filter(|_| self.has_ended) {
                rows.dialect.source.note(skipped_rows_note(rows.skipped_rows, rows.line_at(start)));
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
        let Some(FirstRow { mut rows, .. }) = first_row(&self.rows.dialect, self.wanted.scalar)? else { return Ok(0) };
        let mut lines = 1;
        while rows.advance()? {
            lines += 1;
        }
        Ok(lines)
    }
}

impl BatchReader for DenseReader<'_> {
    fn next(&mut self, most_rows: usize) -> Result<RowBatch, Error> {
        let value = self.read(most_rows).map_err(|cause| self.rows.dialect.source.error(cause))?;
        let (source, first_row) = (&self.rows.dialect.source, self.rows_given);
        let bytes_read = if self.has_ended { source.len() } else { self.rows.start() };
        source.report.advance(bytes_read - self.bytes_reported);
        (self.rows_given, self.bytes_reported) = (first_row + value.shape[0], bytes_read);
        Ok(RowBatch { first_row: first_row as u64, value })
    }

    fn shape(&mut self) -> Result<Vec<usize>, Error> {
        Ok(self.shape_of(self.count().map_err(|cause| self.rows.dialect.source.error(cause))?))
    }
}

pub fn skipped_rows_note(count: usize, first_line: usize) -> String {
    format!("skipped {count} row(s) in which every field is empty, the first on line {first_line}")
}

type HeaderNames = Vec<String>;

/// Where an array's numbers start.
struct FirstRow<'a> {
    rows: RowCursor<'a>,
    header: Option<HeaderNames>,
    /// Whether that row could also be a header.
    is_doubtful: bool,
}

/// As [`first_numbers`], but past a header that is made of numbers.
fn first_row<'a>(file: &Arc<Dialect<'a>>, scalar: Scalar) -> Result<Option<FirstRow<'a>>, Cause> {
    let Some((mut rows, header)) = first_numbers(file, scalar)? else { return Ok(None) };
    let Some((mut later, None)) = first_numbers(file, scalar)? else {
        return Ok(Some(FirstRow { rows, header, is_doubtful: false }));
    };
    let first: HeaderNames = rows.fields().map(str::to_owned).collect();
    // The column of row labels has no name.
    let labels = usize::from(first.len() > 1 && first[0].is_empty());
    let next_row = || later.advance().ok()?.then(|| later.fields().skip(labels).map(str::to_owned).collect());
    let verdict = default_header::judge(&first[labels..], std::iter::from_fn(next_row));
    let header = (matches!(verdict, Verdict::Header) && rows.advance()?).then_some(first);
    Ok(Some(FirstRow { rows, header, is_doubtful: matches!(verdict, Verdict::Doubtful) }))
}

/// A cursor on the first row of numbers, and the last row of words above it. Gives `None` for a file with no rows.
fn first_numbers<'a>(
    file: &Arc<Dialect<'a>>,
    scalar: Scalar,
) -> Result<Option<(RowCursor<'a>, Option<HeaderNames>)>, Cause> {
    let mut rows = RowCursor::open(file)?;
    let mut header: Option<HeaderNames> = None;
    // If the numbers turn out to be one column, a skipped row just above them may have been a bad value and no title.
    // This is the error to give then.
    let mut doubt = None;
    while rows.advance()? {
        if rows.swallows_numbers() {
            return Err(rows.error(rows.fields().count().saturating_sub(1), FieldError::OpenQuote));
        }
        let filled: Vec<_> = rows.fields().filter(|field| !field.is_empty()).collect();
        let any = |test: fn(&str) -> bool| filled.iter().any(|field| test(field));
        let is_truths = scalar == Scalar::Bool && !any(|field| spelling::truth(field).is_none());
        if filled.is_empty() {
            doubt = doubt.or_else(|| Some((rows.start(), FieldError::Missing)));
        } else if !any(spelling::is_value) && !is_truths && any(|field| !spelling::resembles_value(field)) {
            let ends_in_number = any(|field| field.rsplit(' ').next().is_some_and(spelling::is_value));
            let error = || (rows.start(), NumberError::NotANumber(excerpt(filled[0])).into());
            doubt = (header.is_some() && ends_in_number).then(error);
            header = Some(rows.fields().map(str::to_owned).collect());
        } else {
            if let Some((start, cause)) = doubt.filter(|_| filled.len() == 1) {
                return Err(DelimitedError::Field { line: rows.line_at(start), column: 1, cause }.into());
            }
            return Ok(Some((rows, header)));
        }
    }
    let mut rows = RowCursor::open(file)?;
    if rows.advance()? {
        return Err(
            DelimitedError::NoNumbers(rows.line(), excerpt(&rows.fields().collect::<Vec<_>>().join(" "))).into()
        );
    }
    Ok(None)
}

/// Checks that the header agrees with the first row of numbers, and gives the note that says it was skipped.
fn check_header(header: &[String], rows: &RowCursor, rank: usize) -> Result<String, Cause> {
    let names: Vec<_> = header.iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
    let filled = rows.fields().filter(|field| !field.is_empty()).count();
    // Under a header of one name, `1,5` may be one number with a decimal comma.
    let line = rows.fields().collect::<Vec<_>>().join(",");
    if (rank, header.len(), filled, rows.dialect.separator) == (1, 1, 2, b',')
        && DecimalMark::Comma.plain(&line).is_some()
    {
        return Err(DelimitedError::NotAVector { line: rows.line(), width: filled }.into());
    }
    for (index, (name, field)) in header.iter().zip(rows.fields()).enumerate() {
        // pandas and R write row numbers in a first column with no name.
        if index == 0 && name.is_empty() && !field.is_empty() && names.len() + 1 == filled {
            return Err(rows.error(index, FieldError::Unnamed));
        }
        if !name.is_empty() && field.is_empty() && names.len() > filled {
            return Err(rows.error(index, FieldError::Missing));
        }
    }
    Ok(format!("skipped the text above line {}, which ends with `{}`", rows.line(), excerpt(&names.join(", "))))
}

fn value(field: &str, dialect: &Dialect, scalar: Scalar) -> Result<u64, FieldError> {
    if let Some((bits, taken)) = number::fast_path::number(field.as_bytes(), scalar)
        && taken == field.len()
        && (dialect.has_decimal_points() || !field.contains('.'))
    {
        return Ok(bits);
    }
    match scalar {
        _ if field.is_empty() => Err(FieldError::Missing),
        Scalar::Bool => Ok(spelling::truth(field).ok_or_else(|| NumberError::NotABool(excerpt(field)))?.into()),
        _ => match dialect.plain(field) {
            Err(FieldError::Number(_)) if times::microseconds(field, &|| None).is_some() => {
                Err(FieldError::Time(excerpt(field)))
            }
            plain => Ok(number::parse(&plain?, scalar)?),
        },
    }
}

/// Writes rank 1 as a column and rank 2 as rows, with no header.
pub fn write(out: &mut impl Write, separator: u8, shape: &[usize], column: &Column) -> io::Result<()> {
    let (width, mut printer) = (*shape.get(1).unwrap_or(&1), NumberPrinter::default());
    for (index, bits) in column.iter().enumerate() {
        out.write_all(printer.print(bits, column.scalar()).as_bytes())?;
        out.write_all(&[if (index + 1) % width == 0 { b'\n' } else { separator }])?;
    }
    Ok(())
}
