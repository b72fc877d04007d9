//! The layout of strings on a device. Kernels see a string as an entry number in one table, the *text*, which the
//! runtime builds when it binds the inputs.

use serde::{Deserialize, Serialize};

use crate::{BufferId, LeafId, Register};

/// All the strings of a run are entries of one text: the empty string, the literals, and then the dictionary of each
/// input's `str`, whose entries are renumbered to match. A null has the entry 0.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TextLayout {
    pub literals: Vec<String>,
    pub dictionaries: Vec<DictionaryPlace>,
    /// If kernels read the text: the `i64` offset of each entry and of the end, and the bytes in little-endian `u64`
    /// words, with a spare word after the one that the end lies in. Each comes with a register for its length.
    pub buffers: Option<[(BufferId, Register); 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heap: Option<HeapStorage>,
}

/// What the runtime allocates before each run of a graph that builds strings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeapStorage {
    pub words: BufferId,
    /// If kernels need them: for each word, a `u32` count of its string's characters that start before it.
    pub counts: Option<BufferId>,
    /// How many words the strings may take.
    pub capacity: Register,
}

/// The strings that kernels build lie in the *heap*, a zeroed array of `u64` words. Word 0 counts the words that have
/// been asked for, and those follow it. A string is a word with its length, and then its bytes. Nothing is freed until
/// the run ends.
pub mod heap {
    /// A built string's entry is this plus the index of its length.
    pub const FIRST_ENTRY: u32 = 1 << 31;
    pub const MOST_WORDS: i64 = (1 << 31) - 2;
    /// The counter, and the words that a kernel may read past a string's end.
    pub const SPARE_WORDS: i64 = 3;
    /// The fault that a kernel records when the heap is full.
    pub const FULL: u64 = u32::MAX as u64;
}

/// The most entries in a text.
pub const MOST_ENTRIES: usize = i32::MAX as usize;

/// The registers that tell kernels where an input's dictionary lies in the text. Each of the leaf's entries is 0, or
/// one of the `len` from `first`, which is at least 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DictionaryPlace {
    pub of: LeafId,
    pub first: Register,
    pub len: Register,
    /// Asks the runtime to give equal strings one entry, and the empty one 0, if the dictionary is short. It is set to
    /// whether that was done.
    pub is_distinct: Option<Register>,
}

impl TextLayout {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}
