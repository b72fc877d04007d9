//! The parts of skeletons that the CPU and the GPU share. They treat a CPU's block as a GPU's block of one thread.

pub mod atomics;
pub mod ragged;
pub mod scatter;
pub mod sequential;
pub mod sort;
