//! From Arrow's arrays to the declared types, a value at a time.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, TimeUnit};
use gc_plan::{Scalar, date, decimal};

use super::ValueError;
use super::types::{LogicalType, Zone, nanoseconds};
use crate::cell::{Kind, Piece};
use crate::dense::{Word, by_width};

/// The rows to take from an array.
struct Rows<'a> {
    len: usize,
    nulls: Option<&'a NullBuffer>,
    /// For a dictionary, the entry of each row.
    keys: Option<Vec<usize>>,
}

impl Rows<'_> {
    #[inline(always)]
    fn each(
        &self,
        piece: &mut Piece,
        mut push: impl FnMut(&mut Piece, usize) -> Result<(), ValueError>,
    ) -> Result<(), ValueError> {
        piece.bits.reserve(self.len);
        for row in 0..self.len {
            if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
                piece.push_null()?;
            } else {
                push(piece, self.keys.as_ref().map_or(row, |keys| keys[row]))?;
            }
        }
        Ok(())
    }
}

/// The type must be one that converts to the piece's. After an error, the piece ends before the row at fault.
pub fn push(
    piece: &mut Piece,
    array: &ArrayRef,
    logical_type: LogicalType,
    nulls: Option<&NullBuffer>,
) -> Result<(), ValueError> {
    let mut rows = Rows { len: array.len(), nulls, keys: None };
    let mut array = array;
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        array = dictionary.values();
        rows.keys = (!array.is_empty()).then(|| dictionary.normalized_keys());
    }
    match logical_type {
        LogicalType::Null => rows.each(piece, |piece, _| Ok(piece.push_null()?)),
        LogicalType::Number(Scalar::Bool) => {
            let array = array.as_boolean();
            rows.each(piece, |piece, at| Ok(piece.push_number(array.value(at).into(), Scalar::Bool)?))
        }
        LogicalType::Number(scalar) => by_width!(scalar, numbers(piece, &rows, array, scalar)),
        LogicalType::Decimal { scale } => match array.data_type() {
            DataType::Decimal32(..) => decimals::<i32>(piece, &rows, array, scale),
            DataType::Decimal64(..) => decimals::<i64>(piece, &rows, array, scale),
            DataType::Decimal128(..) => decimals::<i128>(piece, &rows, array, scale),
            _ => {
                let array = array.as_primitive::<Decimal256Type>();
                rows.each(piece, |piece, at| Ok(piece.push_text(&array.value_as_string(at))?))
            }
        },
        LogicalType::Date => {
            let days = array.as_primitive::<Date32Type>().values();
            rows.each(piece, |piece, at| push_day(piece, days[at]))
        }
        LogicalType::Timestamp { unit, zone } => {
            let data = array.to_data();
            rows.each(piece, |piece, at| push_time(piece, data.buffer(0)[at], unit, zone))
        }
        LogicalType::Duration(unit) => {
            let data = array.to_data();
            rows.each(piece, |piece, at| push_time(piece, data.buffer(0)[at], unit, None))
        }
        LogicalType::Uuid => {
            let array = array.as_fixed_size_binary();
            rows.each(piece, |piece, at| Ok(piece.push_text(&uuid_text(array.value(at)))?))
        }
        LogicalType::Text => {
            let bytes = |bytes| str::from_utf8(bytes).map_err(|_| ValueError::Encoding);
            let len = array.len();
            match array.data_type() {
                DataType::Utf8 => text(piece, &rows, len, array.as_string::<i32>(), |array, at| Ok(array.value(at))),
                DataType::LargeUtf8 => {
                    text(piece, &rows, len, array.as_string::<i64>(), |array, at| Ok(array.value(at)))
                }
                DataType::Utf8View => text(piece, &rows, len, array.as_string_view(), |array, at| Ok(array.value(at))),
                DataType::Binary => {
                    text(piece, &rows, len, array.as_binary::<i32>(), |array, at| bytes(array.value(at)))
                }
                DataType::LargeBinary => {
                    text(piece, &rows, len, array.as_binary::<i64>(), |array, at| bytes(array.value(at)))
                }
                DataType::BinaryView => {
                    text(piece, &rows, len, array.as_binary_view(), |array, at| bytes(array.value(at)))
                }
                _ => text(piece, &rows, len, array.as_fixed_size_binary(), |array, at| bytes(array.value(at))),
            }
        }
    }
}

