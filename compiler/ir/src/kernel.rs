//! Kernels, as fusion hands them to code generation. A kernel is scalar code over one index space, with three further
//! statements that threads carry out together: an [`Inner`] loop, a [`Prefix`] (a scan) and a [`Sink`] (an output).
//!
//! A filter becomes a boolean mask. Scalar code that follows the filter runs under an `If`. Prefixes and sinks take the
//! mask as an operand instead, because all threads must reach them together.

use crate::{
    ArrayId, Binary, Block, Builder, Combiner, FaultId, Function, Inliner, Scalar, Segments, SizeId, Sizes, Statement,
    Threads, Var, id,
};

id!(KernelId => Kernel);

/// One access of a GPU moves at most this much.
pub const VECTOR_BYTES: usize = 16;
/// The most terms that are summed one after another in `f32`, if a [`Reduction`] has a wide monoid. Each adds up to half
/// an ulp of error.
pub const LONGEST_RUN: usize = 16;

#[derive(Clone, Debug)]
pub struct Kernel {
    /// An identifier that no other kernel has.
    pub name: String,
    /// The names of the user's nodes that the kernel computes.
    pub nodes: Vec<String>,
    pub shape: Vec<SizeId>,
    /// The number of elements in `shape`.
    pub count: SizeId,
    /// Whether prefixes and folds visit the elements from last to first.
    pub reversed: bool,
    /// Takes the row-major position, then an index for each axis, and gives nothing.
    pub function: Function,
    /// Faster kernels that do the same. The first whose condition holds runs in place of this one.
    pub specialisations: Vec<Specialisation>,
    pub unrolling: Unrolling,
    /// How a GPU runs it, if mapping has chosen that.
    pub threads: Option<Threads>,
    /// Its mapping, for `gc explain`.
    pub description: String,
    /// The arrays that each block has in shared memory. A kernel with any is *staged*: its elements fill whole blocks,
    /// and a group shares all their inner spaces.
    pub shared: Vec<ArrayId>,
    /// The arrays that it reads just once, and that should leave the cache to a scatter's result.
    pub streamed: Vec<ArrayId>,
    /// For a kernel that only stores: a version that reads by an index for each axis, and not by position. Mapping may
    /// join it with others, and keep the arrays between them on the chip.
    pub indexed: Option<Box<Specialisation>>,
}

/// How a thread may take several elements at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unrolling {
    /// In vectors of adjacent elements.
    Vectors,
    /// With adjacent elements in adjacent threads, because the accesses coalesce only so.
    Scalars,
    /// Not at all: the kernel is there only to name a fault, or for sizes that hardly occur.
    None,
}

/// A version of a kernel that relies on a condition on the sizes. It reads and writes no further arrays.
#[derive(Clone, Debug)]
pub struct Specialisation {
    pub condition: SizeId,
    pub kernel: Kernel,
}

/// A combiner with an identity. Skeletons use the identity for padding and for elements that are masked out.
#[derive(Clone, Debug, PartialEq)]
pub struct Monoid {
    pub combine: Function,
    pub identity: Vec<u64>,
    pub commutative: bool,
}

/// How to fold a long run of values.
#[derive(Clone, Debug, PartialEq)]
pub struct Reduction {
    pub monoid: Monoid,
    /// For float sums, the same monoid in `f64`. `monoid` then adds only a few terms at a time, and this one adds up
    /// those partial sums, so that the rounding error does not grow with the length.
    pub wide: Option<Monoid>,
}

/// A loop over an inner space. The target decides how many threads share it.
#[derive(Clone, Debug, PartialEq)]
pub struct Inner {
    pub extent: SizeId,
    pub position: Var,
    /// Gives the values for each of `folds` in turn.
    pub body: Block,
    pub folds: Vec<Reduction>,
    /// The totals of each of `folds` in turn.
    pub results: Vec<Var>,
    /// Whether consecutive positions of this space, and not of the space around it, are adjacent in memory.
    pub contiguous: bool,
    /// Makes the space ragged: each element of the kernel runs only its own segment of the extent. A kernel has at most
    /// one such space, and then no prefix, compaction or other long inner space. Neither the body nor the statements
    /// before it depend on the kernel's position, and the body has no sinks.
    pub segments: Option<Segments>,
}

