//! Converts Arrow's arrays to the declared types a value at a time.
//!
//! This handles every supported pair of types, and names the value that does not fit. `direct` is the fast path beside
//! it.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, TimeUnit};
use gc_plan::{Scalar, date, decimal};

use super::ValueError;
use super::types::{LogicalType, Zone, nanoseconds};
use crate::cell::{CellBuffer, CellType};
use crate::dense::{Word, by_width};

/// The rows to take from an array.
struct ArrayRows<'a> {
    len: usize,
    nulls: Option<&'a NullBuffer>,
    /// For a dictionary, the entry of each row.
    keys: Option<Vec<usize>>,
}

impl ArrayRows<'_> {
    #[inline(always)]
    fn each(
        &self,
        buffer: &mut CellBuffer,
        mut push: impl FnMut(&mut CellBuffer, usize) -> Result<(), ValueError>,
    ) -> Result<(), ValueError> {
        buffer.bits.reserve(self.len);
        for row in 0..self.len {
            if self.nulls.is_some_and(|nulls| nulls.is_null(row)) {
                buffer.push_null()?;
            } else {
                push(buffer, self.keys.as_ref().map_or(row, |keys| keys[row]))?;
            }
        }
        Ok(())
    }
}

/// Appends an array whose type converts to the buffer's. After an error, the buffer holds the rows before the one at
/// fault.
pub fn push(
    buffer: &mut CellBuffer,
    array: &ArrayRef,
    logical_type: LogicalType,
    nulls: Option<&NullBuffer>,
) -> Result<(), ValueError> {
    let mut rows = ArrayRows { len: array.len(), nulls, keys: None };
    let mut array = array;
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        array = dictionary.values();
        rows.keys = (!array.is_empty()).then(|| dictionary.normalized_keys());
    }
    match logical_type {
        LogicalType::Null => rows.each(buffer, |buffer, _| Ok(buffer.push_null()?)),
        LogicalType::Number(Scalar::Bool) => {
            let array = array.as_boolean();
            rows.each(buffer, |buffer, at| Ok(buffer.push_number(array.value(at).into(), Scalar::Bool)?))
        }
        LogicalType::Number(scalar) => by_width!(scalar, numbers(buffer, &rows, array, scalar)),
        LogicalType::Decimal { scale } => match array.data_type() {
            DataType::Decimal32(..) => decimals::<i32>(buffer, &rows, array, scale),
            DataType::Decimal64(..) => decimals::<i64>(buffer, &rows, array, scale),
            DataType::Decimal128(..) => decimals::<i128>(buffer, &rows, array, scale),
            _ => {
                let array = array.as_primitive::<Decimal256Type>();
                rows.each(buffer, |buffer, at| Ok(buffer.push_text(&array.value_as_string(at))?))
            }
        },
        LogicalType::Date => {
            let days = array.as_primitive::<Date32Type>().values();
            rows.each(buffer, |buffer, at| push_day(buffer, days[at]))
        }
        LogicalType::Timestamp { unit, zone } => {
            let data = array.to_data();
            rows.each(buffer, |buffer, at| push_time(buffer, data.buffer(0)[at], unit, zone))
        }
        LogicalType::Duration(unit) => {
            let data = array.to_data();
            rows.each(buffer, |buffer, at| push_time(buffer, data.buffer(0)[at], unit, None))
        }
        LogicalType::Uuid => {
            let array = array.as_fixed_size_binary();
            rows.each(buffer, |buffer, at| Ok(buffer.push_text(&uuid_text(array.value(at)))?))
        }
        LogicalType::Text => {
            let bytes = |bytes| str::from_utf8(bytes).map_err(|_| ValueError::Encoding);
            let len = array.len();
            match array.data_type() {
                DataType::Utf8 => text(buffer, &rows, len, array.as_string::<i32>(), |array, at| Ok(array.value(at))),
                DataType::LargeUtf8 => {
                    text(buffer, &rows, len, array.as_string::<i64>(), |array, at| Ok(array.value(at)))
                }
                DataType::Utf8View => text(buffer, &rows, len, array.as_string_view(), |array, at| Ok(array.value(at))),
                DataType::Binary => {
                    text(buffer, &rows, len, array.as_binary::<i32>(), |array, at| bytes(array.value(at)))
                }
                DataType::LargeBinary => {
                    text(buffer, &rows, len, array.as_binary::<i64>(), |array, at| bytes(array.value(at)))
                }
                DataType::BinaryView => {
                    text(buffer, &rows, len, array.as_binary_view(), |array, at| bytes(array.value(at)))
                }
                _ => text(buffer, &rows, len, array.as_fixed_size_binary(), |array, at| bytes(array.value(at))),
            }
        }
    }
}

