//! How strings lie on a device.

use serde::{Deserialize, Serialize};

use crate::{BufferId, LeafId, Register};

/// All the strings of a run are entries of one text: the empty string, the literals, and then the dictionary of each
/// input's `str`, whose entries are renumbered to match. A null has the entry 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TextLayout {
    pub literals: Vec<String>,
    /// The leaves whose entries must compare as their strings do.
    pub sorted: Vec<LeafId>,
    pub ranks: Vec<Rank>,
    /// If kernels read the text: the `i64` offset of each entry and of the end, and the bytes in little-endian `u64`
    /// words, with a spare word after the one that the end lies in. Each comes with a register for its length.
    pub buffers: Option<[(BufferId, Register); 2]>,
}

/// Twice an entry fits a `u32`.
pub const MOST_ENTRIES: usize = i32::MAX as usize;

/// Finds a number that is to twice the entries of a sorted leaf as a string is to their strings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub among: LeafId,
    pub of: FixedString<LeafId>,
    pub rank: Register,
}

/// A string that is known once the inputs are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FixedString<Leaf> {
    /// By its entry.
    Literal(u32),
    /// By the leaf `entry` of a scalar.
    Input(Leaf),
}

impl TextLayout {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
