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
    /// The position of each other read in which the divisions that gave its indices cancel, as those of a `Reshape` do.
    pub cancelled: HashMap<Var, Polynomial>,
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

/// Where a statement stands.
#[derive(Clone, Copy)]
struct Place<'p> {
    /// The positions of the spaces around it, from the kernel's inward.
    nest: &'p [Var],
    /// The values of the innermost space.
    inside: &'p HashSet<Var>,
    is_conditional: bool,
}

impl Search<'_> {
    fn space(&mut self, body: &Block, nest: &[Var]) {
        let mut inside: HashSet<_> = body.nested().into_iter().flat_map(Statement::defines).collect();
        inside.extend(if let [_, .., own] = nest { std::slice::from_ref(own) } else { self.kernel.indices() });
        self.block(body, Place { nest, inside: &inside, is_conditional: false });
    }

    fn block(&mut self, block: &Block, place: Place) {
        for statement in &block.statements {
            match statement {
                Statement::Let(var, Op::Read(array, indices)) => self.read(*var, *array, indices, place),
                Statement::Inner(inner) => self.space(&inner.body, &[place.nest, &[inner.position]].concat()),
                _ => statement
                    .blocks()
                    .into_iter()
                    .for_each(|block| self.block(block, Place { is_conditional: true, ..place })),
            }
        }
    }

    fn read(&mut self, var: Var, array: ArrayId, indices: &[Var], Place { nest, inside, is_conditional }: Place) {
        let indices: Vec<_> = indices.iter().map(|&index| self.accesses.form(index)).collect();
        let shape = &self.symbols.arrays[array].shape;
        let position = Polynomial::position(&self.symbols.sizes, shape, &indices);
        self.found.rows.extend(nest.get(1).filter(|&&along| self.is_own_row(&position, along)));

        let distance = &position - &self.accesses.form(nest[nest.len() - 1]);
        let offset = indices.last().map(Polynomial::offset);
        let shift = offset.filter(|shift| (-FARTHEST..FARTHEST).contains(shift)).unwrap_or(0);
        // A read under a condition may seldom run, so it is worth making everywhere only if it is of a neighbour, as in
        // a stencil.
        let is_neighbour = match nest {
            [_] => distance.as_constant() != Some(0) && self.are_near(&indices),
            _ => shift != 0,
        };
        let may_hoist = !is_conditional || is_neighbour && self.are_known(shape.clone());
        let is_cancelled = |var| position.vars().all(|own| own != var);
        if may_hoist && distance.vars().all(|var| !inside.contains(&var)) && self.are_known(distance.sizes()) {
            let start = self.by_position(&distance - &Polynomial::constant(shift));
            self.found.reads.insert(var, Contiguous { start, shift, is_conditional });
        } else if indices.iter().flat_map(Polynomial::vars).any(is_cancelled) && self.are_known(position.sizes()) {
            self.found.cancelled.insert(var, position);
        }
    }

    /// Whether a position steps along an inner space, if only between jumps as a fold over axes that lie apart does,
    /// and is far from that of the kernel's next element.
    fn is_own_row(&self, position: &Polynomial, along: Var) -> bool {
        let (accesses, Some(&across)) = (&self.accesses, self.kernel.indices().last()) else { return false };
        let steps = match accesses.stride(position, along) {
            Stride::Other => accesses.mostly_steps(position, along) && !accesses.mostly_steps(position, across),
            stride => stride == Stride::One,
        };
        steps && accesses.stride(position, across) == Stride::Other
    }

    fn are_known(&self, sizes: impl IntoIterator<Item = SizeId>) -> bool {
        self.symbols.are_on_host(sizes, &self.known)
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
