//! Reads Parquet. Each column of each row group is decoded by a thread of its own, a page at a time.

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
use parquet::schema::types::Type as Stored;

use super::annotations::annotate;
use super::{ArrowError, Cursor, Leaf, decode, statistics};
use crate::table::{Bounds, Part, Table, TableFile};
use crate::{Cause, Source};

/// The rows that are decoded at a time. They stay in the cache.
const BATCH: usize = 1 << 13;

pub struct Parquet<'a> {
    source: Source<'a>,
    /// The metadata, for decoding strings one by one and for keeping their dictionaries.
    plain: ArrowReaderMetadata,
    by_dictionary: ArrowReaderMetadata,
    /// Each cell's leaf, with its place among the file's columns.
    leaves: Vec<(Leaf, usize)>,
    groups: Vec<Group>,
    /// How many of them have been given as parts.
    given: usize,
}

struct Group {
    rows: Range<usize>,
    /// Of the columns in use.
    bytes: usize,
    is_skipped: bool,
}

impl<'a> Parquet<'a> {
    pub fn open(source: Source<'a>, table: &Table) -> Result<Self, Cause> {
        let (file, options) = (source.file()?, ArrowReaderOptions::new().with_skip_arrow_metadata(true));
        let found = decode(|| ArrowReaderMetadata::load(&file, options))?;
        let (plain, by_dictionary) = (decode(|| retype(&found, false))?, decode(|| retype(&found, true))?);
        let columns = found.parquet_schema().columns();
        let place = |leaf: Leaf| match columns.iter().position(|column| column.path().parts() == leaf.path) {
            Some(column) => Ok((leaf, column)),
            None => Err(ArrowError::Damaged(format!("`{}` has no values", leaf.path.join(".")))),
        };
        let fields = annotate(plain.schema().fields(), found.metadata().file_metadata())?;
        let leaves = Leaf::of_cells(table, &fields)?.into_iter().map(place);
        let leaves = leaves.collect::<Result<Vec<_>, _>>()?;

        let (mut groups, mut start) = (Vec::new(), 0i64);
        for group in found.metadata().row_groups() {
            let end = start.checked_add(group.num_rows()).filter(|&end| end >= start);
            let end = end.ok_or_else(|| ArrowError::Damaged(format!("it claims {} rows", group.num_rows())))?;
            let mut bytes = 0;
            for chunk in table.used.iter().map(|&cell| group.column(leaves[cell].1)) {
                match chunk.compression() {
                    Compression::BROTLI(_) => return Err(ArrowError::Codec("Brotli").into()),
                    Compression::LZO => return Err(ArrowError::Codec("LZO").into()),
                    _ => bytes += size(chunk, &source),
                }
            }
            source.report.expect(bytes);
            groups.push(Group { rows: start as usize..end as usize, bytes, is_skipped: false });
            start = end;
        }
        // The file ends with the length of its metadata, and four letters.
        let footer = 8 + source
            .peek(source.len() - 8..source.len() - 4)?
            .iter()
            .rfold(0, |len, &byte| len << 8 | usize::from(byte));
        source.report.expect(footer);
        source.report.advance(footer);
        Ok(Self { source, plain, by_dictionary, leaves, groups, given: 0 })
    }

    /// The rows of one column of a group. Nothing is opened or read until they are asked for.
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
                        .with_batch_size(BATCH);
                    reader.insert(decode(|| builder.build())?)
                }
            };
            let batch = decode(|| reader.next().transpose())?;
            // Progress takes all the rows to be of one size.
            let taken = batch.as_ref().map_or(0, RecordBatch::num_rows).min(rows);
            let share = if taken == rows { bytes } else { (bytes as f64 * taken as f64 / rows as f64) as usize };
            source.report.advance(share);
            (bytes, rows) = (bytes - share, rows - taken);
            Ok(batch)
        };
        iter::from_fn(move || next().transpose())
    }
}

impl<'a> TableFile<'a> for Parquet<'a> {
    fn parts(&mut self, table: &Table) -> Result<Vec<Part<'a>>, Cause> {
        let Some(Group { rows, is_skipped, .. }) = self.groups.get(self.given) else { return Ok(Vec::new()) };
        let cursor = |&cell: &usize| {
            let (leaf, column) = self.leaves[cell].clone();
            Cursor::boxed(leaf, rows.clone(), self.chunk(self.given, column))
        };
        let cells = (!is_skipped).then(|| table.used.iter().map(cursor).collect());
        self.given += 1;
        Ok(vec![Part { rows: rows.len(), cells, is_divisible: true }])
    }

    fn count(&self, _: &Table) -> Result<usize, Cause> {
        Ok(self.groups.last().map_or(0, |group| group.rows.end))
    }

    fn rows_to_come(&self) -> usize {
        self.groups[self.given..].iter().filter(|group| !group.is_skipped).map(|group| group.rows.len()).sum()
    }

    fn bound(&self, cell: usize, bounds: &mut Bounds) -> Option<()> {
        let ((leaf, column), metadata) = (&self.leaves[cell], self.plain.metadata());
        for chunk in metadata.row_groups().iter().map(|group| group.column(*column)) {
            let found = chunk.statistics();
            let has_no_nulls = chunk.column_descr().max_def_level() == 0
                || found.is_some_and(|found| found.null_count_opt() == Some(0));
            let ends =
                found.and_then(|found| statistics::bounds(found, metadata.file_metadata(), *column, leaf.logical_type));
            bounds.push(has_no_nulls, |end, piece| statistics::push(piece, ends?[end], leaf.logical_type));
        }
        Some(())
    }

    fn skip(&mut self, marks: &mut dyn Iterator<Item = bool>) {
        for (group, is_marked) in self.groups.iter_mut().zip(marks) {
            if is_marked && !std::mem::replace(&mut group.is_skipped, true) {
                self.source.report.total_bytes.fetch_sub(group.bytes as u64, Ordering::Relaxed);
            }
        }
    }
}

fn size(chunk: &ColumnChunkMetaData, source: &Source) -> usize {
    chunk.compressed_size().clamp(0, source.len() as i64) as usize
}

/// Whether a dictionary serves the whole of a chunk. Writers give one up when it grows long.
fn has_dictionary(chunk: &ColumnChunkMetaData) -> bool {
    let encodings = [Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY];
    chunk.dictionary_page_offset().is_some()
        && chunk
            .page_encoding_stats_mask()
            .is_none_or(|pages| encodings.iter().any(|&encoding| pages.is_only(encoding)))
}

/// Chooses the arrays that columns are decoded to.
fn retype(found: &ArrowReaderMetadata, keeps_dictionaries: bool) -> Result<ArrowReaderMetadata, ParquetError> {
    let fields = retype_fields(found.schema().fields(), found.parquet_schema().root_schema(), keeps_dictionaries);
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields)));
    ArrowReaderMetadata::try_new(found.metadata().clone(), options)
}

fn retype_fields(fields: &Fields, group: &Stored, keeps_dictionaries: bool) -> Fields {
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
fn is_short(stored: &Stored) -> bool {
    matches!(
        stored,
        Stored::PrimitiveType { physical_type: Type::INT32 | Type::INT64, .. }
            | Stored::PrimitiveType { physical_type: Type::FIXED_LEN_BYTE_ARRAY, type_length: ..=8, .. }
    )
}
