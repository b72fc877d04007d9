//! Reads, checks and lowers graphs.
