//! Reads Arrow's IPC format, as a file (also known as Feather) or as a stream. Each record batch is a morsel.

use std::io::BufReader;
use std::iter;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_ipc::reader::{FileReader, StreamReader};

use super::{ArrowColumn, ArrowError, ColumnCursor, array_at, decode, found_columns};
use crate::cell::CellBuilder;
use crate::source::ProgressReader;
use crate::table::{FoundColumn, Morsel, Projection, TableFile};
use crate::{ByteSource, Cause, Report};

const FILE_MAGIC: &[u8] = b"ARROW1";
const STREAM_MAGIC: &[u8] = &[0xff; 4];

type IpcReader<'a> = Box<dyn RecordBatchReader + Send + 'a>;

pub struct IpcFile<'a> {
    source: ByteSource<'a>,
    columns: Vec<ArrowColumn>,
    /// The file's top-level columns that are in use, or that hold a field in use.
    roots: Vec<usize>,
    /// The reader keeps the file open, so it exists only from the first record batch to the last.
    reader: Option<IpcReader<'a>>,
    row: usize,
}

impl<'a> IpcFile<'a> {
    pub fn open(source: ByteSource<'a>, table: &Projection) -> Result<Self, Cause> {
        let schema = reader(&source, None, &Report::default())?.schema();
        let all = ArrowColumn::of_cells(table, schema.fields())?;
        let columns: Vec<_> = table.used.iter().map(|&cell| all[cell].clone()).collect();
        let is_used = |&root: &usize| columns.iter().any(|column| column.path[0] == *schema.field(root).name());
        let roots = (0..schema.fields().len()).filter(is_used).collect();
        source.report.add_total(source.len());
        Ok(Self { source, columns, roots, reader: None, row: 0 })
    }

    pub fn survey(source: &ByteSource) -> Result<Vec<FoundColumn>, Cause> {
        let report = Report::default();
        let mut batches = reader(source, None, &report)?;
        let mut columns = found_columns(batches.schema().fields());
        while let Some(batch) = next(&mut batches)? {
            for column in &mut columns {
                let nulls = array_at(&batch, &column.path)?.1.map_or(0, |nulls| nulls.null_count());
                column.has_nulls |= nulls > 0;
                column.has_values |= nulls < batch.num_rows();
            }
        }
        Ok(columns)
    }
}

impl<'a> TableFile<'a> for IpcFile<'a> {
    fn morsels(&mut self, _: &[&CellBuilder]) -> Result<Vec<Morsel<'a>>, Cause> {
        let mut batches = match self.reader.take() {
            Some(batches) => batches,
            None => reader(&self.source, Some(self.roots.clone()), self.source.report)?,
        };
        let Some(batch) = next(&mut batches)? else { return Ok(Vec::new()) };
        let rows = self.row..self.row.saturating_add(batch.num_rows());
        (self.reader, self.row) = (Some(batches), rows.end);
        let cursor =
            |column: &ArrowColumn| ColumnCursor::boxed(column.clone(), rows.clone(), iter::once(Ok(batch.clone())));
        Ok(vec![Morsel {
            rows: rows.len(),
            cells: Some(self.columns.iter().map(cursor).collect()),
            is_divisible: true,
        }])
    }

    fn count(&self) -> Result<usize, Cause> {
        let (report, mut rows) = (Report::default(), 0usize);
        let mut batches = reader(&self.source, Some(Vec::new()), &report)?;
        while let Some(batch) = next(&mut batches)? {
            rows = rows.saturating_add(batch.num_rows());
        }
        Ok(rows)
    }
}

fn reader<'r>(source: &ByteSource, roots: Option<Vec<usize>>, report: &'r Report) -> Result<IpcReader<'r>, Cause> {
    let stream = ProgressReader { stream: BufReader::new(source.stream(0)?), report };
    match &*source.peek(0..source.len().min(FILE_MAGIC.len()))? {
        FILE_MAGIC => Ok(Box::new(decode(|| FileReader::try_new(stream, roots))?)),
        start if start.starts_with(STREAM_MAGIC) => Ok(Box::new(decode(|| StreamReader::try_new(stream, roots))?)),
        _ => Err(ArrowError::Damaged("it does not start as an Arrow file does".to_owned()).into()),
    }
}

fn next(batches: &mut IpcReader) -> Result<Option<RecordBatch>, ArrowError> {
    decode(|| batches.next().transpose())
}
