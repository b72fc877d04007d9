//! The core graph: the few kinds of node that all of the language is lowered to.
//!
//! A node's `element` is a function of one `i64` index for each axis of its `shape`.

use std::collections::BTreeSet;

use indexmap::IndexSet;

use crate::{Combiner, Fault, FaultId, Function, Matrix, Prepared, Scalar, SizeId, Sizes, Text, id};

id!(ArrayId => Array);
id!(NodeId => Node);

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub symbols: Symbols,
    pub nodes: Vec<Node>,
    /// The nodes outside any `If` or `Loop`, each after all that it needs.
    pub body: Vec<NodeId>,
}

/// What the core graph and its schedule have in common.
#[derive(Clone, Debug, Default)]
pub struct Symbols {
    pub arrays: Vec<Array>,
    pub sizes: Sizes,
    pub faults: IndexSet<Fault>,
    /// The names of the signature's sizes.
    pub size_names: Vec<String>,
    /// The leaves of each input.
    pub inputs: Vec<Vec<ArrayId>>,
    /// The leaves of the inputs that are tables.
    pub columns: BTreeSet<ArrayId>,
    pub prepared: Vec<Prepared>,
    pub text: Text,
    pub outputs: Vec<Output>,
    pub fast_math: bool,
}

/// One leaf of an input or of a node's result. Rank 0 is a scalar.
#[derive(Clone, Debug)]
pub struct Array {
    /// The user's path to it, such as `rows.price`.
    pub name: String,
    pub ty: Scalar,
    pub shape: Vec<SizeId>,
    /// `None` for an input, and for what is [`Prepared`].
    pub node: Option<NodeId>,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub shape: Vec<SizeId>,
    /// One that is 0 throughout may be a given scalar that nothing sets.
    pub leaves: Vec<ArrayId>,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// The user's node that it is, or is a part of.
    pub name: String,
    /// The space that `element` ranges over. Empty for a kind that has none.
    pub shape: Vec<SizeId>,
    /// Empty for a kind that has none.
    pub element: Function,
    pub results: Vec<ArrayId>,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// The results are `element` at every index: all maps, values, stencils and changes of shape.
    Generate,
    /// `element` gives whether to keep it, then the leaves. The results' one extent is `Size::Scalar(count)`.
    Filter {
        count: ArrayId,
    },
    /// Folds one axis, or else everything in row-major order. With `segments` the axis is the only one, and each
    /// segment of it has a result.
    Fold {
        axis: Option<usize>,
        segments: Option<Segments>,
        combiner: Combiner,
        start: Start,
    },
    Scan(Scan),
    /// A sequential loop for each index, which stores its state after every round: a scan whose function is not
    /// associative. `element` gives the number of rounds, then the first state.
    Recurrence {
        /// Takes the indices and the state. It gives a row-major position in the results, then the next state, whose
        /// first leaves are stored there. All rounds together visit each position once.
        step: Function,
    },
    /// `element` gives whether to send it, a row-major position in the results that is in range if so, then the leaves.
    Scatter(Scatter),
    /// The results are the columns, in the stable order of the keys.
    Sort(Sort),
    /// Fails the run unless `condition` is other than 0. It is never dead, and runs as soon as its sizes are known.
    /// The nodes that come after a `gate` wait for it.
    Require {
        condition: SizeId,
        fault: FaultId,
        values: Vec<SizeId>,
        gate: bool,
    },
    /// The results, and the node's carried sizes, are what the chosen branch gives.
    If {
        condition: SizeId,
        then: Region,
        otherwise: Region,
    },
    /// The results and the node's carried sizes are the state: `init` at first, and then what `body` gives. The body sees
    /// them too. It runs if `enter` holds, and once more if `again` does, which is computed within it.
    Loop {
        init: Carried,
        enter: SizeId,
        body: Region,
        again: SizeId,
    },
}

/// Cuts a space of one axis into pieces, which may be empty.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segments {
    /// Integers, one more than there are segments. Whatever follows them checks them.
    pub offsets: ArrayId,
    /// Unless they start at 0, never fall and end at the extent. It takes the extent, an index and the offset there.
    pub fault: FaultId,
}

#[derive(Clone, Debug)]
pub enum Start {
    /// A function of nothing, used once for each result, on the left.
    Init(Function),
    /// There is no `init`: folding nothing is this fault, which takes no values.
    NonEmpty(FaultId),
}

/// Running results. Operands are grouped alike in every run.
#[derive(Clone, Debug)]
pub struct Scan {
    /// Each line along this axis is scanned by itself, by a few threads. Without one, all elements are in row-major order.
    pub axis: Option<usize>,
    pub combiner: Combiner,
    /// A function of nothing. An exclusive scan has one.
    pub init: Option<Function>,
    pub exclusive: bool,
    /// Starts at the far end, with `init` on the right.
    pub reverse: bool,
}

#[derive(Clone, Debug)]
pub struct Scatter {
    /// What the results start as. With `None` they start undefined, and no two elements go to one position.
    pub into: Option<Vec<ArrayId>>,
    /// With `None`, one of the values sent to a position is stored, whole.
    pub combiner: Option<Combiner>,
    /// A hint that most positions get one value at most.
    pub low_contention: bool,
    /// The table in which its elements claim their positions. It is there, and empty, even if no claim is left in the code.
    pub keys: Option<ArrayId>,
}

