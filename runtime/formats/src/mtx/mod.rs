//! Matrix Market's `.mtx`: a list of entries, or all values column by column. Either serves as sparse or as dense.

mod header;

use std::io::{self, Write};

use gc_plan::{Column, Element, Input, Scalar, Sparse, Value};
use rayon::prelude::*;

use self::header::{Header, Symmetry};
use crate::Cause;
use crate::number::{self, NumberError, Printer, excerpt};
use crate::sparse::{self, Entry, SparseError};

/// About how much text one thread takes at a time.
const PIECE: usize = 1 << 20;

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

fn is_comment(text: &str) -> bool {
    text.starts_with('%')
}

pub fn read(file: &[u8], input: &Input) -> Result<Value, Cause> {
    let header = Header::read(file)?;
    let scalar = *input.element.leaves().last().expect("an element has leaves");
    let [rows, cols] = header.shape;
    let shape = match input.extents.len() {
        1 if rows == 1 || cols == 1 => vec![rows * cols],
        1 => return Err(Cause::Rank { shape: vec![rows, cols], wanted: 1 }),
        _ => vec![rows, cols],
    };
    let mut pieces = Body { header: &header, scalar }.read(&file[header.bytes..])?;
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
    let entries = pieces.iter().flatten().copied();
    if input.element.is_sparse() {
        return sparse::from_entries(header.shape, scalar, entries);
    }
    let mut dense = Column::zeroed(scalar, rows * cols)?;
    let place = |(row, col, bits): Entry| dense.set(row as usize * cols + col as usize, bits);
    if header.has_places {
        sparse::entries(Sparse::of(&sparse::from_entries(header.shape, scalar, entries)?)).for_each(place);
    } else {
        entries.for_each(place);
    }
    Ok(Value { shape, columns: vec![dense] })
}

/// Reads the lines after the header. It allocates for the entries that it finds, and not for those announced.
struct Body<'a> {
    header: &'a Header,
    scalar: Scalar,
}

