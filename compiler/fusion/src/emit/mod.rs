//! Writes the kernel for one group. Starting from each target, it inlines the producers that placement did not store
//! and loads the others. A node is computed only once for the same indices.

mod bounds;
mod folds;
mod monoid;
mod order;
mod positions;
mod ranges;
mod recurrence;
mod sinks;
mod sizes;

use std::collections::{BTreeSet, HashMap, HashSet};

use gc_ir::*;
use itertools::Itertools;

use self::bounds::Assumptions;
use crate::Fusion;
use crate::access::Access;
use crate::facts::{CHEAP, Walks};
use crate::groups::Group;
use crate::placement::Placement;

#[derive(Clone, Copy, PartialEq)]
enum Version {
    /// It has all its range checks.
    Checked,
    /// It leaves to the host those that can be proved from the sizes.
    Unchecked,
}

/// The group's kernel, which stores only the leaves that are `needed`.
pub fn kernel(placement: &Placement, group: &Group, needed: &HashSet<ArrayId>, symbols: &mut Symbols) -> Kernel {
    let Emitted { kernel: mut checked, mut indexed, assumptions } =
        emit(placement, group, needed, symbols, Version::Checked);
    let mut condition = symbols.sizes.constant(1);
    if assumptions.would_gain {
        let unchecked = emit(placement, group, needed, symbols, Version::Unchecked);
        (indexed, condition) = (unchecked.indexed, symbols.sizes.all(unchecked.assumptions.conditions));
        if unchecked.kernel.function.cost() < checked.function.cost() {
            checked.specialisations.push(Specialisation { condition, kernel: unchecked.kernel });
            checked.unrolling = Unrolling::None;
        }
    }
    let only_stores = checked.sinks().iter().all(|sink| matches!(sink, Sink::Store(_)));
    if only_stores && placement.fusion == Fusion::On && !checked.looks_back() && !checked.is_sequential() {
        checked.indexed = Some(Box::new(Specialisation { condition, kernel: indexed }));
    }
    checked
}

struct Emitted {
    kernel: Kernel,
    /// The same, while its reads still have an index for each axis.
    indexed: Kernel,
    assumptions: Assumptions,
}

fn emit(
    placement: &Placement,
    group: &Group,
    needed: &HashSet<ArrayId>,
    symbols: &mut Symbols,
    version: Version,
) -> Emitted {
    let mut builder = Builder::new(&vec![Scalar::I64; 1 + group.shape.len()]);
    let (parameters, zero) = (builder.parameters(), builder.int(0));
    let position = parameters[0];
    let indices = if group.shape.len() == 1 { vec![position] } else { parameters[1..].to_vec() };
    let root = Site {
        shape: group.shape.clone(),
        position,
        indices,
        start: Some(zero),
        depth: 0,
        mask: builder.boolean(true),
    };
    let reversed = group.walks == Walks::BACKWARD;
    let mut emitter = Emitter {
        placement,
        group,
        needed,
        joining: Vec::new(),
        symbols,
        builder,
        reversed,
        spaces: vec![(root, position)],
        site: None,
        masked: HashMap::new(),
        computed: HashMap::new(),
        nodes: BTreeSet::new(),
        version,
        assumptions: Assumptions::default(),
    };
    if group.walks.is_ragged() {
        emitter.fold_segments();
    }
    emitter.sinks();

    let in_order = emitter.nodes.iter().sorted_by_key(|&&node| placement.dataflow.rank(node));
    let nodes: Vec<_> = in_order.map(|&node| placement.dataflow.node(node).name.clone()).unique().collect();
    let name = nodes.last().cloned().unwrap_or_default();
    let function = std::mem::replace(&mut emitter.builder, Builder::new(&[])).finish(Vec::new());
    let sizes = &mut emitter.symbols.sizes;
    let mut indexed = Kernel { reversed, ..Kernel::new(name, nodes, group.shape.clone(), function, sizes) };
    sinks::find_distinct(&mut indexed, sizes);
    let mut function = emitter.with_positions(&indexed);
    order::masks_first(&mut function);
    Emitted { kernel: Kernel { function, ..indexed.clone() }, indexed, assumptions: emitter.assumptions }
}

