//! Parquet. Each column of each row group is read, and encoded, by a thread of its own.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use gc_plan::{Element, Value};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::arrow::arrow_writer::{ArrowWriterOptions, compute_leaves};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::{Compression, Encoding, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::ColumnPath;
use rayon::prelude::*;

use super::export::Export;
use super::{ArrowError, Leaf, by_columns, decode, load};
use crate::table::Table;
use crate::{Cause, Report};

/// The rows that are decoded at a time. They stay in the cache.
const BATCH: usize = 1 << 13;
/// The most bytes of a dictionary that is written.
const LONGEST_DICTIONARY: usize = 256 << 10;

pub fn read(table: &mut Table, path: &Path, report: &Report) -> Result<(), Cause> {
    let file = File::open(path)?;
    let found = decode(|| ArrowReaderMetadata::load(&file, ArrowReaderOptions::new().with_skip_arrow_metadata(true)))?;
    let (plain, by_dictionary) = (decode(|| retype(&found, false))?, decode(|| retype(&found, true))?);
    let leaves = Leaf::in_use(table, plain.schema().fields())?;
    let (schema, groups) = (found.parquet_schema(), found.metadata().row_groups());
    let column = |leaf: &Leaf| {
        let column = schema.columns().iter().position(|column| column.path().parts() == leaf.path);
        column.ok_or_else(|| ArrowError::Damaged(format!("`{}` has no values", leaf.path.join("."))))
    };
    let columns = leaves.iter().map(column).collect::<Result<Vec<_>, _>>()?;
    let count = |rows| usize::try_from(rows).map_err(|_| ArrowError::Damaged(format!("it claims {rows} rows")));
    let chunks = groups.iter().flat_map(|group| columns.iter().filter_map(|&column| group.columns().get(column)));
    for chunk in chunks {
        match chunk.compression() {
            Compression::BROTLI(_) => return Err(ArrowError::Codec("Brotli").into()),
            Compression::LZO => return Err(ArrowError::Codec("LZO").into()),
            _ => report.total_bytes.fetch_add(chunk.compressed_size() as u64, Ordering::Relaxed),
        };
    }

    load(table, 0..groups.len(), count(found.metadata().file_metadata().num_rows())?, |table, group| {
        by_columns(table, count(groups[group].num_rows())?, |index, piece| {
            let mut reader = decode(|| {
                let chunk = groups[group].column(columns[index]);
                report.read_bytes.fetch_add(chunk.compressed_size() as u64, Ordering::Relaxed);
                let metadata = if has_dictionary(chunk) { &by_dictionary } else { &plain };
                ParquetRecordBatchReaderBuilder::new_with_metadata(File::open(path)?, metadata.clone())
                    .with_row_groups(vec![group])
                    .with_projection(ProjectionMask::leaves(schema, [columns[index]]))
                    .with_batch_size(BATCH)
                    .build()
            })?;
            while let Some(batch) = decode(|| reader.next().transpose())? {
                leaves[index].import(&batch, piece)?;
            }
            Ok(())
        })
    })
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
    let stored = found.parquet_schema().root_schema().get_fields();
    let fields = found.schema().fields().iter().zip(stored).map(|(field, stored)| {
        let data_type = match (field.data_type(), stored.is_primitive().then(|| stored.get_physical_type())) {
            (DataType::Utf8, _) if keeps_dictionaries => {
                DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into())
            }
            // Nanoseconds would wrap outside the years 1677 to 2262.
            (DataType::Timestamp(..), Some(Type::INT96)) => DataType::Timestamp(TimeUnit::Microsecond, None),
            (data_type, _) => data_type.clone(),
        };
        Field::clone(field).with_data_type(data_type)
    });
    let options = ArrowReaderOptions::new().with_schema(Arc::new(Schema::new(fields.collect::<Vec<_>>())));
    ArrowReaderMetadata::try_new(found.metadata().clone(), options)
}

pub fn write(out: &mut (impl Write + Send), element: &Element, value: &Value) -> Result<(), ArrowError> {
    encode(out, &Export::new(element, value)).map_err(|cause| ArrowError::Encode(cause.to_string()))
}

fn encode(out: &mut (impl Write + Send), export: &Export) -> Result<(), ParquetError> {
    let options = ArrowWriterOptions::new().with_properties(properties(&export.schema)).with_skip_arrow_metadata(true);
    let (mut file, factory) =
        ArrowWriter::try_new_with_options(out, export.schema.clone(), options)?.into_serialized_writer()?;
    for wave in export.batches().chunks(rayon::current_num_threads()) {
        let first = file.flushed_row_groups().len();
        let groups = wave.par_iter().enumerate().map(|(index, rows)| {
            let (batch, mut leaves) = (export.batch(rows.clone())?, Vec::new());
            for (field, array) in export.schema.fields().iter().zip(batch.columns()) {
                leaves.extend(compute_leaves(field, array)?);
            }
            let columns = factory.create_column_writers(first + index)?.into_par_iter().zip(leaves);
            columns.map(|(mut writer, leaf)| writer.write(&leaf).and_then(|()| writer.close())).collect()
        });
        for chunks in groups.collect::<Result<Vec<Vec<_>>, ParquetError>>()? {
            let mut group = file.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
    }
    file.close().map(drop)
}

/// Whole numbers are stored as deltas, and the rest by a dictionary while that stays short.
fn properties(schema: &Schema) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(Default::default()))
        .set_dictionary_page_size_limit(LONGEST_DICTIONARY);
    for Leaf { path, data_type } in Leaf::all(schema.fields(), &[]) {
        let path = ColumnPath::new(path);
        if data_type.is_integer() || matches!(data_type, DataType::Date32 | DataType::Decimal128(..=18, _)) {
            properties = properties.set_column_dictionary_enabled(path.clone(), false);
            properties = properties.set_column_encoding(path, Encoding::DELTA_BINARY_PACKED);
        } else if matches!(data_type, DataType::Utf8 | DataType::LargeUtf8) {
            properties = properties.set_column_encoding(path, Encoding::DELTA_LENGTH_BYTE_ARRAY);
        }
    }
    properties.build()
}
