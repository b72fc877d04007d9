//! The fast path from Arrow's arrays to a cell's final columns: bulk copies and casts for the common pairs of types.

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, TimeUnit};
use gc_plan::{Scalar, date, decimal, timestamp};

use super::types::LogicalType;
use crate::cell::{CellType, OutputSlice};
use crate::dense::{Word, by_width, to_f32, to_i32, to_i64};

/// Adds all the rows and gives `true`, or adds none. The caller then converts them one at a time, which also finds the
/// row that does not fit.
pub fn put(slice: &mut OutputSlice, array: &ArrayRef, logical_type: LogicalType, nulls: Option<&NullBuffer>) -> bool {
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
    if nulls.is_some() && !slice.buffer.is_optional {
        return false;
    }
    let (cell_type, rows) = (slice.buffer.cell_type, BulkCopy { slice, array, nulls });
    let is_dictionary = array.as_any_dictionary_opt().is_some();
    match (logical_type, cell_type) {
        (LogicalType::Text, CellType::Str) if is_dictionary => entries(rows).unwrap_or(false),
        _ if is_dictionary => false,
        (LogicalType::Number(Scalar::Bool), _) => false,
        (LogicalType::Number(found), CellType::Scalar(scalar)) if found == scalar => by_width!(scalar, copy(rows)),
        (LogicalType::Timestamp { unit: TimeUnit::Microsecond, .. }, CellType::Timestamp) => {
            let (first, last) = timestamp::RANGE.into_inner();
            rows.put(|time: i64| (time as u64, (first <= time) & (time <= last)))
        }
        (
            LogicalType::Timestamp { unit: TimeUnit::Microsecond, .. } | LogicalType::Duration(TimeUnit::Microsecond),
            CellType::Scalar(Scalar::I64),
        ) => copy::<u64>(rows),
        (LogicalType::Number(Scalar::I32), CellType::Scalar(Scalar::I64)) => rows.put(to_i64),
        (LogicalType::Number(Scalar::I64), CellType::Scalar(Scalar::I32)) => rows.put(to_i32),
        (LogicalType::Number(Scalar::F64), CellType::Scalar(Scalar::F32)) => rows.put(to_f32),
        (LogicalType::Date, CellType::Date) => {
            let (first, last) = date::RANGE.into_inner();
            rows.put(|days: i32| (days as u32, (first <= days) & (days <= last)))
        }
        (LogicalType::Decimal { .. }, _) => decimals(rows, cell_type),
        _ => false,
    }
}

fn decimals(rows: BulkCopy, cell_type: CellType) -> bool {
    let largest = |digits: u8| decimal::largest(digits.min(decimal::DEFAULT_DIGITS)) as u64;
    match (rows.array.data_type(), cell_type) {
        (&DataType::Decimal64(_, from), CellType::Decimal { digits, scale }) if from == scale as i8 => {
            let largest = largest(digits);
            rows.put(|unscaled: i64| (unscaled as u64, (unscaled as u64).wrapping_add(largest) <= 2 * largest))
        }
        (&DataType::Decimal128(_, from), CellType::Decimal { digits, scale }) if from == scale as i8 => {
            let largest = largest(digits).into();
            rows.put(|unscaled: i128| (unscaled as u64, unscaled.unsigned_abs() <= largest))
        }
        // Both operands are exact as floats, so the division is the only rounding.
        (&DataType::Decimal64(_, scale @ 0..=18), CellType::Scalar(Scalar::F64)) => {
            let divisor = 10u64.pow(scale as u32) as f64;
            rows.put(|unscaled: i64| ((unscaled as f64 / divisor).to_bits(), unscaled.unsigned_abs() < 1 << 53))
        }
        _ => false,
    }
}

struct BulkCopy<'a, 's> {
    slice: &'a mut OutputSlice<'s>,
    array: &'a dyn Array,
    nulls: Option<&'a NullBuffer>,
}

impl BulkCopy<'_, '_> {
    fn put<A: ArrowNativeType, B: Word>(self, convert: impl Fn(A) -> (B, bool)) -> bool {
        let (data, is_null) = (self.array.to_data(), self.nulls.map(|nulls| !nulls.inner()));
        let nulls = is_null.iter().flat_map(|is_null| is_null.set_indices());
        self.slice.put(&data.buffer(0)[..data.len()], nulls, convert)
    }
}

fn copy<T: Word + ArrowNativeType>(rows: BulkCopy) -> bool {
    rows.put(|bits: T| (bits, true))
}

/// Adds a dictionary array by interning its strings once and mapping its keys. That pays only if it has no more strings
/// than rows.
fn entries(rows: BulkCopy) -> Option<bool> {
    let array = rows.array.as_dictionary_opt::<Int32Type>()?;
    let strings = array.values().as_string_opt::<i32>().filter(|strings| strings.len() <= array.len())?;
    let entries: Vec<_> = strings.iter().map(|string| rows.slice.buffer.strings.add(string.unwrap_or(""))).collect();
    // The key of a null may be any number.
    Some(
        BulkCopy { array: array.keys(), ..rows }
            .put(|key: u32| (entries.get(key as usize).copied().unwrap_or(0), true)),
    )
}
