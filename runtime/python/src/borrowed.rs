//! Guards a bound program against arrays that are resized in place. The program reads a borrowed array where it lay at
//! `bind`, so each call first checks that the array still has that memory.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::dlpack::Imported;
use crate::error;

/// A caller's array that a bound program reads in place.
pub struct Borrowed {
    /// The index of the input that it is, or is a field of.
    pub input: usize,
    array: Py<PyAny>,
    allocation: Py<PyAny>,
}

fn allocation<'py>(array: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    static FUNCTION: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    FUNCTION.import(array.py(), "gc_run._storage", "allocation")?.call1((array,))
}

impl Borrowed {
    /// Call this after binding. It gives `None` if the program took a copy, or if the array cannot be resized.
    pub fn of(py: Python, input: usize, Imported { array, owner }: Imported) -> PyResult<Option<Arc<Self>>> {
        if Arc::strong_count(&owner) == 1 {
            return Ok(None);
        }
        let allocation = allocation(array.bind(py))?;
        Ok((!allocation.is_none()).then(|| Self { input, array, allocation: allocation.unbind() }.into()))
    }

    pub fn check(&self, py: Python, name: &str) -> PyResult<()> {
        if allocation(self.array.bind(py))?.eq(&self.allocation)? {
            return Ok(());
        }
        Err(error(format!("input `{name}` has been resized or given other memory since it was bound; bind it again")))
    }
}
