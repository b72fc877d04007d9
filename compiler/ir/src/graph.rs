//! The core graph: the few kinds of node that all of the language is lowered to.
//!
//! A node's `element` is a function of one `i64` index for each axis of its `shape`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use indexmap::IndexSet;

use crate::{
    Capacity, Combiner, Fault, FaultId, Function, Matrix, Op, Prepared, Scalar, Size, SizeId, Sizes, Text, id,
};

id!(ArrayId => Array);
id!(NodeId => Node);

#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub symbols: Symbols,
    pub nodes: Vec<Node>,
    /// The nodes outside any `If` or `Loop`, in topological order.
    pub body: Vec<NodeId>,
    /// Maps the result of each reshape to its source, which has the same elements in the same order.
    pub reshapes: HashMap<ArrayId, ArrayId>,
    /// The filters that are expected to keep few elements and have costly readers. They are stored, so that those
    /// readers run in full warps. Each comes with the number of elements that it has room for, and the fault of its
    /// [`Capacity`].
    pub selective: BTreeMap<NodeId, (SizeId, FaultId)>,
}

/// The tables that ids refer to, which the core graph passes on to its schedule.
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
    /// A leaf that is 0 everywhere need not be stored. Its entry is then a placeholder: a scalar that belongs to no
    /// node and is never set.
    pub leaves: Vec<ArrayId>,
}

#[derive(Clone, Debug)]
pub struct Node {
    /// The name of the user's node that this one was lowered from.
    pub name: String,
    /// The index space that `element` ranges over.
    pub shape: Vec<SizeId>,
    /// Computes one element from its indices. It is empty for kinds that have no elements, such as `If`.
    pub element: Function,
    pub results: Vec<ArrayId>,
    pub kind: Kind,
}

#[derive(Clone, Debug)]
pub enum Kind {
    /// The results are `element` at every index: all maps, values, stencils and changes of shape.
    Generate,
    /// `element` gives whether to keep the element, then its leaves. The results have the one extent
    /// `Size::Scalar(count)`.
    Filter {
        count: ArrayId,
    },
    /// Folds one axis, or else everything in row-major order. With `segments` it is a segmented reduction: the node has
    /// one axis, and gives one result for each segment.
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
        /// Takes the indices, the number of the round and the state. It gives a row-major position in the results, then
        /// the next state, which is stored there. All rounds together visit each position once.
        step: Function,
    },
    /// `element` gives a mask, a row-major position in the results, then the leaves. The position is in range wherever
    /// the mask is true.
    Scatter(Scatter),
    /// The results are the columns, in the stable order of the keys.
    Sort(Sort),
    /// Fails the run if `condition` is 0. It is never pruned, and runs as soon as its sizes are known. If `gate` is
    /// set, all later nodes wait for it.
    Require {
        condition: SizeId,
        fault: FaultId,
        values: Vec<SizeId>,
        gate: bool,
    },
    /// The results, and the node's [`Size::Carried`] sizes, are what the chosen branch gives.
    If {
        condition: SizeId,
        then: Region,
        otherwise: Region,
    },
    /// The loop's state is the node's results and carried sizes: `init` at first, and then what `body` gives. The body
    /// reads the state under those same ids. The first round runs if `enter` holds. Each round computes `again`, and
    /// another follows if that holds.
    Loop {
        init: Carried,
        enter: SizeId,
        body: Region,
        again: SizeId,
    },
}

/// Cuts a space of one axis into segments, which may be empty, as the row offsets of a CSR matrix do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Segments {
    /// Integers, one more than there are segments. They are unchecked: the kernel that reads them checks them.
    pub offsets: ArrayId,
    /// Raised unless the offsets start at 0, never decrease and end at the extent. Its values are the extent, an index
    /// and the offset at that index.
    pub fault: FaultId,
}

/// What a fold starts from.
#[derive(Clone, Debug)]
pub enum Start {
    /// A function with no parameters. Its value is combined once into each result, on the left.
    Init(Function),
    /// There is no `init`: folding nothing is this fault, which takes no values.
    NonEmpty(FaultId),
}

/// A prefix scan. Operands are grouped the same way in every run, so float results are reproducible.
#[derive(Clone, Debug)]
pub struct Scan {
    /// Each line along this axis is scanned separately. With `None`, one scan covers all elements in row-major order.
    pub axis: Option<usize>,
    pub combiner: Combiner,
    /// A function with no parameters. An exclusive scan always has one.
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
    /// A hint that most positions receive at most one value.
    pub low_contention: bool,
    /// The hash table in which `element` claims positions with [`Op::Claim`](crate::Op::Claim). It is allocated and
    /// zeroed even if the claims were removed as dead code.
    pub keys: Option<ArrayId>,
}

