//! Scalar code, the core graph and kernels.
