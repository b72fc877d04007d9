//! The one analysis of a function's accesses. Each index and position is a [`Polynomial`] in the function's own
//! indices, in sizes, and in values that are no sums or products, such as loaded ones. Strides, ranges and reuse follow
//! from that.

mod bounds;
mod contiguous;
mod reuse;
mod steps;

use std::collections::{BTreeSet, HashMap};

pub use self::bounds::Bound;
pub use self::contiguous::{Contiguity, Contiguous};
use crate::{ArrayId, Block, Function, Kernel, Op, Polynomial, Scalar, Sizes, Statement, Var};

/// How a position changes when an index goes up by one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stride {
    Zero,
    One,
    MinusOne,
    Other,
}

/// A load from an array that is no scalar.
#[derive(Clone, Debug)]
pub struct Load {
    pub var: Var,
    pub array: ArrayId,
    pub position: Polynomial,
    /// Whether it is an [`Op::Load`], whose position a skeleton knows nothing of.
    pub is_gather: bool,
}

#[derive(Default)]
pub struct Accesses<'a> {
    types: &'a [Scalar],
    definitions: HashMap<Var, &'a Op>,
    /// The condition of each `If`'s result, and its value in each arm.
    alternatives: HashMap<Var, (Var, [Var; 2])>,
    forms: HashMap<Var, Polynomial>,
    /// For each result of a check, what it is if the check passes.
    checked: HashMap<Var, Var>,
    /// Whether forms take checks to pass. Code goes on with zeros after a fault, so no proof of bounds may do that.
    trusts_checks: bool,
    /// The indices, and the states of loops, that each value depends on.
    sources: HashMap<Var, BTreeSet<Var>>,
    loads: HashMap<Var, Load>,
}

impl<'a> Accesses<'a> {
    /// For a node's function, whose parameters are its indices. Its forms hold only in a run with no fault.
    pub fn of(function: &'a Function, sizes: &Sizes) -> Self {
        Self::of_block(&function.body, &function.parameters, &function.types, sizes)
    }

    /// For some code by itself, in which only `indices` vary, and likewise.
    pub fn of_block(block: &'a Block, indices: &[Var], types: &'a [Scalar], sizes: &Sizes) -> Self {
        let mut accesses = Self { trusts_checks: true, ..Self::over(indices, types) };
        accesses.follow(block, &Polynomial::default(), sizes);
        accesses
    }

    /// Its forms hold after a fault too.
    pub fn of_kernel(kernel: &'a Kernel, sizes: &Sizes) -> Self {
        let (function, mut accesses) = (&kernel.function, Self::over(kernel.indices(), &kernel.function.types));
        let indices: Vec<_> = kernel.indices().iter().map(|&index| Polynomial::var(index)).collect();
        let position = Polynomial::position(sizes, &kernel.shape, &indices);
        accesses.sources.insert(kernel.position(), kernel.indices().iter().copied().collect());
        accesses.forms.insert(kernel.position(), position.clone());
        accesses.follow(&function.body, &position, sizes);
        accesses
    }

    fn over(indices: &[Var], types: &'a [Scalar]) -> Self {
        let sources = indices.iter().map(|&index| (index, BTreeSet::from([index]))).collect();
        Self { types, sources, ..Self::default() }
    }

