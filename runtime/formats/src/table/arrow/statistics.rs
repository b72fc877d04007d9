//! Reads the minimum and maximum that Parquet stores for each column chunk.
//!
//! Wrong bounds would prune rows that match, so those that a known fault of some writer could affect are treated as
//! unknown.

use gc_plan::Scalar;
use parquet::basic::{ColumnOrder, SortOrder};
use parquet::file::metadata::FileMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::import::{push_day, push_decimal, push_duration, push_time};
use super::types::{LogicalType, nanoseconds};
use crate::cell::{CellBuffer, CellType};

/// Whether a column's writer compared its values in the order of their type, and did not truncate numbers.
fn is_trusted(statistics: &Statistics, file: &FileMetaData, column: usize) -> bool {
    let schema = file.schema_descr().column(column);
    let is_bytes = matches!(statistics, Statistics::ByteArray(_) | Statistics::FixedLenByteArray(_));
    let is_signed = schema.sort_order() == SortOrder::SIGNED;
    let is_cut = |bytes: Option<&[u8]>| bytes.is_some_and(|bytes| bytes.len() != schema.type_length() as usize);
    match file.column_orders().and_then(|orders| orders.get(column)) {
        Some(ColumnOrder::UNKNOWN | ColumnOrder::TYPE_DEFINED_ORDER(SortOrder::UNDEFINED)) => false,
        _ if is_bytes && is_signed && (is_cut(statistics.min_bytes_opt()) || is_cut(statistics.max_bytes_opt())) => {
            false
        }
        // Arrow's C++ went by this name until version 4, which mended its order of decimals.
        _ if is_bytes && is_signed && file.created_by().is_some_and(|name| name.starts_with("parquet-cpp version")) => {
            false
        }
        Some(_) if !statistics.is_min_max_deprecated() => true,
        // Before there were column orders, all numbers and all bytes were compared as signed.
        _ => !is_bytes && (schema.sort_order() != SortOrder::UNSIGNED || matches!(statistics, Statistics::Boolean(_))),
    }
}

/// A least or greatest value, as the file stores it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum StoredBound<'a> {
    Integer(i128),
    Float(f64),
    Text(&'a str),
}

/// The least and the greatest value of a column chunk, if its statistics are fit to skip rows by.
pub fn bounds<'a>(
    statistics: &'a Statistics,
    file: &FileMetaData,
    column: usize,
    logical_type: LogicalType,
) -> Option<[StoredBound<'a>; 2]> {
    fn ends<'a, T>(
        values: &'a ValueStatistics<T>,
        bound: impl Fn(&'a T) -> Option<StoredBound<'a>>,
    ) -> Option<[StoredBound<'a>; 2]> {
        Some([bound(values.min_opt()?)?, bound(values.max_opt()?)?])
    }
    let integer = |value: i128| Some(StoredBound::Integer(value));
    let [min, max] = match (statistics, logical_type) {
        _ if !is_trusted(statistics, file, column) => None,
        (Statistics::Boolean(values), _) => ends(values, |&value| integer(value.into())),
        (Statistics::Int32(values), LogicalType::Number(Scalar::U32)) => {
            ends(values, |&value| integer((value as u32).into()))
        }
        (Statistics::Int64(values), LogicalType::Number(Scalar::U64)) => {
            ends(values, |&value| integer((value as u64).into()))
        }
        (Statistics::Int32(values), _) => ends(values, |&value| integer(value.into())),
        (Statistics::Int64(values), _) => ends(values, |&value| integer(value.into())),
        (Statistics::Float(values), _) => ends(values, |&value| Some(StoredBound::Float(value.into()))),
        (Statistics::Double(values), _) => ends(values, |&value| Some(StoredBound::Float(value))),
        (Statistics::FixedLenByteArray(values), LogicalType::Decimal { .. }) => ends(values, |value| {
            let bytes = value.data();
            let sign = i128::from(*bytes.first().filter(|_| bytes.len() <= 16)? as i8 >> 7);
            integer(bytes.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte)))
        }),
        // A string that was cut short is still a bound, unless it was cut within a character.
        (Statistics::ByteArray(values), LogicalType::Text) => {
            ends(values, |value| str::from_utf8(value.data()).ok().map(StoredBound::Text))
        }
        // INT96 has no order, and writers disagree on that of decimals of varying length.
        _ => None,
    }?;
    // -0.0 and 0.0 compare as equal, so a bound of either must cover both.
    let with_zero = |bound, zero| if bound == StoredBound::Float(0.0) { StoredBound::Float(zero) } else { bound };
    // A minimum above the maximum shows that the writer compared the values wrongly. NaN also fails this test.
    (min <= max).then(|| [with_zero(min, -0.0), with_zero(max, 0.0)])
}

/// Converts a bound to the buffer's type and adds it, if it fits. These conversions keep the order of values.
pub fn push(buffer: &mut CellBuffer, bound: StoredBound, logical_type: LogicalType) -> Option<()> {
    match (bound, logical_type) {
        (StoredBound::Integer(value), LogicalType::Number(scalar)) => {
            let bits = value as u64 & u64::MAX >> (64 - scalar.bits());
            (scalar.extend(bits) == value as i64).then(|| buffer.push_number(bits, scalar).ok())?
        }
        (StoredBound::Integer(value), LogicalType::Decimal { scale }) => push_decimal(buffer, value, scale).ok(),
        (StoredBound::Integer(value), LogicalType::Date) => push_day(buffer, value as i32).ok(),
        (StoredBound::Integer(value), LogicalType::Timestamp { unit, zone }) => {
            push_time(buffer, nanoseconds(value as i64, unit), zone).ok()
        }
        (StoredBound::Integer(value), LogicalType::Duration(unit)) => {
            push_duration(buffer, nanoseconds(value as i64, unit)).ok()
        }
        (StoredBound::Float(value), LogicalType::Number(Scalar::F32)) => {
            buffer.push_number((value as f32).to_bits().into(), Scalar::F32).ok()
        }
        (StoredBound::Float(value), LogicalType::Number(_)) => buffer.push_number(value.to_bits(), Scalar::F64).ok(),
        (StoredBound::Text(text), _) if buffer.cell_type == CellType::Str => buffer.push_text(text).ok(),
        _ => None,
    }
}