/// A point of an index space, at which nodes' elements are computed.
#[derive(Clone)]
struct Site {
    shape: Vec<SizeId>,
    /// The row-major position in `shape`.
    position: Var,
    indices: Vec<Var>,
    /// If the kernel or an inner space walks this site contiguously, the position at which it starts.
    start: Option<Var>,
    /// The depth of the block in which the elements are computed.
    depth: usize,
    /// False where a filter has dropped the element.
    mask: Var,
}

struct Emitter<'a> {
    placement: &'a Placement<'a>,
    group: &'a Group,
    needed: &'a HashSet<ArrayId>,
    /// The targets that are still to be computed in the loop of a fold down their columns.
    joining: Vec<NodeId>,
    symbols: &'a mut Symbols,
    builder: Builder,
    reversed: bool,
    /// The kernel's space and the open inner ones, each with the variable that runs through it.
    spaces: Vec<(Site, Var)>,
    /// Where the `element` that is being inlined is computed.
    site: Option<Site>,
    /// For each filter, the site of its results, which carries its mask.
    masked: HashMap<NodeId, Site>,
    /// Each node's results at some indices. They may rest on the conditions of their block, so they serve only there.
    computed: HashMap<(NodeId, Vec<Var>), (ScopeId, Vec<Var>)>,
    nodes: BTreeSet<NodeId>,
    version: Version,
    assumptions: Assumptions,
}

impl Inliner for Emitter<'_> {
    fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }

    fn emit(&mut self, ty: Scalar, op: Op) -> Var {
        match op {
            Op::Current(array) => self.current(array, &self.site.clone().expect("only an element has a position")),
            Op::Read(array, indices) => self.read(array, indices),
            Op::Size(size) => self.size(size),
            Op::InRange(index, extent) => self.in_range(index, extent),
            Op::Quotient(index, divisor) => self.quotient(index, divisor),
            Op::Binary(binary @ (Binary::Div | Binary::Rem), a, b) if ty == Scalar::I64 => self.divide(binary, a, b),
            op => self.builder.op(ty, op),
        }
    }

    fn unproved(&mut self, condition: Var) -> Var {
        self.unproved_part(condition)
    }
}

