//! Reads Parquet. Each row group is a morsel, and each of its columns is a task that decodes a page at a time.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::iter;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, PoisonError};

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, Encoding, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{ColumnChunkMetaData, FileMetaData, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::Type as ParquetType;

use super::annotations::annotate;
use super::{ArrowColumn, ArrowError, ColumnCursor, decode, found_columns, statistics};
use crate::cell::CellBuilder;
use crate::source::ReadSeek;
use crate::table::{CellBounds, FoundColumn, Morsel, Projection, TableFile};
use crate::{ByteSource, Cause};

/// How many rows are decoded at a time, chosen to stay in the cache.
const ROWS_PER_DECODE: usize = 1 << 13;

pub struct ParquetFile<'a> {
    source: ByteSource<'a>,
    /// The metadata twice: with a schema that decodes strings one by one, and with one that keeps their dictionaries.
    plain: ArrowReaderMetadata,
    by_dictionary: ArrowReaderMetadata,
    /// The column of each cell.
    columns: Vec<StoredColumn>,
    /// The column of each cell in use, and its position.
    used: Vec<(ArrowColumn, usize)>,
    groups: Vec<RowGroup>,
    /// How many row groups have been given as morsels.
    given: usize,
}

#[derive(Clone)]
struct StoredColumn {
    column: ArrowColumn,
    /// Its position among the columns of a row group, unless it is a list or a map.
    index: Option<usize>,
}

struct RowGroup {
    rows: Range<usize>,
    /// The compressed size of the columns in use.
    bytes: usize,
    is_skipped: bool,
}

impl<'a> ParquetFile<'a> {
    pub fn open(source: ByteSource<'a>, table: &Projection) -> Result<Self, Cause> {
        let (found, fields) = read_metadata(&source)?;
        let (plain, by_dictionary) = (decode(|| retype(&found, false))?, decode(|| retype(&found, true))?);
        let locate = |column: ArrowColumn| StoredColumn { index: stored_index(&found, &column.path), column };
        let columns: Vec<_> = ArrowColumn::of_cells(table, &fields)?.into_iter().map(locate).collect();
        let index_of = |&cell: &usize| match &columns[cell] {
            StoredColumn { index: Some(index), .. } => Ok((columns[cell].column.clone(), *index)),
            StoredColumn { column, .. } => Err(column
                .mismatch(column.logical_type.as_ref().err().unwrap_or(&DataType::Null), table.cells[cell].cell_type)),
        };
        let used = table.used.iter().map(index_of).collect::<Result<Vec<_>, _>>()?;

        let (mut groups, mut start) = (Vec::new(), 0i64);
        for group in found.metadata().row_groups() {
            let end = start.checked_add(group.num_rows()).filter(|&end| end >= start);
            let end = end.ok_or_else(|| ArrowError::Damaged(format!("it claims {} rows", group.num_rows())))?;
            let mut bytes = 0;
            for chunk in used.iter().map(|(_, index)| group.column(*index)) {
                match chunk.compression() {
                    Compression::LZO => return Err(ArrowError::Codec("LZO").into()),
                    _ => bytes += size(chunk, &source),
                }
            }
            source.report.add_total(bytes);
            groups.push(RowGroup { rows: start as usize..end as usize, bytes, is_skipped: false });
            start = end;
        }
        // The file ends with the length of its metadata in 4 bytes, and then `PAR1`.
        let footer = 8 + source
            .peek(source.len() - 8..source.len() - 4)?
            .iter()
            .rfold(0, |len, &byte| len << 8 | usize::from(byte));
        source.report.add_total(footer);
        source.report.advance(footer);
        Ok(Self { source, plain, by_dictionary, columns, used, groups, given: 0 })
    }

    pub fn survey(source: &ByteSource) -> Result<Vec<FoundColumn>, Cause> {
        let (found, fields) = read_metadata(source)?;
        let mut columns = found_columns(&fields);
        for column in &mut columns {
            let index = stored_index(&found, &column.path);
            for group in found.metadata().row_groups() {
                let nulls = index.and_then(|index| null_count(group.column(index)));
                column.has_nulls |= nulls != Some(0);
                column.has_values |= nulls != Some(group.num_rows() as u64);
            }
        }
        Ok(columns)
    }

