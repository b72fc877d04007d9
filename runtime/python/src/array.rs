//! The Python classes of outputs, `Array` and `Table`, with the protocols by which other libraries take them: DLPack,
//! NumPy's `__array__` and Arrow's C stream.

use std::sync::Arc;

use gc_plan::{Element, Scalar, array_type};
use gc_run::dlpack::{DLDevice, TensorExport};
use gc_run::{Field, Leaf, Location, Span, Stream};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyBufferError, PyKeyError, PyTypeError};
use pyo3::prelude::*;
use pyo3::pyclass::CompareOp;
use pyo3::types::{IntoPyDict, PyBytes, PyCapsule, PyFloat, PyInt, PyString, PyTuple};

use crate::{dlpack, error, fork, pickle};

/// DLPack's value for a consumer that does not say which stream it will use.
const ANY_STREAM: isize = -1;

/// An output, on the program's device. `np.asarray` takes any, and `from_dlpack` takes numbers without a copy.
#[pyclass(frozen, subclass, module = "gc_run")]
pub struct Array {
    pub element: Element,
    pub array: gc_run::Array,
}

/// An output of records of rank 1, which PyArrow, pandas and Polars take as a table.
#[pyclass(frozen, extends = Array, module = "gc_run")]
pub struct Table;

type Object<'py> = PyResult<Bound<'py, PyAny>>;

impl Array {
    pub fn wrap(py: Python, element: Element, mut array: gc_run::Array) -> Object {
        share_numbers(&element, &mut array.leaves);
        let is_table = gc_formats::is_table(&element, array.shape.len());
        let base = PyClassInitializer::from(Self { element, array });
        Ok(if is_table {
            Bound::new(py, base.add_subclass(Table))?.into_any()
        } else {
            Bound::new(py, base)?.into_any()
        })
    }

    fn to_host(&self, py: Python) -> PyResult<gc_plan::Value> {
        fork::leave_parents_pool();
        py.detach(|| self.array.clone().into_value()).map_err(error)
    }

    /// The leaves from `first` on that store an `element`, as an array of their own.
    fn part<'py>(&self, py: Python<'py>, element: &Element, first: usize) -> Object<'py> {
        let field =
            Field { name: String::new(), element: element.clone(), leaves: first..first + element.leaves().len() };
        Self::wrap(py, field.element.clone(), field.of(&self.element, &self.array))
    }
}

/// Turns the columns of plain numbers into spans. Exporting a column copies it, whereas all consumers of a span share
/// its memory and see each other's writes.
fn share_numbers(element: &Element, leaves: &mut [Leaf]) {
    if leaves.iter().all(|leaf| leaf.as_column().is_none()) {
        return;
    }
    let numbers =
        element.cells().into_iter().filter(|(cell, _)| matches!(cell, Element::Scalar(_)) || cell.is_sparse());
    for index in numbers.flat_map(|(_, own)| own) {
        if let Leaf::Column(column) = &mut leaves[index] {
            Arc::make_mut(column);
            leaves[index] = Leaf::Span(Span::of(column.clone()));
        }
    }
}

/// Calls one of the package's functions that work with NumPy.
fn by_numpy<'py>(function: &str, array: &Bound<'py, Array>) -> Object<'py> {
    array.py().import("gc_run._numpy")?.call_method1(function, (array,))
}

