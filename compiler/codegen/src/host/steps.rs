//! The host code of a skeleton: branches, loops, variables and buffers of its own.

use gc_plan::{BufferId, Expr, KernelId, Register, Step, Storage};

use super::{Arithmetic, Host};

impl Host<'_> {
    pub fn push(&self, step: Step) {
        self.steps.borrow_mut().push(step);
    }

    /// Gives the steps that `emit` adds, without adding them.
    pub fn capture(&self, emit: impl FnOnce()) -> Vec<Step> {
        let outer = self.steps.take();
        emit();
        self.steps.replace(outer)
    }

    pub fn either(&self, condition: Expr, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition {
            Expr::Int(0) => otherwise(),
            Expr::Int(_) => then(),
            _ => self.push(Step::If { condition, then: self.capture(then), otherwise: self.capture(otherwise) }),
        }
    }

    /// As `either`, for a condition that depends on the kernel that `then` launches, such as how many of its blocks are
    /// resident.
    pub fn either_by_kernel(
        &self,
        condition: impl FnOnce(KernelId) -> Expr,
        then: impl FnOnce() -> KernelId,
        otherwise: impl FnOnce(),
    ) {
        let mut kernel = None;
        let then = self.capture(|| kernel = Some(then()));
        let condition = condition(kernel.expect("the steps have been written"));
        self.push(Step::If { condition, then, otherwise: self.capture(otherwise) });
    }

    /// Computes a value once, for several uses.
    pub fn keep(&self, value: Expr) -> Expr {
        if let Expr::Int(_) | Expr::Get(_) = value { value } else { self.variable(value).into() }
    }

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
