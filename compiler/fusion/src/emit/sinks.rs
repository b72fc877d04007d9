//! Emits a kernel's sinks, the statements that write its results to memory: stores, compactions, folds of a whole
//! array, and scatters.

use gc_ir::*;
use indexmap::IndexMap;

use super::{Emitter, Site};
use crate::groups::Target;
use crate::pass::Pass;

/// The outputs that one filter's compaction writes.
#[derive(Default)]
struct Compacted {
    leaves: Vec<(ArrayId, Var)>,
    count: Option<ArrayId>,
}

impl<'a> Emitter<'a> {
    pub(super) fn sinks(&mut self) {
        let mut compacted: IndexMap<NodeId, Compacted> = IndexMap::new();
        let mut passes: IndexMap<(&[SizeId], Pass), Vec<NodeId>> = IndexMap::new();
        let joins =
            |&id: &NodeId| self.placement.facts(id, self.group.level).joins_fold(self.node(id)) && self.is_needed(id);
        self.joining = self.group.targets.iter().map(|target| target.node()).filter(joins).collect();
        for &target in &self.group.targets {
            let id = target.node();
            let (node, facts) = (self.node(id), self.placement.facts(id, self.group.level));
            let filter = if let Kind::Filter { .. } = node.kind { Some(id) } else { facts.masked_by };
            match (target, &node.kind) {
                (Target::Count(_), &Kind::Filter { count }) => {
                    compacted.entry(id).or_default().count = self.needed.get(&count).copied()
                }
                _ if !self.is_needed(id) => {}
                _ if facts.joins_fold(node) => {}
                _ if let Some(pass) = facts.pass => passes.entry((&node.shape, pass)).or_default().push(id),
                _ if let Some(filter) = filter.filter(|_| self.placement.can_be_inlined(id)) => {
                    let site = self.filtered_site(filter);
                    compacted.entry(filter).or_default().leaves.extend(self.needed_leaves(id, &site));
                }
                _ => {
                    let site = self.site_of(id);
                    self.sink(id, &site);
                }
            }
        }
        // A node whose fold is not in this kernel after all gets a pass of its own.
        for id in std::mem::take(&mut self.joining) {
            let pass = self.placement.facts(id, self.group.level).pass.expect("it goes down columns");
            passes.entry((&self.node(id).shape, pass)).or_default().push(id);
        }
        for ((shape, pass), nodes) in passes {
            let inner = self.inner(&self.root(), shape, pass, true, Vec::new(), |this, site| {
                nodes.into_iter().for_each(|node| this.sink(node, site));
                Vec::new()
            });
            self.builder.push(Statement::Inner(Box::new(inner)));
        }
        compacted.into_iter().for_each(|(filter, compacted)| self.compact(filter, compacted));
    }

    fn is_needed(&self, id: NodeId) -> bool {
        self.node(id).writes().iter().any(|array| self.needed.contains(array))
    }

    fn needed_leaves(&mut self, id: NodeId, site: &Site) -> Vec<(ArrayId, Var)> {
        let leaves = self.node(id).results.iter().copied().zip(self.compute(id, site));
        leaves.filter(|(array, _)| self.needed.contains(array)).collect()
    }

    fn push_sink(&mut self, mask: Var, values: Vec<Var>, sink: Sink) {
        self.builder.push(Statement::Sink { mask, values, sink: Box::new(sink) });
    }

    pub(super) fn sink(&mut self, id: NodeId, site: &Site) {
        let node = self.node(id);
        match &node.kind {
            Kind::Fold { axis: None, combiner, start, .. } => self.fold(id, combiner, start, site),
            Kind::Scatter(scatter) => self.scatter(id, scatter, site),
            Kind::Recurrence { step } => self.recurrence(id, step, site, self.needed),
            _ => {
                let (arrays, values): (Vec<_>, Vec<_>) = self.needed_leaves(id, site).into_iter().unzip();
                let sink = if site.start.is_some() {
                    Sink::Store(arrays)
                } else {
                    // A pass down the columns, or backward, does not visit memory in order, so its store is a scatter.
                    let len = self.symbols.sizes.product(&site.shape);
                    Sink::Scatter {
                        arrays,
                        len,
                        combiner: None,
                        wide: None,
                        distinct: true,
                        low_contention: true,
                        row: None,
                        vector: 1,
                    }
                };
                self.push_sink(site.mask, [vec![site.start.unwrap_or(site.position)], values].concat(), sink);
            }
        }
    }

