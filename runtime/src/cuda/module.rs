//! Loads an artifact's kernels, and looks up each with the number of its blocks that the GPU runs at once.
//!
//! Machine code loads at once, as one module. The driver takes a tenth of a second or so to compile a kernel from PTX,
//! and a run reaches only some of them. So each is a module of its own, which is compiled when it is first needed, or
//! ahead of that on another thread.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::thread::{self, JoinHandle};
use std::{mem, ptr};

use cudarc::driver::sys::{self, CUfunction_attribute, CUjit_option, CUresult};
use gc_plan::{Kernel, KernelId};

use super::batch::Work;
use super::driver::{Context, Driver, GpuInfo, text};
use super::error::{CudaVersion, GpuError};
use super::library::call;
use super::ptx::SplitPtx;

/// The driver's compiler recurses, and expects the stack of a main thread.
const COMPILER_STACK_BYTES: usize = 32 << 20;

/// The first driver with libraries.
const LIBRARIES_SINCE: CudaVersion = CudaVersion(12_000);

struct LoadedModule {
    handle: sys::CUmodule,
    /// The library that owns it, if any does.
    library: Option<sys::CUlibrary>,
}

#[derive(Clone, Copy)]
struct LoadedKernel {
    handle: sys::CUfunction,
    resident: u64,
}

enum Code {
    Machine(LoadedModule),
    /// The PTX, and the module of each entry point that has been compiled.
    Ptx(SplitPtx, HashMap<String, Mutex<Option<LoadedModule>>>),
}

/// What the threads that compile share.
struct Kernels {
    kernels: Vec<(Kernel, OnceLock<LoadedKernel>)>,
    code: Code,
    multiprocessors: u32,
    has_libraries: bool,
    is_closing: AtomicBool,
    /// Declared last, so that it outlives the modules.
    context: Context,
}

// SAFETY: the driver's handles belong to no thread, and it lets any number of threads use them.
unsafe impl Send for Kernels {}
// SAFETY: as above.
unsafe impl Sync for Kernels {}

pub struct Module {
    shared: Arc<Kernels>,
    /// Which kernels other threads have been asked to compile.
    is_asked_for: Vec<bool>,
    compilers: Vec<JoinHandle<()>>,
}

impl LoadedModule {
    /// Loads a cubin, or PTX that ends in a zero, into the context that is current. The driver compiles plain modules one
    /// at a time, but libraries at once.
    fn new(image: &[u8], as_library: bool) -> Result<Self, GpuError> {
        let (mut module, mut log) = (Self { handle: ptr::null_mut(), library: None }, [0u8; 2048]);
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast::<c_void>(), ptr::without_provenance_mut(log.len())];
        let (image, options, values) = (image.as_ptr().cast(), options.as_mut_ptr(), values.as_mut_ptr());
        // SAFETY: the image is whole, and the two options give the log's address and its length. Asking for a library's
        // module compiles it while the log is still there, and we use it in no other context.
        let loaded = unsafe {
            if as_library {
                let mut library = ptr::null_mut();
                call!(cuLibraryLoadData(&mut library, image, options, values, 2, ptr::null_mut(), ptr::null_mut(), 0))
                    .inspect(|()| module.library = Some(library))
                    .and_then(|()| call!(cuLibraryGetModule(&mut module.handle, library)))
            } else {
                call!(cuModuleLoadDataEx(&mut module.handle, image, 2, options, values))
            }
        };
        loaded.map(|()| module).map_err(|error| match text(&log) {
            log if log.is_empty() || error.is(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) => error,
            log => GpuError::RefusedPtx { log: log.replace('\n', "; ") },
        })
    }

    fn function(&self, kernel: &Kernel, multiprocessors: u32) -> Result<LoadedKernel, GpuError> {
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
        match blocks as u64 * u64::from(multiprocessors) {
            0 => Err(too_large()),
            resident => Ok(LoadedKernel { handle, resident }),
        }
    }
}

impl Drop for LoadedModule {
    fn drop(&mut self) {
        // SAFETY: the handles are ours, and nothing uses them afterwards.
        drop(unsafe {
            match self.library {
                Some(library) => call!(cuLibraryUnload(library)),
                None if self.handle.is_null() => Ok(()),
                None => call!(cuModuleUnload(self.handle)),
            }
        });
    }
}

impl Kernels {
    /// Compiles a kernel, unless that has been done. If another thread is doing it, this waits.
    fn load(&self, id: KernelId) -> Result<LoadedKernel, GpuError> {
        let (kernel, loaded) = &self.kernels[id.0 as usize];
        if let Some(&loaded) = loaded.get() {
            return Ok(loaded);
        }
        self.context.enter()?;
        let found = match &self.code {
            Code::Machine(module) => module.function(kernel, self.multiprocessors),
            Code::Ptx(ptx, modules) => {
                match &mut *modules[kernel.entry()].lock().unwrap_or_else(PoisonError::into_inner) {
                    Some(module) => module,
                    none => none.insert(LoadedModule::new(&ptx.with_only(kernel.entry()), self.has_libraries)?),
                }
                .function(kernel, self.multiprocessors)
            }
        }?;
        Ok(*loaded.get_or_init(|| found))
    }
}

