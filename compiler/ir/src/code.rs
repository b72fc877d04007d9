//! Scalar code: what a node computes for one element, and the body of a kernel. It is in SSA form, with nested blocks
//! for branches and loops in place of a control-flow graph.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{ArrayId, FaultId, Inner, Prefix, Scalar, Segments, Sink, SizeId, Sizes, id};

id! {
    /// A value, assigned once. It is visible in the rest of its block.
    Var => Scalar
}

/// A function captures no variables: beyond its parameters it can name only sizes and arrays.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    pub types: Vec<Scalar>,
    pub parameters: Vec<Var>,
    pub body: Block,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Block {
    pub statements: Vec<Statement>,
    pub results: Vec<Var>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    Let(Var, Op),
    If {
        condition: Var,
        then: Block,
        otherwise: Block,
        results: Vec<Var>,
    },
    /// A do-while loop. `body` gives whether to run again, then the next state. `results` is the last state.
    Loop {
        state: Vec<Var>,
        init: Vec<Var>,
        body: Block,
        results: Vec<Var>,
    },
    /// Records a run-time error with its 64-bit values, and continues. The branch that fails also gives a placeholder
    /// for the value that could not be computed, so the check is removed as dead code exactly when that value is.
    Fail {
        fault: FaultId,
        values: Vec<Var>,
    },
    /// A loop that threads may share. Only in kernels.
    Inner(Box<Inner>),
    /// A scan across the positions of the index space. Only in the top block of a kernel or an `Inner`.
    Prefix(Box<Prefix>),
    /// Writes `values` out of the kernel, for the elements whose `mask` is true. All threads must reach it together, so
    /// it is under an `If` or in a `Loop` only in a [sequential](Statement::is_sequential) or a mapped kernel.
    Sink {
        mask: Var,
        values: Vec<Var>,
        sink: Box<Sink>,
    },
}

/// An operation with no effect. The type of its result is that of the variable it defines.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// The value's bits, extended with zeros.
    Const(u64),
    /// The value of a size, as an `i64`.
    Size(SizeId),
    Unary(Unary, Var),
    /// Both operands have one type, but for the count of a shift or rotation, which is any integer.
    Binary(Binary, Var, Var),
    /// Floats compare as in IEEE 754: only `NotEqual` holds for a NaN.
    Compare(Compare, Var, Var),
    Math(Math, Vec<Var>),
    Select(Var, Var, Var),
    /// The language's `as`.
    Cast(Var),
    Bitcast(Var),
    /// Whether an `i64` is at least 0 and less than an extent.
    InRange(Var, SizeId),
    /// An index that is not negative, divided by a size that is positive. It is an `i64`, or a `u32` below 2^31. Other
    /// operands give an arbitrary value.
    Quotient(Var, SizeId),
    /// An entry of a table of constants, at an `i64` that is in range.
    Lookup(Arc<[u64]>, Var),
    /// An element at `i64` indices that are in range. Only in the core graph and in a [`Kernel::indexed`](crate::Kernel).
    Read(ArrayId, Vec<Var>),
    /// The array's element at the indices that the function itself was given. The array has the node's rank and
    /// extents, except that its axis 0 may be longer. Only in the core graph, in the top block of a node's `element`.
    Current(ArrayId),
    /// `Claim(table, position, word)` claims a slot of a hash table: an atomic compare-and-swap of 0 for `word`, which
    /// gives the old value. The table is a zeroed `u32` or `u64` array of the scatter in whose `element` this stands,
    /// and the position is in range. The code must stay correct if the claim runs twice, or is removed because its
    /// result is unused.
    Claim(ArrayId, Var, Var),
    /// `Local(len, fill)` makes an array in the thread's own memory, and gives a `u64` handle to it. A handle names one
    /// version of the array, so that the order of accesses follows from their operands. It must not leave its function.
    Local(usize, Var),
    /// `ReadLocal(handle, index)`, at an `i64` that is in range.
    ReadLocal(Var, Var),
    /// `WriteLocal(handle, index, value)` changes the array in place, and gives the handle of the new version. The old
    /// handle must not be used afterwards.
    WriteLocal(Var, Var, Var),
    /// Takes so many words of the [heap](gc_plan::heap) of built strings, and gives the index of the first. That also
    /// serves as a handle, as a local array's does. If there is no room it gives 0, and the runtime repeats the run.
    Reserve(Var),
    /// `WriteHeap(handle, index, value)` stores a reserved word, or with a `u32` that word's count of characters. It
    /// gives the handle.
    WriteHeap(Var, Var, Var),
    /// Lets other threads read what has been written through a handle, and gives the handle.
    Publish(Var),
    /// A published word of the heap, or as a `u32` that word's count of characters.
    ReadHeap(Var),
    /// Only in kernels: a stored element at a row-major position that is in range. A scalar has no position.
    Load(ArrayId, Option<Var>),
    /// Loads the element at `start + shift + position`, where `position` is that of the kernel or `Inner` in whose top
    /// block this stands. `start` is the same for all positions, so a skeleton can use vector loads. With
    /// `may_be_out_of_bounds` the element may lie outside the array, and then the value is arbitrary.
    ContiguousLoad {
        array: ArrayId,
        start: Var,
        shift: i64,
        may_be_out_of_bounds: bool,
    },
    /// Only in a register tile: the element at `start + offset`, loaded as a part of the aligned vector of `len`
    /// elements that holds it. `start` is an `i32` or an `i64`, and a multiple of `len`. With `may_be_out_of_bounds` the vector may
    /// lie outside the array, and then the value is arbitrary.
    VectorLoad {
        array: ArrayId,
        start: Var,
        offset: i64,
        len: usize,
        may_be_out_of_bounds: bool,
    },
    /// Only in a staged kernel: one of the four sums that a lane gets from `mma.sync`, which all lanes of the warp run
    /// together. The operands are the lane's fragments: four and two `u32`s of factors, and then four sums. A `u32` holds
    /// two 16-bit floats, or one `f32` that is cut to TF32, and the sums are `f32`. With factors of type `u32`, a
    /// product is the number of bits that both have set, and the sums are `u32`.
    Mma(Scalar, Vec<Var>, usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Not,
    Abs,
    Floor,
    Ceil,
    Round,
    Trunc,
    CountOnes,
    LeadingZeros,
    TrailingZeros,
}

