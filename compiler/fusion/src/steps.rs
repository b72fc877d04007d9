//! Turns a placement into the schedule's steps: it emits each group's kernel, allocates its outputs, and orders the
//! kernels and the host's work level by level.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use gc_ir::*;

use crate::Fusion;
use crate::dataflow::{Dataflow, size_producers};
use crate::emit;
use crate::groups::Group;
use crate::pass::Pass;
use crate::placement::{Lines, Placement};

/// A kernel that is fused by rows gives each row to one block. That leaves most of a device idle if there are fewer
/// than `FEW_ROWS` rows, each longer than `LONG_ROW`.
const FEW_ROWS: i64 = 256;
const LONG_ROW: i64 = 1 << 15;
/// A line along any other axis takes many cache lines, and one longer than this is gone before it is read again.
const LONG_COLUMN: i64 = 1 << 10;

pub fn schedule(dataflow: &Dataflow, fusion: Fusion) -> Schedule {
    let symbols = dataflow.graph.symbols.clone();
    let mut schedule = Schedule { symbols, kernels: Vec::new(), steps: Vec::new(), stored: Vec::new() };
    schedule.steps = steps_fusing(Lines::All, dataflow, fusion, &mut schedule);
    name_kernels(&mut schedule);
    schedule
}

/// The steps that fuse these `lines`, or fewer of them at the sizes for which that is faster.
fn steps_fusing(lines: Lines, dataflow: &Dataflow, fusion: Fusion, schedule: &mut Schedule) -> Vec<Step> {
    let placement = Placement::new(dataflow, fusion, lines);
    let [rows, columns] = are_too_long(&placement, &mut schedule.symbols);
    let sizes = &mut schedule.symbols.sizes;
    let (condition, fewer) = match lines {
        Lines::All if sizes.as_constant(columns) != Some(0) => (sizes.apply(Operator::Or, rows, columns), Lines::Rows),
        Lines::All | Lines::Rows => (rows, Lines::None),
        Lines::None => (sizes.constant(0), Lines::None),
    };
    match sizes.as_constant(condition) {
        Some(0) => Scheduler::new(&placement, schedule).run(),
        Some(_) => steps_fusing(fewer, dataflow, fusion, schedule),
        None => {
            let otherwise = Scheduler::new(&placement, schedule).run();
            vec![Step::If { condition, then: steps_fusing(fewer, dataflow, fusion, schedule), otherwise }]
        }
    }
}

/// The run-time conditions under which it is slower to fuse the placement's rows, and its other lines.
fn are_too_long(placement: &Placement, symbols: &mut Symbols) -> [SizeId; 2] {
    let [mut rows, mut columns] = [symbols.sizes.constant(0); 2];
    for &node in &placement.dataflow.order {
        let (shape, facts) = (&placement.dataflow.node(node).shape, placement.facts(node, placement.levels[&node]));
        let Some(Pass { axis, .. }) =
            facts.pass.filter(|_| !facts.scans_lines && !facts.joins_fold(placement.dataflow.node(node)))
        else {
            continue;
        };
        let is_row = axis + 1 == shape.len();
        if !size_producers(symbols, if is_row { shape.clone() } else { vec![shape[axis]] }).is_empty() {
            continue;
        }
        let sizes = &mut symbols.sizes;
        let long = sizes.constant(if is_row { LONG_ROW } else { LONG_COLUMN });
        let is_long = sizes.apply(Operator::Less, long, shape[axis]);
        if is_row {
            let count = sizes.product(&shape[..axis]);
            let are_few = sizes.apply_constant(Operator::Less, count, FEW_ROWS);
            let both = sizes.apply(Operator::And, are_few, is_long);
            rows = sizes.apply(Operator::Or, rows, both);
        } else {
            columns = sizes.apply(Operator::Or, columns, is_long);
        }
    }
    [rows, columns]
}

/// The most arrays that are zeroed by memsets in place of one kernel, since each memset costs as much as a launch.
const MOST_CLEARS: usize = 2;

fn stores_only_zeros(kernel: &Kernel) -> bool {
    let is = |var, bits| kernel.function.definition(var) == Some(&Op::Const(bits));
    !kernel.shape.is_empty()
        && kernel.function.body.statements.iter().all(|statement| match statement {
            Statement::Let(_, op) => matches!(op, Op::Const(_)),
            Statement::Sink { mask, values, sink } => {
                matches!(**sink, Sink::Store(_)) && is(*mask, 1) && values.iter().all(|&value| is(value, 0))
            }
            _ => false,
        })
}

