//! Python's `load` and `Program`: converts a call's keyword arguments, runs the graph without the GIL, and wraps the
//! outputs.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};

use gc_formats::Report;
use gc_run::{DeviceChoice, ErrorKind, Interrupt, Options};
use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyString, PyType};

use crate::array::Array;
use crate::borrowed::Borrowed;
use crate::dlpack::Imported;
use crate::inputs::Importer;
use crate::stream::warn_of_notes;
use crate::{error, fork};

/// Runs Python's signal handlers during a call, and stops the call if one raises. The exception stays pending on the
/// thread until the call returns.
static SIGNALS: LazyLock<Interrupt> = LazyLock::new(|| {
    Arc::new(|| {
        Python::try_attach(|py| py.check_signals().map_err(|raised| raised.restore(py)).is_err()).unwrap_or(true)
    })
});

static PATH: PyOnceLock<Py<PyType>> = PyOnceLock::new();

/// Loads the artifact in a folder. It is machine code, so load only those that you trust.
///
/// `device` is "auto", "gpu", "gpu:N" or "cpu". "auto" prefers the GPU, and "gpu" never falls back.
#[pyfunction]
#[pyo3(signature = (path, device = "auto"))]
pub fn load(py: Python, path: PathBuf, device: &str) -> PyResult<Program> {
    fork::leave_parents_pool();
    let choice = choice(device)?;
    let program = py.detach(|| gc_run::Program::load(path, choice)).map_err(error)?;
    warn_of(py, program.fallback())?;
    Ok(Program::new(py, program, Vec::new()))
}

#[pyfunction]
pub fn has_gpu(py: Python) -> bool {
    py.detach(gc_run::has_gpu)
}

pub fn choice(device: &str) -> PyResult<DeviceChoice> {
    device.parse().map_err(|cause| error(format!("there is no device `{device}`: {cause}")))
}

/// Warns if "auto" took the CPU on a machine with a GPU.
pub fn warn_of(py: Python, fallback: Option<impl Display>) -> PyResult<()> {
    let Some(reason) = fallback.filter(|_| gc_run::has_gpu()) else { return Ok(()) };
    let warning = CString::new(format!("running on the CPU, not the GPU: {reason}"))?;
    PyErr::warn(py, &py.get_type::<PyRuntimeWarning>(), &warning, 1)
}

/// A compiled graph on a device. Call it with its inputs by name, for a dict of its outputs.
#[pyclass(frozen, module = "gc_run")]
pub struct Program {
    program: gc_run::Program,
    output_names: Vec<Py<PyString>>,
    borrowed: Vec<Arc<Borrowed>>,
}

impl Program {
    fn new(py: Python, program: gc_run::Program, borrowed: Vec<Arc<Borrowed>>) -> Self {
        let output_names = program.outputs().map(|(name, _)| PyString::intern(py, name).unbind()).collect();
        Self { program, output_names, borrowed }
    }

    /// An input from a file, a folder or a glob.
    fn read(&self, py: Python, input: &str, path: PathBuf) -> PyResult<gc_run::Array> {
        let report = Report::default();
        let array = py.detach(|| self.program.read_reporting(input, &path, &report)).map_err(error)?;
        warn_of_notes(py, &report).map(|()| array)
    }

