//! Lazy column loads (late materialisation): cuts a block's code into stages, so that a table's column is loaded only
//! for the rows that have passed the filters before its first use.
//!
//! A backward analysis finds the conditions under which each value is needed. If one of them is false, no sink, fault
//! or result depends on the value, so its load can be skipped. Conditions come from masks, from `If`s and from the left
//! sides of `&&`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gc_ir::{ArrayId, Binary, Block, Op, Scalar, Statement, Var};

use super::ContiguousLoad;
use crate::element::body::Item;
use crate::frame::Frame;

type Conditions = BTreeSet<Var>;

/// A contiguous load of a table's column, with no offset.
pub struct LazyColumn {
    pub var: Var,
    pub array: ArrayId,
    /// The column is needed only where all of these are true. Earlier stages compute them.
    pub conditions: Vec<Var>,
}

pub struct LoadStage<'s> {
    /// To be loaded before the statements run.
    pub columns: Vec<LazyColumn>,
    pub statements: &'s [Statement],
}

/// Cuts `statements` into one or more stages. `item` holds the variables that are defined before the statements, and
/// `results` are those that are used after them.
pub fn stages<'s>(frame: &Frame, item: &Item, statements: &'s [Statement], results: &[Var]) -> Vec<LoadStage<'s>> {
    let is_zero = |var| item.has(var) && item.get(var).as_constant() == Some(0);
    let is_column = |load: &ContiguousLoad| {
        frame.host.symbols.columns.contains(&load.array)
            && (load.shift, load.may_be_out_of_bounds) == (0, false)
            && is_zero(load.start)
    };
    let loads: Vec<_> = statements.iter().filter_map(ContiguousLoad::of).filter(is_column).collect();
    let mut starts = BTreeMap::from([(0, Vec::new())]);
    if !loads.is_empty() {
        let needs = Needs::of(item, statements, results, &is_zero);
        for ContiguousLoad { var, array, .. } in loads {
            let (start, conditions) = needs.before_use(var);
            let is_lazy = !conditions.is_empty();
            if is_lazy || frame.host.symbols.is_packable(array) {
                starts.entry(start).or_default().push(LazyColumn { var, array, conditions });
            }
        }
    }
    let ends: Vec<_> = starts.keys().copied().skip(1).chain([statements.len()]).collect();
    starts
        .into_iter()
        .zip(ends)
        .map(|((start, columns), end)| LoadStage { columns, statements: &statements[start..end] })
        .collect()
}

#[derive(Default)]
struct Needs {
    /// For each `bool`, the other conditions that it implies.
    implied: HashMap<Var, Conditions>,
    /// For each variable, the conditions that all hold wherever its value is needed.
    conditions: HashMap<Var, Conditions>,
    /// For each variable, how many statements must run before it is known.
    known_after: HashMap<Var, usize>,
    /// For each variable, how many statements run before its first use.
    unused_for: HashMap<Var, usize>,
}

impl Needs {
    fn of(item: &Item, statements: &[Statement], results: &[Var], is_false: &dyn Fn(Var) -> bool) -> Self {
        let mut needs = Self::default();
        for (index, statement) in statements.iter().enumerate() {
            needs.known_after.extend(statement.results().iter().map(|&var| (var, index + 1)));
            needs.find_implied(item, statement, is_false);
        }
        needs.require(results.iter().copied(), &Conditions::new());
        for (index, statement) in statements.iter().enumerate().rev() {
            needs.unused_for.extend(uses(std::slice::from_ref(statement)).into_iter().map(|var| (var, index)));
            needs.pass_back(item, statement);
        }
        needs
    }

    fn find_implied(&mut self, item: &Item, statement: &Statement, is_false: &dyn Fn(Var) -> bool) {
        let mut implies = |var, parts: [Var; 2]| {
            if item.ty(var) == Scalar::Bool {
                let all = self.and(&self.and(&Conditions::new(), parts[0]), parts[1]);
                self.implied.insert(var, all);
            }
        };
        match *statement {
            Statement::Let(var, Op::Binary(Binary::And, a, b)) => implies(var, [a, b]),
            Statement::Let(var, Op::Select(a, b, otherwise)) if is_false(otherwise) => implies(var, [a, b]),
            Statement::If { condition, ref otherwise, ref results, .. } => {
                let guarded = results.iter().zip(&otherwise.results).filter(|&(_, &otherwise)| is_false(otherwise));
                guarded.for_each(|(&var, _)| implies(var, [condition; 2]));
            }
            _ => {}
        }
    }

    /// Passes the conditions of a statement's results on to its operands. All uses of those results must have been
    /// seen.
    fn pass_back(&mut self, item: &Item, statement: &Statement) {
        // A statement that may fail, loop or load needs its real operands, even where its results do not matter.
        let of_results = statement.results().iter().filter_map(|var| self.conditions.get(var).cloned());
        let own = of_results.reduce(|a, b| &a & &b).filter(|_| statement.is_speculatable()).unwrap_or_default();
        let block_uses = |block: &Block| uses(&block.statements).into_iter().chain(block.results.clone());
        let (condition, guarded, others) = match *statement {
            Statement::Let(var, Op::Binary(Binary::And, a, b)) if item.ty(var) == Scalar::Bool => (a, vec![b], vec![]),
            Statement::Let(_, Op::Select(condition, a, b)) => (condition, vec![a], vec![b]),
            Statement::If { condition, ref then, ref otherwise, .. } => {
                (condition, block_uses(then).collect(), block_uses(otherwise).collect())
            }
            Statement::Sink { mask, ref values, .. } => (mask, values.clone(), vec![]),
            _ => return self.require(uses(std::slice::from_ref(statement)), &own),
        };
        self.require(others.into_iter().chain([condition]), &own);
        self.require(guarded, &self.and(&own, condition));
    }

    fn and(&self, conditions: &Conditions, other: Var) -> Conditions {
        conditions.iter().chain(self.implied.get(&other).into_iter().flatten()).copied().chain([other]).collect()
    }

    fn require(&mut self, vars: impl IntoIterator<Item = Var>, conditions: &Conditions) {
        for var in vars {
            let known = self.conditions.entry(var).or_insert_with(|| conditions.clone());
            known.retain(|condition| conditions.contains(condition));
        }
    }

    /// The number of statements after which `var` can be loaded, and the conditions for it that are known by then.
    fn before_use(&self, var: Var) -> (usize, Vec<Var>) {
        let first_use = self.unused_for.get(&var).copied().unwrap_or(0);
        let is_in_time = |condition: &Var| self.known_after.get(condition).is_some_and(|&after| after <= first_use);
        let mut conditions: Vec<_> =
            self.conditions.get(&var).into_iter().flatten().copied().filter(is_in_time).collect();
        let implied: Conditions =
            conditions.iter().filter_map(|var| self.implied.get(var)).flatten().copied().collect();
        conditions.retain(|condition| !implied.contains(condition));
        (conditions.iter().map(|condition| self.known_after[condition]).max().unwrap_or(0), conditions)
    }
}

fn uses(statements: &[Statement]) -> BTreeSet<Var> {
    let mut uses = BTreeSet::new();
    statements.iter().for_each(|statement| statement.add_uses(&mut uses));
    uses
}
