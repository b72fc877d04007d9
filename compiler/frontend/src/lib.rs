//! Reads, checks and lowers graphs.

pub mod checked;
pub mod limits;
