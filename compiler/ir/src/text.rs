//! The compiler's view of a run's strings. They are all entries of one table, the *text*, which the runtime builds when
//! it binds the inputs. See [`gc_plan::TextLayout`].

use std::collections::BTreeMap;

use indexmap::IndexSet;

use crate::ArrayId;

#[derive(Clone, Debug, Default)]
pub struct Text {
    /// The graph's string literals, which are the entries from 1 on. Entry 0 is the empty string.
    pub literals: IndexSet<String>,
    /// The dictionaries whose places kernels need, by the input's leaf.
    pub dictionaries: BTreeMap<ArrayId, Dictionary>,
    /// The entries' offsets and their bytes (in `u64` words), if any code reads them. The runtime supplies both
    /// lengths.
    pub arrays: Option<[ArrayId; 2]>,
    /// Whether the graph builds strings, so that any may lie in the [heap](gc_plan::heap).
    pub is_built: bool,
}

/// The scalars of a [`gc_plan::DictionaryPlace`].
#[derive(Clone, Copy, Debug)]
pub struct Dictionary {
    pub first: ArrayId,
    pub len: ArrayId,
    pub is_distinct: ArrayId,
}

impl Text {
    /// Forgets whatever refers to an array whose id is `arrays` or more.
    pub fn truncate(&mut self, arrays: usize) {
        self.dictionaries.retain(|_, dictionary| dictionary.first.index() < arrays);
        self.arrays.take_if(|[offsets, _]| offsets.index() >= arrays);
    }
}
