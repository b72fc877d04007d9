//! The code that one thread runs for one element of a kernel, on either target.
//!
//! A skeleton decides which thread takes which element, and calls on these modules for everything within an element.

pub mod body;
mod heap;
pub mod phases;
pub mod reduce;
mod scalar;
pub mod source;

pub use scalar::binary;