/// A scan: each position gets the fold of the values at all earlier positions of its space. Operands are grouped the
/// same way in every run, so float results are reproducible.
#[derive(Clone, Debug, PartialEq)]
pub struct Prefix {
    pub monoid: Monoid,
    /// For float sums, the same monoid in `f64`. A skeleton that takes its tiles in sequence carries the total in it.
    pub wide: Option<Monoid>,
    pub values: Vec<Var>,
    /// Whether an element's own values count.
    pub inclusive: bool,
    pub results: Vec<Var>,
}

/// How values leave a kernel.
#[derive(Clone, Debug, PartialEq)]
pub enum Sink {
    /// The first value is a start offset, the same for all positions. Each further value is stored at `start +
    /// position`.
    Store(Vec<ArrayId>),
    /// Only in a register tile. The first value is an `i32` or `i64` position, a multiple of `len`, at which the other
    /// `len` values are stored as one vector. A kernel may have many of these for one array.
    Vector {
        array: ArrayId,
        len: usize,
    },
    Staged(Staged),
    /// Stream compaction: stores the values that the mask keeps, in order, and their number if `count` is given.
    Compact {
        arrays: Vec<ArrayId>,
        count: Option<ArrayId>,
        /// The length of the arrays if it may be less than the kernel's, and the fault for keeping more.
        capacity: Option<(SizeId, FaultId)>,
    },
    /// Folds the whole space. `finish` takes the total and gives the scalars to store.
    Fold {
        reduction: Reduction,
        finish: Function,
        arrays: Vec<ArrayId>,
    },
    /// The first value is a position in arrays of `len` elements. Without a combiner, one of the elements that go to a
    /// position wins. `distinct` promises that no two go to the same one.
    Scatter {
        arrays: Vec<ArrayId>,
        len: SizeId,
        /// Its float sums, and the values for them, may be wider than the arrays.
        combiner: Option<Combiner>,
        /// The combiner with its sums in `f64`, if the arrays have narrower ones.
        wide: Option<Combiner>,
        distinct: bool,
        low_contention: bool,
        /// A number of adjacent elements that are known to go to different positions.
        row: Option<SizeId>,
        /// The adjacent positions that one element adds to, from a multiple of this number. Only a register tile's sum
        /// of `f32` has several, and its combiners then have a leaf for each.
        vector: usize,
    },
}

/// What only the threads of a staged kernel do. It ignores the mask.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Staged {
    /// Waits for all threads of the block, and orders their accesses to shared memory.
    Barrier,
    /// Starts to copy an aligned vector of 16 bytes from global to shared memory (`cp.async`). The values are its
    /// positions in the two.
    Copy { from: ArrayId, to: ArrayId },
    /// Closes a group of the thread's copies, and waits until at most this many groups are unfinished.
    Wait(u32),
}

impl Monoid {
    /// One operator for each leaf, each of which has an identity.
    pub fn leafwise(leaves: &[(Scalar, Binary)]) -> Self {
        let identity = leaves.iter().filter_map(|&(ty, operator)| operator.identity(ty)).collect();
        Self { combine: Combiner::leafwise(leaves).function, identity, commutative: true }
    }

    /// The monoid that applies each of `factors` to its own leaves.
    pub fn product(factors: &[&Self]) -> Self {
        let types: Vec<_> = factors.iter().flat_map(|factor| factor.types()).collect();
        let mut builder = Builder::new(&types.repeat(2));
        let operands = builder.parameters();
        let (mut left, mut right) = operands.split_at(types.len());
        let mut results = Vec::new();
        for factor in factors {
            let own = [&mut left, &mut right].map(|side| side.split_off(..factor.identity.len()).unwrap_or_default());
            results.extend(builder.inline(&factor.combine, &own.concat()));
        }
        let identity = factors.iter().flat_map(|factor| factor.identity.clone()).collect();
        Self {
            combine: builder.finish(results),
            identity,
            commutative: factors.iter().all(|factor| factor.commutative),
        }
    }