    /// Decodes one column chunk. Nothing is opened or read until its rows are asked for.
    fn chunk(&self, group: usize, column: usize) -> impl Iterator<Item = Result<RecordBatch, Cause>> + use<'a> {
        let chunk = self.plain.metadata().row_group(group).column(column);
        let metadata = if has_dictionary(chunk) { &self.by_dictionary } else { &self.plain }.clone();
        let (source, mut reader) = (self.source.clone(), None);
        let (mut bytes, mut rows) = (size(chunk, &source), self.groups[group].rows.len());
        let mut next = move || {
            let reader = match &mut reader {
                Some(reader) => reader,
                None => {
                    let builder =
                        ParquetRecordBatchReaderBuilder::new_with_metadata(Pages::of(&source)?, metadata.clone())
                            .with_row_groups(vec![group])
                            .with_projection(ProjectionMask::leaves(metadata.parquet_schema(), [column]))
                            .with_batch_size(ROWS_PER_DECODE);
                    reader.insert(decode(|| builder.build())?)
                }
            };
            let batch = decode(|| reader.next().transpose())?;
            // For the progress bar, assume that all rows have the same size.
            let taken = batch.as_ref().map_or(0, RecordBatch::num_rows).min(rows);
            let share = if taken == rows { bytes } else { (bytes as f64 * taken as f64 / rows as f64) as usize };
            source.report.advance(share);
            (bytes, rows) = (bytes - share, rows - taken);
            Ok(batch)
        };
        iter::from_fn(move || next().transpose())
    }
}

impl<'a> TableFile<'a> for ParquetFile<'a> {
    fn morsels(&mut self, _: &[&CellBuilder]) -> Result<Vec<Morsel<'a>>, Cause> {
        let Some(RowGroup { rows, is_skipped, .. }) = self.groups.get(self.given) else { return Ok(Vec::new()) };
        let cursor = |(column, index): &(ArrowColumn, usize)| {
            ColumnCursor::boxed(column.clone(), rows.clone(), self.chunk(self.given, *index))
        };
        let cells = (!is_skipped).then(|| self.used.iter().map(cursor).collect());
        self.given += 1;
        Ok(vec![Morsel { rows: rows.len(), cells, is_divisible: true }])
    }

    fn count(&self) -> Result<usize, Cause> {
        Ok(self.groups.last().map_or(0, |group| group.rows.end))
    }

    fn rows_to_come(&self) -> usize {
        self.groups[self.given..].iter().filter(|group| !group.is_skipped).map(|group| group.rows.len()).sum()
    }

    fn row_groups(&self) -> Option<usize> {
        Some(self.groups.len())
    }

    fn bound(&self, cell: usize, bounds: &mut CellBounds) {
        let (StoredColumn { column, index }, metadata) = (&self.columns[cell], self.plain.metadata());
        for group in metadata.row_groups() {
            let (&Some(index), &Ok(logical_type)) = (index, &column.logical_type) else {
                bounds.push(false, |_, _| None);
                continue;
            };
            let ends = group.column(index).statistics();
            let ends = ends.and_then(|found| statistics::bounds(found, metadata.file_metadata(), index, logical_type));
            let has_no_nulls = null_count(group.column(index)) == Some(0);
            bounds.push(has_no_nulls, |end, buffer| statistics::push(buffer, ends?[end], logical_type));
        }
    }

    fn skip(&mut self, is_pruned: &mut dyn Iterator<Item = bool>) {
        for (group, is_pruned) in self.groups.iter_mut().zip(is_pruned) {
            if is_pruned && !std::mem::replace(&mut group.is_skipped, true) {
                self.source.report.total_bytes.fetch_sub(group.bytes as u64, Ordering::Relaxed);
            }
        }
    }
}

