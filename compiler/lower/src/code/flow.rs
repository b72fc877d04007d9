//! Branches, loops and failures in scalar code.
//!
//! The IR has neither variables nor `break`. So the variables that a branch or loop assigns become its results, and a
//! `break` sets a flag under which the rest of the round has no effect.

use std::collections::HashMap;

use gc_frontend::checked::{Expr, ExprKind, Local};
use gc_ir::{Binary, Block, Compare, FaultId, FaultPart, Scalar, Statement, Var};
use itertools::Itertools;

use super::Coder;

/// Both arms of a branch are evaluated if together they take no more instructions than this.
const MOST_HOISTED: u64 = 12;

/// What follows a `break` is skipped by a branch only this deep. Beyond that it runs, to no effect.
const DEEPEST_SKIP: usize = 64;

/// How the two arms of a branch give their result.
#[derive(Clone, Copy, PartialEq)]
pub enum Merge {
    SelectIfCheap,
    /// For the exits of loops, where selects would be paid for in every round.
    Branch,
}

impl Coder<'_, '_> {
    /// Either of two values. The arms assign no variables.
    pub fn choose(
        &mut self,
        condition: Var,
        then: impl FnOnce(&mut Self) -> Vec<Var>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Var>,
    ) -> Vec<Var> {
        self.fork(condition, Merge::SelectIfCheap, &[], then, otherwise)
    }

    /// Branches on `condition`. The arms give a value, and may change the variables that `written` assigns.
    pub(super) fn fork(
        &mut self,
        condition: Var,
        merge: Merge,
        written: &[&Expr],
        then: impl FnOnce(&mut Self) -> Vec<Var>,
        otherwise: impl FnOnce(&mut Self) -> Vec<Var>,
    ) -> Vec<Var> {
        if let Some(constant) = self.ir.as_constant(condition) {
            return if constant == 0 { otherwise(self) } else { then(self) };
        }
        let variables = self.assigned(written);
        let before = self.state(&variables);
        let then = self.arm(&variables, then);
        self.set_state(&variables, &before);
        let otherwise = self.arm(&variables, otherwise);
        let mut after = self.merge(condition, merge, then, otherwise);
        self.set_state(&variables, &after);
        after.split_off(before.len())
    }

    /// Runs `change`, which may replace the leaves of one variable, only if `condition` holds.
    pub(super) fn change_if(&mut self, condition: Var, local: Local, change: impl FnOnce(&mut Self)) {
        let before = self.local(local).clone();
        let changed = |coder: &mut Self| {
            change(coder);
            coder.local(local).clone()
        };
        *self.local(local) = self.choose(condition, changed, |_| before);
    }

    /// The code of `body`, only to look at: it is not kept, and the variables that it assigns stay as they were.
    pub(super) fn trial(&mut self, body: &Expr) -> Block {
        let variables = self.assigned(&[body]);
        let before = self.state(&variables);
        let block = self.block(|coder| coder.expression(body));
        self.set_state(&variables, &before);
        block
    }

    fn arm(&mut self, variables: &[Local], body: impl FnOnce(&mut Self) -> Vec<Var>) -> Block {
        self.block(|coder| {
            let value = body(coder);
            [coder.state(variables), value].concat()
        })
    }

    fn block(&mut self, body: impl FnOnce(&mut Self) -> Vec<Var>) -> Block {
        self.ir.open();
        let results = body(self);
        self.ir.close(results)
    }

    fn merge(&mut self, condition: Var, merge: Merge, mut then: Block, mut otherwise: Block) -> Vec<Var> {
        let is_plain =
            |block: &Block| block.statements.iter().all(|s| matches!(s, Statement::Let(..))) && block.is_speculatable();
        if merge == Merge::SelectIfCheap
            && is_plain(&then)
            && is_plain(&otherwise)
            && self.ir.cost(&then) + self.ir.cost(&otherwise) <= MOST_HOISTED
        {
            let (then, otherwise) = (self.hoist(&then), self.hoist(&otherwise));
            return then.into_iter().zip(otherwise).map(|(a, b)| self.select(condition, a, b)).collect();
        }
        let mut results = then.results.clone();
        let differs: Vec<_> = results.iter().zip(&otherwise.results).map(|(a, b)| a != b).collect();
        gc_ir::retain(&mut then.results, &differs);
        gc_ir::retain(&mut otherwise.results, &differs);
        let changed = results.iter_mut().zip(differs).filter(|(_, differs)| *differs);
        changed.zip(self.ir.branch(condition, then, otherwise)).for_each(|((result, _), joined)| *result = joined);
        results
    }