    /// Converts the inputs, and hands them to `work` without the GIL. Also gives the tensors that were imported for each,
    /// by the input's index.
    fn with_inputs<T: Send>(
        &self,
        py: Python,
        inputs: Option<&Bound<PyDict>>,
        work: impl FnOnce(&mut dyn Iterator<Item = (&str, gc_run::Array)>, &Options) -> Result<T, gc_run::Error> + Send,
    ) -> PyResult<(T, BTreeMap<usize, Vec<Imported>>)> {
        let (mut importer, mut arrays) = (Importer::new(self.program.location()), Vec::new());
        let (signature, mut imported) = (self.program.signature(), BTreeMap::<_, Vec<_>>::new());
        for (path, value) in inputs.into_iter().flatten() {
            let path: PyBackedStr = path.extract()?;
            let (index, field) = self.program.find_input(&path).map_err(error)?;
            let (input, used) = (&signature.inputs[index], self.program.used(index));
            let array = match field {
                _ if value.is_instance(PATH.import(py, "pathlib", "PurePath")?)? => {
                    self.read(py, &path, value.extract()?)
                }
                Some(field) => importer.input(signature, &value, &field.within(input), &used[field.leaves]),
                None => importer.input(signature, &value, input, used),
            };
            arrays.push((path, Some(array?)));
            imported.entry(index).or_default().extend(importer.imported());
        }
        for borrowed in self.borrowed.iter().filter(|borrowed| !imported.contains_key(&borrowed.input)) {
            borrowed.check(py, &signature.inputs[borrowed.input].name)?;
        }
        let mut options = Options::default();
        (options.stream, options.interrupt) = (importer.stream(), Some(SIGNALS.clone()));
        let mut arrays = arrays.iter_mut().filter_map(|(path, array)| Some((&**path, array.take()?)));
        let result = py.detach(|| work(&mut arrays, &options)).map_err(|cause| match (cause.kind(), PyErr::take(py)) {
            (ErrorKind::Interrupted | ErrorKind::Fault, Some(raised)) => raised,
            _ => error(cause),
        });
        Ok((result?, imported))
    }
}

#[pymethods]
impl Program {
    #[pyo3(signature = (**inputs))]
    fn __call__<'py>(&self, py: Python<'py>, inputs: Option<&Bound<PyDict>>) -> PyResult<Bound<'py, PyDict>> {
        let (outputs, _) = self.with_inputs(py, inputs, |arrays, options| self.program.call_with(arrays, options))?;
        let (named, types) = (PyDict::new(py), &self.program.signature().outputs);
        for ((name, output), array) in self.output_names.iter().zip(types).zip(outputs.into_arrays()) {
            named.set_item(name, Array::wrap(py, output.element.clone(), array)?)?;
        }
        Ok(named)
    }

    /// A program that has these inputs already, uploaded and laid out once for all its calls. This one stays as it is.
    #[pyo3(signature = (**inputs))]
    fn bind(&self, py: Python, inputs: Option<&Bound<PyDict>>) -> PyResult<Self> {
        let (bound, imported) =
            self.with_inputs(py, inputs, |arrays, options| self.program.bind_with(arrays, options))?;
        let mut borrowed = self.borrowed.clone();
        borrowed.retain(|earlier| !imported.contains_key(&earlier.input));
        for (input, tensors) in imported {
            for tensor in tensors {
                borrowed.extend(Borrowed::of(py, input, tensor)?);
            }
        }
        Ok(Self::new(py, bound, borrowed))
    }

    /// For benchmarks: the milliseconds of back-to-back runs, as `gc-run --bench` takes them. All inputs must be bound.
    fn _time(&self, runs: usize) -> PyResult<Vec<f64>> {
        let times = self.program.measure(|session| session.time(runs, true)).map_err(error)?;
        Ok(times.iter().map(|time| time.as_secs_f64() * 1e3).collect())
    }

    /// For benchmarks: puts every kernel in the driver's cache.
    fn _compile_all(&self) -> PyResult<()> {
        let compile = |session: &mut gc_run::Session| {
            session.compile_all();
            Ok(())
        };
        self.program.measure(compile).map_err(error)
    }

    /// For benchmarks: the name, the launches and the milliseconds of each kernel in one run.
    fn _profile(&self) -> PyResult<Vec<(String, u64, f64)>> {
        let kernels = self.program.measure(|session| session.profile()).map_err(error)?;
        Ok(kernels.into_iter().map(|kernel| (kernel.name, kernel.launches, kernel.time.as_secs_f64() * 1e3)).collect())
    }

    /// The name of its device.
    #[getter]
    fn device(&self) -> &str {
        self.program.device()
    }

    /// Why "auto" took the CPU, if it did.
    #[getter]
    fn fallback(&self) -> Option<&str> {
        self.program.fallback()
    }

    /// The declared type of each input that is not bound.
    #[getter]
    fn inputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.program.inputs().into_py_dict(py)
    }

    /// The type of each output.
    #[getter]
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.program.outputs().into_py_dict(py)
    }

    fn __repr__(&self) -> String {
        let inputs: Vec<_> = self.program.inputs().map(|(name, declared)| format!("{name}: {declared}")).collect();
        format!("<gc_run.Program {}({}) on {}>", self.program.name(), inputs.join(", "), self.device())
    }
}
