//! Compiles dataflow graphs of array operations to PTX, ahead of time.
