//! Converts Arrow's arrays to the declared types a value at a time.
//!
//! This handles every supported pair of types, and names the value that does not fit. `direct` is the fast path beside
//! it.

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, TimeUnit};
use gc_plan::{Scalar, date, decimal, timestamp};

use super::ValueError;
use super::types::{LogicalType, Zone, nanoseconds};
use crate::cell::{CellBuffer, CellError, CellType};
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
            rows.each(buffer, |buffer, at| push_time(buffer, nanoseconds(data.buffer(0)[at], unit), zone))
        }
        LogicalType::Duration(unit) => {
            let data = array.to_data();
            let is_short = matches!(array.data_type(), DataType::Time32(_));
            let count = |at: usize| if is_short { data.buffer::<i32>(0)[at].into() } else { data.buffer::<i64>(0)[at] };
            rows.each(buffer, |buffer, at| push_duration(buffer, nanoseconds(count(at), unit)))
        }
        LogicalType::Interval => rows.each(buffer, |buffer, at| {
            if let Some(array) = array.as_primitive_opt::<IntervalMonthDayNanoType>() {
                let IntervalMonthDayNano { months, days, nanoseconds } = array.value(at);
                return push_interval(buffer, months, days, nanoseconds.into());
            }
            let IntervalDayTime { days, milliseconds } = array.as_primitive::<IntervalDayTimeType>().value(at);
            push_interval(buffer, 0, days, nanoseconds(milliseconds.into(), TimeUnit::Millisecond))
        }),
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

/// Adds a date, or its midnight as a timestamp.
#[inline]
pub fn push_day(buffer: &mut CellBuffer, day: i32) -> Result<(), ValueError> {
    match buffer.cell_type {
        _ if !date::RANGE.contains(&day) => return Err(ValueError::Day(day)),
        CellType::Timestamp => buffer.bits.push(timestamp::midnight(day) as u64),
        _ => buffer.bits.push(day as u64),
    }
    Ok(())
}

/// Adds a timestamp as the microsecond that it falls in, or as the date that it starts in its zone.
pub fn push_time(buffer: &mut CellBuffer, nanoseconds: i128, zone: Option<Zone>) -> Result<(), ValueError> {
    let microseconds = nanoseconds.div_euclid(1000);
    match (buffer.cell_type, i64::try_from(microseconds)) {
        (CellType::Date, _) => {
            let day = zone.and_then(|zone| zone.day_starting_at(nanoseconds));
            push_day(buffer, day.ok_or(ValueError::NotMidnight(nanoseconds))?)
        }
        (CellType::Timestamp, Ok(time)) if !timestamp::RANGE.contains(&time) => Err(ValueError::Year(nanoseconds)),
        _ => push_duration(buffer, 1000 * microseconds),
    }
}

/// Adds a duration's whole microseconds.
pub fn push_duration(buffer: &mut CellBuffer, nanoseconds: i128) -> Result<(), ValueError> {
    buffer.bits.push(i64::try_from(nanoseconds / 1000).map_err(|_| ValueError::Microseconds(nanoseconds))? as u64);
    Ok(())
}

/// Adds an interval as a duration, in which every day has 24 hours.
fn push_interval(buffer: &mut CellBuffer, months: i32, days: i32, time: i128) -> Result<(), ValueError> {
    if months != 0 {
        return Err(CellError::Months.into());
    }
    push_duration(buffer, i128::from(days) * nanoseconds(timestamp::DAY, TimeUnit::Microsecond) + time)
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
