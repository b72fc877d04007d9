//! Has the driver compile an artifact's PTX, and looks up each kernel with the number of its blocks that the GPU runs
//! at once.

use std::ffi::{CString, c_void};
use std::ptr;

use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option, CUresult};
use gc_plan::{Kernel, KernelId};

use super::batch::Work;
use super::driver::{GpuInfo, text};
use super::error::GpuError;
use super::library::call;

struct LoadedKernel {
    handle: sys::CUfunction,
    kernel: Kernel,
    resident: u64,
}

pub struct Module {
    handle: sys::CUmodule,
    functions: Vec<LoadedKernel>,
}

impl Module {
    /// Loads into the context that is current.
    pub fn load(info: &GpuInfo, ptx: &[u8], kernels: &[Kernel]) -> Result<Self, GpuError> {
        let ptx = [ptx, &[0]].concat();
        let (mut handle, mut log) = (ptr::null_mut(), [0u8; 2048]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast::<c_void>(), ptr::without_provenance_mut(log.len())];
        // SAFETY: the text ends in a zero, and the two options give the log's address and its length.
        let loaded = unsafe {
            call!(cuModuleLoadDataEx(&mut handle, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr()))
        };
        loaded.map_err(|error| match text(&log) {
            log if log.is_empty() || error.is(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) => error,
            log => GpuError::RefusedPtx { log: log.replace('\n', "; ") },
        })?;
        let mut module = Self { handle, functions: Vec::new() };
        module.functions = kernels.iter().map(|kernel| module.function(info, kernel)).collect::<Result<_, _>>()?;
        Ok(module)
    }

    fn function(&self, info: &GpuInfo, kernel: &Kernel) -> Result<LoadedKernel, GpuError> {
        let missing = || GpuError::MissingKernel(kernel.name.clone());
        let too_large = || GpuError::KernelTooLarge(kernel.name.clone());
        let name = CString::new(kernel.entry()).map_err(|_| missing())?;
        let (mut handle, mut blocks) = (ptr::null_mut(), 0);
        // SAFETY: the module is loaded, the name ends in a zero, and the driver writes to two live variables.
        unsafe {
            call!(cuModuleGetFunction(&mut handle, self.handle, name.as_ptr()))
                .map_err(|error| if error.is(CUresult::CUDA_ERROR_NOT_FOUND) { missing() } else { error })?;
            // A kernel must ask for more than 48 KB, and its static shared memory counts towards that.
            if kernel.shared_bytes > 0 {
                let attribute = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                call!(cuFuncSetAttribute(handle, attribute, kernel.shared_bytes as i32))
                    .map_err(|error| if error.is(CUresult::CUDA_ERROR_INVALID_VALUE) { too_large() } else { error })?;
            }
            let (threads, shared) = (kernel.threads as i32, kernel.shared_bytes as usize);
            call!(cuOccupancyMaxActiveBlocksPerMultiprocessor(&mut blocks, handle, threads, shared))?;
        }
        match blocks as u64 * u64::from(info.multiprocessors) {
            0 => Err(too_large()),
            resident => Ok(LoadedKernel { handle, kernel: kernel.clone(), resident }),
        }
    }

    pub fn resident_blocks(&self, kernel: KernelId) -> u64 {
        self.functions[kernel.0 as usize].resident
    }

    /// Describes a launch, for the queue.
    pub fn work(&self, kernel: KernelId, blocks: u64) -> Result<Work, GpuError> {
        let LoadedKernel { handle, kernel, .. } = &self.functions[kernel.0 as usize];
        let blocks =
            i32::try_from(blocks).map_err(|_| GpuError::TooManyBlocks { kernel: kernel.name.clone(), blocks })? as u32;
        Ok(Work::Launch { function: *handle, blocks, threads: kernel.threads, shared_bytes: kernel.shared_bytes })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and nothing uses it afterwards.
        drop(unsafe { call!(cuModuleUnload(self.handle)) });
    }
}