/// The footer, and the fields as they are read.
fn read_metadata(source: &ByteSource) -> Result<(ArrowReaderMetadata, Fields), Cause> {
    let (file, options) = (Pages::of(source)?, ArrowReaderOptions::new().with_skip_arrow_metadata(true));
    let mut found = decode(|| ArrowReaderMetadata::load(&file, options.clone()))?;
    let (footer, groups) = (found.metadata().file_metadata(), found.metadata().row_groups());
    // Some writers leave the footer's count of rows at 0, and the crate would then read none.
    let rows = groups.iter().fold(0i64, |rows, group| rows.saturating_add(group.num_rows()));
    if footer.num_rows() < rows {
        let (writer, entries) = (footer.created_by().map(String::from), footer.key_value_metadata().cloned());
        let (schema, orders) = (footer.schema_descr_ptr(), footer.column_orders().cloned());
        let mended = ParquetMetaData::new(
            FileMetaData::new(footer.version(), rows, writer, entries, schema, orders),
            groups.to_vec(),
        );
        found = decode(|| ArrowReaderMetadata::try_new(mended.into(), options))?;
    }
    let fields = retype_fields(found.schema().fields(), found.parquet_schema().root_schema(), false);
    let fields = annotate(&fields, found.metadata().file_metadata())?;
    Ok((found, fields))
}

fn stored_index(found: &ArrowReaderMetadata, path: &[String]) -> Option<usize> {
    found.parquet_schema().columns().iter().position(|descriptor| descriptor.path().parts() == path)
}

fn null_count(chunk: &ColumnChunkMetaData) -> Option<u64> {
    if chunk.column_descr().max_def_level() == 0 { Some(0) } else { chunk.statistics()?.null_count_opt() }
}

/// A file's bytes as the `parquet` crate asks for them. Its readers share one position, as those of a `File` do.
#[derive(Clone)]
struct Pages(Arc<Mutex<Box<dyn ReadSeek>>>, u64);

impl Pages {
    fn of(source: &ByteSource) -> io::Result<Self> {
        Ok(Self(Arc::new(source.stream(0)?.into()), source.len() as u64))
    }

    fn at(&self, start: u64) -> io::Result<Self> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).seek(SeekFrom::Start(start)).map(|_| self.clone())
    }
}

impl Read for Pages {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).read(buffer)
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.1
    }
}

impl ChunkReader for Pages {
    type T = BufReader<Self>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.at(start)?))
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(len as u64) > self.1 {
            return Err(ParquetError::EOF(format!("{len} bytes at offset {start} pass the end of the file")));
        }
        let mut bytes = vec![0; len];
        self.at(start)?.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}

fn size(chunk: &ColumnChunkMetaData, source: &ByteSource) -> usize {
    chunk.compressed_size().clamp(0, source.len() as i64) as usize
}

/// Whether every page of a column chunk uses its dictionary. Writers fall back to plain pages when it grows long.
fn has_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let encodings = [Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY];
    chunk.dictionary_page_offset().is_some()
        && chunk
            .page_encoding_stats_mask()
            .is_none_or(|pages| encodings.iter().any(|&encoding| pages.is_only(encoding)))
}

/// Gives the metadata a schema that has the Arrow types that are cheapest to convert from.
fn retype(found: &ArrowReaderMetadata, keeps_dictionaries: bool) -> Result<ArrowReaderMetadata, ParquetError> {
    let fields = retype_fields(found.schema().fields(), found.parquet_schema().root_schema(), keeps_dictionaries);
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(found.metadata().clone(), options)
}

fn retype_fields(fields: &Fields, group: &ParquetType, keeps_dictionaries: bool) -> Fields {
    let fields = fields.iter().zip(group.get_fields()).map(|(field, stored)| {
        let data_type = match (field.data_type(), stored.is_primitive().then(|| stored.get_physical_type())) {
            (DataType::Struct(fields), None) => DataType::Struct(retype_fields(fields, stored, keeps_dictionaries)),
            (DataType::Utf8, _) if keeps_dictionaries => {
                DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
            }
            // Nanoseconds would wrap outside the years 1677 to 2262.
            (DataType::Timestamp(..), Some(Type::INT96)) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (&DataType::Decimal128(digits @ ..=18, scale), _) if is_short(stored) => DataType::Decimal64(digits, scale),
            (data_type, _) => data_type.clone(),
        };
        Field::clone(field).with_data_type(data_type)
    });
    fields.collect()
}

/// Whether a column's values have at most 8 bytes.
fn is_short(stored: &ParquetType) -> bool {
    matches!(
        stored,
        ParquetType::PrimitiveType { physical_type: Type::INT32 | Type::INT64, .. }
            | ParquetType::PrimitiveType { physical_type: Type::FIXED_LEN_BYTE_ARRAY, type_length: ..=8, .. }
    )
}
