//! From a table to Arrow's arrays. Tuples and records within it become structs.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Decimal128Array, LargeStringArray, RecordBatch, StringArray, StructArray, make_array,
};
use arrow_buffer::{Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType, Field, Fields, Schema, SchemaRef};
use gc_plan::{Element, Scalar, Value, decimal};

use super::import::SCALARS;
use crate::cell::{self, Cell, Kind};

/// The rows of a batch, which is also a row group.
const BATCH: usize = 1 << 17;

pub struct Export<'a> {
    value: &'a Value,
    cells: Vec<Cell>,
    pub schema: SchemaRef,
}

impl<'a> Export<'a> {
    pub fn new(element: &Element, value: &'a Value) -> Self {
        let cells = Cell::all(element, &[]);
        let schema = Schema::new(fields(element, &mut cells.iter().map(|cell| data_type(cell, value)))).into();
        Self { value, cells, schema }
    }

    pub fn batches(&self) -> Vec<Range<usize>> {
        batches(self.value).collect()
    }

    pub fn batch(&self, rows: Range<usize>) -> Result<RecordBatch, ArrowError> {
        RecordBatch::try_new(self.schema.clone(), self.arrays(self.schema.fields(), &mut 0, &rows)?)
    }

    fn arrays(&self, fields: &Fields, next: &mut usize, rows: &Range<usize>) -> Result<Vec<ArrayRef>, ArrowError> {
        let array = |field: &Arc<Field>| match field.data_type() {
            DataType::Struct(fields) => {
                Ok(Arc::new(StructArray::try_new(fields.clone(), self.arrays(fields, next, rows)?, None)?) as ArrayRef)
            }
            data_type => {
                *next += 1;
                self.array(&self.cells[*next - 1], data_type, rows.clone())
            }
        };
        fields.iter().map(array).collect()
    }

    fn array(&self, cell: &Cell, data_type: &DataType, rows: Range<usize>) -> Result<ArrayRef, ArrowError> {
        let (columns, is_valid) = (cell.values(&self.value.columns), |row| !cell.is_null(&self.value.columns, row));
        let strings = rows.clone().map(|row| is_valid(row).then(|| columns[0].string(row)));
        let nulls = cell.is_optional.then(|| NullBuffer::from_iter(rows.clone().map(is_valid)));
        Ok(match *data_type {
            DataType::Utf8 => Arc::new(StringArray::from_iter(strings)),
            DataType::LargeUtf8 => Arc::new(LargeStringArray::from_iter(strings)),
            DataType::Boolean => Arc::new(BooleanArray::new(rows.map(|row| columns[0].get(row) != 0).collect(), nulls)),
            DataType::Decimal128(..) => {
                let values = rows.map(|row| cell::unscaled(columns, row)).collect();
                Arc::new(Decimal128Array::try_new(values, nulls)?.with_data_type(data_type.clone()))
            }
            _ => {
                let width = columns[0].scalar().bytes();
                let values = Buffer::from_slice_ref(&columns[0].bytes()[rows.start * width..rows.end * width]);
                make_array(
                    ArrayData::builder(data_type.clone()).len(rows.len()).add_buffer(values).nulls(nulls).build()?,
                )
            }
        })
    }
}

fn batches(value: &Value) -> impl Iterator<Item = Range<usize>> {
    (0..value.len()).step_by(BATCH).map(|start| start..value.len().min(start + BATCH))
}

/// `types` has that of each cell in turn.
fn fields(element: &Element, types: &mut dyn Iterator<Item = DataType>) -> Fields {
    let field = |(index, field): (usize, &Element)| {
        let name = if let Element::Record(fields) = element { fields[index].0.clone() } else { index.to_string() };
        let data_type = match field {
            Element::Tuple(_) | Element::Record(_) => DataType::Struct(fields(field, types)),
            _ => types.next().expect("each cell has a type"),
        };
        Field::new(name, data_type, field.is_optional())
    };
    element.fields().into_iter().enumerate().map(field).collect()
}

/// The narrower type of decimal or of string, where the values allow it.
fn data_type(cell: &Cell, value: &Value) -> DataType {
    let columns = cell.values(&value.columns);
    match cell.kind {
        Kind::Scalar(scalar) => of_scalar(scalar),
        Kind::Date => DataType::Date32,
        Kind::Decimal { scale, .. } => {
            let is_short =
                |row| cell::unscaled(columns, row).abs() <= const { decimal::largest(decimal::DEFAULT_DIGITS) };
            let is_short = scale <= decimal::DEFAULT_DIGITS && (0..value.len()).all(is_short);
            DataType::Decimal128(if is_short { decimal::DEFAULT_DIGITS } else { decimal::MOST_DIGITS }, scale as i8)
        }
        Kind::Str => {
            let bytes = |rows: Range<usize>| rows.map(|row| columns[0].string(row).len()).sum::<usize>();
            if batches(value).all(|rows| bytes(rows) <= i32::MAX as usize) {
                DataType::Utf8
            } else {
                DataType::LargeUtf8
            }
        }
    }
}

fn of_scalar(scalar: Scalar) -> DataType {
    SCALARS.iter().find(|(known, _)| *known == scalar).expect("every scalar is listed").1.clone()
}
