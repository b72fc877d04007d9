//! The reads that go through memory in step with their index space, so that a skeleton can load them in vectors.

use std::collections::{HashMap, HashSet};

use super::{Accesses, Stride};
use crate::{ArrayId, Block, Kernel, Monomial, Op, Polynomial, SizeId, Statement, Symbols, Var};

/// A shift stays below this, so that adding it to a position cannot overflow.
const FARTHEST: i64 = 1 << 20;

/// An [`Op::Read`] of the element at `start + shift` plus the position in the innermost space.
pub struct Contiguous {
    /// In sizes, and in values from outside that space.
    pub start: Polynomial,
    pub shift: i64,
    /// Whether it stands in a branch or a loop. It may then be out of bounds at the positions that do not reach it.
    pub is_conditional: bool,
}

/// How a kernel's reads follow its spaces.
#[derive(Default)]
pub struct Contiguity {
    pub reads: HashMap<Var, Contiguous>,
    /// The positions of the inner spaces in which each element of the kernel walks a row of its own.
    pub rows: HashSet<Var>,
}

impl Contiguity {
    pub fn of(kernel: &Kernel, symbols: &Symbols) -> Self {
        let accesses = Accesses::of_kernel(kernel, &symbols.sizes);
        let known = symbols.sizes.scalars(kernel.extents());
        let mut search = Search { kernel, symbols, accesses, known, found: Self::default() };
        search.space(&kernel.function.body, &[kernel.position()]);
        search.found
    }
}

struct Search<'a> {
    kernel: &'a Kernel,
    symbols: &'a Symbols,
    accesses: Accesses<'a>,
    /// The scalars that the host has read before the launch.
    known: Vec<ArrayId>,
    found: Contiguity,
}

impl Search<'_> {
    /// `nest` has the positions of the spaces from the kernel's to this one.
    fn space(&mut self, body: &Block, nest: &[Var]) {
        let mut inside: HashSet<_> = body.nested().into_iter().flat_map(Statement::defines).collect();
        inside.extend(if let [_, .., own] = nest { std::slice::from_ref(own) } else { self.kernel.indices() });
        self.block(body, nest, &inside, false);
    }

    fn block(&mut self, block: &Block, nest: &[Var], inside: &HashSet<Var>, is_conditional: bool) {
        for statement in &block.statements {
            match statement {
                Statement::Let(var, Op::Read(array, indices)) => {
                    let indices: Vec<_> = indices.iter().map(|&index| self.accesses.form(index)).collect();
                    let (accesses, shape) = (&self.accesses, &self.symbols.arrays[*array].shape);
                    let position = Polynomial::position(&self.symbols.sizes, shape, &indices);
                    if let Some(&along) = nest.get(1)
                        && accesses.stride(&position, along) == Stride::One
                        && accesses.across(&position, self.kernel) == Stride::Other
                    {
                        self.found.rows.insert(along);
                    }
                    let distance = &position - &accesses.form(nest[nest.len() - 1]);
                    let is_invariant = distance.vars().all(|var| !inside.contains(&var))
                        && self.are_known(distance.terms().flat_map(|(term, _)| term.sizes.clone()));
                    let offset = indices.last().map(Polynomial::offset);
                    let shift = offset.filter(|shift| (-FARTHEST..FARTHEST).contains(shift)).unwrap_or(0);
                    // A read under a condition may seldom run, so it is worth making everywhere only if it is of a
                    // neighbour, as in a stencil.
                    let is_neighbour = match nest {
                        [_] => distance.as_constant() != Some(0) && self.are_near(&indices),
                        _ => shift != 0,
                    };
                    if is_invariant && (!is_conditional || is_neighbour && self.are_known(shape.clone())) {
                        let start = self.by_position(&distance - &Polynomial::constant(shift));
                        self.found.reads.insert(*var, Contiguous { start, shift, is_conditional });
                    }
                }
                Statement::Inner(inner) => self.space(&inner.body, &[nest, &[inner.position]].concat()),
                _ => statement.blocks().into_iter().for_each(|block| self.block(block, nest, inside, true)),
            }
        }
    }

    fn are_known(&self, sizes: impl IntoIterator<Item = SizeId>) -> bool {
        let is_known = |scalar: &ArrayId| self.symbols.is_scalar_input(*scalar) || self.known.contains(scalar);
        self.symbols.sizes.scalars(sizes).iter().all(is_known)
    }

    /// Whether indices are the kernel's own, but for constants.
    fn are_near(&self, indices: &[Polynomial]) -> bool {
        let own = self.kernel.indices().iter().map(|&index| Polynomial::var(index));
        indices.iter().map(|index| index.with_offset(0)).eq(own)
    }

    /// The same in terms of the kernel's position, if that spares the divisions that give its indices.
    fn by_position(&self, start: Polynomial) -> Polynomial {
        let (indices, position) = (self.kernel.indices(), self.kernel.position());
        let along_row = start.terms().filter(|(term, _)| term.vars.iter().eq(indices.last()) && !indices.is_empty());
        let stride: Polynomial =
            along_row.map(|(term, factor)| (Monomial { vars: Vec::new(), ..term.clone() }, factor)).collect();
        let rest = &start - &(&stride * &self.accesses.form(position));
        if rest.vars().any(|var| indices.contains(&var)) {
            start
        } else {
            &rest + &(&stride * &Polynomial::var(position))
        }
    }
}