fn numbers<T: Word + ArrowNativeType>(
    buffer: &mut CellBuffer,
    rows: &ArrayRows,
    array: &ArrayRef,
    from: Scalar,
) -> Result<(), ValueError> {
    let data = array.to_data();
    let values = data.buffer::<T>(0);
    rows.each(buffer, |buffer, at| Ok(buffer.push_number(values[at].into(), from)?))
}

fn decimals<T: ArrowNativeType + Into<i128>>(
    buffer: &mut CellBuffer,
    rows: &ArrayRows,
    array: &ArrayRef,
    from: i8,
) -> Result<(), ValueError> {
    let data = array.to_data();
    let values = data.buffer::<T>(0);
    // Unscaled values up to this magnitude need no conversion. With another scale, there are none.
    let largest = match buffer.cell_type {
        CellType::Decimal { digits, scale } if i16::from(scale) == i16::from(from) => decimal::largest(digits),
        _ => -1,
    };
    rows.each(buffer, |buffer, at| match values[at].into() {
        unscaled if (-largest..=largest).contains(&unscaled) => {
            buffer.push_unscaled(unscaled);
            Ok(())
        }
        unscaled => push_decimal(buffer, unscaled, from),
    })
}

pub fn push_decimal(buffer: &mut CellBuffer, unscaled: i128, scale: i8) -> Result<(), ValueError> {
    Ok(buffer.push_text(&match u8::try_from(scale) {
        Ok(scale) => decimal::text(unscaled, scale),
        Err(_) => format!("{unscaled}e{}", scale.unsigned_abs()),
    })?)
}

#[inline]
pub fn push_day(buffer: &mut CellBuffer, day: i32) -> Result<(), ValueError> {
    buffer.bits.push(if date::RANGE.contains(&day) { day as u64 } else { return Err(ValueError::Day(day)) });
    Ok(())
}

/// Adds a timestamp or a duration as microseconds, or a timestamp as the date that it starts in its zone.
pub fn push_time(buffer: &mut CellBuffer, count: i64, unit: TimeUnit, zone: Option<Zone>) -> Result<(), ValueError> {
    let nanoseconds = nanoseconds(count, unit);
    if buffer.cell_type == CellType::Date {
        let day = zone.and_then(|zone| zone.day_starting_at(nanoseconds));
        return push_day(buffer, day.ok_or(ValueError::NotMidnight(nanoseconds))?);
    }
    let microseconds = i64::try_from(nanoseconds / 1000).ok().filter(|_| nanoseconds % 1000 == 0);
    Ok(buffer.push_number(microseconds.ok_or(ValueError::Microseconds(nanoseconds))? as u64, Scalar::I64)?)
}

fn uuid_text(bytes: &[u8]) -> String {
    let hex = format!("{:032x}", bytes.iter().fold(0, |bits, &byte| bits << 8 | u128::from(byte)));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

/// Appends strings. A dictionary's entry is converted only once and then cached, unless there are far more entries than
/// rows.
fn text<'a, A>(
    buffer: &mut CellBuffer,
    rows: &ArrayRows,
    len: usize,
    array: &'a A,
    string: impl Fn(&'a A, usize) -> Result<&'a str, ValueError>,
) -> Result<(), ValueError> {
    let mut known = vec![None; if rows.keys.is_some() && len / 16 <= rows.len { len } else { 0 }];
    rows.each(buffer, |buffer, at| {
        match known.get_mut(at) {
            Some(&mut Some(bits)) => buffer.bits.push(bits),
            slice => {
                buffer.push_text(string(array, at)?)?;
                slice.into_iter().for_each(|slice| *slice = buffer.bits.last().copied());
            }
        }
        Ok(())
    })
}