/// These behave as the graph format defines them, except that an integer division by zero gives an arbitrary value.
/// Lowering puts the check that reports it around the operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// The high half of the whole product of two 64-bit integers.
    MulHigh,
    Div,
    Rem,
    Min,
    Max,
    And,
    Or,
    Xor,
    Shl,
    Shr,
    RotateLeft,
    RotateRight,
}

impl Binary {
    pub fn commutes(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Min | Self::Max | Self::And | Self::Or | Self::Xor)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compare {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
}

/// Functions of floats of one type, `f16` and `bf16` included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Math {
    Fma,
    Sqrt,
    Rsqrt,
    Cbrt,
    Exp,
    Exp2,
    Expm1,
    Log,
    Log2,
    Log10,
    Log1p,
    Pow,
    Hypot,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    Sinh,
    Cosh,
    Tanh,
    Erf,
    Erfc,
    Lgamma,
    Asinh,
    Acosh,
    Atanh,
}

impl Op {
    /// The same operation on other operands.
    pub fn map(&self, mut f: impl FnMut(Var) -> Var) -> Self {
        let mut op = self.clone();
        match &mut op {
            Self::Const(_) | Self::Size(_) | Self::Current(_) | Self::Load(_, None) => {}
            Self::Unary(_, a) | Self::Cast(a) | Self::Bitcast(a) | Self::InRange(a, _) | Self::Lookup(_, a) => {
                *a = f(*a)
            }
            Self::Quotient(a, _) | Self::Load(_, Some(a)) | Self::Local(_, a) => *a = f(*a),
            Self::Reserve(a) | Self::Publish(a) | Self::ReadHeap(a) => *a = f(*a),
            Self::ContiguousLoad { start, .. } | Self::VectorLoad { start, .. } => *start = f(*start),
            Self::Binary(_, a, b) | Self::Compare(_, a, b) | Self::Claim(_, a, b) | Self::ReadLocal(a, b) => {
                (*a, *b) = (f(*a), f(*b))
            }
            Self::Select(c, a, b) | Self::WriteLocal(c, a, b) | Self::WriteHeap(c, a, b) => {
                (*c, *a, *b) = (f(*c), f(*a), f(*b))
            }
            Self::Math(_, all) | Self::Read(_, all) | Self::Mma(_, all, _) => all.iter_mut().for_each(|a| *a = f(*a)),
        }
        op
    }

