//! Matrix Market's `.mtx`: a list of entries, or all values column by column. Either serves as sparse or as dense.

mod header;

use std::cmp::Ordering;
use std::io::{self, Write};
use std::ops::Range;

use gc_plan::{Column, Element, Input, Scalar, Sparse, Value};
use rayon::prelude::*;

use self::header::{Header, Symmetry};
use crate::dense::{Word, by_width};
use crate::number::{self, NumberError, Printer, excerpt, quick};
use crate::sparse::{self, Entry, SparseError};
use crate::{Cause, Source};

/// The most pieces of text whose entries one thread keeps together.
const LONGEST_SHARE: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct MtxError {
    line: usize,
    cause: Fault,
}

#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("a .mtx file starts as `%%MatrixMarket matrix coordinate real general` does, and not with `{0}`")]
    Banner(String),
    #[error("`{0}` should be {1}")]
    Word(String, &'static str),
    #[error("it holds complex numbers; save the real and imaginary parts as two matrices")]
    Complex,
    #[error("the file is truncated: it ends before the matrix's sizes")]
    NoSizes,
    #[error("expected {0}, but found `{1}`")]
    Expected(&'static str, String),
    #[error("a symmetric matrix is square, but this has {0} rows and {1} columns")]
    NotSquare(usize, usize),
    #[error("{axis} {index} is out of range: the {axis}s are 1 to {extent}")]
    Outside { axis: &'static str, index: String, extent: usize },
    #[error("the file is truncated: it ends after {found} entries, and line {line} announces {announced}")]
    TooFew { found: usize, announced: usize, line: usize },
    #[error("the file is truncated: it ends within an entry")]
    Cut,
    #[error("there are {found} entries, and this one is beyond the {announced} that line {line} announces")]
    TooMany { found: usize, announced: usize, line: usize },
    #[error("a skew-symmetric matrix also holds each value negated, and {0}")]
    Mirror(NumberError),
    #[error(transparent)]
    Number(#[from] NumberError),
    #[error(transparent)]
    Shape(#[from] SparseError),
}

impl Fault {
    /// `find` gives a byte of the line at fault.
    fn at(self, lines: &Source, find: impl FnOnce() -> io::Result<usize>) -> Cause {
        find().and_then(|at| lines.line_of(at)).map_or_else(Cause::from, |line| MtxError { line, cause: self }.into())
    }
}

/// A comment ends a line.
fn fields(line: &str) -> impl Iterator<Item = &str> {
    line.split_whitespace().take_while(|field| !field.starts_with('%'))
}

pub fn read(lines: &Source, input: &Input) -> Result<Value, Cause> {
    let header = Header::find(lines)?;
    let scalar = *input.element.leaves().last().expect("an element has leaves");
    let [rows, cols] = header.shape;
    let shape = match input.extents.len() {
        1 if rows == 1 || cols == 1 => vec![rows * cols],
        1 => return Err(Cause::Rank { shape: vec![rows, cols], wanted: 1 }),
        _ => vec![rows, cols],
    };
    let mut pieces =
        Body { header: &header, scalar, one: value("1", scalar).expect("every type has a 1") }.read(lines)?;
    if !header.has_places {
        let listed = pieces.iter_mut().flatten().zip(header.places());
        listed.for_each(|(entry, place)| (entry.0, entry.1) = place);
    }
    if header.symmetry != Symmetry::General {
        let mirror = |&(row, col, bits): &Entry| match header.symmetry {
            _ if row == col => None,
            Symmetry::Skew => Some((col, row, number::negate(bits, scalar).expect("checked with its line"))),
            _ => Some((col, row, bits)),
        };
        pieces.extend(pieces.par_iter().map(|piece| piece.iter().filter_map(mirror).collect()).collect::<Vec<_>>());
    }
    if input.element.is_sparse() {
        return sparse::from_entries(header.shape, scalar, pieces);
    }
    let mut dense = Column::zeroed(scalar, rows * cols)?;
    if header.has_places {
        pieces = vec![sparse::entries(Sparse::of(&sparse::from_entries(header.shape, scalar, pieces)?)).collect()];
    }
    by_width!(scalar, place(&pieces, cols, dense.as_mut_slice()));
    Ok(Value { shape, columns: vec![dense] })
}

fn place<T: Word>(pieces: &[Vec<Entry>], cols: usize, dense: &mut [T]) {
    pieces.iter().flatten().for_each(|&(row, col, bits)| dense[row as usize * cols + col as usize] = T::low(bits));
}

/// Reads the lines after the header. It allocates for the entries that it finds, and not for those announced.
struct Body<'a> {
    header: &'a Header,
    scalar: Scalar,
    /// The value of a pattern's entries.
    one: u64,
}

impl Body<'_> {
    fn read(&self, lines: &Source) -> Result<Vec<Vec<Entry>>, Cause> {
        let ranges = lines.pieces(self.header.bytes).collect::<io::Result<Vec<_>>>()?;
        lines.report.advance(self.header.bytes);
        let shares = ranges.par_chunks(ranges.len().div_ceil(2 * rayon::current_num_threads()).clamp(1, LONGEST_SHARE));
        let shares: Vec<_> = shares.map(|ranges| self.share(lines, ranges)).collect();
        let shares = shares.into_iter().collect::<Result<Vec<_>, _>>()?;
        let (found, announced, line) = (shares.iter().map(Vec::len).sum(), self.header.len, self.header.lines);
        match usize::cmp(&found, &announced) {
            Ordering::Less => Err(Fault::TooFew { found, announced, line }.at(lines, || Ok(lines.len() - 1))),
            Ordering::Equal => Ok(shares),
            Ordering::Greater => Err(Fault::TooMany { found, announced, line }.at(lines, || {
                let text = lines.peek(0..lines.len())?;
                let mut left = text[self.header.bytes..].split_inclusive(|&byte| byte == b'\n');
                left.by_ref().filter(|line| fields(&String::from_utf8_lossy(line)).next().is_some()).nth(announced);
                Ok(text.len() - left.map(<[u8]>::len).sum::<usize>() - 1)
            })),
        }
    }

    fn share(&self, lines: &Source, ranges: &[Range<usize>]) -> Result<Vec<Entry>, Cause> {
        // An entry takes at least two bytes. Pages that stay untouched cost nothing.
        let mut entries = Vec::with_capacity(self.header.len.min(ranges.iter().map(Range::len).sum::<usize>() / 2));
        gc_plan::prefer_huge_pages(entries.spare_capacity_mut());
        for range in ranges {
            let read = self.piece(&lines.peek(range.clone())?, &mut entries);
            read.map_err(|(rest, cause)| cause.at(lines, || Ok(range.end - rest)))?;
            lines.report.advance(range.len());
        }
        Ok(entries)
    }

    /// An error comes with the number of bytes from its line to the end.
    fn piece(&self, mut text: &[u8], entries: &mut Vec<Entry>) -> Result<(), (usize, Fault)> {
        while !text.is_empty() {
            let (entry, rest) = match self.usual_entry(text) {
                Some((entry, rest)) => (Some(entry), rest),
                None => {
                    let (line, rest) = text.split_at(memchr::memchr(b'\n', text).map_or(text.len(), |end| end + 1));
                    // A comment may be in any encoding.
                    match self.entry(&String::from_utf8_lossy(line)) {
                        Ok(entry) => (entry, rest),
                        Err(Fault::Expected(..)) if !line.ends_with(b"\n") => return Err((text.len(), Fault::Cut)),
                        Err(cause) => return Err((text.len(), cause)),
                    }
                }
            };
            if let Some(entry) = entry {
                if self.header.symmetry == Symmetry::Skew {
                    number::negate(entry.2, self.scalar).map_err(|cause| (text.len(), Fault::Mirror(cause)))?;
                }
                entries.push(entry);
            }
            text = rest;
        }
        Ok(())
    }

    /// A shortcut for a first line that is as programs write it. It also gives the text after that line.
    #[inline(always)]
    fn usual_entry<'t>(&self, text: &'t [u8]) -> Option<(Entry, &'t [u8])> {
        let (row, text) = self.usual_index(text, 0)?;
        let (col, text) = self.usual_index(text, 1)?;
        let (bits, text) = if self.header.has_values {
            let text = skip_blanks(text);
            quick::number(text, self.scalar).map(|(bits, len)| (bits, &text[len..]))?
        } else {
            (self.one, text)
        };
        Some(((row, col, bits), skip_blanks(text).strip_prefix(b"\n")?))
    }

    #[inline(always)]
    fn usual_index<'t>(&self, text: &'t [u8], axis: usize) -> Option<(i32, &'t [u8])> {
        if !self.header.has_places {
            return Some((0, text));
        }
        let text = skip_blanks(text);
        let (index, len) = quick::digits(text)?;
        let is_valid = (1..=self.header.shape[axis] as u64).contains(&index) && *text.get(len)? <= b' ';
        is_valid.then(|| (index as i32 - 1, &text[len..]))
    }

    fn entry(&self, line: &str) -> Result<Option<Entry>, Fault> {
        let Header { has_places, has_values, shape, .. } = *self.header;
        let expected = || match (has_places, has_values) {
            (true, true) => Fault::Expected("a row, a column and a value", excerpt(line.trim())),
            (true, false) => Fault::Expected("a row and a column", excerpt(line.trim())),
            (false, _) => Fault::Expected("one value", excerpt(line.trim())),
        };
        let mut fields = fields(line).peekable();
        if fields.peek().is_none() {
            return Ok(None);
        }
        let mut index = |axis, extent| {
            let text = fields.next().ok_or_else(expected)?;
            match number::parse(text, Scalar::U64) {
                Ok(index) if (1..=extent as u64).contains(&index) => Ok(index as i32 - 1),
                Ok(_) | Err(NumberError::Range(..)) => Err(Fault::Outside { axis, index: excerpt(text), extent }),
                Err(_) => Err(expected()),
            }
        };
        let (row, col) = if has_places { (index("row", shape[0])?, index("column", shape[1])?) } else { (0, 0) };
        match (fields.next(), fields.next()) {
            (Some(text), None) if has_values => Ok(Some((row, col, value(text, self.scalar)?))),
            (None, _) if !has_values => Ok(Some((row, col, self.one))),
            _ => Err(expected()),
        }
    }
}

