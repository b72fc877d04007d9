//! Kernels: a tree of scalar code, inner spaces, prefixes and sinks over one index space.
//!
//! A filter is a mask here. The code behind it is an `If`, and prefixes and sinks, which all threads must reach together,
//! take the mask instead.

use crate::{
    ArrayId, Binary, Block, Builder, Combiner, Function, Inliner, Scalar, Segments, SizeId, Sizes, Statement, Var, id,
};

id!(KernelId => Kernel);

#[derive(Clone, Debug)]
pub struct Kernel {
    /// An identifier that no other kernel has.
    pub name: String,
    /// The user's nodes that it computes.
    pub nodes: Vec<String>,
    pub shape: Vec<SizeId>,
    /// The number of elements in `shape`.
    pub count: SizeId,
    /// Whether prefixes and folds meet the elements last to first.
    pub reversed: bool,
    /// Takes the row-major position, then an index for each axis, and gives nothing.
    pub function: Function,
}

/// A combiner with an identity, which is all that a skeleton needs: it pads and masks with the identity.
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
    /// For float sums: `monoid` serves only for small trees, whose results are cast to this one's types.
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
    /// Whether neighbours in memory are neighbours in this space, and not in the one around it.
    pub contiguous: bool,
    /// Makes it ragged: each element of the kernel runs only its own segment of the extent. A kernel has at most one
    /// such space, and then no prefix, compaction or other long inner space. Neither the body nor the statements before
    /// it depend on the kernel's position, and the body has no sinks.
    pub segments: Option<Segments>,
}

/// The fold of the values at all earlier positions of its space. Operands are grouped alike in every run.
#[derive(Clone, Debug, PartialEq)]
pub struct Prefix {
    pub monoid: Monoid,
    /// For float sums: what a skeleton carries from one tile to the next, if it takes its tiles one after another.
    pub wide: Option<Monoid>,
    pub values: Vec<Var>,
    /// Whether an element's own values count.
    pub inclusive: bool,
    pub results: Vec<Var>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Sink {
    /// The first value is a start that all positions share. Stores each other value there plus the position.
    Store(Vec<ArrayId>),
    /// Stores the values that the mask keeps, in order, and perhaps their number.
    Compact { arrays: Vec<ArrayId>, count: Option<ArrayId> },
    /// `finish` takes the total and gives the scalars to store.
    Fold { reduction: Reduction, finish: Function, arrays: Vec<ArrayId> },
    /// The first value is a position in arrays of `len` elements. Without a combiner, one sender's values are stored;
    /// `distinct` says that there is never more than one.
    Scatter {
        arrays: Vec<ArrayId>,
        len: SizeId,
        /// Its float sums, and the values for them, may be wider than the arrays.
        combiner: Option<Combiner>,
        /// The combiner with its sums in `f64`, if the arrays have narrower ones.
        wide: Option<Combiner>,
        distinct: bool,
        low_contention: bool,
    },
}

impl Monoid {
    /// One operator for each leaf, each of which has an identity.
    pub fn leafwise(leaves: &[(Scalar, Binary)]) -> Self {
        let identity = leaves.iter().filter_map(|&(ty, operator)| operator.identity(ty)).collect();
        Self { combine: Combiner::leafwise(leaves).function, identity, commutative: true }
    }

    /// Several side by side, as one.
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

    /// Of a flag and a value: a flagged value hides all before it, which never reach the combiner along with it.
    pub fn restarting(&self) -> Self {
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
    /// The first array that it writes, which tells it from the other sinks of its kernel.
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
            Self::Compact { arrays, count } => arrays.iter().chain(count).copied().collect(),
            Self::Store(arrays) | Self::Fold { arrays, .. } | Self::Scatter { arrays, .. } => arrays.clone(),
        }
    }
}

impl Kernel {
    pub fn position(&self) -> Var {
        self.function.parameters[0]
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

    /// The extents of its inner spaces that have sinks.
    pub fn sending_extents(&self) -> impl Iterator<Item = SizeId> {
        self.function.body.statements.iter().filter_map(|statement| match statement {
            Statement::Inner(inner) if inner.has_sinks() => Some(inner.extent),
            _ => None,
        })
    }

    /// Whether an element needs what earlier ones computed.
    pub fn looks_back(&self) -> bool {
        self.function.body.statements.iter().any(|statement| match statement {
            Statement::Sink { sink, .. } => matches!(**sink, Sink::Compact { .. }),
            _ => matches!(statement, Statement::Prefix(_)) || statement.segments().is_some(),
        })
    }

    /// Whether it runs a [`Kind::Recurrence`](crate::Kind::Recurrence). It then has no other sink, and no prefix.
    pub fn is_sequential(&self) -> bool {
        self.function.body.statements.iter().any(Statement::is_sequential)
    }

    /// How its ragged inner space is cut, if it has one.
    pub fn segments(&self) -> Option<Segments> {
        self.function.body.statements.iter().find_map(Statement::segments)
    }

    /// Whether it has a fold of its whole space that does not commute.
    pub fn folds_in_order(&self) -> bool {
        self.sinks().iter().any(|sink| matches!(sink, Sink::Fold { reduction, .. } if !reduction.monoid.commutative))
    }

    /// Whether it needs more than the row-major position.
    pub fn uses_indices(&self) -> bool {
        self.function.used_parameters()[1..].contains(&true)
    }

    /// The arrays that it loads, scalar inputs included.
    pub fn reads(&self) -> Vec<ArrayId> {
        let offsets = self.segments().map(|segments| segments.offsets);
        sorted(self.function.body.ops().into_iter().filter_map(|op| op.array()).chain(offsets))
    }

    pub fn writes(&self) -> Vec<ArrayId> {
        sorted(self.sinks().into_iter().flat_map(Sink::writes).chain(self.function.body.claimed()))
    }

    /// The sizes that its code names, which the host passes to it.
    pub fn sizes(&self) -> Vec<SizeId> {
        let mut sizes = [&[self.count], &self.shape[..]].concat();
        self.function.body.visit(&mut |statement| match statement {
            Statement::Let(_, op) => sizes.extend(op.size()),
            Statement::Inner(inner) => sizes.push(inner.extent),
            Statement::Sink { sink, .. } if let Sink::Scatter { len, .. } = **sink => sizes.push(len),
            _ => {}
        });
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
