//! Lowers a checked graph to the core graph.
//!
//! Tuples and records become their leaves, extents become symbolic sizes, and every kind of node becomes a few core
//! nodes. A value that only passes through a node keeps its array.

mod aggregates;
mod bounds;
mod code;
mod combine;
mod control;
mod elementwise;
mod emit;
mod expand;
mod group;
mod join;
mod keys;
mod known;
mod layout;
mod lines;
mod overflow;
mod reorder;
mod segments;
mod sequential;
mod shapes;
mod slots;
mod sparse;
mod sum;
mod symbolic;
#[cfg(test)]
mod tests;
mod text;
mod variants;
mod words;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use gc_ir::{ArrayId, Operator, Size, SizeId};

use self::control::Guess;
use self::known::Knowledge;
use self::shapes::Facts;
use self::symbolic::Symbolic;
use crate::checked::{self, Element, NodeId, NodeKind, Ref};
use crate::limits::STACK_BYTES;
use crate::regions::{RegionId, Regions, Step};

/// The core graph of what the outputs and the checks need. It may hold nodes and leaves that nothing reads.
pub fn lower(source: &checked::Graph) -> gc_ir::Graph {
    let mut lowering = Lowering {
        source,
        regions: &Regions::of(source),
        graph: gc_ir::Graph::default(),
        values: vec![None; source.nodes.len()],
        name: "",
        place: String::new(),
        facts: Facts::default(),
        symbolic: Symbolic::default(),
        knowledge: Knowledge::default(),
        guesses: HashMap::new(),
        written: HashMap::new(),
        ranks_walked_whole: lines::ranks_walked_whole(source),
        is_hopeful: true,
        hopes: HashSet::new(),
        assumptions: Vec::new(),
        character_counts: None,
    };
    lowering.inputs();
    let outputs = lowering.outputs();
    let mut graph = lowering.graph;
    graph.symbols.outputs = outputs;
    graph.symbols.size_names = source.sizes.clone();
    graph.symbols.fast_math = source.fast_math;
    graph
}

struct Lowering<'a> {
    source: &'a checked::Graph,
    regions: &'a Regions,
    /// Its `body` holds the nodes of the region that is being lowered.
    graph: gc_ir::Graph,
    /// The latest value of each checked node.
    values: Vec<Option<Value>>,
    /// The checked node that is being lowered, and how its faults begin.
    name: &'a str,
    place: String,
    facts: Facts,
    symbolic: Symbolic,
    knowledge: Knowledge,
    guesses: HashMap<NodeId, Vec<Guess>>,
    /// For each sparse matrix, by its path `row`.
    written: HashMap<ArrayId, sparse::Written>,
    ranks_walked_whole: HashSet<usize>,
    /// Which of the [`variants`] is being lowered.
    is_hopeful: bool,
    /// The faults that end the hopeful one.
    hopes: HashSet<gc_ir::Fault>,
    /// The conditions on the inputs under which the hopeful one is right.
    assumptions: Vec<SizeId>,
    /// See [`Lowering::count_characters`].
    character_counts: Option<ArrayId>,
}

/// The value of a checked node. Each leaf has this very shape, unless they are the paths of a sparse matrix.
#[derive(Clone)]
struct Value {
    shape: Vec<SizeId>,
    leaves: Vec<ArrayId>,
}

impl<'a> Lowering<'a> {
    fn inputs(&mut self) {
        for size in 0..self.source.sizes.len() {
            let size = self.sizes().intern(Size::Input(size));
            self.assume_shape(&[size]);
        }
        for input in &self.source.inputs {
            let shape = self.declared_shape(input);
            let leaves = match input.element {
                Element::Sparse(entry) => self.sparse_leaves(&input.name, entry, shape[0]),
                ref element => {
                    let leaves = element.leaf_paths().into_iter().zip(element.leaves());
                    let leaves: Vec<_> =
                        leaves.map(|(path, ty)| self.given(format!("{}{path}", input.name), ty, &shape)).collect();
                    self.learn_input(input, &leaves);
                    leaves
                }
            };
            if matches!((&input.element, &shape[..]), (Element::Record(_), [_])) {
                self.graph.symbols.columns.extend(&leaves);
            }
            self.graph.symbols.inputs.push(leaves);
        }
    }

    /// Gives the inputs' nodes their values.
    fn show_inputs(&mut self) {
        for (input, leaves) in self.source.inputs.iter().zip(self.graph.symbols.inputs.clone()) {
            self.focus(input.node);
            let shape = self.declared_shape(input);
            self.values[input.node.index()] = Some(match (&input.element, &leaves[..]) {
                (Element::Sparse(_), &[offsets, col, value]) => self.sparse_input(shape, [offsets, col, value]),
                _ => Value { shape, leaves },
            });
        }
    }

    fn declared_shape(&mut self, input: &checked::Input) -> Vec<SizeId> {
        input.shape.iter().map(|extent| self.declared_extent(extent)).collect()
    }

    fn declared_extent(&mut self, extent: &checked::Extent) -> SizeId {
        let size = self.sizes().intern(extent.size.map_or(Size::Const(0), Size::Input));
        self.sizes().apply_constant(Operator::Add, size, extent.plus)
    }

