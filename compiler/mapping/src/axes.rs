//! Splits a kernel's axes where its code divides their indices, as a `Reshape` or `a[t % m, t / m]` does. The quotient
//! and the remainder then become indices of their own, and a mapping sees the strides along each. An axis of a few
//! equal parts, as a `Concat` makes, can be split likewise. A thread then has an item in each part, and they share
//! loads.

use gc_ir::*;
use itertools::Itertools;

const MOST_AXES: usize = 8;
const MOST_PARTS: i64 = 4;
/// Parts of fewer elements share sectors, which separate stores would then write.
const SHORTEST_PART: i64 = 8;

/// What does away with a division or a branch.
enum Change {
    /// The quotient is the position in these axes.
    Replace(Var, std::ops::Range<usize>),
    /// The axis becomes two, of these extents.
    Split(usize, [Polynomial; 2]),
}

/// The same kernel over more axes, with what that needs of the sizes.
pub fn split(kernel: &Kernel, sizes: &mut Sizes) -> Specialisation {
    let (mut kernel, mut conditions) = (kernel.clone(), Vec::new());
    while let Some(change) = next_change(&kernel, sizes) {
        conditions.extend(change.apply(&mut kernel, sizes));
    }
    Specialisation { condition: sizes.all(conditions), kernel }
}

/// Likewise, if the kernel branches on whether an index is in the first of a few equal parts of its axis, and both
/// arms load from one array.
pub fn split_parts(kernel: &Kernel, sizes: &mut Sizes) -> Option<Specialisation> {
    let accesses = Accesses::of_kernel(kernel, sizes);
    let (axis, parts) = kernel.function.body.nested().into_iter().find_map(|statement| {
        let Statement::If { condition, then, otherwise, .. } = statement else { return None };
        let &Op::Compare(Compare::Less, index, end) = accesses.definition(*condition)? else { return None };
        let axis = kernel.indices().iter().position(|&own| Polynomial::var(own) == accesses.form(index))?;
        let (extent, part) = (Polynomial::size(sizes, kernel.shape[axis]), accesses.form(end));
        let count = (2..=MOST_PARTS).map(Polynomial::constant).find(|count| count * &part == extent)?;
        let [a, b] = [then, otherwise].map(|arm| accesses.loads(&arm.statements));
        itertools::iproduct!(a, b).find(|(a, b)| a.array == b.array)?;
        Some((axis, [count, part]))
    })?;
    let mut kernel = kernel.clone();
    let mut conditions = Change::Split(axis, parts).apply(&mut kernel, sizes);
    let elements = sizes.product(&kernel.shape[axis + 1..]);
    conditions.push(sizes.at_least(elements, SHORTEST_PART));
    Some(Specialisation { condition: sizes.all(conditions), kernel })
}

impl Change {
    /// Gives what it needs of the sizes.
    fn apply(self, kernel: &mut Kernel, sizes: &mut Sizes) -> Vec<SizeId> {
        let mut prologue = Prologue { function: &mut kernel.function, sizes, statements: Vec::new() };
        let conditions = match self {
            Self::Replace(quotient, axes) => {
                let indices = prologue.function.parameters[1..][axes.clone()].to_vec();
                let position = prologue.position(&indices, &kernel.shape[axes]);
                redefine(&mut prologue.function.body, quotient, &position);
                Vec::new()
            }
            Self::Split(axis, parts) => {
                let parts = parts.map(|part| part.as_size(prologue.sizes).expect("an extent has no variables"));
                let indices = [(); 2].map(|()| prologue.variable());
                let whole = prologue.function.parameters.splice(axis + 1..axis + 2, indices).collect_vec()[0];
                let position = prologue.position(&indices, &parts);
                prologue.statements.push(Statement::Let(whole, position));
                // The polynomials agree even if a product has wrapped, or both parts are negative.
                let (extent, product) =
                    (kernel.shape.splice(axis..=axis, parts).collect_vec()[0], prologue.sizes.product(&parts));
                vec![prologue.sizes.apply(Operator::Equal, product, extent), prologue.sizes.at_least(parts[1], 1)]
            }
        };
        prologue.function.body.statements.splice(..0, prologue.statements);
        conditions
    }
}

fn next_change(kernel: &Kernel, sizes: &Sizes) -> Option<Change> {
    let statements = kernel.function.body.nested().into_iter();
    let divisions = statements.filter_map(|statement| match *statement {
        Statement::Let(quotient, Op::Quotient(dividend, divisor)) => Some((quotient, dividend, divisor)),
        _ => None,
    });
    let mut divisions = divisions.peekable();
    divisions.peek()?;
    let (accesses, shape) = (Accesses::of_kernel(kernel, sizes), &kernel.shape);
    let indices = kernel.indices().iter().map(|&index| Polynomial::var(index)).collect_vec();
    divisions.find_map(|(quotient, dividend, divisor)| {
        let (dividend, divisor) = (accesses.form(dividend), Polynomial::size(sizes, divisor));
        let (first, end) = (0..=shape.len())
            .tuple_combinations()
            .find(|&(first, end)| Polynomial::position(sizes, &shape[first..end], &indices[first..end]) == dividend)?;
        let mut stride = Polynomial::constant(1);
        for axis in (first..end).rev() {
            if stride == divisor {
                return Some(Change::Replace(quotient, first..axis + 1));
            }
            let extent = Polynomial::size(sizes, shape[axis]);
            let parts = divisor.divided_by(&stride).and_then(|inner| Some([extent.divided_by(&inner)?, inner]));
            match parts {
                Some(parts) if parts[0].as_constant() != Some(1) => {
                    // A division by a small constant is cheap, and the items of a vector share it.
                    let is_short = parts[1].as_constant().is_some_and(|extent| extent < WARP as i64);
                    return (shape.len() < MOST_AXES && !is_short).then_some(Change::Split(axis, parts));
                }
                _ => stride = &stride * &extent,
            }
        }
        None
    })
}

/// Statements to put in front of a function's own.
struct Prologue<'a> {
    function: &'a mut Function,
    sizes: &'a mut Sizes,
    statements: Vec<Statement>,
}

impl Prologue<'_> {
    fn variable(&mut self) -> Var {
        self.function.types.push(Scalar::I64);
        Var(self.function.types.len() as u32 - 1)
    }

    fn define(&mut self, op: Op) -> Var {
        let var = self.variable();
        self.statements.push(Statement::Let(var, op));
        var
    }

    /// The operation that gives a row-major position.
    fn position(&mut self, indices: &[Var], shape: &[SizeId]) -> Op {
        indices.iter().zip(shape).fold(Op::Const(0), |rows, (&index, &extent)| {
            let [rows, extent] = [rows, Op::Size(extent)].map(|op| self.define(op));
            Op::Binary(Binary::Add, self.define(Op::Binary(Binary::Mul, rows, extent)), index)
        })
    }
}

fn redefine(block: &mut Block, var: Var, new: &Op) {
    for statement in &mut block.statements {
        match statement {
            Statement::Let(defined, op) if *defined == var => *op = new.clone(),
            _ => statement.blocks_mut().into_iter().for_each(|block| redefine(block, var, new)),
        }
    }
}
