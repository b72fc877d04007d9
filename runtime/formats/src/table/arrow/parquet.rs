//! Reads Parquet. Each row group is a morsel, and each of its columns is a task that decodes a page at a time.

use std::iter;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, Encoding, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::Type as ParquetType;

use super::annotations::annotate;
use super::{ArrowColumn, ArrowError, ColumnCursor, decode, statistics};
use crate::table::{CellBounds, Morsel, TableBuilder, TableFile};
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
    groups: Vec<RowGroup>,
    /// How many row groups have been given as morsels.
    given: usize,
}

#[derive(Clone)]
struct StoredColumn {
    column: ArrowColumn,
    /// Its position among the columns of a row group.
    index: usize,
}

struct RowGroup {
    rows: Range<usize>,
    /// The compressed size of the columns in use.
    bytes: usize,
    is_skipped: bool,
}

impl<'a> ParquetFile<'a> {
    pub fn open(source: ByteSource<'a>, table: &TableBuilder) -> Result<Self, Cause> {
        let (file, options) = (source.file()?, ArrowReaderOptions::new().with_skip_arrow_metadata(true));
        let found = decode(|| ArrowReaderMetadata::load(&file, options))?;
        let (plain, by_dictionary) = (decode(|| retype(&found, false))?, decode(|| retype(&found, true))?);
        let descriptors = found.parquet_schema().columns();
        let locate = |column: ArrowColumn| match descriptors
            .iter()
            .position(|descriptor| descriptor.path().parts() == column.path)
        {
            Some(index) => Ok(StoredColumn { column, index }),
            None => Err(ArrowError::Damaged(format!("`{}` has no values", column.path.join(".")))),
        };
        let fields = annotate(plain.schema().fields(), found.metadata().file_metadata())?;
        let columns = ArrowColumn::of_cells(table, &fields)?.into_iter().map(locate);
        let columns = columns.collect::<Result<Vec<_>, _>>()?;

        let (mut groups, mut start) = (Vec::new(), 0i64);
        for group in found.metadata().row_groups() {
            let end = start.checked_add(group.num_rows()).filter(|&end| end >= start);
            let end = end.ok_or_else(|| ArrowError::Damaged(format!("it claims {} rows", group.num_rows())))?;
            let mut bytes = 0;
            for chunk in table.used.iter().map(|&cell| group.column(columns[cell].index)) {
                match chunk.compression() {
                    Compression::BROTLI(_) => return Err(ArrowError::Codec("Brotli").into()),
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
        Ok(Self { source, plain, by_dictionary, columns, groups, given: 0 })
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
                    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(source.file()?, metadata.clone())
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
    fn morsels(&mut self, table: &TableBuilder) -> Result<Vec<Morsel<'a>>, Cause> {
        let Some(RowGroup { rows, is_skipped, .. }) = self.groups.get(self.given) else { return Ok(Vec::new()) };
        let cursor = |&cell: &usize| {
            let StoredColumn { column, index } = self.columns[cell].clone();
            ColumnCursor::boxed(column, rows.clone(), self.chunk(self.given, index))
        };
        let cells = (!is_skipped).then(|| table.used.iter().map(cursor).collect());
        self.given += 1;
        Ok(vec![Morsel { rows: rows.len(), cells, is_divisible: true }])
    }

    fn count(&self, _: &TableBuilder) -> Result<usize, Cause> {
        Ok(self.groups.last().map_or(0, |group| group.rows.end))
    }

    fn rows_to_come(&self) -> usize {
        self.groups[self.given..].iter().filter(|group| !group.is_skipped).map(|group| group.rows.len()).sum()
    }

    fn bound(&self, cell: usize, bounds: &mut CellBounds) -> Option<()> {
        let (StoredColumn { column, index }, metadata) = (&self.columns[cell], self.plain.metadata());
        for chunk in metadata.row_groups().iter().map(|group| group.column(*index)) {
            let found = chunk.statistics();
            let has_no_nulls = chunk.column_descr().max_def_level() == 0
                || found.is_some_and(|found| found.null_count_opt() == Some(0));
            let ends = found
                .and_then(|found| statistics::bounds(found, metadata.file_metadata(), *index, column.logical_type));
            bounds.push(has_no_nulls, |end, buffer| statistics::push(buffer, ends?[end], column.logical_type));
        }
        Some(())
    }

    fn skip(&mut self, is_pruned: &mut dyn Iterator<Item = bool>) {
        for (group, is_pruned) in self.groups.iter_mut().zip(is_pruned) {
            if is_pruned && !std::mem::replace(&mut group.is_skipped, true) {
                self.source.report.total_bytes.fetch_sub(group.bytes as u64, Ordering::Relaxed);
            }
        }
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
