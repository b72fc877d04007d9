//! The layout of strings on a device. Kernels see a string as an entry number in one table, the *text*, which the
//! runtime builds when it binds the inputs.

use serde::{Deserialize, Serialize};

use crate::{BufferId, LeafId, Register};

/// All the strings of a run are entries of one text: the empty string, the literals, and then the dictionary of each
/// input's `str`, whose entries are renumbered to match. A null has the entry 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TextLayout {
    pub literals: Vec<String>,
    /// The leaves whose dictionaries must be sorted, so that their entries compare as their strings do.
    pub sorted: Vec<LeafId>,
    pub ranks: Vec<Rank>,
    /// If kernels read the text: the `i64` offset of each entry and of the end, and the bytes in little-endian `u64`
    /// words, with a spare word after the one that the end lies in. Each comes with a register for its length.
    pub buffers: Option<[(BufferId, Register); 2]>,
}

/// The most entries in a text, such that twice an entry fits a `u32`, as a [`Rank`] needs.
pub const MOST_ENTRIES: usize = i32::MAX as usize;

/// Lets a kernel compare a sorted leaf with a fixed string by comparing integers. The runtime sets `rank` to twice the
/// string's entry in the leaf's dictionary or, if the string is not there, to the odd number between its neighbours'.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rank {
    pub among: LeafId,
    pub of: FixedString<LeafId>,
    pub rank: Register,
}

/// A string that is known once the inputs are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FixedString<Leaf> {
    /// A literal of the graph, by its entry.
    Literal(u32),
    /// A scalar input, by its leaf `entry`.
    Input(Leaf),
}

impl TextLayout {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
