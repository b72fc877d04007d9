//! Runs compiled graphs on the GPU or the CPU.

mod device;

pub use device::{Address, Device, DeviceError, Mark};
