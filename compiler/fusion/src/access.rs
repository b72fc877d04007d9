//! Classifies each read of an array by its access pattern, from which placement decides whether to inline the producer.
//! A wrong guess about whether a read repeats costs only time.

use std::collections::{BTreeSet, HashMap};

use gc_ir::*;
use itertools::Itertools;

/// Index arithmetic is short and shallow. These bound the time spent on code that is not.
const MOST_SOURCES: usize = 256;
const MOST_SWEEPS: usize = 3;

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
        Reads::new(node, function, symbols).collect(&function.body, number > 0, &mut reads);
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
    definitions: HashMap<Var, &'a Op>,
}

impl<'a> Reads<'a> {
    fn new(node: &'a Node, function: &'a Function, symbols: &'a Symbols) -> Self {
        let mut definitions = HashMap::new();
        let mut checked = Vec::new();
        function.body.visit(&mut |statement| match statement {
            Statement::Let(var, op) if !matches!(op, Op::Current(_)) => drop(definitions.insert(*var, op)),
            Statement::If { then, otherwise, results, .. } if otherwise.may_fail() => {
                checked.extend(results.iter().zip(&then.results));
            }
            _ => {}
        });
        // A checked operation, such as a division, is what it gives when it succeeds.
        for (&result, value) in checked {
            definitions.extend(definitions.get(value).map(|&op| (result, op)));
        }
        Self { node, function, symbols, definitions }
    }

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

    /// Whether the function's own indices can be worked out from `indices`.
    fn is_injective(&self, indices: &[Var]) -> bool {
        let axes = self.function.parameters.iter().zip(&self.node.shape);
        let single = axes.filter(|&(_, &extent)| self.symbols.sizes.as_constant(extent) == Some(1));
        let mut known: BTreeSet<Var> = indices.iter().chain(single.map(|(own, _)| own)).copied().collect();
        let sources = self.sources(indices);
        for _ in 0..MOST_SWEEPS {
            for &(var, op) in &sources {
                known.extend(op.operands().iter().all(|operand| known.contains(operand)).then_some(var));
            }
            let mut divisions = HashMap::new();
            for &(var, op) in sources.iter().rev() {
                match *op {
                    _ if !known.contains(&var) => {}
                    // A quotient and a remainder together give the dividend.
                    Op::Binary(binary @ (Binary::Div | Binary::Rem), a, b) => {
                        known.extend((*divisions.entry((a, b)).or_insert(binary) != binary).then_some(a));
                    }
                    _ => known.extend(self.recovered(op, &known)),
                }
            }
        }
        self.function.parameters.iter().all(|own| known.contains(own))
    }

    /// The operations that `vars` are computed by, in order.
    fn sources(&self, vars: &[Var]) -> Vec<(Var, &'a Op)> {
        let (mut reached, mut pending) = (BTreeSet::from_iter(vars.iter().copied()), vars.to_vec());
        while let Some(var) = pending.pop().filter(|_| reached.len() < MOST_SOURCES) {
            let operands = self.definitions.get(&var).map_or(Vec::new(), |op| op.operands());
            pending.extend(operands.into_iter().filter(|&operand| reached.insert(operand)));
        }
        reached.into_iter().filter_map(|var| Some((var, *self.definitions.get(&var)?))).collect()
    }

    /// The operands that an operation's result gives away.
    fn recovered(&self, op: &Op, known: &BTreeSet<Var>) -> Vec<Var> {
        match *op {
            Op::Unary(Unary::Neg, a) => vec![a],
            Op::Cast(a) if self.function.types[a].is_integer() => vec![a],
            Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Xor, a, b)
                if known.contains(&a) || known.contains(&b) =>
            {
                vec![a, b]
            }
            Op::Binary(Binary::Add, a, b) if self.are_digits(a, b, known) || self.are_digits(b, a, known) => vec![a, b],
            _ => Vec::new(),
        }
    }

    /// Whether `high + low` looks like `row * length + column`.
    fn are_digits(&self, high: Var, low: Var, known: &BTreeSet<Var>) -> bool {
        let Some(&&Op::Binary(Binary::Mul, a, b)) = self.definitions.get(&high) else { return false };
        let Some(length) = [b, a].into_iter().find(|factor| known.contains(factor)) else { return false };
        let axis = self.function.parameters.iter().position(|&own| own == low);
        match (self.definitions.get(&length), axis) {
            (Some(&&Op::Const(length)), Some(axis)) => {
                self.symbols.sizes.as_constant(self.node.shape[axis]).is_some_and(|extent| extent <= length as i64)
            }
            _ => true,
        }
    }
}