#[inline(always)]
fn skip_blanks(mut text: &[u8]) -> &[u8] {
    while let [b' ' | b'\t' | b'\r', rest @ ..] = text {
        text = rest;
    }
    text
}

fn value(text: &str, scalar: Scalar) -> Result<u64, NumberError> {
    match scalar {
        Scalar::Bool => number::parse(text, Scalar::U8)
            .ok()
            .filter(|&bit| bit <= 1)
            .ok_or_else(|| NumberError::Range(excerpt(text), Scalar::Bool)),
        // Fortran's exponent.
        _ if text.contains(['d', 'D']) && text.ends_with(|c: char| c.is_ascii_digit()) => {
            number::parse(&text.replace(['d', 'D'], "e"), scalar)
        }
        _ => number::parse(text, scalar),
    }
}

/// Writes a sparse matrix as its entries, and an array as its values. Rank 1 is one column.
pub fn write(out: &mut impl Write, element: &Element, value: &Value) -> io::Result<()> {
    let column = value.columns.last().expect("an element has leaves");
    let (rows, cols) = (value.shape[0], *value.shape.get(1).unwrap_or(&1));
    let (field, scalar) = match column.scalar() {
        Scalar::Bool => ("integer", Scalar::U8),
        Scalar::U64 => ("unsigned-integer", Scalar::U64),
        scalar => (if scalar.is_float() { "real" } else { "integer" }, scalar),
    };
    let mut printer = Printer::default();
    let mut put = |out: &mut _, bits, scalar, end: &[u8]| {
        Write::write_all(out, printer.print(bits, scalar).as_bytes()).and_then(|()| Write::write_all(out, end))
    };
    if element.is_sparse() {
        writeln!(out, "%%MatrixMarket matrix coordinate {field} general\n{rows} {cols} {}", column.len())?;
        return sparse::entries(Sparse::of(value)).try_for_each(|(row, col, bits)| {
            [row, col].into_iter().try_for_each(|index| put(out, index as u64 + 1, Scalar::U64, b" "))?;
            put(out, bits, scalar, b"\n")
        });
    }
    writeln!(out, "%%MatrixMarket matrix array {field} general\n{rows} {cols}")?;
    (0..column.len()).try_for_each(|at| put(out, column.get(at % rows * cols + at / rows), scalar, b"\n"))
}