#[derive(Clone, Debug)]
pub struct Sort {
    /// Of rank 1 and one length.
    pub columns: Vec<ArrayId>,
    /// The most significant first.
    pub keys: Vec<Key>,
    /// Takes the place of the keys' own order. Given the keys of one row and then of another, it tells whether the
    /// first belongs strictly before. It reads only the [`Text`].
    pub precedes: Option<Function>,
    /// Only so many are wanted: from 0 to the columns' length. It is the results' extent.
    pub limit: Option<SizeId>,
}

/// Floats are ordered as the language's keys: both zeros equal, all NaNs equal and greatest.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub column: usize,
    pub descending: bool,
}

/// Nodes that run together or not at all, each after all that it needs. They see everything before their owner.
#[derive(Clone, Debug, Default)]
pub struct Region {
    pub nodes: Vec<NodeId>,
    pub gives: Carried,
}

/// What leaves a branch, or passes from one round of a loop to the next.
#[derive(Clone, Debug, Default)]
pub struct Carried {
    pub arrays: Vec<ArrayId>,
    pub sizes: Vec<SizeId>,
}

impl Symbols {
    pub fn add_array(&mut self, array: Array) -> ArrayId {
        self.arrays.push(array);
        ArrayId(self.arrays.len() as u32 - 1)
    }

    pub fn add_fault(&mut self, fault: Fault) -> FaultId {
        FaultId(self.faults.insert_full(fault).0 as u32)
    }

    pub fn matrices(&self) -> impl Iterator<Item = &Matrix> {
        self.prepared
            .iter()
            .filter_map(|prepared| if let Prepared::Matrix(matrix) = prepared { Some(matrix) } else { None })
    }

    /// The arrays that are there before any node runs.
    pub fn given(&self) -> impl Iterator<Item = ArrayId> {
        (0..self.arrays.len() as u32).map(ArrayId).filter(|&array| self.arrays[array].node.is_none())
    }

    /// Whether it is a table's column that could take fewer bytes.
    pub fn is_packable(&self, array: ArrayId) -> bool {
        let ty = self.arrays[array].ty;
        self.columns.contains(&array) && ty.is_integer() && ty.bytes() > 1
    }

    /// Whether the host holds it, and passes it to kernels by value.
    pub fn is_scalar_input(&self, array: ArrayId) -> bool {
        self.arrays[array].node.is_none() && self.arrays[array].shape.is_empty()
    }
}

impl Node {
    /// `element`, and any combiner, `init` or `step`.
    pub fn functions(&self) -> Vec<&Function> {
        let (combiner, init) = match &self.kind {
            Kind::Fold { combiner, start: Start::Init(init), .. } => (Some(combiner), Some(init)),
            Kind::Fold { combiner, .. } => (Some(combiner), None),
            Kind::Scan(scan) => (Some(&scan.combiner), scan.init.as_ref()),
            Kind::Scatter(scatter) => (scatter.combiner.as_ref(), None),
            Kind::Recurrence { step } => return vec![&self.element, step],
            _ => (None, None),
        };
        [Some(&self.element), combiner.map(|combiner| &combiner.function), init].into_iter().flatten().collect()
    }

    pub fn segments(&self) -> Option<Segments> {
        if let Kind::Fold { segments, .. } = self.kind { segments } else { None }
    }

    pub fn regions(&self) -> Vec<&Region> {
        match &self.kind {
            Kind::If { then, otherwise, .. } => vec![then, otherwise],
            Kind::Loop { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }

    pub fn regions_mut(&mut self) -> Vec<&mut Region> {
        match &mut self.kind {
            Kind::If { then, otherwise, .. } => vec![then, otherwise],
            Kind::Loop { body, .. } => vec![body],
            _ => Vec::new(),
        }
    }

    /// The arrays that it takes as they are stored, outside its functions and regions.
    pub fn stored_operands(&self) -> &[ArrayId] {
        match &self.kind {
            Kind::Scatter(Scatter { into: Some(arrays), .. }) | Kind::Sort(Sort { columns: arrays, .. }) => arrays,
            Kind::Fold { segments: Some(segments), .. } => std::slice::from_ref(&segments.offsets),
            Kind::Loop { init, .. } => &init.arrays,
            _ => &[],
        }
    }

    /// Its results, and the keys of a table that it fills on the way. Those may be all that is read.
    pub fn writes(&self) -> Vec<ArrayId> {
        self.results.iter().copied().chain(self.keys()).collect()
    }

    pub fn keys(&self) -> Option<ArrayId> {
        if let Kind::Scatter(scatter) = &self.kind { scatter.keys } else { None }
    }

    /// The sizes that the host needs for it, beyond shapes and outside its regions.
    pub fn host_sizes(&self) -> Vec<SizeId> {
        match &self.kind {
            Kind::Require { condition, values, .. } => [&[*condition], &values[..]].concat(),
            Kind::If { condition, .. } => vec![*condition],
            Kind::Loop { init, enter, .. } => [&[*enter], &init.sizes[..]].concat(),
            _ => Vec::new(),
        }
    }
}