    /// The monoid of a segmented scan, over a head flag and a value. A flagged value starts a new segment, so the
    /// combiner never sees it together with an earlier value.
    pub fn segmented(&self) -> Self {
        let types = [vec![Scalar::Bool], self.types()].concat();
        let mut builder = Builder::new(&types.repeat(2));
        let operands = builder.parameters();
        let (left, right) = operands.split_at(types.len());
        let unless_hidden = |(&leaf, &bits)| {
            let identity = builder.constant(builder.ty(leaf), bits);
            builder.select(right[0], identity, leaf)
        };
        let earlier: Vec<_> = left[1..].iter().zip(&self.identity).map(unless_hidden).collect();
        let flag = builder.binary(Binary::Or, left[0], right[0]);
        let value = builder.inline(&self.combine, &[&earlier, &right[1..]].concat());
        let combine = builder.finish([vec![flag], value].concat());
        Self { combine, identity: [&[0], &self.identity[..]].concat(), commutative: false }
    }

    pub fn counting() -> Self {
        Self::leafwise(&[(Scalar::I64, Binary::Add)])
    }

    pub fn types(&self) -> Vec<Scalar> {
        self.combine.result_types()
    }
}

impl Reduction {
    /// The monoid of the total.
    pub fn total(&self) -> &Monoid {
        self.wide.as_ref().unwrap_or(&self.monoid)
    }
}

impl Prefix {
    /// The monoid of a running total.
    pub fn carry(&self) -> &Monoid {
        self.wide.as_ref().unwrap_or(&self.monoid)
    }
}

impl Inner {
    /// A constant extent up to this is never worth sharing among threads.
    const SHORT: i64 = 16;

    pub fn is_short(extent: SizeId, sizes: &Sizes) -> bool {
        sizes.as_constant(extent).is_some_and(|extent| extent <= Self::SHORT)
    }

    pub fn prefixes(&self) -> impl Iterator<Item = &Prefix> {
        let statements = self.body.statements.iter();
        statements
            .filter_map(|statement| if let Statement::Prefix(prefix) = statement { Some(&**prefix) } else { None })
    }

    pub fn scans(&self) -> bool {
        self.prefixes().next().is_some()
    }

    pub fn has_sinks(&self) -> bool {
        self.body.any(|statement| matches!(statement, Statement::Sink { .. }))
    }
}

impl Sink {
    /// The first array that this sink writes, which tells the folds and scatters of a kernel apart.
    pub fn id(&self) -> ArrayId {
        self.writes()[0]
    }

    pub fn functions(&self) -> Vec<&Function> {
        match self {
            Self::Fold { reduction, finish, .. } => vec![&reduction.monoid.combine, finish],
            Self::Scatter { combiner: Some(combiner), .. } => vec![&combiner.function],
            _ => Vec::new(),
        }
    }

    pub fn writes(&self) -> Vec<ArrayId> {
        match self {
            Self::Vector { array, .. } => vec![*array],
            Self::Staged(_) => Vec::new(),
            Self::Compact { arrays, count, .. } => arrays.iter().chain(count).copied().collect(),
            Self::Store(arrays) | Self::Fold { arrays, .. } | Self::Scatter { arrays, .. } => arrays.clone(),
        }
    }
}

impl Kernel {
    pub fn new(name: String, nodes: Vec<String>, shape: Vec<SizeId>, function: Function, sizes: &mut Sizes) -> Self {
        Self {
            name,
            nodes,
            count: sizes.product(&shape),
            shape,
            reversed: false,
            function,
            specialisations: Vec::new(),
            unrolling: Unrolling::Vectors,
            threads: None,
            description: String::new(),
            shared: Vec::new(),
            streamed: Vec::new(),
            indexed: None,
        }
    }

    /// Its specialisations at any depth by preference, and last the kernel itself.
    pub fn versions(&self) -> Vec<&Self> {
        self.specialisations.iter().flat_map(|special| special.kernel.versions()).chain([self]).collect()
    }

    pub fn position(&self) -> Var {
        self.function.parameters[0]
    }

    pub fn indices(&self) -> &[Var] {
        &self.function.parameters[1..]
    }

    pub fn sinks(&self) -> Vec<&Sink> {
        let mut sinks = Vec::new();
        self.function.body.visit(&mut |statement| {
            if let Statement::Sink { sink, .. } = statement {
                sinks.push(&**sink);
            }
        });
        sinks
    }

    pub fn long_inners(&self, sizes: &Sizes) -> Vec<&Inner> {
        self.function.body.statements.iter().filter_map(|statement| statement.long_inner(sizes)).collect()
    }

