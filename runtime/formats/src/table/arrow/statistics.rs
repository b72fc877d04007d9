//! The bounds that Parquet keeps for a column of a row group, where they can be trusted.

use gc_plan::Scalar;
use parquet::basic::{ColumnOrder, SortOrder};
use parquet::file::metadata::FileMetaData;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::import::{push_day, push_decimal, push_time};
use super::types::LogicalType;
use crate::cell::{Kind, Piece};

/// Whether a column's writer compared its values as their type requires, and kept numbers whole.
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
pub enum Bound<'a> {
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
) -> Option<[Bound<'a>; 2]> {
    fn ends<'a, T>(
        values: &'a ValueStatistics<T>,
        bound: impl Fn(&'a T) -> Option<Bound<'a>>,
    ) -> Option<[Bound<'a>; 2]> {
        Some([bound(values.min_opt()?)?, bound(values.max_opt()?)?])
    }
    let integer = |value: i128| Some(Bound::Integer(value));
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
        (Statistics::Float(values), _) => ends(values, |&value| Some(Bound::Float(value.into()))),
        (Statistics::Double(values), _) => ends(values, |&value| Some(Bound::Float(value))),
        (Statistics::FixedLenByteArray(values), LogicalType::Decimal { .. }) => ends(values, |value| {
            let bytes = value.data();
            let sign = i128::from(*bytes.first().filter(|_| bytes.len() <= 16)? as i8 >> 7);
            integer(bytes.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte)))
        }),
        // A string that was cut short is still a bound, unless it was cut within a character.
        (Statistics::ByteArray(values), LogicalType::Text) => {
            ends(values, |value| str::from_utf8(value.data()).ok().map(Bound::Text))
        }
        // INT96 has no order, and writers disagree on that of decimals of varying length.
        _ => None,
    }?;
    // Either zero stands for both.
    let with_zero = |bound, zero| if bound == Bound::Float(0.0) { Bound::Float(zero) } else { bound };
    // A minimum above the maximum shows that the writer compared the values wrongly. NaN also fails this test.
    (min <= max).then(|| [with_zero(min, -0.0), with_zero(max, 0.0)])
}

/// Adds a bound in the piece's type, if it converts. Conversions between numbers and times keep the order.
pub fn push(piece: &mut Piece, bound: Bound, logical_type: LogicalType) -> Option<()> {
    match (bound, logical_type) {
        (Bound::Integer(value), LogicalType::Number(scalar)) => {
            let bits = value as u64 & u64::MAX >> (64 - scalar.bits());
            (scalar.extend(bits) == value as i64).then(|| piece.push_number(bits, scalar).ok())?
        }
        (Bound::Integer(value), LogicalType::Decimal { scale }) => push_decimal(piece, value, scale).ok(),
        (Bound::Integer(value), LogicalType::Date) => push_day(piece, value as i32).ok(),
        (Bound::Integer(value), LogicalType::Timestamp { unit, zone }) => {
            push_time(piece, value as i64, unit, zone).ok()
        }
        (Bound::Integer(value), LogicalType::Duration(unit)) => push_time(piece, value as i64, unit, None).ok(),
        (Bound::Float(value), LogicalType::Number(Scalar::F32)) => {
            piece.push_number((value as f32).to_bits().into(), Scalar::F32).ok()
        }
        (Bound::Float(value), LogicalType::Number(_)) => piece.push_number(value.to_bits(), Scalar::F64).ok(),
        (Bound::Text(text), _) if piece.kind == Kind::Str => piece.push_text(text).ok(),
        _ => None,
    }
}