impl Body<'_> {
    fn read(&self, text: &[u8]) -> Result<Vec<Vec<Entry>>, MtxError> {
        let line_after = |at: usize| match at {
            0 => 0,
            _ => text.iter().skip(at).position(|&byte| byte == b'\n').map_or(text.len(), |end| at + end + 1),
        };
        let starts: Vec<_> = (0..=text.len().div_ceil(PIECE)).map(|piece| line_after(piece * PIECE)).collect();
        let pieces: Vec<_> = starts.par_windows(2).map(|ends| self.piece(&text[ends[0]..ends[1]])).collect();

        let lines = |end: usize| text[..end].split_inclusive(|&byte| byte == b'\n');
        let (announced, line) = (self.header.len, self.header.lines);
        let last_line = || line + lines(text.len()).count();
        let in_file = |start: usize, (index, cause): (usize, Fault)| {
            let line = line + lines(start).count() + index + 1;
            let is_cut = matches!(cause, Fault::Expected(..)) && line == last_line() && !text.ends_with(b"\n");
            MtxError { line, cause: if is_cut { Fault::Cut } else { cause } }
        };
        let pieces = pieces.into_iter().zip(starts).map(|(piece, start)| piece.map_err(|fault| in_file(start, fault)));
        let pieces = pieces.collect::<Result<Vec<_>, _>>()?;
        let found = pieces.iter().map(Vec::len).sum();
        if found < announced {
            return Err(MtxError { line: last_line(), cause: Fault::TooFew { found, announced, line } });
        }
        if found > announced {
            let is_entry = |text: &[u8]| Fields(&String::from_utf8_lossy(text)).next().is_some();
            let surplus = lines(text.len()).zip(line + 1..).filter(|(text, _)| is_entry(text)).nth(announced);
            let cause = Fault::TooMany { found, announced, line };
            return Err(MtxError { line: surplus.map_or(line, |(_, line)| line), cause });
        }
        Ok(pieces)
    }

    /// An error comes with its line's index in the piece.
    fn piece(&self, text: &[u8]) -> Result<Vec<Entry>, (usize, Fault)> {
        // A comment may be in any encoding.
        let text = str::from_utf8(text).map_or_else(|_| String::from_utf8_lossy(text), Into::into);
        let mut entries = Vec::with_capacity(memchr::memchr_iter(b'\n', text.as_bytes()).count() + 1);
        let mut start = 0;
        for (index, end) in memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]).enumerate() {
            entries.extend(self.entry(&text[start..end]).map_err(|cause| (index, cause))?);
            start = end + 1;
        }
        Ok(entries)
    }

    fn entry(&self, line: &str) -> Result<Option<Entry>, Fault> {
        let Header { has_places, has_values, shape, symmetry, .. } = *self.header;
        let expected = || match (has_places, has_values) {
            (true, true) => Fault::Expected("a row, a column and a value", excerpt(line.trim())),
            (true, false) => Fault::Expected("a row and a column", excerpt(line.trim())),
            (false, _) => Fault::Expected("one value", excerpt(line.trim())),
        };
        let mut fields = Fields(line);
        if !fields.has_more() {
            return Ok(None);
        }
        let mut index = |axis, extent| match fields.next_index().ok_or_else(expected)? {
            Ok(index) if (1..=extent).contains(&index) => Ok(index as i32 - 1),
            Ok(index) => Err(Fault::Outside { axis, index: index.to_string(), extent }),
            Err(text) => match number::parse(text, Scalar::U64) {
                Ok(index) if (1..=extent as u64).contains(&index) => Ok(index as i32 - 1),
                Ok(_) | Err(NumberError::Range(..)) => Err(Fault::Outside { axis, index: excerpt(text), extent }),
                Err(_) => Err(expected()),
            },
        };
        let (row, col) = if has_places { (index("row", shape[0])?, index("column", shape[1])?) } else { (0, 0) };
        let rest = if has_values { fields.rest() } else { "1" };
        // Most lines end with a value in the usual spelling, which needs no search for its end.
        let bits = match number::parse_quietly(rest, self.scalar) {
            Some(bits) if has_values => bits,
            _ => {
                let text = if has_values { fields.next().ok_or_else(expected)? } else { rest };
                if fields.has_more() {
                    return Err(expected());
                }
                self.value(text)?
            }
        };
        if symmetry == Symmetry::Skew {
            number::negate(bits, self.scalar).map_err(Fault::Mirror)?;
        }
        Ok(Some((row, col, bits)))
    }

    fn value(&self, text: &str) -> Result<u64, NumberError> {
        match self.scalar {
            Scalar::Bool => number::parse(text, Scalar::U8)
                .ok()
                .filter(|&bit| bit <= 1)
                .ok_or_else(|| NumberError::Range(excerpt(text), Scalar::Bool)),
            // Fortran's exponent.
            _ if text.contains(['d', 'D']) && text.ends_with(|c: char| c.is_ascii_digit()) => {
                number::parse(&text.replace(['d', 'D'], "e"), self.scalar)
            }
            _ => number::parse(text, self.scalar),
        }
    }
}

/// What is left of a line. A comment ends it.
struct Fields<'a>(&'a str);

impl<'a> Fields<'a> {
    fn has_more(&mut self) -> bool {
        self.0 = self.0.trim_ascii_start();
        !self.0.is_empty() && !is_comment(self.0)
    }

    fn rest(&self) -> &'a str {
        self.0.trim_ascii()
    }

    fn next(&mut self) -> Option<&'a str> {
        self.has_more().then(|| {
            let (field, rest) = self.0.split_at(self.0.bytes().take_while(|byte| !byte.is_ascii_whitespace()).count());
            self.0 = rest;
            field
        })
    }

    /// The next field's number if it is a few plain digits, and else its text.
    #[inline]
    fn next_index(&mut self) -> Option<Result<usize, &'a str>> {
        self.0 = self.0.trim_ascii_start();
        let digits = self.0.bytes().take(18).take_while(u8::is_ascii_digit);
        let (len, index) = digits.fold((0, 0), |(len, index), digit| (len + 1, 10 * index + usize::from(digit - b'0')));
        if len == 0 || self.0.as_bytes().get(len).is_some_and(|byte| !byte.is_ascii_whitespace()) {
            return self.next().map(Err);
        }
        self.0 = &self.0[len..];
        Some(Ok(index))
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