    /// The extents of the kernel's axes and of all its inner spaces.
    pub fn extents(&self) -> Vec<SizeId> {
        let extent =
            |statement: &Statement| if let Statement::Inner(inner) = statement { Some(inner.extent) } else { None };
        self.shape.iter().copied().chain(self.function.body.nested().into_iter().filter_map(extent)).collect()
    }

    /// The extents of the kernel's inner spaces that have sinks.
    pub fn sending_extents(&self) -> impl Iterator<Item = SizeId> {
        self.function.body.statements.iter().filter_map(|statement| match statement {
            Statement::Inner(inner) if inner.has_sinks() => Some(inner.extent),
            _ => None,
        })
    }

    /// Whether an element depends on earlier ones, so that a block must wait for the blocks before it.
    pub fn looks_back(&self) -> bool {
        self.function.body.statements.iter().any(|statement| match statement {
            Statement::Sink { sink, .. } => matches!(**sink, Sink::Compact { .. }),
            _ => matches!(statement, Statement::Prefix(_)) || statement.segments().is_some(),
        })
    }

    /// Whether the kernel runs a [`Kind::Recurrence`](crate::Kind::Recurrence). It then has no other sink, and no
    /// prefix.
    pub fn is_sequential(&self) -> bool {
        self.function.body.statements.iter().any(Statement::is_sequential)
    }

    /// The segments of the kernel's ragged inner space, if it has one.
    pub fn segments(&self) -> Option<Segments> {
        self.function.body.statements.iter().find_map(Statement::segments)
    }

    /// Whether the kernel folds its whole space.
    pub fn folds(&self) -> bool {
        self.sinks().iter().any(|sink| matches!(sink, Sink::Fold { .. }))
    }

    /// Whether the kernel folds its whole space with a combiner that does not commute.
    pub fn folds_in_order(&self) -> bool {
        self.sinks().iter().any(|sink| matches!(sink, Sink::Fold { reduction, .. } if !reduction.monoid.commutative))
    }

    /// Whether the code uses the index of any axis, and not just the row-major position.
    pub fn uses_indices(&self) -> bool {
        self.function.used_parameters()[1..].contains(&true)
    }

    /// The arrays that the kernel loads, scalar inputs included.
    pub fn reads(&self) -> Vec<ArrayId> {
        let offsets = self.segments().map(|segments| segments.offsets);
        let copied = |sink: &Sink| if let Sink::Staged(Staged::Copy { from, .. }) = *sink { Some(from) } else { None };
        let loaded = self.function.body.ops().into_iter().filter_map(|op| op.array());
        self.in_global_memory(loaded.chain(offsets).chain(self.sinks().into_iter().filter_map(copied)))
    }

    pub fn writes(&self) -> Vec<ArrayId> {
        self.in_global_memory(self.sinks().into_iter().flat_map(Sink::writes).chain(self.function.body.claimed()))
    }

    fn in_global_memory(&self, arrays: impl Iterator<Item = ArrayId>) -> Vec<ArrayId> {
        sorted(arrays.filter(|array| !self.shared.contains(array)))
    }

    /// The sizes that the host needs to choose among the kernel's versions, and passes to them as arguments.
    pub fn sizes(&self) -> Vec<SizeId> {
        let mut sizes = [vec![self.count], self.extents()].concat();
        sizes.extend(self.threads.map(|threads| threads.lanes));
        self.function.body.visit(&mut |statement| match statement {
            Statement::Let(_, op) => sizes.extend(op.size()),
            Statement::Sink { sink, .. } if let Sink::Scatter { len, .. } = **sink => sizes.push(len),
            Statement::Sink { sink, .. } if let Sink::Compact { capacity: Some((len, _)), .. } = **sink => {
                sizes.push(len)
            }
            _ => {}
        });
        for Specialisation { condition, kernel, .. } in &self.specialisations {
            sizes.extend(kernel.sizes().into_iter().chain([*condition]));
        }
        sorted(sizes)
    }
}

/// The start of a node's name, with only what an identifier of PTX or C may hold.
pub fn identifier(name: &str) -> String {
    name.chars().take(48).map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect()
}

fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    items.into_iter().collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
