//! Reads and writes arrays as files.
