//! Writes plain Python values as JSON, so that they convert to inputs by the same rules as those on the command line.

use std::io::Write;

use gc_plan::{Element, Input, Scalar};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

/// The limit on nesting, which also stops a list that contains itself.
const MOST_DEPTH: usize = 100;

/// The type that the input declares for the value being written, which decides how a float is written.
#[derive(Clone, Copy)]
struct Expected<'a> {
    /// `None` where the value does not match the declared type. The JSON reader then ignores or reports it.
    element: Option<&'a Element>,
    /// How many axes of the input are still to be entered.
    axes: usize,
    depth: usize,
}

impl Expected<'_> {
    fn item(self, index: usize) -> Self {
        let element = match self.element {
            Some(Element::Tuple(fields)) if self.axes == 0 => fields.get(index),
            element => element.filter(|_| self.axes > 0),
        };
        Self { element, axes: self.axes.saturating_sub(1), depth: self.depth + 1 }
    }

    fn field(self, key: &str) -> Self {
        let element = match self.element {
            Some(Element::Record(fields)) => gc_formats::json::field_named(key, fields).map(|index| &fields[index].1),
            _ => None,
        };
        Self { element, depth: self.depth + 1, ..self }
    }
}

pub fn text(value: &Bound<PyAny>, input: &Input) -> PyResult<String> {
    let mut out = Vec::new();
    write(&mut out, value, Expected { element: Some(&input.element), axes: input.extents.len(), depth: 0 })?;
    Ok(String::from_utf8(out)?)
}

fn write(out: &mut Vec<u8>, value: &Bound<PyAny>, expected: Expected) -> PyResult<()> {
    let py = value.py();
    if expected.depth > MOST_DEPTH {
        return Err(PyValueError::new_err(format!("it is nested more than {MOST_DEPTH} deep")));
    } else if value.is_none() {
        out.extend(b"null");
    } else if let Ok(truth) = value.cast::<PyBool>() {
        write!(out, "{}", truth.is_true())?;
    } else if value.is_instance_of::<PyInt>() {
        match value.extract::<i128>() {
            Ok(whole) => write!(out, "{whole}"),
            Err(_) => write!(out, "{}", py.get_type::<PyInt>().call_method1("__repr__", (value,))?),
        }?;
    } else if let Ok(float) = value.cast::<PyFloat>() {
        write_float(out, float.value(), expected.element)?;
    } else if let Ok(text) = value.cast::<PyString>() {
        gc_formats::json::write_string(out, text.to_str()?)?;
    } else if let Ok(fields) = value.cast::<PyDict>() {
        out.push(b'{');
        for (index, (name, field)) in fields.copy()?.iter().enumerate() {
            let name = name.cast::<PyString>().cloned().or_else(|_| name.str())?;
            out.extend((index > 0).then_some(b','));
            gc_formats::json::write_string(out, name.to_str()?)?;
            out.push(b':');
            write(out, &field, expected.field(name.to_str()?))?;
        }
        out.push(b'}');
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        out.push(b'[');
        for (index, item) in value.try_iter()?.enumerate() {
            out.extend((index > 0).then_some(b','));
            write(out, &item?, expected.item(index))?;
        }
        out.push(b']');
    } else {
        let simpler = py.import("gc_run._numpy")?.call_method1("simpler", (value,))?;
        write(out, &simpler, Expected { depth: expected.depth + 1, ..expected })?;
    }
    Ok(())
}

/// Writes a float so that it reads back rightly as the declared type. The shortest digits of an `f64` identify it only
/// among `f64`s, so other types need other digits.
fn write_float(out: &mut Vec<u8>, float: f64, element: Option<&Element>) -> PyResult<()> {
    let is_float = |element: &Element| matches!(element, Element::Scalar(scalar) if scalar.is_float());
    Ok(match element.map(Element::required) {
        // pandas uses NaN for a missing value.
        Some(element) if float.is_nan() && !is_float(element) && !element.is_sparse() => write!(out, "null"),
        Some(Element::Str) if float.is_infinite() => {
            return Err(PyValueError::new_err(format!("{float} is not a string")));
        }
        _ if !float.is_finite() => write!(out, "\"{float}\""),
        Some(Element::Scalar(Scalar::F32)) if (float as f32).is_normal() => write!(out, "{:?}", float as f32),
        Some(element @ Element::Scalar(_)) if !is_float(element) && float.fract() == 0.0 => write!(out, "{float:.1}"),
        _ => write!(out, "{float:?}"),
    }?)
}