    pub fn operands(&self) -> Vec<Var> {
        let mut operands = Vec::new();
        self.map(|var| {
            operands.push(var);
            var
        });
        operands
    }

    /// The array that this operation reads.
    pub fn array(&self) -> Option<ArrayId> {
        match *self {
            Self::Read(array, _) | Self::Current(array) | Self::Load(array, _) => Some(array),
            Self::ContiguousLoad { array, .. } | Self::VectorLoad { array, .. } => Some(array),
            _ => None,
        }
    }

    pub fn size(&self) -> Option<SizeId> {
        match *self {
            Self::Size(size) | Self::InRange(_, size) | Self::Quotient(_, size) => Some(size),
            _ => None,
        }
    }

    /// Whether it uses memory that the code itself changes: a local array, or the heap.
    pub fn uses_mutable_memory(&self) -> bool {
        matches!(self, Self::Local(..) | Self::ReadLocal(..) | Self::WriteLocal(..))
            || matches!(self, Self::Reserve(_) | Self::WriteHeap(..) | Self::Publish(_) | Self::ReadHeap(_))
    }

    /// A rough count of the instructions that this operation takes.
    fn cost(&self, ty: Scalar) -> u64 {
        match self {
            Self::Const(_) | Self::Size(_) | Self::Bitcast(_) => 0,
            Self::Binary(Binary::Div | Binary::Rem, ..) | Self::Math(Math::Sqrt | Math::Rsqrt, _) => {
                2 * ty.bytes() as u64
            }
            Self::Quotient(..) => ty.bytes() as u64,
            Self::Local(len, _) => *len as u64,
            Self::Reserve(_) => 100,
            Self::Math(Math::Fma, _) => 1,
            Self::Math(Math::Exp | Math::Exp2, _) if ty != Scalar::F64 => 12,
            Self::Math(..) => 8 * ty.bytes() as u64,
            _ => 1,
        }
    }
}

impl Statement {
    /// The variables that this statement reads, without those that its blocks read.
    pub fn operands(&self) -> Vec<Var> {
        match self {
            Self::Let(_, op) => op.operands(),
            Self::If { condition, .. } => vec![*condition],
            Self::Loop { init: values, .. } | Self::Fail { values, .. } => values.clone(),
            Self::Inner(_) => Vec::new(),
            Self::Prefix(prefix) => prefix.values.clone(),
            Self::Sink { mask, values, .. } => [&[*mask], &values[..]].concat(),
        }
    }

    /// The variables that this statement or its blocks read.
    pub fn uses(&self) -> BTreeSet<Var> {
        let mut uses = BTreeSet::new();
        self.add_uses(&mut uses);
        uses
    }

    /// Adds the variables that this statement or its blocks read.
    pub fn add_uses(&self, uses: &mut BTreeSet<Var>) {
        uses.extend(self.operands());
        for Block { statements, results } in self.blocks() {
            uses.extend(results);
            statements.iter().for_each(|statement| statement.add_uses(uses));
        }
    }

    /// The variables that this statement defines for the rest of its block.
    pub fn results(&self) -> &[Var] {
        match self {
            Self::Let(var, _) => std::slice::from_ref(var),
            Self::If { results, .. } | Self::Loop { results, .. } => results,
            Self::Inner(inner) => &inner.results,
            Self::Prefix(prefix) => &prefix.results,
            Self::Fail { .. } | Self::Sink { .. } => &[],
        }
    }

    /// Its results, and the parameters of its blocks.
    pub fn defines(&self) -> Vec<Var> {
        let parameters = match self {
            Self::Loop { state, .. } => &state[..],
            Self::Inner(inner) => std::slice::from_ref(&inner.position),
            _ => &[],
        };
        [self.results(), parameters].concat()
    }

