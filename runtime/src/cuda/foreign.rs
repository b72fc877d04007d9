//! What the libraries need from CUDA when they run inside another program, which has contexts, streams and memory of its
//! own. Nothing here belongs to a loaded [`Gpu`](super::Gpu), so it also serves a graph that runs on the CPU.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ffi::c_uint;
use std::ptr;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys::{CUcontext, CUpointer_attribute, CUstream};

use super::driver::{Context, Driver};
use super::error::GpuError;
use super::library::call;
use crate::{Address, Location, Stream};

/// Saves the thread's current context, and restores it when dropped. A thread that had none is left with none, or CUDA's
/// runtime would take our GPU for that thread's default.
pub struct ContextGuard(Option<CUcontext>);

impl ContextGuard {
    /// Does nothing unless the location is a GPU, for which the driver must have been initialised.
    pub fn save(location: Option<Location>) -> Self {
        let Some(Location::Gpu(_)) = location else { return Self(None) };
        let mut context = ptr::null_mut();
        // SAFETY: the driver writes to one live handle.
        Self(unsafe { call!(cuCtxGetCurrent(&mut context)) }.ok().map(|()| context))
    }
}

impl Drop for ContextGuard {
    fn drop(&mut self) {
        if let Some(context) = self.0 {
            // SAFETY: the context is null or was current, so its owner keeps it alive.
            drop(unsafe { call!(cuCtxSetCurrent(context)) });
        }
    }
}

/// Makes a GPU's primary context current until the result is dropped. The context stays retained for the rest of the
/// process, since creating one takes a tenth of a second.
fn enter(gpu: usize) -> Result<ContextGuard, GpuError> {
    static CONTEXTS: Mutex<BTreeMap<usize, Context>> = Mutex::new(BTreeMap::new());
    let mut contexts = CONTEXTS.lock().unwrap_or_else(PoisonError::into_inner);
    let context = match contexts.entry(gpu) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(new) => new.insert(Context::new(&Driver::find()?.gpu_info(gpu)?)?),
    };
    let guard = ContextGuard::save(Some(Location::Gpu(gpu)));
    context.enter().map(|()| guard)
}

/// Copies from any GPU's memory, after the work that is in a stream of that GPU.
pub fn read(gpu: usize, stream: Stream, from: Address, bytes: &mut [u8]) -> Result<(), GpuError> {
    let (_context, stream) = (enter(gpu)?, stream.handle() as CUstream);
    // SAFETY: the driver checks the source, and `bytes` is borrowed until the stream is idle.
    unsafe {
        call!(cuMemcpyDtoHAsync_v2(bytes.as_mut_ptr().cast(), from, bytes.len(), stream))?;
        call!(cuStreamSynchronize(stream))
    }
}

/// Whether a host address is in pinned memory, which a GPU may write to while the host goes on. This does not initialise
/// CUDA: where nobody else has, the driver fails the query, and no memory is pinned.
pub fn is_pinned(address: Address) -> bool {
    let (mut attribute, mut memory_type) = (CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE, 0 as c_uint);
    let mut result = ptr::from_mut(&mut memory_type).cast();
    // SAFETY: the driver writes one live integer, which is 0 for an address that it does not know. It needs no context.
    unsafe { call!(cuPointerGetAttributes(1, &mut attribute, &mut result, address)) }.is_ok() && memory_type != 0
}

/// Waits for every stream of every GPU that this process uses.
pub fn synchronize_all() -> Result<(), GpuError> {
    for gpu in 0..Driver::find()?.count()? {
        let (mut device, mut flags, mut is_active) = (0, 0, 0);
        // SAFETY: the driver writes to three live integers, and a context is current for the wait.
        unsafe {
            call!(cuDeviceGet(&mut device, gpu as i32))?;
            call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active))?;
            if is_active != 0 {
                let _context = enter(gpu)?;
                call!(cuCtxSynchronize())?;
            }
        }
    }
    Ok(())
}

/// GPU memory that belongs to no program's pool, and is freed when dropped.
pub struct GpuCopy {
    gpu: usize,
    pub address: Address,
}

impl GpuCopy {
    /// Copies one or more bytes of a GPU's memory, after the work that is in a stream of that GPU, and waits for the copy.
    pub fn new(gpu: usize, stream: Stream, from: Address, bytes: usize) -> Result<Self, GpuError> {
        let (_context, stream, mut address) = (enter(gpu)?, stream.handle() as CUstream, 0);
        // SAFETY: the driver writes to one live integer.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes)) }?;
        let copy = Self { gpu, address };
        // SAFETY: only device memory is touched, in ranges that the driver checks.
        unsafe {
            call!(cuMemcpyDtoDAsync_v2(address, from, bytes, stream))?;
            call!(cuStreamSynchronize(stream))?;
        }
        Ok(copy)
    }
}

impl Drop for GpuCopy {
    fn drop(&mut self) {
        if let Ok(_context) = enter(self.gpu) {
            // SAFETY: the allocation is ours, and is freed only once no stream can still be using it.
            drop(unsafe { call!(cuCtxSynchronize()).and_then(|()| call!(cuMemFree_v2(self.address))) });
        }
    }
}