#[derive(Clone, Debug)]
pub struct Sort {
    /// Arrays of rank 1, all of the same length.
    pub columns: Vec<ArrayId>,
    /// The most significant first.
    pub keys: Vec<Key>,
    /// Replaces the keys' own order.
    pub precedes: Option<Comparator>,
    /// Only the first `limit` rows of each line are wanted (top-k). It is at most a line's length.
    pub limit: Option<SizeId>,
    /// The number and the length of the lines that are sorted separately, one after another. With `None` there is one.
    pub lines: Option<[SizeId; 2]>,
}

#[derive(Clone, Debug)]
pub struct Comparator {
    /// Given the keys of one row and then of another, it tells whether the first belongs strictly before the second. It
    /// reads no array but the [`Text`].
    pub function: Function,
    /// How many of the first keys it takes in their own order.
    pub plain_keys: usize,
}

impl Sort {
    pub fn host_sizes(&self) -> Vec<SizeId> {
        self.lines.into_iter().flatten().chain(self.limit).collect()
    }
}

/// Floats are ordered as the language's keys: both zeros equal, all NaNs equal and greatest.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub column: usize,
    pub descending: bool,
}

/// A branch of an `If` or the body of a `Loop`. Its nodes are in topological order, and may read any node that comes
/// before that `If` or `Loop`, which is called their *owner*.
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

    pub fn capacities(&self) -> impl Iterator<Item = Capacity> {
        self.prepared.iter().filter_map(|prepared| if let Prepared::Capacity(it) = prepared { Some(*it) } else { None })
    }

    /// Whether the runtime keeps this array for later runs.
    pub fn is_kept(&self, array: ArrayId) -> bool {
        let keeps = |prepared: &Prepared| matches!(prepared, Prepared::Keep { arrays, .. } if arrays.iter().any(|&(_, own)| own == array));
        self.prepared.iter().any(keeps)
    }

    /// The arrays that exist before any node runs, such as the inputs and what is [`Prepared`] from them.
    pub fn given(&self) -> impl Iterator<Item = ArrayId> {
        (0..self.arrays.len() as u32).map(ArrayId).filter(|&array| self.arrays[array].node.is_none())
    }

    /// Whether `array` is an integer column of a table, which the runtime may store in fewer bytes.
    pub fn is_packable(&self, array: ArrayId) -> bool {
        let ty = self.arrays[array].ty;
        self.columns.contains(&array) && ty.is_integer() && ty.bytes() > 1
    }

    /// If `op` loads an integer scalar input, the size that stands for that input, so that the host can compute with
    /// it.
    pub fn size_loaded_by(&mut self, op: &Op) -> Option<SizeId> {
        let &Op::Load(array, None) = op else { return None };
        let is_held = self.is_scalar_input(array) && self.arrays[array].ty.is_integer();
        is_held.then(|| self.sizes.intern(Size::Scalar(array)))
    }

    /// Whether `array` is a scalar that the host holds and passes to kernels by value.
    pub fn is_scalar_input(&self, array: ArrayId) -> bool {
        self.arrays[array].node.is_none() && self.arrays[array].shape.is_empty()
    }

    /// Whether the host can compute all these sizes, once it has read the `known` scalars.
    pub fn are_on_host(&self, sizes: impl IntoIterator<Item = SizeId>, known: &[ArrayId]) -> bool {
        self.sizes.scalars(sizes).iter().all(|scalar| self.is_scalar_input(*scalar) || known.contains(scalar))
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

    /// The operands that must be in memory, because the node takes them whole and does not read them through a
    /// function.
    pub fn stored_operands(&self) -> &[ArrayId] {
        match &self.kind {
            Kind::Scatter(Scatter { into: Some(arrays), .. }) | Kind::Sort(Sort { columns: arrays, .. }) => arrays,
            Kind::Fold { segments: Some(segments), .. } => std::slice::from_ref(&segments.offsets),
            Kind::Loop { init, .. } => &init.arrays,
            _ => &[],
        }
    }

    /// The node's results, and the keys of any hash table that it fills. A later node may read the keys alone.
    pub fn writes(&self) -> Vec<ArrayId> {
        self.results.iter().copied().chain(self.keys()).collect()
    }

    pub fn keys(&self) -> Option<ArrayId> {
        if let Kind::Scatter(scatter) = &self.kind { scatter.keys } else { None }
    }

    /// The sizes that the host needs to run this node, other than shapes and those of its regions.
    pub fn host_sizes(&self) -> Vec<SizeId> {
        match &self.kind {
            Kind::Require { condition, values, .. } => [&[*condition], &values[..]].concat(),
            Kind::Sort(sort) => sort.host_sizes(),
            Kind::If { condition, .. } => vec![*condition],
            Kind::Loop { init, enter, .. } => [&[*enter], &init.sizes[..]].concat(),
            _ => Vec::new(),
        }
    }
}
