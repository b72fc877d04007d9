//! The common conversions from Arrow's arrays, straight into the final columns.

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, TimeUnit};
use gc_plan::{Scalar, date, decimal};

use super::types::LogicalType;
use crate::cell::{Kind, Slot};
use crate::dense::{Word, by_width, to_f32, to_i32, to_i64};

/// Adds all the rows, or else none: those of other types, and those that may be at fault, go in one at a time.
pub fn put(slot: &mut Slot, array: &ArrayRef, logical_type: LogicalType, nulls: Option<&NullBuffer>) -> bool {
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    if nulls.is_some() && !slot.piece.is_optional {
        return false;
    }
    let (kind, rows) = (slot.piece.kind, Rows { slot, array, nulls });
    let is_dictionary = array.as_any_dictionary_opt().is_some();
    match (logical_type, kind) {
        (LogicalType::Text, Kind::Str) if is_dictionary => entries(rows).unwrap_or(false),
        _ if is_dictionary => false,
        (LogicalType::Number(Scalar::Bool), _) => false,
        (LogicalType::Number(found), Kind::Scalar(scalar)) if found == scalar => by_width!(scalar, copy(rows)),
        (
            LogicalType::Timestamp { unit: TimeUnit::Microsecond, .. } | LogicalType::Duration(TimeUnit::Microsecond),
            Kind::Scalar(Scalar::I64),
        ) => copy::<u64>(rows),
        (LogicalType::Number(Scalar::I32), Kind::Scalar(Scalar::I64)) => rows.put(to_i64),
        (LogicalType::Number(Scalar::I64), Kind::Scalar(Scalar::I32)) => rows.put(to_i32),
        (LogicalType::Number(Scalar::F64), Kind::Scalar(Scalar::F32)) => rows.put(to_f32),
        (LogicalType::Date, Kind::Date) => {
            let (first, last) = date::RANGE.into_inner();
            rows.put(|days: i32| (days as u32, (first <= days) & (days <= last)))
        }
        (LogicalType::Decimal { .. }, _) => decimals(rows, kind),
        _ => false,
    }
}

fn decimals(rows: Rows, kind: Kind) -> bool {
    let largest = |digits: u8| decimal::largest(digits.min(decimal::DEFAULT_DIGITS)) as u64;
    match (rows.array.data_type(), kind) {
        (&DataType::Decimal64(_, from), Kind::Decimal { digits, scale }) if from == scale as i8 => {
            let largest = largest(digits);
            rows.put(|unscaled: i64| (unscaled as u64, (unscaled as u64).wrapping_add(largest) <= 2 * largest))
        }
        (&DataType::Decimal128(_, from), Kind::Decimal { digits, scale }) if from == scale as i8 => {
            let largest = largest(digits).into();
            rows.put(|unscaled: i128| (unscaled as u64, unscaled.unsigned_abs() <= largest))
        }
        // The quotient of two exact floats is rounded once.
        (&DataType::Decimal64(_, scale @ 0..=18), Kind::Scalar(Scalar::F64)) => {
            let divisor = 10u64.pow(scale as u32) as f64;
            rows.put(|unscaled: i64| ((unscaled as f64 / divisor).to_bits(), unscaled.unsigned_abs() < 1 << 53))
        }
        _ => false,
    }
}

struct Rows<'a, 's> {
    slot: &'a mut Slot<'s>,
    array: &'a dyn Array,
    nulls: Option<&'a NullBuffer>,
}

impl Rows<'_, '_> {
    fn put<A: ArrowNativeType, B: Word>(self, convert: impl Fn(A) -> (B, bool)) -> bool {
        let (data, is_null) = (self.array.to_data(), self.nulls.map(|nulls| !nulls.inner()));
        let nulls = is_null.iter().flat_map(|is_null| is_null.set_indices());
        self.slot.put(&data.buffer(0)[..data.len()], nulls, convert)
    }
}

fn copy<T: Word + ArrowNativeType>(rows: Rows) -> bool {
    rows.put(|bits: T| (bits, true))
}

/// Takes in a whole dictionary, if it is shorter than its rows.
fn entries(rows: Rows) -> Option<bool> {
    let array = rows.array.as_dictionary_opt::<Int32Type>()?;
    let strings = array.values().as_string_opt::<i32>().filter(|strings| strings.len() <= array.len())?;
    let entries: Vec<_> = strings.iter().map(|string| rows.slot.piece.strings.add(string.unwrap_or(""))).collect();
    // The key of a null may be any number.
    Some(Rows { array: array.keys(), ..rows }.put(|key: u32| (entries.get(key as usize).copied().unwrap_or(0), true)))
}
