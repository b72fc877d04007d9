//! Initialises the NVIDIA driver, lists its GPUs, and wraps its contexts and events.

use std::{fs, ptr};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute};
use gc_plan::Version;

use super::error::{CudaVersion, GpuError};
use super::library::call;
use super::queue::Queue;

/// The text in a buffer that the driver has written to.
pub fn text(buffer: &[u8]) -> String {
    String::from_utf8_lossy(buffer.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
}

/// The driver, initialised.
pub struct Driver {
    pub version: CudaVersion,
}

pub struct GpuInfo {
    pub device: sys::CUdevice,
    pub name: String,
    pub capability: Version,
    pub multiprocessors: u32,
    /// The most shared memory that a block can ask for.
    pub most_shared_bytes: u32,
}

impl Driver {
    pub fn find() -> Result<Self, GpuError> {
        let mut version = 0;
        // SAFETY: the driver writes to one live integer.
        unsafe {
            call!(cuInit(0))?;
            call!(cuDriverGetVersion(&mut version))?;
        }
        Ok(Self { version: CudaVersion(version as u32) })
    }

    pub fn count(&self) -> Result<usize, GpuError> {
        let mut count = 0;
        // SAFETY: the driver writes to one live integer.
        unsafe { call!(cuDeviceGetCount(&mut count)) }?;
        if count > 0 { Ok(count as usize) } else { Err(GpuError::NoGpu) }
    }

    pub fn gpu_info(&self, index: usize) -> Result<GpuInfo, GpuError> {
        let count = self.count()?;
        if index >= count {
            return Err(GpuError::NoSuchGpu { index, count });
        }
        let (mut device, mut name) = (0, [0u8; 256]);
        // SAFETY: the driver writes to a live integer, and to `name` within the length given.
        unsafe {
            call!(cuDeviceGet(&mut device, index as i32))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: the driver writes to one live integer.
            unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }.map(|()| value as u32)
        };
        Ok(GpuInfo {
            device,
            name: text(&name),
            capability: Version {
                major: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                minor: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            },
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            most_shared_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
        })
    }
}

pub fn hold(index: usize) -> Result<Context, GpuError> {
    Context::new(&Driver::find()?.gpu_info(index)?)
}

pub fn find_gpu() -> Result<(), GpuError> {
    Driver::find()?.count().map(drop)
}

/// A line of `gc-run --devices` for each GPU.
pub fn describe() -> Result<Vec<String>, GpuError> {
    let driver = Driver::find()?;
    let release = fs::read_to_string("/sys/module/nvidia/version").map(|release| format!(" {}", release.trim()));
    let release = release.unwrap_or_default();
    let line = |index| {
        let GpuInfo { device, name, capability, .. } = driver.gpu_info(index)?;
        let mut bytes = 0;
        // SAFETY: the driver writes to one live integer.
        unsafe { call!(cuDeviceTotalMem_v2(&mut bytes, device)) }?;
        let (memory, version) = (bytes as f64 / f64::from(1 << 30), driver.version);
        Ok(format!(
            "gpu:{index}: {name}, compute capability {capability}, {memory:.1} GiB of memory, driver{release} for {version}"
        ))
    };
    (0..driver.count()?).map(line).collect()
}

/// A GPU's primary context.
pub struct Context {
    device: sys::CUdevice,
    context: sys::CUcontext,
}

impl Context {
    pub fn new(info: &GpuInfo) -> Result<Self, GpuError> {
        let mut context = ptr::null_mut();
        // SAFETY: the device is the driver's, which writes to one live handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, info.device)) }?;
        Ok(Self { device: info.device, context })
    }

    pub fn handle(&self) -> sys::CUcontext {
        self.context
    }

    /// Makes this the thread's context.
    pub fn enter(&self) -> Result<(), GpuError> {
        // SAFETY: the context is retained while `self` lives.
        unsafe { call!(cuCtxSetCurrent(self.context)) }
    }

    /// Waits for every stream of the context.
    pub fn synchronize(&self) -> Result<(), GpuError> {
        self.enter()?;
        // SAFETY: a context is current.
        unsafe { call!(cuCtxSynchronize()) }
    }
}

// SAFETY: a context may be current in any number of threads.
unsafe impl Send for Context {}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is retained, and nothing uses it afterwards.
        drop(unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) });
    }
}

/// An event of the context that is current.
pub struct Event(sys::CUevent);

impl Event {
    pub fn new() -> Result<Self, GpuError> {
        let mut event = ptr::null_mut();
        // SAFETY: the driver writes to one live handle.
        unsafe { call!(cuEventCreate(&mut event, 0)) }?;
        Ok(Self(event))
    }

    pub fn record(&self, queue: &mut Queue) -> Result<(), GpuError> {
        let stream = queue.stream()?;
        // SAFETY: both handles are alive.
        unsafe { call!(cuEventRecord(self.0, stream)) }
    }

    /// Returns at once if the event was never recorded.
    pub fn wait(&self) -> Result<(), GpuError> {
        // SAFETY: the handle is alive.
        unsafe { call!(cuEventSynchronize(self.0)) }
    }

    pub fn milliseconds_since(&self, start: &Self) -> Result<f32, GpuError> {
        let mut time = 0.0;
        // SAFETY: both handles are alive, and the driver writes to one live float.
        unsafe { call!(cuEventElapsedTime(&mut time, start.0, self.0)) }?;
        Ok(time)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and nothing uses it afterwards.
        drop(unsafe { call!(cuEventDestroy_v2(self.0)) });
    }
}
