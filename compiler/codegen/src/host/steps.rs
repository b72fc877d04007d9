//! Helpers for skeletons whose host code has loops, variables and buffers of its own, as the sorts' does.

use gc_plan::{BufferId, Expr, Register, Step, Storage};

use super::{Arithmetic, Host};

impl Host<'_> {
    pub fn allocate(&self, buffers: impl IntoIterator<Item = BufferId>, len: &Expr) {
        buffers.into_iter().for_each(|buffer| self.push(Step::Alloc { buffer, len: len.clone() }));
    }

    pub fn free(&self, buffers: impl IntoIterator<Item = BufferId>) {
        buffers.into_iter().for_each(|buffer| self.push(Step::Free(buffer)));
    }

    /// Makes the first buffer of each pair an alias of the second.
    pub fn share(&self, pairs: impl IntoIterator<Item = (BufferId, BufferId)>) {
        let storage = Storage::Buffer;
        self.push(Step::Rebind(pairs.into_iter().map(|(to, from)| (storage(to), storage(from))).collect()));
    }

    /// A value that `set` can change.
    pub fn variable(&self, init: impl Into<Expr>) -> Variable {
        let register = self.new_register();
        self.push(Step::Let(register, init.into()));
        Variable(register)
    }

    pub fn set(&self, variable: Variable, value: impl Into<Expr>) {
        self.push(Step::Let(variable.0, value.into()));
    }

    pub fn repeat_while(&self, condition: Expr, body: impl FnOnce()) {
        self.push(Step::Loop { condition, body: self.capture(body) });
    }
}

#[derive(Clone, Copy)]
pub struct Variable(Register);

impl From<Variable> for Expr {
    fn from(variable: Variable) -> Self {
        Self::Get(variable.0)
    }
}

impl Arithmetic for Variable {}
