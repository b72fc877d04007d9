//! The compiler's view of a run's strings. They are all entries of one table, the *text*, which the runtime builds when
//! it binds the inputs. See [`gc_plan::TextLayout`].

use std::collections::BTreeSet;

use indexmap::IndexSet;

use crate::ArrayId;

#[derive(Clone, Debug, Default)]
pub struct Text {
    /// The graph's string literals, which are the entries from 1 on. Entry 0 is the empty string.
    pub literals: IndexSet<String>,
    /// The inputs' leaves whose entries must compare as their strings do.
    pub sorted: BTreeSet<ArrayId>,
    pub ranks: Vec<Rank>,
    /// The entries' offsets and their bytes (in `u64` words), if any code reads them. The runtime supplies both
    /// lengths.
    pub arrays: Option<[ArrayId; 2]>,
}

/// Lets a kernel compare the sorted leaf `among` with the fixed string `of` as integers: twice an entry compares with
/// the `u32` scalar `rank` as the entry's string does with `of`.
#[derive(Clone, Copy, Debug)]
pub struct Rank {
    pub among: ArrayId,
    pub of: gc_plan::FixedString<ArrayId>,
    pub rank: ArrayId,
}

impl Text {
    /// Forgets whatever refers to an array whose id is `arrays` or more.
    pub fn truncate(&mut self, arrays: usize) {
        self.ranks.retain(|rank| rank.rank.index() < arrays);
        self.arrays.take_if(|[offsets, _]| offsets.index() >= arrays);
    }
}
