//! The GPU's skeletons. Each writes the entry points for one kind of kernel, and the plan's steps that launch them.

pub mod dense;
pub mod irregular;
pub mod pages;
mod partition;
pub mod ragged;
pub mod readback;
pub mod sort;
pub mod sparse;
