//! Pickles outputs, so that Dask and `multiprocessing` can send them from one process to another.

use gc_plan::{Column, Dictionary, Element, Value};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::array::Array;
use crate::{error, fork};

type Strings = Option<(Vec<usize>, String)>;

/// The element as JSON, the shape, and each leaf's bytes and strings.
pub type State<'py> = (String, Vec<usize>, Vec<(Bound<'py, PyBytes>, Strings)>);

pub fn state<'py>(py: Python<'py>, element: &Element, Value { shape, columns }: Value) -> PyResult<State<'py>> {
    let strings = |strings: &Dictionary| (strings.offsets().to_vec(), strings.text().to_owned());
    let leaf = |column: &Column| (PyBytes::new(py, column.bytes()), column.dictionary().map(|own| strings(own)));
    Ok((serde_json::to_string(element).map_err(error)?, shape, columns.iter().map(leaf).collect()))
}

#[pyfunction(name = "_unpickle")]
pub fn unpickle<'py>(py: Python<'py>, state: State<'py>) -> PyResult<Bound<'py, PyAny>> {
    fork::leave_parents_pool();
    let (element, shape, leaves) = state;
    let (element, damaged): (Element, _) =
        (serde_json::from_str(&element).map_err(error)?, || error("the pickle is damaged"));
    let column = |(scalar, (bytes, strings)): (gc_plan::Scalar, (Bound<PyBytes>, Strings))| {
        let mut column = Column::zeroed(scalar, bytes.as_bytes().len() / scalar.bytes()).map_err(error)?;
        let len = column.bytes().len();
        column.bytes_mut().copy_from_slice(&bytes.as_bytes()[..len]);
        if let Some((offsets, text)) = strings {
            column.set_dictionary(Dictionary::from_parts(offsets, text).ok_or_else(damaged)?);
        }
        Ok(column)
    };
    let value =
        Value { shape, columns: element.leaves().into_iter().zip(leaves).map(column).collect::<PyResult<_>>()? };
    // A sparse output's columns need not be sorted within a row, so it would fail this check, which is for inputs.
    if !element.is_sparse() && !value.holds(&element) {
        return Err(damaged());
    }
    Array::wrap(py, element, value.into())
}
