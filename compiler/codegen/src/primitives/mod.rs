//! What a GPU's threads compute together, in layers as in CUB: a warp, a block, and the whole grid.
//!
//! Each primitive says which threads must reach it, and which of them hold its result.

pub mod block;
pub mod grid_fold;
pub mod lookback;
pub mod status;
pub mod warp;

/// The size of a line in a GPU's caches.
pub const LINE_BYTES: usize = 128;