    /// Whether this statement is a sink, or holds one.
    pub fn has_sinks(&self) -> bool {
        matches!(self, Self::Sink { .. })
            || self.blocks().iter().flat_map(|block| &block.statements).any(Self::has_sinks)
    }

    /// This statement, and those of its blocks at any depth.
    pub fn nested(&self) -> Vec<&Statement> {
        [self].into_iter().chain(self.blocks().into_iter().flat_map(Block::nested)).collect()
    }

    /// The inner space that this statement is, unless that is too short to share among threads.
    pub fn long_inner(&self, sizes: &Sizes) -> Option<&Inner> {
        let Self::Inner(inner) = self else { return None };
        (!Inner::is_short(inner.extent, sizes)).then_some(inner)
    }

    pub fn segments(&self) -> Option<Segments> {
        if let Self::Inner(inner) = self { inner.segments } else { None }
    }

    /// Whether this is or holds a loop that stores in each round, as a sequential scan does.
    pub fn is_sequential(&self) -> bool {
        let is_sink = |statement: &Self| matches!(statement, Self::Sink { .. });
        match self {
            Self::Loop { body, .. } => body.statements.iter().any(is_sink),
            Self::If { then, .. } => then.statements.iter().any(Self::is_sequential),
            _ => false,
        }
    }

    pub fn blocks(&self) -> Vec<&Block> {
        match self {
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::Loop { body, .. } => vec![body],
            Self::Inner(inner) => vec![&inner.body],
            _ => Vec::new(),
        }
    }

    pub fn blocks_mut(&mut self) -> Vec<&mut Block> {
        match self {
            Self::If { then, otherwise, .. } => vec![then, otherwise],
            Self::Loop { body, .. } => vec![body],
            Self::Inner(inner) => vec![&mut inner.body],
            _ => Vec::new(),
        }
    }

    /// The functions that this statement holds: combiners, and a fold's `finish`.
    pub fn functions(&self) -> Vec<&Function> {
        match self {
            Self::Inner(inner) => inner.folds.iter().map(|fold| &fold.monoid.combine).collect(),
            Self::Prefix(prefix) => vec![&prefix.monoid.combine],
            Self::Sink { sink, .. } => sink.functions(),
            _ => Vec::new(),
        }
    }

    /// Whether this statement is safe to run speculatively, on any values: it cannot fail, loop or read at a computed
    /// index.
    pub fn is_speculatable(&self) -> bool {
        match self {
            Self::Let(_, Op::Read(_, indices)) => indices.is_empty(),
            Self::Let(_, Op::VectorLoad { may_be_out_of_bounds, .. }) => *may_be_out_of_bounds,
            Self::Let(_, op) => {
                !matches!(op, Op::Load(_, Some(_)) | Op::Lookup(..) | Op::Claim(..)) && !op.uses_mutable_memory()
            }
            Self::If { then, otherwise, .. } => then.is_speculatable() && otherwise.is_speculatable(),
            _ => false,
        }
    }

    /// Visits this statement and all those in its blocks and functions.
    pub fn visit<'a>(&'a self, f: &mut impl FnMut(&'a Statement)) {
        f(self);
        self.blocks().into_iter().for_each(|block| block.visit(f));
        self.functions().into_iter().for_each(|function| function.body.visit(f));
    }
}

/// See [`Block::counter`].
#[derive(Clone, Copy)]
pub struct Counter {
    pub place: usize,
    pub end: Var,
    pub may_break: bool,
}

impl Block {
    pub fn visit<'a>(&'a self, f: &mut impl FnMut(&'a Statement)) {
        self.statements.iter().for_each(|statement| statement.visit(f));
    }

    /// All statements at any depth, in order. Those of combiners are left out, since they number their variables
    /// separately.
    pub fn nested(&self) -> Vec<&Statement> {
        self.statements.iter().flat_map(Statement::nested).collect()
    }

    pub fn any(&self, test: impl Fn(&Statement) -> bool) -> bool {
        let mut found = false;
        self.visit(&mut |statement| found |= test(statement));
        found
    }

    /// The operation that defines a variable of this very block.
    pub fn definition(&self, var: Var) -> Option<&Op> {
        self.statements.iter().find_map(|statement| match statement {
            Statement::Let(defined, op) if *defined == var => Some(op),
            _ => None,
        })
    }