    /// Appends a region's nodes to those of the open one.
    fn region(&mut self, region: RegionId) {
        stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, || {
            for step in self.regions.steps(region) {
                self.focus(step.node);
                self.values[step.node.index()] = self.node(step);
            }
        });
    }

    fn focus(&mut self, node: NodeId) {
        self.name = &self.source[node].name;
        self.place = format!("in node `{}`", self.name);
    }

    fn node(&mut self, step: Step) -> Option<Value> {
        let node = &self.source[step.node];
        let element = &node.element;
        Some(match &node.kind {
            NodeKind::Fold { over, along, f, init, order, .. } if order.is_sequential() => {
                self.sequential_fold(over, along.as_ref(), f, init.as_ref())
            }
            NodeKind::Scan { over, along, f, init, exclusive, reverse, order } if order.is_sequential() => {
                self.sequential_scan(over, along, f, init.as_ref(), *exclusive, *reverse)
            }
            NodeKind::ReduceByKey { keys, values, f, order } if order.is_sequential() => {
                self.sequential_reduce_by_key(keys, values, f)
            }
            NodeKind::Scatter { over, into, at, value, f: Some(f), order } if order.is_sequential() => {
                self.sequential_scatter(over, into, at, value, f)
            }
            NodeKind::Input(_) | NodeKind::State => unreachable!("`{}` is given its value", node.name),
            NodeKind::Size(size) => {
                let size = self.sizes().intern(Size::Input(*size));
                Value { shape: Vec::new(), leaves: vec![self.scalar_of(size, node.name.clone(), gc_ir::Scalar::I64)] }
            }
            NodeKind::Value(checked::Value::Alias(source)) => self.value(source),
            NodeKind::Value(checked::Value::Scalar(code)) => self.scalar(code),
            NodeKind::Value(checked::Value::Array { shape, elements }) => self.literal(element, shape, elements),
            NodeKind::Generate { shape, f } => {
                let shape = self.written_shape(shape);
                self.map(&[], &shape, true, f)
            }
            NodeKind::Map { over, f } => {
                let shape = self.common_shape(over, None);
                self.map(over, &shape, true, f)
            }
            NodeKind::ZipWith { over, f } => {
                let shape = self.least_shape(over);
                self.map(over, &shape, false, f)
            }
            NodeKind::Stencil { over, boundary, f } => self.stencil(over, boundary, f),
            NodeKind::Filter { over, keep } => self.filter(over, keep),
            NodeKind::Fold { over, along, f, init, commutative, .. } => {
                self.fold(over, along.as_ref(), f, init.as_ref(), *commutative)
            }
            NodeKind::Scan { over, along, f, init, exclusive, reverse, .. } => {
                let init = init.as_ref().map(|init| self.init(init));
                let (combiner, known) = self.combiner_over(f, false, &self.value(over), init.as_ref());
                let (exclusive, reverse) = (*exclusive, *reverse);
                let running = self.scan(over, along, gc_ir::Scan { axis: None, combiner, init, exclusive, reverse });
                self.set_known(&running.leaves, &known);
                running
            }
            NodeKind::ReduceByKey { keys, values, f, .. } => self.reduce_by_key(element, keys, values, f),
            NodeKind::Expand { over, count, f } => self.expand(over, count, f),
            NodeKind::Scatter { over, into, at, value, f, .. } => self.scatter(over, into, at, value, f.as_ref()),
            NodeKind::Sort { over, by } => self.sort(over, by),
            NodeKind::Reshape { over, shape } => self.reshape(over, shape),
            NodeKind::Transpose { over, axes } => self.transposed(self.names(element), &self.value(over), axes),
            NodeKind::Slice { over, from, to, axis } => self.slice(over, from.as_ref(), to.as_ref(), *axis),
            NodeKind::Concat { over, axis } => self.concat(over, *axis),
            NodeKind::Sparse { offsets, col, value, cols } => self.sparse(offsets, col, value, cols),
            NodeKind::GroupBy(group) => self.group_by(element, group),
            NodeKind::Join(join) => self.join(join),
            NodeKind::Spmv(spmv) => self.product(spmv),
            NodeKind::If { condition, then, otherwise } => self.branch(step, condition, [then, otherwise]),
            NodeKind::Final { of, index } => {
                let NodeKind::Loop(repeat) = &self.source[*of].kind else { unreachable!("only a loop has state") };
                self.whole(repeat.state[*index].node).clone()
            }
            NodeKind::Loop(repeat) => {
                self.repeat(step, repeat);
                return None;
            }
            NodeKind::Checks(checks) => {
                self.checks(checks, self.source.last_checks != Some(step.node));
                return None;
            }
        })
    }

    fn whole(&self, node: NodeId) -> &Value {
        self.values[node.index()].as_ref().expect("a node is lowered before its readers")
    }

    fn value(&self, source: &Ref) -> Value {
        let whole = self.whole(source.node);
        match (&self.source[source.node].element, &source.path[..]) {
            (_, []) => whole.clone(),
            (Element::Sparse(_), &[path]) => self.single(whole.leaves[path]),
            (element, path) => {
                Value { shape: whole.shape.clone(), leaves: whole.leaves[leaf_range(element, path)].to_vec() }
            }
        }
    }

    fn single(&self, leaf: ArrayId) -> Value {
        Value { shape: self.array(leaf).shape.clone(), leaves: vec![leaf] }
    }
}

/// Where the leaves of the field at `path` are among those of `element`.
fn leaf_range(mut element: &Element, path: &[usize]) -> Range<usize> {
    let mut start = 0;
    for &position in path {
        let fields = element.fields();
        start += fields[..position].iter().map(|field| field.leaves().len()).sum::<usize>();
        element = fields[position];
    }
    start..start + element.leaves().len()
}