/// Names each kernel after the last node in it.
fn name_kernels(schedule: &mut Schedule) {
    let mut launched = Vec::new();
    for step in &schedule.steps {
        step.visit(&mut |step| launched.extend(if let Step::Launch(kernel) = step { Some(*kernel) } else { None }));
    }
    for (number, kernel) in launched.into_iter().enumerate() {
        let kernel = &mut schedule.kernels[kernel];
        kernel.name = format!("k{number}_{}", identifier(&kernel.name));
        for unchecked in kernel.specialisations.iter_mut().chain(kernel.indexed.as_deref_mut()) {
            unchecked.kernel.name = kernel.name.clone();
        }
    }
}

/// The order of the steps within a level.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Check,
    Kernel,
    LateKernel,
    Host,
}

/// Works from the last step to the first, so that a kernel stores only the leaves that later ones load.
struct Scheduler<'a> {
    placement: &'a Placement<'a>,
    schedule: &'a mut Schedule,
    /// Each group that has no steps yet, by its first target's node.
    groups: HashMap<NodeId, &'a Group>,
    needed: HashSet<ArrayId>,
}

impl<'a> Scheduler<'a> {
    fn new(placement: &'a Placement<'a>, schedule: &'a mut Schedule) -> Self {
        let first = |group: &'a Group| (group.targets[0].node(), group);
        Self { placement, schedule, groups: placement.groups.iter().map(first).collect(), needed: HashSet::new() }
    }

    fn run(mut self) -> Vec<Step> {
        for output in &self.schedule.symbols.outputs {
            self.needed.extend(&output.leaves);
            self.needed.extend(self.schedule.symbols.sizes.scalars(output.shape.iter().copied()));
        }
        let steps = self.region(&self.placement.dataflow.graph.body, None);
        self.explain_what_is_stored();
        steps
    }

    fn region(&mut self, nodes: &[NodeId], last: Option<Step>) -> Vec<Step> {
        let mut by_level: BTreeMap<(u32, Phase), Vec<NodeId>> = BTreeMap::new();
        for &node in nodes {
            let phase = match self.placement.dataflow.node(node).kind {
                Kind::Require { .. } => Phase::Check,
                _ if let Some(group) = self.groups.get(&node) => {
                    if group.follows_initial_value {
                        Phase::LateKernel
                    } else {
                        Phase::Kernel
                    }
                }
                _ => Phase::Host,
            };
            by_level.entry((self.placement.levels[&node], phase)).or_default().push(node);
        }
        let mut parts = vec![self.mark_needed(last.into_iter().collect())];
        for node in by_level.into_values().flatten().rev() {
            let steps = match self.groups.remove(&node) {
                Some(group) => self.kernel_with_retry(group),
                None => self.host_steps(node),
            };
            parts.push(self.mark_needed(steps));
        }
        parts.into_iter().rev().flatten().collect()
    }

    fn mark_needed(&mut self, steps: Vec<Step>) -> Vec<Step> {
        let Schedule { symbols, kernels, .. } = &*self.schedule;
        for step in &steps {
            self.needed.extend(step.uses(kernels));
            self.needed.extend(symbols.sizes.scalars(step.sizes(kernels, symbols)));
        }
        steps
    }

    /// A kernel is repeated until its capacities are large enough, and so are the kernels that write the initial
    /// values of its tables.
    fn kernel_with_retry(&mut self, group: &Group) -> Vec<Step> {
        let (dataflow, mut body) = (self.placement.dataflow, self.kernel(group));
        let symbols = &dataflow.graph.symbols;
        let is_filled = |capacity: &Capacity| {
            let node = symbols.arrays[capacity.of].node;
            !body.is_empty() && group.targets.iter().any(|target| Some(target.node()) == node)
        };
        let capacities: Vec<_> = symbols.capacities().filter(is_filled).collect();
        if capacities.is_empty() {
            return body;
        }
        let fillers = capacities.iter().filter_map(|capacity| symbols.arrays[capacity.of].node);
        let initial_values = fillers.flat_map(|filler| dataflow.node(filler).stored_operands());
        for node in initial_values.filter_map(|&array| symbols.arrays[array].node) {
            if let Some(group) = self.groups.remove(&node) {
                let later = self.mark_needed(body);
                body = [self.kernel(group), later].concat();
            }
        }
        vec![Step::Retry { body: self.mark_needed(body), capacities }]
    }