    fn fold(&mut self, id: NodeId, combiner: &'a Combiner, start: &Start, site: &Site) {
        let is_masked = self.builder.as_constant(site.mask) != Some(1);
        let tell_empty = is_masked && matches!(start, Start::NonEmpty(_));
        let lifted = self.lift(combiner, self.reversed, tell_empty, true).unflipped();
        let element = self.element(id, site);
        let values = self.enter(&lifted, &element);
        let count = self.symbols.sizes.product(if is_masked { &self.group.shape } else { &site.shape });
        let finish = self.function(&lifted.reduction.total().types(), |this, total| {
            let (zero, count) = (this.builder.int(0), this.size(count));
            let present = this.builder.compare(Compare::Less, zero, count);
            this.leave(&lifted, total, start, present)
        });
        let arrays = self.node(id).results.clone();
        self.push_sink(site.mask, values, Sink::Fold { reduction: lifted.reduction, finish, arrays });
    }

    fn scatter(&mut self, id: NodeId, scatter: &Scatter, site: &Site) {
        let mut values = self.element(id, site);
        // A constant that is computed under a mask comes out of the `If` as a variable. It is made a constant again, so
        // that a partitioned scatter need not write it to memory.
        let element = &self.node(id).element;
        for (value, &result) in values.iter_mut().zip(element.results()) {
            if let Some(&Op::Const(bits)) = element.definition(result) {
                *value = self.builder.constant(element.types[result], bits);
            }
        }
        let mask = self.builder.binary(Binary::And, site.mask, values.remove(0));
        let combiner = scatter.combiner.as_ref().map(|combiner| Combiner {
            function: self
                .function(&combiner.types().repeat(2), |this, operands| this.inline(&combiner.function, operands)),
            commutative: true,
        });
        let wide = combiner.as_ref().and_then(|combiner| combiner.widened(Scalar::F64));
        // A float sum loses accuracy as it gets long. If the combiner is one plain operator for each leaf, its sums can
        // stay in `f32`, because code generation flushes them into `f64` totals from time to time. A sum inside any
        // other combiner is carried in `f64` throughout.
        let combiner = combiner.map(|combiner| {
            let least = if combiner.function.operators().is_some() { Scalar::F32 } else { Scalar::F64 };
            combiner.widened(least).unwrap_or(combiner)
        });
        if let Some(combiner) = &combiner {
            values = self.cast_all(&values, &[vec![Scalar::I64], combiner.types()].concat());
        }
        let arrays = self.node(id).results.clone();
        let len = self.symbols.sizes.product(&self.symbols.arrays[arrays[0]].shape);
        self.push_sink(
            mask,
            values,
            Sink::Scatter {
                arrays,
                len,
                combiner,
                wide,
                distinct: scatter.into.is_none(),
                low_contention: scatter.low_contention,
                row: None,
                vector: 1,
            },
        );
    }

    fn compact(&mut self, filter: NodeId, Compacted { leaves, count }: Compacted) {
        if !leaves.is_empty() {
            let (mask, (arrays, values)) = (self.filtered_site(filter).mask, leaves.into_iter().unzip());
            let capacity = self.placement.dataflow.graph.selective.get(&filter).copied();
            self.push_sink(mask, values, Sink::Compact { arrays, count, capacity });
        } else if let Some(count) = count {
            let (mask, one) = (self.filtered_site(filter).mask, self.builder.int(1));
            let finish = self.function(&[Scalar::I64], |_, total| total.to_vec());
            let reduction = Reduction { monoid: Monoid::counting(), wide: None };
            self.push_sink(mask, vec![one], Sink::Fold { reduction, finish, arrays: vec![count] });
        }
    }
}

/// Marks the scatters that write one slice of their result, in the kernel's own order, as a loop's record of its rounds
/// does. No two of their elements meet, so the kernel can be tiled.
pub fn find_distinct(kernel: &mut Kernel, sizes: &Sizes) {
    let accesses = Accesses::of_kernel(kernel, sizes);
    let writes_slice = |statement: &Statement| {
        let Statement::Sink { values, sink, .. } = statement else { return false };
        let start = || &accesses.form(accesses.if_valid(values[0])) - &accesses.form(kernel.position());
        matches!(**sink, Sink::Scatter { combiner: None, .. })
            && kernel.indices().iter().all(|&index| accesses.stride(&start(), index) == Stride::Zero)
    };
    let slices: Vec<_> = kernel.function.body.statements.iter().map(writes_slice).collect();
    for (statement, writes_slice) in kernel.function.body.statements.iter_mut().zip(slices) {
        if let Statement::Sink { sink, .. } = statement
            && let Sink::Scatter { distinct, .. } = &mut **sink
        {
            *distinct |= writes_slice;
        }
    }
}
