//! Reading an input in parts along its first axis.

use std::mem;
use std::path::Path;

use gc_plan::Value;

use crate::dense::Wanted;
use crate::{Cause, Error, Format, Request, Source, Statistics, gzip, has_rows, is_table, json, npy, source, table};

/// Adjacent rows of an input. Its strings have dictionaries of their own.
#[derive(Debug)]
pub struct Batch {
    pub first_row: u64,
    pub value: Value,
}

/// An input that is being read. After an error, it is of no more use.
pub struct Batches<'a> {
    reader: Box<dyn Reader + 'a>,
    /// A batch that was too long, and how many of its rows have been given.
    surplus: Option<(Batch, usize)>,
}

/// An input's file or files.
pub(crate) trait Reader: Send {
    /// A batch with no rows is the end. One has more than `most_rows` only where they cannot be read apart.
    fn next(&mut self, most_rows: usize) -> Result<Batch, Error>;

    fn shape(&self) -> Result<Vec<usize>, Error>;

    fn statistics(&self) -> Option<Statistics> {
        None
    }

    fn skip(&mut self, _groups: &[bool]) {}

    fn recycle(&mut self, _value: Value) {}
}

impl<'a> Batches<'a> {
    /// Opens a file, or a table's folder of them. Formats that cannot be read in parts are read now.
    pub fn open(path: &Path, request: Request<'a>) -> Result<Self, Error> {
        Self::new(open(path, request)?, path, request)
    }

    pub(crate) fn new(reader: Box<dyn Reader + 'a>, path: &Path, request: Request) -> Result<Self, Error> {
        let has_rows = has_rows(&request.input.element, request.input.extents.len());
        if has_rows { Ok(Self { reader, surplus: None }) } else { Err(Cause::NoRows.at(path)) }
    }

    /// Cuts up a dense array that is in memory already, of rank 1 or more.
    pub fn of(value: Value) -> Self {
        Self { reader: Whole::boxed(value), surplus: None }
    }

    /// From 1 to `most_rows` rows, until there are no more.
    pub fn next(&mut self, most_rows: usize) -> Result<Option<Batch>, Error> {
        let most_rows = most_rows.max(1);
        let (batch, start) = match self.surplus.take() {
            Some(surplus) => surplus,
            None => (self.reader.next(most_rows)?, 0),
        };
        let rows = batch.value.shape[0];
        if start == 0 && rows <= most_rows {
            return Ok(Some(batch).filter(|_| rows > 0));
        }
        let end = start + most_rows.min(rows - start);
        let part = Batch { first_row: batch.first_row + start as u64, value: batch.value.rows(start..end) };
        self.surplus = (end < rows).then_some((batch, end));
        Ok(Some(part))
    }

    /// That of the whole input, as [`read`](crate::read) would give it. For text and Arrow, this reads the files once more.
    pub fn shape(&self) -> Result<Vec<usize>, Error> {
        self.reader.shape()
    }

    /// Those of the row groups, if all the files are Parquet.
    pub fn statistics(&self) -> Option<Statistics> {
        self.reader.statistics()
    }

    /// Marks row groups of the [`statistics`](Self::statistics), before the first batch, that are not to be read.
    pub fn skip(&mut self, groups: &[bool]) {
        self.reader.skip(groups);
    }

    /// Lends the next batch the memory of an earlier one, which is faster than fresh memory. Leaves that were all
    /// zeros must still be.
    pub fn recycle(&mut self, value: Value) {
        self.reader.recycle(value);
    }
}

pub(crate) fn open<'a>(path: &Path, request: Request<'a>) -> Result<Box<dyn Reader + 'a>, Error> {
    let input = request.input;
    if is_table(&input.element, input.extents.len()) && (path.is_dir() || Format::of(path)?.is_for_tables()) {
        return Ok(Box::new(table::Files::open(path, request)?));
    }
    let format = if path.is_dir() { Err(Cause::Folder.at(path)) } else { Format::of(path) }?;
    open_array(path, format, request).map_err(|cause| cause.at(path))
}

fn open_array<'a>(path: &Path, format: Format, request: Request<'a>) -> Result<Box<dyn Reader + 'a>, Cause> {
    let Request { input, used, report, .. } = request;
    let source = Source::open(path, report)?;
    format.check(&input.element, input.extents.len())?;
    let source = gzip::decompressed(source)?;
    if !matches!(format, Format::Npy | Format::Bytes) {
        report.expect(source.len());
    }
    let wanted = || Wanted { scalar: input.element.leaves()[0], extents: &input.extents, is_used: used[0] };
    Ok(match format {
        Format::Json => Whole::boxed(json::read(source::text(source.read_all()?.bytes())?, input)?),
        Format::Npy => Box::new(npy::File::open(source, wanted())?),
        Format::Bytes => Box::new(npy::File::of_bytes(source, wanted())),
        #[cfg(feature = "csv")]
        Format::Delimited(separator) => match crate::delimited::Numbers::open(source, separator, wanted())? {
            Some(numbers) => Box::new(numbers),
            None => Whole::boxed(Value { shape: vec![0], columns: vec![gc_plan::Column::new(wanted().scalar)] }),
        },
        #[cfg(feature = "arrow")]
        Format::Parquet | Format::Arrow => unreachable!("they hold only tables"),
        #[cfg(feature = "png")]
        Format::Png => Whole::boxed(crate::image::read(&source, wanted())?),
        #[cfg(feature = "matrix")]
        Format::Mtx => Whole::boxed(crate::mtx::read(&source, input)?),
        #[cfg(feature = "matrix")]
        Format::Npz => Whole::boxed(crate::sparse::npz::read(&source, input.element.leaves()[2])?),
    })
}

/// A value that has been read, and its shape.
struct Whole(Value, Vec<usize>);

impl Whole {
    fn boxed<'a>(value: Value) -> Box<dyn Reader + 'a> {
        let shape = value.shape.clone();
        Box::new(Self(value, shape))
    }
}

impl Reader for Whole {
    fn next(&mut self, _: usize) -> Result<Batch, Error> {
        Ok(Batch { first_row: 0, value: mem::replace(&mut self.0, Value { shape: vec![0], columns: Vec::new() }) })
    }

    fn shape(&self) -> Result<Vec<usize>, Error> {
        Ok(self.1.clone())
    }
}