fn numbers<T: Word + ArrowNativeType>(
    piece: &mut Piece,
    rows: &Rows,
    array: &ArrayRef,
    from: Scalar,
) -> Result<(), ValueError> {
    let data = array.to_data();
    let values = data.buffer::<T>(0);
    rows.each(piece, |piece, at| Ok(piece.push_number(values[at].into(), from)?))
}

fn decimals<T: ArrowNativeType + Into<i128>>(
    piece: &mut Piece,
    rows: &Rows,
    array: &ArrayRef,
    from: i8,
) -> Result<(), ValueError> {
    let data = array.to_data();
    let values = data.buffer::<T>(0);
    // The unscaled values that need no change.
    let largest = match piece.kind {
        Kind::Decimal { digits, scale } if i16::from(scale) == i16::from(from) => decimal::largest(digits),
        _ => -1,
    };
    rows.each(piece, |piece, at| match values[at].into() {
        unscaled if (-largest..=largest).contains(&unscaled) => {
            piece.push_unscaled(unscaled);
            Ok(())
        }
        unscaled => push_decimal(piece, unscaled, from),
    })
}

pub fn push_decimal(piece: &mut Piece, unscaled: i128, scale: i8) -> Result<(), ValueError> {
    Ok(piece.push_text(&match u8::try_from(scale) {
        Ok(scale) => decimal::text(unscaled, scale),
        Err(_) => format!("{unscaled}e{}", scale.unsigned_abs()),
    })?)
}

#[inline]
pub fn push_day(piece: &mut Piece, day: i32) -> Result<(), ValueError> {
    piece.bits.push(if date::RANGE.contains(&day) { day as u64 } else { return Err(ValueError::Day(day)) });
    Ok(())
}

/// Adds a timestamp or a duration as microseconds, or a timestamp as the date that it starts in its zone.
pub fn push_time(piece: &mut Piece, count: i64, unit: TimeUnit, zone: Option<Zone>) -> Result<(), ValueError> {
    let nanoseconds = nanoseconds(count, unit);
    if piece.kind == Kind::Date {
        let day = zone.and_then(|zone| zone.day_starting_at(nanoseconds));
        return push_day(piece, day.ok_or(ValueError::NotMidnight(nanoseconds))?);
    }
    let microseconds = i64::try_from(nanoseconds / 1000).ok().filter(|_| nanoseconds % 1000 == 0);
    Ok(piece.push_number(microseconds.ok_or(ValueError::Microseconds(nanoseconds))? as u64, Scalar::I64)?)
}

fn uuid_text(bytes: &[u8]) -> String {
    let hex = format!("{:032x}", bytes.iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte)));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// Each entry of a dictionary is read once, when a row first has it, unless there are far more entries than rows.
fn text<'a, A>(
    piece: &mut Piece,
    rows: &Rows,
    len: usize,
    array: &'a A,
    string: impl Fn(&'a A, usize) -> Result<&'a str, ValueError>,
) -> Result<(), ValueError> {
    let mut known = vec![None; if rows.keys.is_some() && len / 16 <= rows.len { len } else { 0 }];
    rows.each(piece, |piece, at| {
        match known.get_mut(at) {
            Some(&mut Some(bits)) => piece.bits.push(bits),
            slot => {
                piece.push_text(string(array, at)?)?;
                slot.into_iter().for_each(|slot| *slot = piece.bits.last().copied());
            }
        }
        Ok(())
    })
}
