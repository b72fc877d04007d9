//! Lowers a checked graph to the core graph, which is what fusion takes.
//!
//! Tuples and records become their leaves, extents become symbolic sizes, and every kind of node becomes a few core
//! nodes. A value that only passes through a node keeps its array.
//!
//! | module | its job |
//! |---|---|
//! | `nodes` | translates each kind of node |
//! | `physical` | chooses among the ways to compute one: hash tables, join methods, sparse layouts |
//! | `code` | translates scalar code |
//! | `analysis` | what is known at compile time of values and shapes |
//! | `emit`, `text` | add nodes, arrays, faults and strings to the core graph |

mod analysis;
mod code;
mod emit;
mod nodes;
mod physical;
#[cfg(test)]
mod tests;
mod text;

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use gc_frontend::checked::{self, Element, NodeId, Ref};
use gc_frontend::limits::STACK_BYTES;
use gc_frontend::regions::{RegionId, Regions};
use gc_ir::{ArrayId, Operator, Size, SizeId};

use crate::analysis::host_sizes::Symbolic;
use crate::analysis::ranges::Knowledge;
use crate::analysis::shapes::Facts;
use crate::nodes::control::Guess;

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
        ranks_walked_whole: physical::lines::ranks_walked_whole(source),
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
    written: HashMap<ArrayId, nodes::sparse::Written>,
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
