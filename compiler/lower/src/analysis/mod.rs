//! What lowering knows at compile time. It lets the other modules leave out checks, leaves and kernels.

pub mod host_sizes;
pub mod ranges;
pub mod shapes;