    fn kernel(&mut self, group: &Group) -> Vec<Step> {
        let kernel = emit::kernel(self.placement, group, &self.needed, &mut self.schedule.symbols);
        let mut steps = Vec::new();
        let mut changed = Vec::new();
        for sink in kernel.sinks() {
            for array in sink.writes() {
                let len = match sink {
                    Sink::Compact { arrays, capacity, .. } if arrays.contains(&array) => {
                        let sizes = &mut self.schedule.symbols.sizes;
                        capacity.map_or(kernel.count, |(len, _)| sizes.apply(Operator::Min, len, kernel.count))
                    }
                    _ => self.len(array),
                };
                match self.initial_value_of(array) {
                    Some(from) => {
                        steps.push(Step::Share { from, to: array });
                        changed.push(Step::Own { array, len });
                    }
                    None => steps.push(Step::Alloc { array, len }),
                }
            }
        }
        if steps.is_empty() {
            return steps;
        }
        let mut tables = kernel.function.body.claimed();
        let nodes = kernel.writes().into_iter().filter_map(|array| self.writer(array));
        tables.extend(nodes.filter_map(Node::keys).filter(|keys| self.needed.contains(keys)));
        for array in tables {
            steps.extend([Step::Alloc { array, len: self.len(array) }, Step::Clear(array)]);
        }
        if kernel.writes().len() <= MOST_CLEARS && stores_only_zeros(&kernel) {
            return steps.into_iter().chain(kernel.writes().into_iter().map(Step::Clear)).collect();
        }
        self.schedule.kernels.push(kernel);
        [steps, changed, vec![Step::Launch(KernelId(self.schedule.kernels.len() as u32 - 1))]].concat()
    }

    fn writer(&self, array: ArrayId) -> Option<&Node> {
        Some(self.placement.dataflow.node(self.schedule.symbols.arrays[array].node?))
    }

    /// The array that a scatter's result starts as.
    fn initial_value_of(&self, array: ArrayId) -> Option<ArrayId> {
        let node = self.writer(array)?;
        let Kind::Scatter(Scatter { into: Some(into), .. }) = &node.kind else { return None };
        into.get(node.results.iter().position(|&result| result == array)?).copied()
    }

    fn len(&mut self, array: ArrayId) -> SizeId {
        let symbols = &mut self.schedule.symbols;
        symbols.sizes.product(&symbols.arrays[array].shape)
    }

    fn host_steps(&mut self, id: NodeId) -> Vec<Step> {
        let node = self.placement.dataflow.node(id);
        let carry = |from: &Carried, condition: Option<SizeId>| {
            let sizes = from.sizes.iter().copied().chain(condition).collect();
            Step::Carry { node: id, to: node.results.clone(), from: Carried { arrays: from.arrays.clone(), sizes } }
        };
        match &node.kind {
            Kind::Require { condition, fault, values, .. } => {
                vec![Step::Require { condition: *condition, fault: *fault, values: values.clone() }]
            }
            Kind::Sort(sort) => {
                let results: Vec<_> = node.results.iter().map(|array| self.needed.get(array).copied()).collect();
                let mut steps: Vec<_> =
                    results.iter().flatten().map(|&array| Step::Alloc { array, len: self.len(array) }).collect();
                steps.push(Step::Sort { name: node.name.clone(), sort: sort.clone(), results });
                steps
            }
            Kind::If { condition, then, otherwise } => {
                let [then, otherwise] =
                    [then, otherwise].map(|arm| self.region(&arm.nodes, Some(carry(&arm.gives, None))));
                vec![Step::If { condition: *condition, then, otherwise }]
            }
            Kind::Loop { init, enter, body, again } => {
                let condition = self.schedule.symbols.sizes.intern(Size::Carried(id, init.sizes.len()));
                let body = self.region(&body.nodes, Some(carry(&body.gives, Some(*again))));
                vec![carry(init, Some(*enter)), Step::Loop { condition, body }]
            }
            _ => Vec::new(),
        }
    }

    fn explain_what_is_stored(&mut self) {
        let dataflow = self.placement.dataflow;
        let mut explained: BTreeSet<_> = self.schedule.stored.iter().map(|stored| stored.name.clone()).collect();
        for (&node, reason) in &self.placement.stored {
            for &array in dataflow.node(node).results.iter().filter(|array| self.needed.contains(array)) {
                let name = &self.schedule.symbols.arrays[array].name;
                if explained.insert(name.clone()) {
                    self.schedule.stored.push(StoredArray { name: name.clone(), reason: reason.text(dataflow) });
                }
            }
        }
    }
}
