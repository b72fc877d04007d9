//! DLPack's Python protocol, in both directions: imports other libraries' arrays as inputs, and wraps outputs in
//! capsules. Where a library offers DLPack's C exchange table, as PyTorch does, importing uses that and saves calling
//! `__dlpack__`.

use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use gc_run::dlpack::{DLDevice, DLTensor, TensorExport, VERSION};
use gc_run::{Array, Location, Owner, Stream};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};
use pyo3::{ffi, intern};

use crate::error;

const IS_COPIED: u64 = 2;

#[repr(C)]
struct DLManagedTensor {
    tensor: DLTensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct DLManagedTensorVersioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: DLTensor,
}

/// A tensor with its deleter, in the struct of DLPack 0 or of DLPack 1.
trait ManagedTensor: Sized + 'static {
    const NAME: &CStr;
    const USED_NAME: &CStr;

    fn new(tensor: DLTensor, is_copied: bool) -> Self;
    /// `None` if the struct is of a major version whose layout we do not know.
    fn tensor(&self) -> Option<&DLTensor>;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl ManagedTensor for DLManagedTensor {
    const NAME: &CStr = c"dltensor";
    const USED_NAME: &CStr = c"used_dltensor";

    fn new(tensor: DLTensor, _: bool) -> Self {
        Self { tensor, context: ptr::null_mut(), deleter: Some(delete_exported) }
    }

    fn tensor(&self) -> Option<&DLTensor> {
        Some(&self.tensor)
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl ManagedTensor for DLManagedTensorVersioned {
    const NAME: &CStr = c"dltensor_versioned";
    const USED_NAME: &CStr = c"used_dltensor_versioned";

    fn new(tensor: DLTensor, is_copied: bool) -> Self {
        let flags = if is_copied { IS_COPIED } else { 0 };
        Self { version: VERSION, context: ptr::null_mut(), deleter: Some(delete_exported), flags, tensor }
    }

    fn tensor(&self) -> Option<&DLTensor> {
        (self.version[0] == VERSION[0]).then_some(&self.tensor)
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

/// An imported tensor, whose deleter is called when this is dropped.
struct OwnedTensor<M: ManagedTensor>(NonNull<M>);

// SAFETY: DLPack lets any thread call a deleter, which takes the GIL if it needs it.
unsafe impl<M: ManagedTensor> Send for OwnedTensor<M> {}
// SAFETY: it is only read until it is dropped.
unsafe impl<M: ManagedTensor> Sync for OwnedTensor<M> {}

impl<M: ManagedTensor> Drop for OwnedTensor<M> {
    fn drop(&mut self) {
        // SAFETY: the tensor is ours, and nothing uses it afterwards.
        unsafe { self.0.as_ref().deleter().inspect(|delete| delete(self.0.as_ptr())) };
    }
}

/// The `DLPackExchangeAPI` table that an array's type may offer.
#[repr(C)]
struct ExchangeApi {
    version: [u32; 2],
    _earlier: *const c_void,
    _allocate: *const c_void,
    export: unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut DLManagedTensorVersioned) -> c_int,
    _import: *const c_void,
    _view: *const c_void,
    current_stream: unsafe extern "C" fn(i32, i32, *mut *mut c_void) -> c_int,
}

impl ExchangeApi {
    fn of(value: &Bound<PyAny>) -> Option<&'static Self> {
        let capsule = value.get_type().getattr_opt(intern!(value.py(), "__dlpack_c_exchange_api__")).ok()??;
        let table = capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(c"dlpack_exchange_api")).ok()?;
        // SAFETY: such a table starts with its version, and lives as long as the process.
        unsafe { (table.cast::<u32>().read() == VERSION[0]).then(|| table.cast().as_ref()) }
    }
}

/// A caller's array, and the DLPack tensor that keeps it alive.
pub struct Imported {
    pub array: Py<PyAny>,
    pub owner: Owner,
}

/// Imports the tensors of one call, and chooses the CUDA stream that the call runs in.
pub struct TensorImporter {
    location: Location,
    /// The call's stream. The first tensor on the program's GPU decides it.
    stream: Option<Stream>,
    /// Holding these until the call is over lets them be freed under the GIL, which each deleter would otherwise wait
    /// for.
    pub imported: Vec<Imported>,
}

impl TensorImporter {
    pub fn new(location: Location) -> Self {
        Self { location, stream: None, imported: Vec::new() }
    }

    /// The stream in which the runtime reads memory at a location. If the call has no stream yet, it takes `first`.
    pub fn stream_for(&mut self, location: Location, first: Stream) -> Stream {
        if location == self.location { *self.stream.get_or_insert(first) } else { Stream::default() }
    }

    /// Imports an array with no copy. It is ready to be read in the stream that [`stream_for`](Self::stream_for) gives.
    pub fn take(&mut self, value: &Bound<PyAny>) -> PyResult<Array> {
        let py = value.py();
        let array =
            if is_negated(value)? { self.import(&value.call_method0("resolve_neg")?) } else { self.import(value) }?;
        if array.location() == Location::Host {
            py.detach(|| array.wait_if_pinned()).map_err(error)?;
        }
        Ok(array)
    }

    fn import(&mut self, value: &Bound<PyAny>) -> PyResult<Array> {
        let py = value.py();
        if let Some(exchange) = ExchangeApi::of(value) {
            let (mut tensor, mut handle) = (ptr::null_mut(), ptr::null_mut());
            // SAFETY: the table is that of the value's type, and on success the tensor is ours.
            let array = match (unsafe { (exchange.export)(value.as_ptr(), &mut tensor) }, NonNull::new(tensor)) {
                (0, Some(tensor)) => self.own(value, OwnedTensor(tensor))?,
                _ => return Err(PyErr::fetch(py)),
            };
            let DLDevice { kind, id } = DLDevice::of(array.location());
            if array.location() == Location::Host {
                return Ok(array);
            }
            // SAFETY: it writes to one live handle. A library keeps its current stream alive.
            let current = unsafe {
                if (exchange.current_stream)(kind, id, &mut handle) != 0 {
                    return Err(PyErr::fetch(py));
                }
                Stream::from_raw(handle)
            };
            if self.stream_for(array.location(), current) == current {
                return Ok(array);
            }
        }

        let (kind, id) = value.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
        let (location, options) = (DLDevice { kind, id }.location().map_err(refused)?, PyDict::new(py));
        if location != Location::Host {
            options.set_item(intern!(py, "stream"), self.stream_for(location, Stream::default()).handle())?;
        }
        options.set_item(intern!(py, "max_version"), (VERSION[0], VERSION[1]))?;
        let export = || value.call_method(intern!(py, "__dlpack__"), (), Some(&options));
        let capsule = match export() {
            // A producer from before DLPack 1 does not take `max_version`.
            Err(raised) if raised.value(py).is_exact_instance_of::<PyTypeError>() => {
                options.del_item("max_version").and(export())
            }
            capsule => capsule,
        };
        let capsule = capsule?.cast_into::<PyCapsule>()?;
        if capsule.is_valid_checked(Some(DLManagedTensorVersioned::NAME)) {
            self.own(value, unwrap::<DLManagedTensorVersioned>(&capsule)?)
        } else {
            self.own(value, unwrap::<DLManagedTensor>(&capsule)?)
        }
    }

    fn own<M: ManagedTensor>(&mut self, value: &Bound<PyAny>, taken: OwnedTensor<M>) -> PyResult<Array> {
        // SAFETY: the tensor lives until `taken` is dropped.
        let tensor = *unsafe { taken.0.as_ref() }.tensor().ok_or_else(|| refused("it is of a later DLPack"))?;
        let owner: Owner = Arc::new(taken);
        self.imported.push(Imported { array: value.clone().unbind(), owner: owner.clone() });
        // SAFETY: its library vouches for it while it is ours.
        unsafe { tensor.to_array(owner) }.map_err(refused)
    }
}

/// Whether a tensor is a view that PyTorch negates lazily, by a flag that DLPack drops.
fn is_negated(value: &Bound<PyAny>) -> PyResult<bool> {
    let name = intern!(value.py(), "is_neg");
    // SAFETY: both objects are alive. Unlike PyO3's `hasattr`, this builds no exception for each array that has no flag.
    let has_flag = unsafe { ffi::PyObject_HasAttr(value.as_ptr(), name.as_ptr()) } != 0;
    Ok(has_flag && value.call_method0(name)?.is_truthy()?)
}

fn refused(cause: impl ToString) -> PyErr {
    PyBufferError::new_err(cause.to_string())
}

fn unwrap<M: ManagedTensor>(capsule: &Bound<PyCapsule>) -> PyResult<OwnedTensor<M>> {
    let tensor = capsule.pointer_checked(Some(M::NAME))?;
    // SAFETY: the capsule is valid, so this succeeds. The new name tells it that the tensor is no longer its own.
    unsafe { ffi::PyCapsule_SetName(capsule.as_ptr(), M::USED_NAME.as_ptr()) };
    Ok(OwnedTensor(tensor.cast()))
}

#[repr(C)]
struct Exported<M> {
    managed: M,
    _export: TensorExport,
}

unsafe extern "C" fn delete_exported<M>(managed: *mut M) {
    // SAFETY: it is the first field of what `wrap` boxed.
    drop(unsafe { Box::from_raw(managed.cast::<Exported<M>>()) });
}

unsafe extern "C" fn delete_unless_used<M: ManagedTensor>(capsule: *mut ffi::PyObject) {
    // SAFETY: a capsule that still has this name holds what `wrap` put there.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete_exported(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast::<M>());
        }
    }
}

fn wrap<M: ManagedTensor>(py: Python, export: TensorExport, is_copied: bool) -> PyResult<Bound<PyCapsule>> {
    let exported = Box::leak(Box::new(Exported { managed: M::new(export.tensor(), is_copied), _export: export }));
    let destructor: ffi::PyCapsule_Destructor = delete_unless_used::<M>;
    // SAFETY: the capsule or its consumer frees the box, and not both.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, NonNull::from(exported).cast(), M::NAME, Some(destructor)) }
}

/// Wraps an export in the newest kind of capsule that the consumer understands.
pub fn capsule(
    py: Python,
    export: TensorExport,
    max_version: Option<(u32, u32)>,
    is_copied: bool,
) -> PyResult<Bound<PyCapsule>> {
    if max_version.is_some_and(|(major, _)| major >= VERSION[0]) {
        wrap::<DLManagedTensorVersioned>(py, export, is_copied)
    } else {
        wrap::<DLManagedTensor>(py, export, is_copied)
    }
}