#[pymethods]
impl Array {
    /// The extent of each axis.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.array.shape)
    }

    /// The type as a graph writes it, such as `f32[3]`.
    #[getter]
    fn r#type(&self) -> String {
        array_type(&self.element, self.array.shape.iter().map(usize::to_string).collect())
    }

    /// The type of the elements of `np.asarray` of it.
    #[getter]
    fn dtype<'py>(this: &Bound<'py, Self>) -> Object<'py> {
        by_numpy("dtype_of", this)
    }

    /// An array on the host with this element type, or that of a sparse matrix's entries, and no elements.
    fn _empty<'py>(&self, py: Python<'py>) -> Object<'py> {
        let element = self.element.entry().unwrap_or_else(|| self.element.clone());
        let columns = element.leaves().into_iter().map(gc_plan::Column::new).collect();
        Self::wrap(py, element, gc_plan::Value { shape: vec![0], columns }.into())
    }

    /// "cpu" or "gpu:N".
    #[getter]
    fn device(&self) -> String {
        if let Location::Gpu(index) = self.array.location() { format!("gpu:{index}") } else { "cpu".to_owned() }
    }

    /// The elements as Python's own values, in nested lists. For rank 0, the one element.
    fn tolist<'py>(this: &Bound<'py, Self>) -> Object<'py> {
        by_numpy("to_list", this)
    }

    /// A sparse matrix as a `scipy.sparse.csr_array`.
    fn tocsr<'py>(this: &Bound<'py, Self>) -> Object<'py> {
        by_numpy("to_csr", this)
    }

    /// The kind of its element type, and the arrays or values that store it, for `gc_run._numpy`.
    fn _parts<'py>(&self, py: Python<'py>) -> PyResult<(&'static str, Bound<'py, PyAny>)> {
        let leaves = self.element.leaves();
        let leaf = |index: usize| self.part(py, &Element::Scalar(leaves[index]), index);
        let fields = || {
            let part = |field: Field| Ok((field.name, self.part(py, &field.element, field.leaves.start)?));
            Field::all(&self.element).into_iter().map(part).collect::<PyResult<Vec<_>>>()?.into_py_dict(py)
        };
        Ok(match &self.element {
            Element::Scalar(Scalar::Bf16) => {
                ("bf16", PyBytes::new(py, self.to_host(py)?.columns[0].bytes()).into_any())
            }
            Element::Scalar(_) => ("number", py.None().into_bound(py)),
            Element::Date => ("date", leaf(0)?),
            Element::Timestamp => ("timestamp", leaf(0)?),
            Element::Decimal(scale) => ("decimal", (scale, leaf(0)?, leaf(1)?).into_bound_py_any(py)?),
            Element::Str => ("str", self.array.to_vec::<String>().map_err(error)?.into_bound_py_any(py)?),
            Element::Optional(value) => ("optional", (leaf(0)?, self.part(py, value, 1)?).into_bound_py_any(py)?),
            Element::Complex(_) => ("complex", fields()?.into_any()),
            Element::Tuple(_) => ("tuple", fields()?.into_any()),
            Element::Record(_) => ("record", fields()?.into_any()),
            Element::Sparse(_) | Element::SparseComplex(_) => ("sparse", fields()?.into_any()),
        })
    }

    /// A copy on the host, for `gc_run._numpy`.
    fn _to_host<'py>(&self, py: Python<'py>) -> Object<'py> {
        Self::wrap(py, self.element.clone(), self.to_host(py)?.into())
    }

    fn __reduce__<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, (pickle::State<'py>,))> {
        Ok((
            py.import("gc_run._native")?.getattr("_unpickle")?,
            (pickle::state(py, &self.element, self.to_host(py)?)?,),
        ))
    }

    fn __dlpack_device__(&self) -> (i32, i32) {
        let is_copied = matches!(self.element, Element::Complex(_));
        let DLDevice { kind, id } = DLDevice::of(if is_copied { Location::Host } else { self.array.location() });
        (kind, id)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        if let Element::Complex(_) = self.element {
            if copy == Some(false) || dl_device.is_some_and(|device| device != self.__dlpack_device__()) {
                return Err(PyBufferError::new_err(
                    "complex numbers leave only as a copy on the CPU; take `re` and `im`",
                ));
            }
            fork::leave_parents_pool();
            let export = py.detach(|| TensorExport::complex(self.array.clone())).map_err(error)?;
            return dlpack::capsule(py, export, max_version, true);
        }
        if !matches!(self.element, Element::Scalar(_)) {
            let message =
                format!("DLPack takes only numbers, not `{}`; take a field, or use `np.asarray`", self.r#type());
            return Err(PyBufferError::new_err(message));
        }
        let here = DLDevice::of(self.array.location());
        let wanted = dl_device.map_or(here, |(kind, id)| DLDevice { kind, id });
        let is_copied = wanted != here || copy == Some(true);
        if wanted != here && (copy == Some(false) || wanted != DLDevice::of(Location::Host)) {
            let message = format!("it is on {}, and leaves that only as a copy on the CPU", self.device());
            return Err(PyBufferError::new_err(message));
        }
        // SAFETY: the consumer keeps its stream alive during this call, and afterwards it is only compared with others.
        let stream = (stream != Some(ANY_STREAM)).then(|| unsafe { Stream::from_raw(stream.unwrap_or(0) as _) });
        let mut leaf = self.array.leaves[0].clone();
        if wanted != here {
            leaf = Leaf::Span(Span::of(self.to_host(py)?.columns.remove(0).into()));
        } else if is_copied {
            fork::leave_parents_pool();
            leaf = Leaf::Span(py.detach(|| leaf.span()?.duplicate(stream.unwrap_or_default())).map_err(error)?);
        }
        dlpack::capsule(py, TensorExport::new(&leaf, &self.array.shape, stream), max_version, is_copied)
    }

    #[pyo3(signature = (dtype = None, copy = None))]
    fn __array__<'py>(this: &Bound<'py, Self>, dtype: Option<Bound<'py, PyAny>>, copy: Option<bool>) -> Object<'py> {
        this.py().import("gc_run._numpy")?.call_method1("as_array", (this, dtype, copy))
    }

    /// A name gives a field, where it lies. Anything else indexes a copy on the host.
    fn __getitem__<'py>(this: &Bound<'py, Self>, key: &Bound<'py, PyAny>) -> Object<'py> {
        let Ok(path) = key.cast::<PyString>() else { return by_numpy("to_value", this)?.get_item(key) };
        let (Self { element, array }, path) = (this.get(), path.to_str()?);
        let field =
            Field::find(element, path).ok_or_else(|| PyKeyError::new_err(format!("`{element}` has no `{path}`")))?;
        Self::wrap(this.py(), field.element.clone(), field.of(element, array))
    }

    fn __len__(&self) -> PyResult<usize> {
        self.array.shape.first().copied().ok_or_else(|| PyTypeError::new_err("a scalar has no length"))
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> Object<'py> {
        Ok(by_numpy("to_value", this)?.try_iter()?.into_any())
    }

    fn __richcmp__<'py>(this: &Bound<'py, Self>, other: &Bound<'py, PyAny>, operator: CompareOp) -> Object<'py> {
        by_numpy("to_value", this)?.rich_compare(other, operator)
    }

    fn __bool__(this: &Bound<Self>) -> PyResult<bool> {
        by_numpy("to_value", this)?.is_truthy()
    }

    fn __int__<'py>(this: &Bound<'py, Self>) -> Object<'py> {
        this.py().get_type::<PyInt>().call1((by_numpy("to_value", this)?,))
    }

    fn __float__<'py>(this: &Bound<'py, Self>) -> Object<'py> {
        this.py().get_type::<PyFloat>().call1((by_numpy("to_value", this)?,))
    }

    fn __index__<'py>(this: &Bound<'py, Self>) -> Object<'py> {
        this.py().import("operator")?.call_method1("index", (by_numpy("to_value", this)?,))
    }

    fn __format__<'py>(this: &Bound<'py, Self>, spec: &str) -> Object<'py> {
        by_numpy("to_value", this)?.call_method1("__format__", (spec,))
    }

    fn __str__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyString>> {
        // A sparse matrix is not printed, since its dense form may not fit in memory.
        if this.get().element.is_sparse() { this.repr() } else { by_numpy("to_value", this)?.str() }
    }

    fn __repr__(this: &Bound<Self>) -> PyResult<String> {
        let array = this.get();
        let value = if array.array.shape.is_empty() { format!(" = {}", this.str()?) } else { String::new() };
        Ok(format!("<gc_run.{} {}{value} on {}>", this.get_type().name()?, array.r#type(), array.device()))
    }
}

#[pymethods]
impl Table {
    #[pyo3(signature = (requested_schema = None))]
    fn __arrow_c_stream__<'py>(
        this: &Bound<'py, Self>,
        requested_schema: Option<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        // Arrow's protocol allows a producer to ignore the requested schema.
        drop(requested_schema);
        let (py, table) = (this.py(), this.as_super().get());
        let value = table.to_host(py)?;
        let stream = py.detach(|| gc_formats::memory::export_arrow(&table.element, &value)).map_err(error)?;
        PyCapsule::new_with_value(py, stream, c"arrow_array_stream")
    }
}