impl<'a> Emitter<'a> {
    fn node(&self, id: NodeId) -> &'a Node {
        self.placement.dataflow.node(id)
    }

    fn root(&self) -> Site {
        self.spaces[0].0.clone()
    }

    /// The node to compute `array` with, unless it is to be loaded.
    fn producer(&self, array: ArrayId) -> Option<NodeId> {
        let node = self.symbols.arrays[array].node?;
        let inlined = if self.placement.dataflow.owner(node) == self.group.owner {
            self.placement.is_inlined(node, Access::Current, self.group.level)
        } else {
            !self.placement.is_stored(node)
        };
        (inlined && self.node(node).results.contains(&array)).then_some(node)
    }

    fn leaf(&mut self, node: NodeId, array: ArrayId, site: &Site) -> Var {
        let leaf = self.node(node).results.iter().position(|&result| result == array);
        self.compute(node, site)[leaf.expect("an array is a result of its node")]
    }

    fn current(&mut self, array: ArrayId, site: &Site) -> Var {
        match self.producer(array) {
            Some(node) => self.leaf(node, array, site),
            None if site.indices.is_empty() => self.load(array, &[]),
            None => {
                self.at_depth(site.depth, |this| this.when(site.mask, |this| vec![this.load(array, &site.indices)]))[0]
            }
        }
    }

    /// Reads a stored array.
    fn load(&mut self, array: ArrayId, indices: &[Var]) -> Var {
        let Array { ty, shape, .. } = self.symbols.arrays[array].clone();
        let op = if indices.is_empty() {
            // As a size, an input can take part in the strides and bounds that the host computes.
            let size = (ty == Scalar::I64).then(|| self.symbols.size_loaded_by(&Op::Load(array, None)));
            size.flatten().map_or(Op::Load(array, None), Op::Size)
        } else if self.spaces.is_empty() {
            // A combiner has no space that its reads could follow.
            Op::Load(array, Some(self.flatten(&shape, indices)))
        } else {
            Op::Read(array, indices.to_vec())
        };
        self.builder.op(ty, op)
    }

    fn read(&mut self, array: ArrayId, indices: Vec<Var>) -> Var {
        let Some(node) = self.producer(array) else { return self.load(array, &indices) };
        let shape = self.symbols.arrays[array].shape.clone();
        // A read at the indices of an enclosing space is hoisted to that space, so that it is computed once.
        let own = self.spaces.iter().map(|(site, _)| site).find(|site| site.indices == indices && site.shape == shape);
        let site = own.cloned().unwrap_or_else(|| {
            let (position, mask) = (self.flatten(&shape, &indices), self.builder.boolean(true));
            let depth = if indices.is_empty() { 0 } else { self.builder.depth() };
            Site { shape, position, indices, start: None, depth, mask }
        });
        self.leaf(node, array, &site)
    }

    fn at_depth<T>(&mut self, depth: usize, emit: impl FnOnce(&mut Self) -> T) -> T {
        let suspended = self.builder.suspend(depth);
        let inner_spaces = self.spaces.split_off(self.spaces.partition_point(|(site, _)| site.depth <= depth));
        let result = emit(self);
        self.spaces.extend(inner_spaces);
        self.builder.resume(suspended);
        result
    }

    /// A node's results at a site.
    fn compute(&mut self, id: NodeId, site: &Site) -> Vec<Var> {
        let key = (id, site.indices.clone());
        if let Some((_, values)) = self.computed.get(&key).filter(|(scope, _)| self.builder.is_open(*scope)) {
            return values.clone();
        }
        let values = crate::deeper(|| {
            self.at_depth(site.depth, |this| match &this.node(id).kind {
                Kind::Generate => this.element(id, site),
                Kind::Scan(scan) => this.scan(id, scan, site),
                Kind::Fold { axis: Some(axis), .. } => this.fold_axis(id, *axis, site),
                _ => unreachable!("a filter's results are known with its site, and other kinds are stored"),
            })
        });
        self.record(id, site, values.clone());
        values
    }

    fn record(&mut self, id: NodeId, site: &Site, values: Vec<Var>) {
        self.computed.insert((id, site.indices.clone()), (self.builder.scope(site.depth), values));
    }

    /// What a node's `element` gives. Where the site's mask is false the values mean nothing.
    fn element(&mut self, id: NodeId, site: &Site) -> Vec<Var> {
        self.nodes.insert(id);
        let element = &self.node(id).element;
        // The producers are computed first, outside the mask, because they may hold prefixes, which cannot be under an
        // `If`.
        for op in element.body.ops() {
            if let Op::Current(array) = op {
                self.current(*array, site);
            }
        }
        let outer = self.site.replace(site.clone());
        let values = self.masked(site.mask, &[element], |this| this.inline(element, &site.indices));
        self.site = outer;
        values
    }

    /// Emits code made of `functions`, under the mask unless it is cheaper to run it everywhere.
    fn masked(&mut self, mask: Var, functions: &[&Function], code: impl FnOnce(&mut Self) -> Vec<Var>) -> Vec<Var> {
        if functions.iter().all(|function| function.body.is_speculatable() && function.cost() <= CHEAP / 2) {
            return code(self);
        }
        self.when(mask, code)
    }

    /// Emits `code` under `condition`. The results are zeros where it is false.
    fn when(&mut self, condition: Var, code: impl FnOnce(&mut Self) -> Vec<Var>) -> Vec<Var> {
        self.either(condition, code, |this, types| this.builder.zeros(types))
    }

    /// Emits an `If`. `otherwise` is given the types of the results of `then`.
    fn either(
        &mut self,
        condition: Var,
        then: impl FnOnce(&mut Self) -> Vec<Var>,
        otherwise: impl FnOnce(&mut Self, &[Scalar]) -> Vec<Var>,
    ) -> Vec<Var> {
        if self.builder.as_constant(condition) == Some(1) {
            return then(self);
        }
        self.builder.open();
        self.builder.learn(Fact::Is(condition, true));
        let results = then(self);
        let types = self.builder.types(&results);
        let then = self.builder.close(results);
        self.builder.open();
        let results = otherwise(self, &types);
        let otherwise = self.builder.close(results);
        self.builder.branch(condition, then, otherwise)
    }

    /// Builds a closed function, such as a combiner, in which reads are resolved as in the kernel.
    fn function(&mut self, parameters: &[Scalar], body: impl FnOnce(&mut Self, &[Var]) -> Vec<Var>) -> Function {
        let outer = std::mem::replace(&mut self.builder, Builder::new(parameters));
        let context = (std::mem::take(&mut self.spaces), std::mem::take(&mut self.computed));
        let parameters = self.builder.parameters();
        let results = body(self, &parameters);
        (self.spaces, self.computed) = context;
        std::mem::replace(&mut self.builder, outer).finish(results)
    }

    /// Where a node's `element` runs, if not in an inner space.
    fn site_of(&mut self, node: NodeId) -> Site {
        match self.placement.facts(node, self.group.level).masked_by {
            Some(filter) => self.filtered_site(filter),
            None => self.root(),
        }
    }

    /// The site of a filter's results. Its position is a prefix, which is dropped unless something uses it.
    fn filtered_site(&mut self, filter: NodeId) -> Site {
        if let Some(site) = self.masked.get(&filter) {
            return site.clone();
        }
        let before = crate::deeper(|| self.site_of(filter));
        let values = self.element(filter, &before);
        let mask = self.builder.binary(Binary::And, before.mask, values[0]);
        let one_if_kept = self.builder.cast(mask, Scalar::I64);
        let position = self.prefix(Reduction { monoid: Monoid::counting(), wide: None }, vec![one_if_kept], false)[0];
        let Kind::Filter { count } = self.node(filter).kind else { unreachable!("only a filter has a mask") };
        let shape = vec![self.symbols.sizes.intern(Size::Scalar(count))];
        let site = Site { shape, position, indices: vec![position], start: None, depth: 0, mask };
        self.record(filter, &site, values[1..].to_vec());
        self.masked.insert(filter, site.clone());
        site
    }

    fn prefix(&mut self, Reduction { monoid, wide }: Reduction, values: Vec<Var>, inclusive: bool) -> Vec<Var> {
        let results = self.builder.variables(&monoid.types());
        self.builder.push(Statement::Prefix(Box::new(Prefix {
            monoid,
            wide,
            values,
            inclusive,
            results: results.clone(),
        })));
        results
    }

    /// The group's targets, and all nodes that are inlined into them.
    fn inlined_nodes(&self) -> BTreeSet<NodeId> {
        let mut pending: Vec<_> = self.group.targets.iter().map(|target| target.node()).collect();
        let mut inlined_nodes: BTreeSet<_> = pending.iter().copied().collect();
        while let Some(node) = pending.pop() {
            let inlined =
                |&(producer, access): &(NodeId, Access)| self.placement.is_inlined(producer, access, self.group.level);
            let producers = self.placement.dataflow.producers(node).filter(inlined);
            pending.extend(producers.map(|(producer, _)| producer).filter(|&producer| inlined_nodes.insert(producer)));
        }
        inlined_nodes
    }
}
