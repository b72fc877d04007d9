//! Runs compiled graphs on the GPU or the CPU.