    /// Copies an arm's plain operations into the open block, so that they run whatever the condition is.
    fn hoist(&mut self, block: &Block) -> Vec<Var> {
        let mut copies = HashMap::new();
        for statement in &block.statements {
            if let Statement::Let(var, op) = statement {
                let op = op.map(|operand| *copies.get(&operand).unwrap_or(&operand));
                copies.insert(*var, self.ir.op(self.ir.ty(*var), op));
            }
        }
        block.results.iter().map(|result| *copies.get(result).unwrap_or(result)).collect()
    }

    /// The last state of a loop that runs at least once. `round` gives whether to go again, and the next state.
    pub fn iterate<const N: usize>(
        &mut self,
        init: [Var; N],
        round: impl FnOnce(&mut Self, [Var; N]) -> (Var, [Var; N]),
    ) -> [Var; N] {
        let state = self.ir.begin_loop(&init);
        let (again, next) = round(self, std::array::from_fn(|index| state[index]));
        let results = self.ir.end_loop(init.into(), state, again, &next);
        std::array::from_fn(|index| results[index])
    }

    /// Searches `len` sorted entries, of which there is at least one. `probe` gives whether the key is before an entry
    /// and whether it equals it, and the result in that case. If none does, the result is `absent`.
    pub(super) fn binary_search(
        &mut self,
        len: usize,
        absent: Var,
        probe: impl FnOnce(&mut Self, Var) -> ([Var; 2], Var),
    ) -> Var {
        let start = [self.ir.int(0), self.ir.int(len as i64), absent];
        let [_, _, found] = self.iterate(start, |coder, [first, end, _]| {
            let both = coder.add(first, end);
            let middle = coder.with(Binary::Shr, both, 1);
            let (([is_before, is_equal], result), next) = (probe(coder, middle), coder.offset(middle, 1));
            let (first, end) = (coder.select(is_before, first, next), coder.select(is_before, middle, end));
            let tests = [coder.not(is_equal), coder.ir.compare(Compare::Less, first, end)];
            (coder.all(&tests), [first, end, coder.select(is_equal, result, absent)])
        });
        found
    }

    /// `value` if `valid`, else a fault of the current node with 64-bit `values`.
    pub fn or_fail(
        &mut self,
        valid: Var,
        message: impl IntoIterator<Item = FaultPart>,
        values: &[Var],
        value: impl FnOnce(&mut Self) -> Vec<Var>,
    ) -> Vec<Var> {
        self.or_else(valid, value, |coder, types| {
            let fault = coder.lowering.fault(message);
            coder.fail(fault, values, types)
        })
    }

    /// `value` if `valid`, else the stand-ins of its types from `failure`. Unlike `choose` it keeps every result in the
    /// `If`, even if `valid` is known to be false, so that the failure lives as long as any of them.
    pub fn or_else(
        &mut self,
        valid: Var,
        value: impl FnOnce(&mut Self) -> Vec<Var>,
        failure: impl FnOnce(&mut Self, &[Scalar]) -> Vec<Var>,
    ) -> Vec<Var> {
        if self.ir.as_constant(valid) == Some(1) {
            return value(self);
        }
        let then = self.block(value);
        let types = self.ir.types(&then.results);
        let otherwise = self.block(|coder| failure(coder, &types));
        self.ir.branch(valid, then, otherwise)
    }

    /// Records a fault and gives zeros, as the `failure` of `or_else`. Code after a `break` records none.
    pub fn fail(&mut self, fault: FaultId, values: &[Var], types: &[Scalar]) -> Vec<Var> {
        self.ir.if_else(self.broken, |ir| ir.zeros(types), |ir| ir.fail(fault, values.to_vec(), types))
    }

    pub(super) fn local(&mut self, local: Local) -> &mut Vec<Var> {
        self.locals[local.index()].as_mut().expect("a variable is declared before its use")
    }

    /// The variables in scope that the expressions may change.
    fn assigned(&self, exprs: &[&Expr]) -> Vec<Local> {
        let assigned = exprs.iter().flat_map(|expr| expr.all()).filter_map(Expr::assigned);
        assigned.filter(|local| self.locals[local.index()].is_some()).sorted().dedup().collect()
    }

    /// `broken`, and then the leaves of the variables.
    fn state(&mut self, variables: &[Local]) -> Vec<Var> {
        let mut state = vec![self.broken];
        variables.iter().for_each(|&local| state.extend(self.local(local).iter()));
        state
    }

