//! Classifies each read of an array by its access pattern, from which placement decides whether to inline the producer.
//! A wrong guess about whether a read repeats costs only time.

use std::cell::OnceCell;

use gc_ir::*;
use itertools::Itertools;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// The reader's own position.
    Current,
    /// The reader's own indices but that of this axis.
    Line(usize),
    /// Other positions, and no more of them than the array has.
    Once,
    /// Any position, perhaps many times.
    Repeated,
    /// The reader takes the whole array from memory.
    Stored,
    /// The host needs it, or a `Filter`'s count.
    Size,
    /// No read, but an order: the other node loads an array that this one changes in place.
    Precedes,
}

/// Each read in a node's functions, with its indices.
pub fn reads(node: &Node, symbols: &Symbols) -> Vec<(ArrayId, Access, Vec<Var>)> {
    let mut reads = Vec::new();
    for (number, function) in node.functions().into_iter().enumerate() {
        Reads { node, function, symbols, accesses: OnceCell::new() }.collect(&function.body, number > 0, &mut reads);
    }
    reads
}

fn without<T: Clone>(items: &[T], place: usize) -> Vec<T> {
    [&items[..place], &items[place + 1..]].concat()
}

struct Reads<'a> {
    node: &'a Node,
    function: &'a Function,
    symbols: &'a Symbols,
    accesses: OnceCell<Accesses<'a>>,
}

impl Reads<'_> {
    fn collect(&self, block: &Block, repeats: bool, reads: &mut Vec<(ArrayId, Access, Vec<Var>)>) {
        for statement in &block.statements {
            match statement {
                Statement::Let(_, Op::Current(array)) => reads.push((*array, Access::Current, Vec::new())),
                Statement::Let(_, Op::Read(array, indices)) => {
                    reads.push((*array, self.access(*array, indices, repeats), indices.clone()));
                }
                _ => {}
            }
            let repeats = repeats || matches!(statement, Statement::Loop { .. });
            statement.blocks().into_iter().for_each(|block| self.collect(block, repeats, reads));
        }
    }

    fn access(&self, array: ArrayId, indices: &[Var], repeats: bool) -> Access {
        let (own, shape) = (&self.function.parameters, &self.node.shape);
        let (rank, array) = (indices.len(), &self.symbols.arrays[array]);
        let is_left_out =
            |&axis: &usize| rank > 0 && without(own, axis) == indices && without(shape, axis) == array.shape;
        if repeats {
            Access::Repeated
        } else if rank == 0 && own.is_empty() {
            Access::Current
        } else if let Some(axis) = (0..shape.len()).rev().find(is_left_out) {
            Access::Line(axis)
        } else if shape.iter().sorted().eq(array.shape.iter().sorted()) || self.is_injective(indices) {
            Access::Once
        } else {
            Access::Repeated
        }
    }

    fn is_injective(&self, indices: &[Var]) -> bool {
        let accesses = self.accesses.get_or_init(|| Accesses::of(self.function, &self.symbols.sizes));
        let extents = self.node.shape.iter().map(|&extent| self.symbols.sizes.as_constant(extent));
        accesses.is_injective(indices, &self.function.parameters.iter().copied().zip(extents).collect())
    }
}
