//! Emits scans as [`Prefix`] statements, and folds along an axis or by segments as [`Inner`] spaces.

use gc_ir::*;

use super::{Emitter, Site};
use crate::pass::Pass;

impl<'a> Emitter<'a> {
    pub(super) fn scan(&mut self, id: NodeId, scan: &'a Scan, site: &Site) -> Vec<Var> {
        let is_short = scan.axis.is_some_and(|axis| Inner::is_short(self.node(id).shape[axis], &self.symbols.sizes));
        let lifted = self.lift(&scan.combiner, scan.reverse, false, !is_short);
        let monoid = &lifted.reduction.monoid;
        let element = self.element(id, site);
        let element = self.enter(&lifted, &element);
        let identity = self.builder.constants(&monoid.types(), &monoid.identity);
        let values = self.choose(site.mask, &element, &identity);
        let mut running = self.prefix(lifted.reduction.clone(), values, !scan.exclusive);
        if !scan.exclusive {
            running.truncate(scan.combiner.types().len());
        }
        let Some(init) = &scan.init else { return self.cast_all(&running, &scan.combiner.types()) };
        let (start, present) = (Start::Init(init.clone()), self.builder.boolean(true));
        self.masked(site.mask, &[init, &scan.combiner.function], |this| this.leave(&lifted, &running, &start, present))
    }

    /// Computes a fold along an axis, together with the other folds that can share its loop.
    pub(super) fn fold_axis(&mut self, id: NodeId, axis: usize, site: &Site) -> Vec<Var> {
        let folds = if site.depth == 0 && site.start.is_some() { self.siblings(id) } else { vec![id] };
        let totals = self.when(site.mask, |this| this.fold_together(&folds, axis, site));
        self.record_totals(&folds, totals, site);
        self.computed[&(id, site.indices.clone())].1.clone()
    }

    /// Computes all the kernel's folds of segments, in one inner space. Nothing else may have been emitted.
    pub(super) fn fold_segments(&mut self) {
        let folds: Vec<_> =
            self.inlined_nodes().into_iter().filter(|&node| self.node(node).segments().is_some()).collect();
        // The inner space covers the whole of the folded array, and not a part that depends on the kernel's position.
        let whole = Site { position: self.builder.int(0), indices: Vec::new(), ..self.root() };
        let totals = self.fold_together(&folds, 0, &whole);
        self.record_totals(&folds, totals, &self.root());
    }

    fn record_totals(&mut self, folds: &[NodeId], totals: Vec<Var>, site: &Site) {
        let mut totals = totals.into_iter();
        for &fold in folds {
            let values = totals.by_ref().take(self.node(fold).results.len()).collect();
            self.record(fold, site, values);
        }
    }

    /// The folds in this kernel that can share a loop with `id`: they have the same space and axis, and follow equally
    /// many other folds, so none depends on another.
    fn siblings(&self, id: NodeId) -> Vec<NodeId> {
        let class = |node| {
            let Node { kind: Kind::Fold { axis: Some(axis), segments: None, .. }, shape, .. } = self.node(node) else {
                return None;
            };
            Some((shape, *axis, self.placement.facts(node, self.group.level).folds))
        };
        let mut siblings = self.inlined_nodes();
        siblings.retain(|&other| class(other) == class(id));
        siblings.insert(id);
        siblings.into_iter().collect()
    }

    fn fold_together(&mut self, folds: &[NodeId], axis: usize, site: &Site) -> Vec<Var> {
        let extent = self.node(folds[0]).shape[axis];
        let long = !Inner::is_short(extent, &self.symbols.sizes);
        let mut lifted = Vec::new();
        for &fold in folds {
            let Kind::Fold { combiner, start, .. } = &self.node(fold).kind else { unreachable!("siblings are folds") };
            lifted.push((self.lift(combiner, false, false, long), start));
        }
        let loads_contiguously =
            folds.iter().any(|&fold| self.placement.facts(fold, self.group.level).loads_contiguously);
        let (placement, level) = (self.placement, self.group.level);
        let joins = |id: &mut NodeId| {
            let is_alike = placement.dataflow.node(*id).shape == placement.dataflow.node(folds[0]).shape;
            site.depth == 0
                && site.start.is_some()
                && is_alike
                && placement.facts(*id, level).pass == Some(Pass::forward(axis))
        };
        let joining: Vec<_> = self.joining.extract_if(.., joins).collect();
        let reductions = lifted.iter().map(|(lifted, _)| lifted.reduction.clone()).collect();
        let inner = self.inner(
            site,
            &self.node(folds[0]).shape,
            Pass::forward(axis),
            loads_contiguously,
            reductions,
            |this, site| {
                let mut values = Vec::new();
                for (&fold, (lifted, _)) in folds.iter().zip(&lifted) {
                    let element = this.element(fold, site);
                    values.extend(this.enter(lifted, &element));
                }
                joining.into_iter().for_each(|node| this.sink(node, site));
                values
            },
        );

        let (segments, mut totals) = (self.node(folds[0]).segments(), inner.results.clone().into_iter());
        self.builder.push(Statement::Inner(Box::new(Inner { segments, ..inner })));

        let [from, to] = match segments {
            Some(Segments { offsets, .. }) => [0, 1].map(|step| {
                let (position, step) = (self.root().position, self.builder.int(step));
                let index = self.builder.binary(Binary::Add, position, step);
                self.load(offsets, &[index])
            }),
            None => [self.builder.int(0), self.size(extent)],
        };
        let present = self.builder.compare(Compare::Less, from, to);
        let mut results = Vec::new();
        for (lifted, start) in &lifted {
            let total: Vec<_> = totals.by_ref().take(lifted.reduction.monoid.identity.len()).collect();
            results.extend(self.leave(lifted, &total, start, present));
        }
        results
    }

    /// An inner space along an axis of `shape`, whose other axes are those of `outer`. The caller adds it to the open
    /// block.
    pub(super) fn inner(
        &mut self,
        outer: &Site,
        shape: &[SizeId],
        Pass { axis, reverse }: Pass,
        loads_contiguously: bool,
        folds: Vec<Reduction>,
        body: impl FnOnce(&mut Self, &Site) -> Vec<Var>,
    ) -> Inner {
        let (extent, is_last) = (shape[axis], axis == outer.indices.len());
        let length = self.size(extent);
        let start = (is_last && !reverse).then(|| self.builder.binary(Binary::Mul, outer.position, length));
        self.builder.open();
        let induction = self.builder.variables(&[Scalar::I64])[0];
        let mut indices = outer.indices.clone();
        indices.insert(axis, if reverse { self.mirrored(induction, length) } else { induction });
        let position = match start {
            Some(start) => self.builder.binary(Binary::Add, start, induction),
            None => self.flatten(shape, &indices),
        };
        let (depth, mask) = (self.builder.depth(), self.builder.boolean(true));
        let site = Site { shape: shape.to_vec(), position, indices, start, depth, mask };

        self.spaces.push((site.clone(), induction));
        let values = body(self, &site);
        self.spaces.pop();

        let body = self.builder.close(values);
        let results = self.builder.variables(&folds.iter().flat_map(|fold| fold.total().types()).collect::<Vec<_>>());
        let contiguous = is_last && loads_contiguously;
        Inner { extent, position: induction, body, folds, results, contiguous, segments: None }
    }

    /// An index, counted from the other end.
    fn mirrored(&mut self, index: Var, length: Var) -> Var {
        let one = self.builder.int(1);
        let last = self.builder.binary(Binary::Sub, length, one);
        self.builder.binary(Binary::Sub, last, index)
    }
}
