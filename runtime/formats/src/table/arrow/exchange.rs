//! Imports and exports tables and single columns through Arrow's C data and stream interfaces, for the Python package.

use std::ffi::c_void;
use std::iter;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema, from_ffi};
use arrow_array::ffi_stream::{ArrayStreamReader, FFI_ArrowArrayStream};
use arrow_array::{ArrayReader, ArrayRef, RecordBatch, RecordBatchIterator, make_array};
use arrow_schema::{DataType, Field, Fields};
use gc_plan::{Element, Input, Value};

use super::export::ArrowExporter;
use super::{ArrowColumn, ArrowError, ColumnCursor, MOST_GROUP_ROWS};
use crate::Cause;
use crate::table::{Morsel, TableBuilder};

fn failed(cause: arrow_schema::ArrowError) -> Cause {
    ArrowError::Exchange(cause.to_string()).into()
}

/// Reads an input of rank 1. Only the leaves that are `used` are converted.
///
/// # Safety
/// `stream` must point at an `ArrowArrayStream`, which is moved out.
pub unsafe fn import_arrow_stream(stream: *mut c_void, input: &Input, used: &[bool]) -> Result<Value, Cause> {
    // SAFETY: the caller vouches for the stream.
    let reader = unsafe { ArrayStreamReader::from_raw(stream.cast()) }.map_err(failed)?;
    let field = Field::clone(reader.field());
    import(field, reader.collect::<Result<_, _>>().map_err(failed)?, input, used)
}

/// As [`import_arrow_stream`].
///
/// # Safety
/// They point at an `ArrowSchema` and at an `ArrowArray` of that type, which is moved out.
pub unsafe fn import_arrow_array(
    schema: *mut c_void,
    array: *mut c_void,
    input: &Input,
    used: &[bool],
) -> Result<Value, Cause> {
    // SAFETY: the caller vouches for both.
    let (schema, array) = unsafe { (&*schema.cast::<FFI_ArrowSchema>(), FFI_ArrowArray::from_raw(array.cast())) };
    // SAFETY: the array has the schema's type.
    let data = unsafe { from_ffi(array, schema) }.map_err(failed)?;
    import(Field::try_from(schema).map_err(failed)?, vec![make_array(data)], input, used)
}

fn import(field: Field, arrays: Vec<ArrayRef>, input: &Input, used: &[bool]) -> Result<Value, Cause> {
    // An input that is no table is read as a table of one column.
    let name = input.name.replace('.', " ");
    let (element, fields, is_table) = match (&input.element, field.data_type()) {
        (Element::Record(_), DataType::Struct(fields)) => (input.element.clone(), fields.clone(), true),
        (element, _) => {
            let fields = Fields::from(vec![field.with_name(&name)]);
            (Element::Record(vec![(name.clone(), element.clone())]), fields, false)
        }
    };
    let mut table = TableBuilder::new(&Input { element, ..input.clone() }, used);
    let (columns, mut morsels, mut rows) =
        (ArrowColumn::of_cells(&table.projection(|_| true), &fields)?, Vec::new(), 0);
    for array in arrays {
        let batch = match array.as_struct_opt().filter(|_| is_table) {
            Some(records) if array.null_count() == 0 => records.into(),
            Some(_) => return Err(ArrowError::Exchange("a whole row is null".to_owned()).into()),
            None => RecordBatch::try_from_iter([(&name, Arc::clone(&array))]).map_err(failed)?,
        };
        for start in (0..batch.num_rows()).step_by(MOST_GROUP_ROWS) {
            let group = batch.slice(start, MOST_GROUP_ROWS.min(batch.num_rows() - start));
            let own = rows..rows + group.num_rows();
            let cursor =
                |&cell: &usize| ColumnCursor::boxed(columns[cell].clone(), own.clone(), iter::once(Ok(group.clone())));
            let cells = Some(table.used.iter().map(cursor).collect());
            morsels.push(Morsel { rows: own.len(), cells, is_divisible: true });
            rows = own.end;
        }
    }
    for wave in morsels.chunks_mut(rayon::current_num_threads()) {
        table.extend(wave.iter_mut().map(|morsel| (morsel.rows, morsel)), rows).map_err(|error| error.cause)?;
    }
    table.take()
}

/// A copy of a table, as an `ArrowArrayStream`.
pub fn export_arrow(element: &Element, value: &Value) -> Result<impl Send + use<>, Cause> {
    let exporter = ArrowExporter::new(element);
    let batches: Vec<_> = exporter
        .groups(value)
        .into_iter()
        .map(|rows| exporter.batch(value, rows))
        .collect::<Result<_, _>>()
        .map_err(failed)?;
    Ok(FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(batches.into_iter().map(Ok), exporter.schema))))
}
