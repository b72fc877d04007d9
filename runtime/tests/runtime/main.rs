//! The runtime, on programs and kernels written by hand.

mod command;
mod fixture;
mod gpu;
mod library;
mod session;
