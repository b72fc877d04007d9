//! Turns kernels into PTX or a host library, through LLVM.

pub mod toolchain;
