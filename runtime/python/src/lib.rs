//! `gc_run._native`, the compiled part of the Python package. It wraps the Rust library with PyO3: `inputs` converts
//! Python's objects, `program` calls the graph, and `array` exposes the outputs.

mod array;
mod borrowed;
mod dlpack;
mod fork;
mod inputs;
mod json;
mod pickle;
mod program;
mod stream;

use pyo3::create_exception;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

create_exception!(gc_run, Error, PyException, "A fault in the artifact, the device, the inputs or the run.");

fn error(cause: impl ToString) -> PyErr {
    Error::new_err(cause.to_string())
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    fork::leave_parents_pool();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add_class::<array::Array>()?;
    module.add_class::<array::Table>()?;
    module.add_class::<program::Program>()?;
    module.add_function(wrap_pyfunction!(program::load, module)?)?;
    // These serve the package's own modules, and are not in `__all__`.
    let py = module.py();
    module.setattr("_StreamInfo", py.get_type::<stream::StreamInfo>())?;
    module.setattr("_StreamSteps", py.get_type::<stream::StreamSteps>())?;
    module.setattr("_concatenate", wrap_pyfunction!(stream::concatenate, module)?)?;
    module.setattr("_has_gpu", wrap_pyfunction!(program::has_gpu, module)?)?;
    module.setattr("_unpickle", wrap_pyfunction!(pickle::unpickle, module)?)
}
