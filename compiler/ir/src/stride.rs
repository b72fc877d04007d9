//! Stride analysis: how each value in a kernel changes from one position to the next. Code generation chooses how to
//! map threads by it, so a wrong answer costs only time.

use std::collections::HashMap;

use crate::{Binary, Block, Kernel, Op, Statement, Var};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stride {
    Zero,
    One,
    MinusOne,
    Other,
}

/// The stride of each variable when some indices all increase by one.
pub struct Strides(HashMap<Var, Stride>);

impl Strides {
    /// The strides from one element of a kernel to the next in its row.
    pub fn across(kernel: &Kernel) -> Self {
        Self::of(&kernel.function.body, &[kernel.position(), kernel.function.parameters[kernel.shape.len()]])
    }

    /// The strides along `indices`, which are also the position that the block's contiguous loads follow.
    pub fn of(block: &Block, indices: &[Var]) -> Self {
        let mut strides = Self(indices.iter().map(|&index| (index, Stride::One)).collect());
        for statement in &block.statements {
            if let Statement::Let(var, Op::ContiguousLoad { .. }) = *statement {
                strides.0.insert(var, Stride::Other);
            }
        }
        block.statements.iter().for_each(|statement| strides.follow(statement));
        strides
    }

    pub fn get(&self, var: Var) -> Stride {
        self.0.get(&var).copied().unwrap_or(Stride::Zero)
    }

    fn follow(&mut self, statement: &Statement) {
        statement.blocks().into_iter().flat_map(|block| &block.statements).for_each(|inside| self.follow(inside));
        // A checked value is what it is when the check passes.
        if let Statement::If { then, otherwise, results, .. } = statement
            && otherwise.always_fails()
        {
            let passed: Vec<_> = then.results.iter().map(|&var| self.get(var)).collect();
            return self.0.extend(results.iter().copied().zip(passed));
        }
        let uses = statement.uses();
        let stride = match *statement {
            _ if uses.iter().all(|&var| self.get(var) == Stride::Zero) => return,
            Statement::Let(_, Op::Binary(binary, a, b)) => match (binary, self.get(a), self.get(b)) {
                (Binary::Add | Binary::Sub, Stride::One, Stride::Zero) | (Binary::Add, Stride::Zero, Stride::One) => {
                    Stride::One
                }
                (Binary::Sub, Stride::Zero, Stride::One) => Stride::MinusOne,
                (Binary::Add | Binary::Sub, Stride::MinusOne, Stride::Zero)
                | (Binary::Add, Stride::Zero, Stride::MinusOne) => Stride::MinusOne,
                _ => Stride::Other,
            },
            _ => Stride::Other,
        };
        self.0.extend(statement.results().iter().map(|&var| (var, stride)));
    }
}

impl Block {
    /// The positions of its [`Op::Load`]s.
    pub fn gathers(&self) -> Vec<Var> {
        let position =
            |statement: &Statement| if let Statement::Let(_, Op::Load(_, at)) = *statement { at } else { None };
        self.nested().into_iter().filter_map(position).collect()
    }
}
