//! How a kernel's values change from one position to the next. It guides layouts, so a wrong guess costs only time.

use std::collections::{BTreeSet, HashMap};

use crate::{Binary, Block, Kernel, Op, Statement, Var};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Drift {
    Same,
    /// It is one more.
    Next,
    Other,
}

/// That of each variable, as some indices step together.
pub struct Drifts(HashMap<Var, Drift>);

impl Drifts {
    /// From an element to its neighbour in the row.
    pub fn across(kernel: &Kernel) -> Self {
        Self::of(&kernel.function.body, &[kernel.position(), kernel.function.parameters[kernel.shape.len()]])
    }

    /// Those `indices` are the position of the block's own streams.
    pub fn of(block: &Block, indices: &[Var]) -> Self {
        let mut drifts = Self(indices.iter().map(|&index| (index, Drift::Next)).collect());
        for statement in &block.statements {
            if let Statement::Let(var, Op::Stream { .. }) = *statement {
                drifts.0.insert(var, Drift::Other);
            }
        }
        block.nested().into_iter().for_each(|statement| drifts.follow(statement));
        drifts
    }

    pub fn get(&self, var: Var) -> Drift {
        self.0.get(&var).copied().unwrap_or(Drift::Same)
    }

    fn follow(&mut self, statement: &Statement) {
        let mut uses = BTreeSet::new();
        statement.add_uses(&mut uses);
        let drift = match *statement {
            _ if uses.iter().all(|&var| self.get(var) == Drift::Same) => return,
            Statement::Let(_, Op::Binary(binary, a, b)) => match (binary, self.get(a), self.get(b)) {
                (Binary::Add | Binary::Sub, Drift::Next, Drift::Same) | (Binary::Add, Drift::Same, Drift::Next) => {
                    Drift::Next
                }
                _ => Drift::Other,
            },
            _ => Drift::Other,
        };
        self.0.extend(statement.results().iter().map(|&var| (var, drift)));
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
