//! Groups the nodes of a core graph into kernels.
