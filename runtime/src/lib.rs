//! Runs compiled graphs on the GPU or the CPU. It links no LLVM, and on a GPU needs only the NVIDIA driver.
//!
//! ```no_run
//! use gc_run::{DeviceChoice, Program};
//!
//! let dot = Program::load("build/dot", DeviceChoice::Auto)?;
//! let outputs = dot.call([("xs", vec![1f32, 2.0, 3.0].into()), ("ys", vec![4f32, 5.0, 6.0].into())])?;
//! assert_eq!(outputs.get("dot")?.to_vec::<f32>()?, [32.0]);
//! # Ok::<(), gc_run::Error>(())
//! ```
//!
//! The default feature, `command`, builds the `gc-run` program. The library needs no feature, but `files` for
//! `Program::read`.
//!
//! What these pages do not show serves this project's other crates, and may change in any release.

mod array;
mod choice;
#[cfg(feature = "command")]
#[doc(hidden)]
pub mod command;
mod cpu;
mod cuda;
mod device;
mod error;
mod program;
#[cfg(feature = "files")]
mod pruning;
mod session;
#[doc(hidden)]
pub mod streaming;

pub use array::{Array, Item, Number};
pub use choice::DeviceChoice;
pub use device::{Location, Stream};
pub use error::{Error, ErrorKind};
pub use program::{Options, Outputs, Program};
#[doc(hidden)]
pub use {
    array::{Field, Leaf, Owner, Span, dlpack},
    choice::{OpenError, Opened, describe_devices, has_gpu, hold_gpu, open},
    cpu::CpuError,
    cuda::GpuError,
    device::{Address, Device, DeviceError, Staging, Timestamp},
    gc_cocktail::{FormatShare, SparseFormat},
    session::{Bindings, Interrupt, KernelProfile, MatrixProfile, Preferences, RunError, Session},
};
