//! The strings that a graph can meet. See [`gc_plan::TextLayout`].

use std::collections::BTreeSet;

use indexmap::IndexSet;

use crate::ArrayId;

#[derive(Clone, Debug, Default)]
pub struct Text {
    /// The entries from 1 on.
    pub literals: IndexSet<String>,
    /// The inputs' leaves whose entries must compare as their strings do.
    pub sorted: BTreeSet<ArrayId>,
    pub ranks: Vec<Rank>,
    /// The offsets and the words, once code reads them. The extent of each is a given scalar.
    pub arrays: Option<[ArrayId; 2]>,
}

/// The `u32` scalar `rank` is to twice the entries of the sorted leaf `among` as the string `of` is to their strings.
#[derive(Clone, Copy, Debug)]
pub struct Rank {
    pub among: ArrayId,
    pub of: gc_plan::FixedString<ArrayId>,
    pub rank: ArrayId,
}

impl Text {
    /// Forgets all but the first so many arrays.
    pub fn truncate(&mut self, arrays: usize) {
        self.ranks.retain(|rank| rank.rank.index() < arrays);
        self.arrays.take_if(|[offsets, _]| offsets.index() >= arrays);
    }
}