    /// `position` is that of the innermost space.
    fn follow(&mut self, block: &'a Block, position: &Polynomial, sizes: &Sizes) {
        for statement in &block.statements {
            let mut sources = self.sources_of(statement.uses());
            match statement {
                Statement::Let(var, op) => {
                    self.definitions.insert(*var, op);
                    let form = |var| self.form(var);
                    let form = (self.types[var.index()] == Scalar::I64).then(|| Polynomial::of_op(sizes, op, form));
                    self.forms.extend(form.flatten().map(|form| (*var, form)));
                    if let Some(load) = self.load_by(*var, op, position) {
                        sources = self.sources_of(load.position.vars());
                        self.loads.insert(*var, load);
                    }
                }
                Statement::If { condition, then, otherwise, results } => {
                    [then, otherwise].into_iter().for_each(|arm| self.follow(arm, position, sizes));
                    sources = self.sources_of(statement.uses());
                    for (&result, &a, &b) in itertools::izip!(results, &then.results, &otherwise.results) {
                        self.alternatives.insert(result, (*condition, [a, b]));
                        if otherwise.always_fails() && self.types[a.index()] == Scalar::I64 {
                            self.checked.insert(result, a);
                        }
                    }
                }
                Statement::Loop { state, init, body, .. } => {
                    let constant = |var| self.form(var).as_constant().map(|value| value as u64);
                    let counter = body.counter(state, constant).map(|counter| counter.place);
                    for (place, (&var, &first)) in state.iter().zip(init).enumerate() {
                        let mut own = if Some(place) == counter { self.sources_of([first]) } else { sources.clone() };
                        own.insert(var);
                        self.sources.insert(var, own);
                    }
                    self.follow(body, position, sizes);
                }
                Statement::Inner(inner) => {
                    self.sources.insert(inner.position, BTreeSet::from([inner.position]));
                    self.follow(&inner.body, &Polynomial::var(inner.position), sizes);
                }
                Statement::Prefix(_) => sources.extend(self.sources_of(position.vars())),
                Statement::Fail { .. } | Statement::Sink { .. } => {}
            }
            self.sources.extend(statement.results().iter().map(|&var| (var, sources.clone())));
        }
    }

    fn load_by(&self, var: Var, op: &Op, position: &Polynomial) -> Option<Load> {
        let position = match *op {
            Op::Load(_, Some(position)) => self.form(position),
            Op::ContiguousLoad { start, shift, .. } => &(&self.form(start) + position) + &Polynomial::constant(shift),
            Op::VectorLoad { start, offset, .. } => &self.form(start) + &Polynomial::constant(offset),
            _ => return None,
        };
        Some(Load { var, array: op.array()?, position, is_gather: matches!(op, Op::Load(..)) })
    }

    /// The indices, and the states of loops, that any of `vars` depends on.
    pub fn sources_of(&self, vars: impl IntoIterator<Item = Var>) -> BTreeSet<Var> {
        vars.into_iter().filter_map(|var| self.sources.get(&var)).flatten().copied().collect()
    }

    pub fn varies(&self, var: Var, along: Var) -> bool {
        self.sources.get(&var).is_some_and(|sources| sources.contains(&along))
    }

    /// An `i64` in terms of the values that are no sums or products. Any other value is itself.
    pub fn form(&self, var: Var) -> Polynomial {
        let var = if self.trusts_checks { self.if_valid(var) } else { var };
        self.forms.get(&var).cloned().unwrap_or_else(|| Polynomial::var(var))
    }

    /// The value that a check gives if it passes, such as a scatter's position. Any other value is itself.
    pub fn if_valid(&self, var: Var) -> Var {
        self.checked.get(&var).map_or(var, |&inside| self.if_valid(inside))
    }

    pub fn definition(&self, var: Var) -> Option<&'a Op> {
        self.definitions.get(&var).copied()
    }

    /// If a value is chosen by a select or an `If`: the condition, and the values if it holds and if not.
    pub fn alternatives(&self, var: Var) -> Option<(Var, [Var; 2])> {
        match self.definition(var) {
            Some(&Op::Select(condition, a, b)) => Some((condition, [a, b])),
            _ => self.alternatives.get(&var).copied(),
        }
    }

    /// The loads among some statements, at any depth.
    pub fn loads(&self, statements: &[Statement]) -> Vec<&Load> {
        let nested = statements.iter().flat_map(Statement::nested);
        nested.filter_map(|statement| self.loads.get(statement.results().first()?)).collect()
    }

    pub fn stride(&self, position: &Polynomial, along: Var) -> Stride {
        let mut varying = position.terms().filter(|(term, _)| term.vars.iter().any(|&var| self.varies(var, along)));
        match (varying.next(), varying.next()) {
            (None, _) => Stride::Zero,
            (Some((term, 1)), None) if term.vars == [along] && term.sizes.is_empty() => Stride::One,
            (Some((term, -1)), None) if term.vars == [along] && term.sizes.is_empty() => Stride::MinusOne,
            _ => Stride::Other,
        }
    }

    /// The stride from one element of a kernel to the next in its row.
    pub fn across(&self, position: &Polynomial, kernel: &Kernel) -> Stride {
        kernel.indices().last().map_or(Stride::Zero, |&last| self.stride(position, last))
    }
}
