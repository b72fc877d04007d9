//! The artifact format: the one crate that the compiler and the runtime share.

mod program;
mod types;

pub use program::*;
pub use types::*;
