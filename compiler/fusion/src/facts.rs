//! Analyses what it takes to compute a node's element inside a kernel, together with all that is inlined into it: its
//! cost, its prefixes and the order in which the kernel must walk its space. Where a producer's needs conflict with its
//! reader's, this module tells `placement` to store the producer.

use std::collections::{BTreeSet, HashSet};
use std::ops::BitAnd;

use gc_ir::*;

use crate::access::Access;
use crate::pass::Pass;
use crate::placement::{Placement, Reason};

/// Code up to this cost is computed again in each kernel that needs it.
pub const CHEAP: u64 = 48;
/// The cost of an element that loops or depends on other elements.
const COSTLY: u64 = 10_000;
/// The most prefixes in one kernel. Each adds a look-back wait and keeps more values in registers.
const MOST_PREFIXES: usize = 4;
/// The longest chain of nodes in one kernel. LLVM's time grows faster than a kernel's length.
const MOST_DEPTH: u32 = 1024;

/// The set of orders in which a kernel may walk its space. Nodes can share a kernel only if their sets intersect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walks {
    ways: u8,
    /// If the kernel must walk by segments, their offsets and the extent that they divide.
    segments: Option<(ArrayId, SizeId)>,
}

impl Walks {
    const NONE: Self = Self::of(0);
    pub const FORWARD: Self = Self::of(1);
    pub const BACKWARD: Self = Self::of(2);
    /// Several threads may share an element, to run its inner spaces.
    pub const SHARED: Self = Self::of(4);
    const RAGGED: Self = Self::of(8);
    const ORDERED: Self = Self::of(3);
    pub const ANY: Self = Self::of(15);

    const fn of(ways: u8) -> Self {
        Self { ways, segments: None }
    }

    pub fn allows(self, other: Self) -> bool {
        (self & other).ways != 0
    }

    pub fn is_ragged(self) -> bool {
        self.segments.is_some()
    }
}

impl BitAnd for Walks {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        match (self.segments, other.segments) {
            (Some(ours), Some(theirs)) if ours != theirs => Self::NONE,
            (ours, theirs) => Self { ways: self.ways & other.ways, segments: ours.or(theirs) },
        }
    }
}

/// The nodes that need a prefix: scans, and filters whose results' positions are used.
#[derive(Clone, Debug, Default)]
pub struct Prefixes(pub BTreeSet<NodeId>);

impl Prefixes {
    pub fn can_merge_with(&self, other: &Self) -> bool {
        other.0.is_subset(&self.0) || self.0.union(&other.0).count() <= MOST_PREFIXES
    }
}

/// What a kernel needs in order to compute one node, with all that is inlined into it.
#[derive(Clone, Debug)]
pub struct Facts {
    pub walks: Walks,
    /// The rough number of instructions for one element, not counting the folds that its whole row shares.
    pub cost: u64,
    pub prefixes: Prefixes,
    /// The longest chain of folds along an axis.
    pub folds: u32,
    /// The longest chain of nodes.
    depth: u32,
    /// The `Filter` under whose mask `element` runs.
    pub masked_by: Option<NodeId>,
    /// Whether the node includes a whole scan, a filter or a fold of segments. Its elements then cannot be computed at
    /// arbitrary indices, but only by a kernel that walks the node's own space.
    pub needs_own_space: bool,
    /// The inner space in which the node is computed, if it needs a fold of its own row or includes a scan along an
    /// axis.
    pub pass: Option<Pass>,
    /// Whether the node needs a fold of its own line.
    needs_fold: bool,
    /// Whether the node includes a scan along an axis.
    pub scans_lines: bool,
    /// The length of the long rows that the node folds, or is computed along.
    pub row_length: Option<SizeId>,
    /// A fold down long columns that the node is, or is a map of.
    pub column_fold: Option<NodeId>,
    /// Whether the node uses its own position. After a filter, finding that position takes a prefix.
    pub indexed: bool,
    /// Whether the node loads an array as large as its own space.
    pub loads_contiguously: bool,
    pub may_fail: bool,
    /// The producers that cannot be inlined into the node. Placement stores those in its next round.
    pub must_store: Vec<(NodeId, Reason)>,
}

