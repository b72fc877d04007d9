//! What fusion decides: the kernels, their order and their buffers. It is the same for every target.

use crate::{ArrayId, Carried, FaultId, Kernel, KernelId, NodeId, SizeId, Sort, Symbols};

#[derive(Clone, Debug)]
pub struct Schedule {
    pub symbols: Symbols,
    pub kernels: Vec<Kernel>,
    pub steps: Vec<Step>,
    /// Why each stored node is stored, by the user's name for it.
    pub stored: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Alloc {
        array: ArrayId,
        len: SizeId,
    },
    Free(ArrayId),
    Copy {
        from: ArrayId,
        to: ArrayId,
        len: SizeId,
    },
    /// `to` takes over the memory of `from`, which nothing needs any more.
    Reuse {
        from: ArrayId,
        to: ArrayId,
    },
    Launch(KernelId),
    /// The results have been allocated. A column whose result is `None` is only a key.
    Sort {
        name: String,
        sort: Sort,
        results: Vec<Option<ArrayId>>,
    },
    /// Waits for these scalars, so that the host knows the sizes made of them.
    Read(Vec<ArrayId>),
    Require {
        condition: SizeId,
        fault: FaultId,
        values: Vec<SizeId>,
    },
    /// Sets the arrays and the carried sizes of an `If` or `Loop` node, all at once and with no copy.
    Carry {
        node: NodeId,
        to: Vec<ArrayId>,
        from: Carried,
    },
    If {
        condition: SizeId,
        then: Vec<Step>,
        otherwise: Vec<Step>,
    },
    /// Runs `body` while the last of the node's `sizes` carried sizes is other than 0.
    Loop {
        node: NodeId,
        sizes: usize,
        body: Vec<Step>,
    },
}