impl Module {
    /// Takes the machine code if there is any and the driver accepts it, which one that is older than its assembler may
    /// not.
    pub fn new(info: &GpuInfo, cubin: Option<&[u8]>, ptx: &[u8], kernels: &[Kernel]) -> Result<Self, GpuError> {
        if let Some(kernel) = kernels.iter().find(|kernel| kernel.shared_bytes > info.most_shared_bytes) {
            return Err(GpuError::KernelTooLarge(kernel.name.clone()));
        }
        let context = Context::new(info)?;
        context.enter()?;
        let code =
            cubin.and_then(|cubin| LoadedModule::new(cubin, false).ok()).map(Code::Machine).unwrap_or_else(|| {
                Code::Ptx(
                    SplitPtx::new(ptx),
                    kernels.iter().map(|it| (it.entry().to_owned(), Mutex::default())).collect(),
                )
            });
        let is_asked_for = vec![false; kernels.len()];
        let kernels = kernels.iter().map(|kernel| (kernel.clone(), OnceLock::new())).collect();
        let (multiprocessors, has_libraries) = (info.multiprocessors, Driver::find()?.version >= LIBRARIES_SINCE);
        let shared = Kernels { kernels, code, multiprocessors, has_libraries, is_closing: false.into(), context };
        Ok(Self { shared: shared.into(), is_asked_for, compilers: Vec::new() })
    }

    /// Loads one kernel, to learn whether the driver takes this code while another device can still be chosen. It is
    /// `first` or else the shortest.
    pub fn try_out(&self, first: Option<KernelId>) -> Result<(), GpuError> {
        let Code::Ptx(ptx, _) = &self.shared.code else { return Ok(()) };
        let kernels = (0..).map(KernelId).zip(&self.shared.kernels);
        let shortest = || kernels.min_by_key(|(_, (kernel, _))| ptx.len_of(kernel.entry())).map(|(id, _)| id);
        first.or_else(shortest).map_or(Ok(()), |kernel| self.shared.load(kernel).map(drop))
    }

    /// Starts to compile these kernels on other threads. One that fails there fails again when it is needed.
    pub fn compile(&mut self, kernels: &[KernelId]) {
        let is_new = |kernel: &KernelId| !mem::replace(&mut self.is_asked_for[kernel.0 as usize], true);
        let kernels: Vec<_> = kernels.iter().copied().filter(is_new).collect();
        if kernels.is_empty() || matches!(self.shared.code, Code::Machine(_)) {
            return;
        }
        let threads = thread::available_parallelism().map_or(1, usize::from).min(kernels.len());
        let tasks = Arc::new((kernels, AtomicUsize::new(0)));
        for _ in 0..threads {
            let (shared, tasks) = (self.shared.clone(), tasks.clone());
            let compile = move || {
                while !shared.is_closing.load(Ordering::Relaxed)
                    && let Some(&kernel) = tasks.0.get(tasks.1.fetch_add(1, Ordering::Relaxed))
                {
                    _ = shared.load(kernel);
                }
            };
            self.compilers.extend(thread::Builder::new().stack_size(COMPILER_STACK_BYTES).spawn(compile));
        }
    }

    /// Where its code has come from so far.
    pub fn describe(&self) -> String {
        let Code::Ptx(_, modules) = &self.shared.code else { return "the kernels came as machine code".into() };
        let compiled = modules.values().filter(|module| module.lock().is_ok_and(|module| module.is_some()));
        format!("the driver loaded {} of {} kernels from PTX", compiled.count(), modules.len())
    }

    /// A kernel that does not load counts as 1, and its launch reports why.
    pub fn resident_blocks(&self, kernel: KernelId) -> u64 {
        self.shared.load(kernel).map_or(1, |loaded| loaded.resident)
    }

    /// Describes a launch, for the queue.
    pub fn work(&self, id: KernelId, blocks: u64) -> Result<Work, GpuError> {
        let (function, (kernel, _)) = (self.shared.load(id)?.handle, &self.shared.kernels[id.0 as usize]);
        let blocks =
            i32::try_from(blocks).map_err(|_| GpuError::TooManyBlocks { kernel: kernel.name.clone(), blocks })? as u32;
        Ok(Work::Launch { function, blocks, threads: kernel.threads, shared_bytes: kernel.shared_bytes })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.shared.is_closing.store(true, Ordering::Relaxed);
        self.compilers.drain(..).for_each(|thread| drop(thread.join()));
    }
}
