//! Runs the GPU's kernels on the host.