    /// If this is the body of a loop that counts up by one while it is below an end, the counter's place in the state,
    /// that end, and whether the loop may also leave early.
    pub fn counter(&self, state: &[Var], constant: impl Fn(Var) -> Option<u64>) -> Option<Counter> {
        let tests = match *self.definition(self.results[0])? {
            Op::Binary(Binary::And, a, b) => vec![a, b],
            _ => vec![self.results[0]],
        };
        tests.iter().find_map(|&test| {
            let &Op::Compare(Compare::Less, next, end) = self.definition(test)? else { return None };
            let &Op::Binary(Binary::Add, a, b) = self.definition(next)? else { return None };
            let place = self.results[1..].iter().position(|&result| result == next)?;
            let counts = [(a, b), (b, a)].into_iter().any(|(var, by)| var == state[place] && constant(by) == Some(1));
            let is_fixed = !state.contains(&end) && !self.statements.iter().any(|own| own.results().contains(&end));
            (counts && is_fixed).then_some(Counter { place, end, may_break: tests.len() > 1 })
        })
    }

    /// The trip count of the loop whose body this is, if it counts from one constant to another and never leaves early.
    pub fn rounds(&self, state: &[Var], init: &[Var], constant: impl Fn(Var) -> Option<u64>) -> Option<u64> {
        let Counter { place, end, .. } = self.counter(state, &constant).filter(|counter| !counter.may_break)?;
        constant(end)?.checked_sub(constant(init[place])?)
    }

    pub fn ops(&self) -> Vec<&Op> {
        let mut ops = Vec::new();
        self.visit(&mut |statement| {
            if let Statement::Let(_, op) = statement {
                ops.push(op);
            }
        });
        ops
    }

    /// Whether it has an [`Op::Load`] at a position.
    pub fn gathers(&self) -> bool {
        self.any(|statement| matches!(statement, Statement::Let(_, Op::Load(_, Some(_)))))
    }

    /// The hash tables in which this block's [`Op::Claim`]s claim slots.
    pub fn claimed(&self) -> BTreeSet<ArrayId> {
        self.ops()
            .into_iter()
            .filter_map(|op| if let Op::Claim(array, ..) = op { Some(*array) } else { None })
            .collect()
    }

    pub fn is_speculatable(&self) -> bool {
        self.statements.iter().all(Statement::is_speculatable)
    }

    /// See [`Op::uses_mutable_memory`]. The statements must then stay in order, and run for one element at a time.
    pub fn uses_mutable_memory(&self) -> bool {
        self.any(|statement| matches!(statement, Statement::Let(_, op) if op.uses_mutable_memory()))
    }

    pub fn may_fail(&self) -> bool {
        self.any(|statement| matches!(statement, Statement::Fail { .. }) || statement.segments().is_some())
    }

    /// Whether every path through the block reports a fault, as the `else` of a check does.
    pub fn always_fails(&self) -> bool {
        self.statements.iter().any(|statement| match statement {
            Statement::If { then, otherwise, .. } => then.always_fails() && otherwise.always_fails(),
            _ => matches!(statement, Statement::Fail { .. }),
        })
    }

    pub fn loops(&self) -> bool {
        self.any(|statement| matches!(statement, Statement::Loop { .. } | Statement::Inner(_)))
    }

    /// A rough count of the block's instructions. A loop's body counts once, and combiners do not count.
    pub fn cost(&self, types: &[Scalar]) -> u64 {
        let cost = |statement: &Statement| match statement {
            Statement::Let(var, op) => op.cost(types[var.index()]),
            _ => 1 + statement.blocks().into_iter().map(|block| block.cost(types)).sum::<u64>(),
        };
        self.statements.iter().map(cost).sum()
    }
}

impl Function {
    pub fn results(&self) -> &[Var] {
        &self.body.results
    }

    pub fn result_types(&self) -> Vec<Scalar> {
        self.results().iter().map(|&var| self.types[var]).collect()
    }

    pub fn cost(&self) -> u64 {
        self.body.cost(&self.types)
    }

    /// The operation that defines a variable of the top block.
    pub fn definition(&self, var: Var) -> Option<&Op> {
        self.body.definition(var)
    }
}