    fn set_state(&mut self, variables: &[Local], state: &[Var]) {
        self.broken = state[0];
        let mut leaves = state[1..].iter();
        for &local in variables {
            self.local(local).iter_mut().zip(&mut leaves).for_each(|(leaf, &new)| *leaf = new);
        }
    }

    pub(super) fn may_be_broken(&self) -> bool {
        self.ir.as_constant(self.broken) != Some(0)
    }

    /// Runs `body` unless there has been a `break`, and else gives zeros of these types.
    pub(super) fn unless_broken(
        &mut self,
        written: &[&Expr],
        types: &[Scalar],
        body: impl FnOnce(&mut Self) -> Vec<Var>,
    ) -> Vec<Var> {
        let skip = |coder: &mut Self| {
            coder.broken = coder.ir.boolean(true);
            coder.ir.zeros(types)
        };
        self.fork(self.broken, Merge::Branch, written, skip, |coder| {
            coder.broken = coder.ir.boolean(false);
            body(coder)
        })
    }

    pub(super) fn statements(&mut self, statements: &[Expr], result: &Expr) -> Vec<Var> {
        let mut rest = statements;
        while let [statement, later @ ..] = rest
            && (!self.may_be_broken() || self.ir.depth() >= DEEPEST_SKIP)
        {
            self.expression(statement);
            rest = later;
        }
        let value = if rest.is_empty() && (!self.may_be_broken() || self.ir.depth() >= DEEPEST_SKIP) {
            self.expression(result)
        } else {
            let written: Vec<_> = rest.iter().chain([result]).collect();
            self.unless_broken(&written, &result.ty.leaves(), |coder| coder.statements(rest, result))
        };
        for statement in statements {
            if let ExprKind::Let(local, _) = statement.kind {
                self.locals[local.index()] = None;
            }
        }
        value
    }

    pub(super) fn for_loop(&mut self, variable: Local, from: Var, to: Var, body: &Expr) {
        let round = |coder: &mut Self, counter: &[Var]| {
            coder.locals[variable.index()] = Some(counter.to_vec());
            let (completed, next) = (coder.round(body), coder.offset(counter[0], 1));
            let more = coder.ir.compare(Compare::Less, next, to);
            vec![coder.and(completed, more), next]
        };
        self.unless_broken(&[body], &[], |coder| {
            let enter = coder.ir.compare(Compare::Less, from, to);
            coder.fork(enter, Merge::Branch, &[body], |coder| coder.repeat(&[body], &[from], round), |_| Vec::new())
        });
    }

    /// The test stays at the top, as a C compiler would leave it for LLVM to rotate.
    pub(super) fn while_loop(&mut self, condition: &Expr, body: &Expr) {
        let round = |coder: &mut Self, _: &[Var]| {
            let holds = coder.expression(condition)[0];
            let (run, stop) = (|c: &mut Self| vec![c.round(body)], |c: &mut Self| vec![c.ir.boolean(false)]);
            // A `break` in the condition belongs to the loop around this one.
            coder.unless_broken(&[body], &[Scalar::Bool], |coder| coder.fork(holds, Merge::Branch, &[body], run, stop))
        };
        self.unless_broken(&[condition, body], &[], |coder| coder.repeat(&[condition, body], &[], round));
    }

    /// Runs a loop's body, and gives whether it reached its end.
    fn round(&mut self, body: &Expr) -> Var {
        self.expression(body);
        let completed = self.not(self.broken);
        self.broken = self.ir.boolean(false);
        completed
    }

    /// A loop over the variables that `written` assigns and some `counters`, which gives no value. `round` gives
    /// whether to go again, then the next counters.
    fn repeat(
        &mut self,
        written: &[&Expr],
        counters: &[Var],
        round: impl FnOnce(&mut Self, &[Var]) -> Vec<Var>,
    ) -> Vec<Var> {
        let (variables, unbroken) = (self.assigned(written), self.broken);
        let init = [&self.state(&variables), counters].concat();
        let state = self.ir.begin_loop(&init);
        self.set_state(&variables, &state);
        self.broken = unbroken;
        let outcome = round(self, &state[state.len() - counters.len()..]);
        let next = [&self.state(&variables), &outcome[1..]].concat();
        let results = self.ir.end_loop(init, state, outcome[0], &next);
        self.set_state(&variables, &results);
        if next[0] == unbroken {
            self.broken = unbroken;
        }
        Vec::new()
    }
}