impl Facts {
    /// Whether the node goes down columns only to share a fold's loads. It is then computed in the fold's own loop.
    pub fn joins_fold(&self, node: &Node) -> bool {
        self.pass.is_some_and(|pass| pass != Pass::by_rows(node)) && !self.needs_fold && !self.scans_lines
    }

    fn is_shared(&self) -> bool {
        self.walks == Walks::SHARED
    }
}

impl Placement<'_> {
    /// The facts of `node` when a kernel at `level` computes it.
    pub fn facts(&self, node: NodeId, level: u32) -> Facts {
        let level = self.distinct_level(node, level);
        if let Some(facts) = self.facts_cache.borrow().get(&(node, level)) {
            return facts.clone();
        }
        let facts = crate::deeper(|| self.infer_facts(node, level));
        self.facts_cache.borrow_mut().insert((node, level), facts.clone());
        facts
    }

    /// All levels after a node's own see the same facts, since whatever is stored before them is loaded.
    fn distinct_level(&self, node: NodeId, level: u32) -> u32 {
        self.levels.get(&node).map_or(level, |&own| level.min(own + 1))
    }

    /// The producers that some reader cannot compute for itself, at any level at which that reader runs.
    pub fn obstacles(&self) -> Vec<(NodeId, Reason)> {
        let mut pending: Vec<_> = self.dataflow.order.iter().rev().map(|&node| (node, self.levels[&node])).collect();
        let (mut seen, mut found) = (HashSet::new(), Vec::new());
        while let Some((node, level)) = pending.pop() {
            let level = self.distinct_level(node, level);
            if seen.insert((node, level)) {
                found.extend(self.facts(node, level).must_store);
                let inlined = self
                    .dataflow
                    .producers(node)
                    .filter(|&(producer, access)| self.is_inlined(producer, access, level));
                pending.extend(inlined.map(|(producer, _)| (producer, level)));
            }
        }
        found
    }

    fn own_facts(&self, id: NodeId) -> Facts {
        let (node, symbols) = (self.dataflow.node(id), &self.dataflow.graph.symbols);
        let functions = node.functions();
        let is_scan = matches!(node.kind, Kind::Scan(_));
        let own_pass = Pass::of(node).filter(|_| is_scan);
        let pass = own_pass.or(self.moves.into_passes.get(&id).copied());
        let walks = match &node.kind {
            _ if pass.is_some() => Walks::SHARED,
            Kind::Scan(scan) if scan.reverse => Walks::BACKWARD,
            Kind::Scan(_) => Walks::FORWARD,
            // A recurrence shares its kernel with no other node.
            Kind::Recurrence { .. } => Walks::NONE,
            Kind::Fold { segments: Some(segments), .. } => {
                Walks { segments: Some((segments.offsets, node.shape[0])), ..Walks::RAGGED }
            }
            Kind::Fold { axis: Some(axis), .. } if !Inner::is_short(node.shape[*axis], &symbols.sizes) => Walks::SHARED,
            Kind::Fold { axis: None, combiner, .. } if !combiner.commutative => Walks::ORDERED,
            _ => Walks::ANY,
        };
        let needs_own_space = is_scan && own_pass.is_none() || walks.is_ragged();
        let folds_long = walks == Walks::SHARED && pass.is_none();
        let costly = is_scan || needs_own_space || folds_long || functions.iter().any(|function| function.body.loops());
        let loads = |op: &&Op| match **op {
            Op::Current(array) => symbols.arrays[array].node.is_none_or(|node| !self.in_same_region(node, id)),
            _ => false,
        };
        let loads_contiguously = node.element.body.ops().iter().any(loads);
        Facts {
            walks,
            cost: if costly { COSTLY } else { functions.iter().map(|function| function.cost()).sum() },
            prefixes: Prefixes(is_scan.then_some(id).into_iter().collect()),
            folds: 0,
            depth: 1,
            masked_by: None,
            needs_own_space: needs_own_space || matches!(node.kind, Kind::Filter { .. }),
            pass,
            needs_fold: false,
            scans_lines: own_pass.is_some(),
            row_length: None,
            column_fold: (folds_long && Pass::of(node) != Some(Pass::by_rows(node))).then_some(id),
            indexed: loads_contiguously || walks.is_ragged() || node.element.used_parameters().contains(&true),
            loads_contiguously,
            may_fail: functions.iter().any(|function| !function.body.is_speculatable()),
            must_store: Vec::new(),
        }
    }

    fn infer_facts(&self, id: NodeId, level: u32) -> Facts {
        let node = self.dataflow.node(id);
        let axis = if let Kind::Fold { axis, .. } = node.kind { axis } else { None };
        let mut facts = self.own_facts(id);
        let mut own_space_producers = Vec::new();
        for (producer, access) in self.dataflow.producers(id) {
            if !self.is_inlined(producer, access, level) {
                facts.loads_contiguously |= access == Access::Current;
                facts.indexed |= access == Access::Current;
                continue;
            }
            let theirs = self.facts(producer, level);
            if let Some(reason) = self.obstacle(id, &facts, producer, &theirs, access, level) {
                facts.must_store.push((producer, reason));
                continue;
            }
            let line = self.joined_line(id, producer, access);
            facts.cost = facts.cost.saturating_add(if line.is_some() { 0 } else { theirs.cost });
            facts.may_fail |= theirs.may_fail;
            facts.depth = facts.depth.max(theirs.depth + 1);
            facts.folds = facts.folds.max(theirs.folds);
            match access {
                _ if line.is_some() => {
                    (facts.pass, facts.needs_fold) = (line, true);
                    facts.walks = facts.walks & Walks::SHARED;
                }
                Access::Current => {
                    let is_filter = matches!(self.dataflow.node(producer).kind, Kind::Filter { .. });
                    facts.masked_by = facts.masked_by.or(if is_filter { Some(producer) } else { theirs.masked_by });
                    facts.indexed |= theirs.indexed && !is_filter;
                    facts.prefixes.0.extend(theirs.prefixes.0);
                    facts.walks = facts.walks & theirs.walks;
                    facts.needs_own_space |= theirs.needs_own_space;
                    facts.pass = facts.pass.or(theirs.pass);
                    facts.needs_fold |= theirs.needs_fold;
                    facts.scans_lines |= theirs.scans_lines;
                    facts.loads_contiguously |= theirs.loads_contiguously;
                    facts.row_length = facts.row_length.or(theirs.row_length);
                    facts.column_fold = facts.column_fold.or(theirs.column_fold.filter(|_| axis.is_none()));
                    own_space_producers.extend(theirs.needs_own_space.then_some(producer));
                }
                _ => facts.loads_contiguously |= access == Access::Once && theirs.loads_contiguously,
            }
        }
        facts.prefixes.0.extend(facts.masked_by.filter(|_| facts.indexed));
        if let Some(pass) = facts.pass.or(Pass::of(node)) {
            facts.row_length = node.shape.last().copied().filter(|_| pass == Pass::by_rows(node) && facts.is_shared());
        }
        if axis.is_some() {
            facts.folds += 1;
            (facts.pass, facts.needs_fold, facts.scans_lines) = (None, false, false);
        }

        let is_masked = facts.masked_by.is_some() || matches!(node.kind, Kind::Filter { .. });
        let compacts = is_masked && self.is_stored_at(id, level) && self.can_be_inlined(id);
        if compacts || facts.masked_by.is_some() && facts.indexed {
            if facts.walks.allows(Walks::FORWARD) {
                facts.walks = Walks::FORWARD;
            } else {
                let unfit = self.dataflow.producers(id).filter(|&(producer, access)| {
                    let walks = || self.facts(producer, level).walks;
                    self.is_inlined(producer, access, level) && !walks().allows(Walks::FORWARD)
                });
                let unfit: Vec<_> = unfit.map(|(producer, _)| producer).collect();
                let culprits = if unfit.is_empty() { own_space_producers } else { unfit };
                facts.must_store.extend(culprits.into_iter().map(|producer| (producer, Reason::OtherOrder(id))));
            }
        }
        facts
    }

    /// Why `producer` cannot be computed where `reader` reads it.
    fn obstacle(
        &self,
        reader: NodeId,
        ours: &Facts,
        producer: NodeId,
        theirs: &Facts,
        access: Access,
        level: u32,
    ) -> Option<Reason> {
        let node = self.dataflow.node(reader);
        if theirs.depth >= MOST_DEPTH {
            return Some(Reason::Long);
        }
        let can_follow = |pass: Pass| pass.suits(node) && ours.pass.is_none_or(|own| own == pass);
        if let Some(pass) = self.joined_line(reader, producer, access) {
            let is_free = !theirs.needs_own_space && theirs.pass.is_none();
            let fits =
                is_free && !self.has_own_fold(reader, level) && can_follow(pass) && ours.walks.allows(Walks::SHARED);
            return (!fits).then_some(Reason::Indexed(reader));
        }
        if access != Access::Current {
            // A sparse product is limited by its gathers, and inlining a producer that loads could add further ones.
            let gathers = theirs.loads_contiguously && node.segments().is_some();
            return (gathers
                || theirs.needs_own_space
                || theirs.is_shared()
                || !self.is_worth_repeating(producer, theirs, access))
            .then_some(Reason::Indexed(reader));
        }
        // A reader of only the first elements of a forward scan can inline it, since the scan can stop early.
        let is_cut_short = node.shape.len() == 1
            && theirs.walks == Walks::FORWARD
            && theirs.masked_by.is_none()
            && !self.is_stored(producer)
            && self.dataflow.filter_of(reader).is_none()
            && !matches!(self.dataflow.node(producer).kind, Kind::Filter { .. });
        let same_space = self.result_shape(producer) == node.shape || is_cut_short;
        let prefixes_fit = ours.prefixes.can_merge_with(&theirs.prefixes);
        let fits = match (Pass::of(node), theirs.pass) {
            (_, Some(pass)) => can_follow(pass) && prefixes_fit && (same_space || !theirs.scans_lines),
            // A fold within a fold is left to one thread, whose loads along a row would not coalesce. A scan of lines
            // has too few threads to inline a fold at all, even one that loads nothing.
            (Some(_), None) => {
                !theirs.needs_own_space && (!theirs.is_shared() || !theirs.loads_contiguously && !ours.scans_lines)
            }
            (None, None) => (same_space || !theirs.needs_own_space) && prefixes_fit,
        };
        (!fits || !ours.walks.allows(theirs.walks)).then_some(Reason::OtherOrder(reader))
    }

    /// Whether each element of a node has a long fold of its own, as those of a matrix product do. In the pass of
    /// another fold it would be left to one thread, with no reuse between the lines.
    fn has_own_fold(&self, node: NodeId, level: u32) -> bool {
        let folds = |facts: Facts| facts.is_shared() && facts.pass.is_none();
        self.dataflow.producers(node).any(|(producer, access)| {
            access == Access::Current && self.is_inlined(producer, access, level) && folds(self.facts(producer, level))
        })
    }

    /// Whether computing `producer` at each position that a reader gathers is cheaper than storing it.
    fn is_worth_repeating(&self, producer: NodeId, facts: &Facts, access: Access) -> bool {
        if self.result_shape(producer).is_empty() {
            return facts.cost <= CHEAP && !facts.may_fail;
        }
        if access != Access::Once {
            return facts.cost <= CHEAP / 8;
        }
        let readers: Vec<_> = self.dataflow.readers(producer).map(|(_, access)| access).collect();
        let gathers = readers.iter().filter(|&&access| access != Access::Current).count() as u64;
        let again = gathers - 1 + u64::from(readers.contains(&Access::Current) || self.is_stored(producer));
        facts.cost.saturating_mul(again) <= 2 * CHEAP
    }

    pub fn result_shape(&self, node: NodeId) -> Vec<SizeId> {
        let first = self.dataflow.node(node).results.first();
        first.map_or(Vec::new(), |&array| self.dataflow.graph.symbols.arrays[array].shape.clone())
    }
}
