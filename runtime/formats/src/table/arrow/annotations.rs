//! Restores the Arrow types that Parquet's own schema cannot state, such as a duration's unit or a timestamp's zone.
//!
//! Writers that build on Arrow store its schema in the file's metadata. The `parquet` crate can apply that, but it drops
//! the zone when the unit was changed in writing, and fails on a type that it does not know in any column.

use std::collections::HashMap;

use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Field, Fields, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::ARROW_SCHEMA_META_KEY;
use parquet::basic::LogicalType;
use parquet::file::metadata::FileMetaData;
use parquet::schema::types::Type as ParquetType;

use super::ArrowError;
use super::types::UUID;

/// `fields` are those that Parquet's schema alone gives. A changed field is still decoded as it was.
pub fn annotate(fields: &Fields, file: &FileMetaData) -> Result<Fields, ArrowError> {
    let entry = file.key_value_metadata().into_iter().flatten().find(|entry| entry.key == ARROW_SCHEMA_META_KEY);
    let Some(encoded) = entry.and_then(|entry| entry.value.as_ref()) else {
        return Ok(annotate_group(fields, file.schema(), &[]));
    };
    let damaged = || ArrowError::Damaged(format!("its `{ARROW_SCHEMA_META_KEY}` cannot be decoded"));
    let bytes = BASE64_STANDARD.decode(encoded).map_err(|_| damaged())?;
    // The message follows its length, and since Arrow 0.15 a marker before that.
    let message = [8, 4, 0].into_iter().find_map(|start| arrow_ipc::root_as_message(bytes.get(start..)?).ok());
    let schema = message.and_then(|message| message.header_as_schema()).ok_or_else(damaged)?;
    Ok(annotate_group(fields, file.schema(), &Vec::from_iter(schema.fields().into_iter().flatten())))
}

fn annotate_group(fields: &Fields, group: &ParquetType, originals: &[arrow_ipc::Field]) -> Fields {
    let originals: HashMap<_, _> = originals.iter().map(|original| (original.name(), *original)).collect();
    let fields = fields.iter().zip(group.get_fields()).map(|(field, stored)| {
        let (original, field) = (originals.get(&Some(field.name().as_str())).copied(), Field::clone(field));
        match field.data_type().clone() {
            DataType::Struct(fields) => {
                let originals = Vec::from_iter(original.and_then(|original| original.children()).into_iter().flatten());
                field.with_data_type(DataType::Struct(annotate_group(&fields, stored, &originals)))
            }
            _ if stored.get_basic_info().logical_type_ref() == Some(&LogicalType::Uuid)
                || original.is_some_and(is_uuid) =>
            {
                field.with_metadata(HashMap::from([(EXTENSION_TYPE_NAME_KEY.to_owned(), UUID.to_owned())]))
            }
            stored => {
                field.with_data_type(original.and_then(|original| time_type(&stored, original)).unwrap_or(stored))
            }
        }
    });
    fields.collect()
}

fn is_uuid(original: arrow_ipc::Field) -> bool {
    let mut entries = original.custom_metadata().into_iter().flatten();
    entries.any(|entry| (entry.key(), entry.value()) == (Some(EXTENSION_TYPE_NAME_KEY), Some(UUID)))
}

/// The type of a column that held times before it was stored. A unit that Parquet states overrides the original one.
fn time_type(stored: &DataType, original: arrow_ipc::Field) -> Option<DataType> {
    let unit = |unit| match unit {
        arrow_ipc::TimeUnit::SECOND => TimeUnit::Second,
        arrow_ipc::TimeUnit::MILLISECOND => TimeUnit::Millisecond,
        arrow_ipc::TimeUnit::MICROSECOND => TimeUnit::Microsecond,
        _ => TimeUnit::Nanosecond,
    };
    let timestamp = original.type_as_timestamp();
    let zone = timestamp.and_then(|timestamp| timestamp.timezone()).map(Into::into);
    Some(match stored {
        DataType::Timestamp(unit, _) => DataType::Timestamp(*unit, Some(zone?)),
        DataType::Int64 if let Some(timestamp) = timestamp => DataType::Timestamp(unit(timestamp.unit()), zone),
        DataType::Int64 if original.type_as_date().is_some() => DataType::Date64,
        DataType::Int64 if let Some(time) = original.type_as_time() => DataType::Time64(unit(time.unit())),
        DataType::Int64 => DataType::Duration(unit(original.type_as_duration()?.unit())),
        DataType::Int32 => DataType::Time32(unit(original.type_as_time()?.unit())),
        _ => return None,
    })
}
