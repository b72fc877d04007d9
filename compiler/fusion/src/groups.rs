//! Horizontal fusion: divides the nodes that must be stored into groups, each of which becomes one kernel. Nodes of the
//! same region, level and index space share a group, up to a budget of registers.

use std::collections::HashMap;

use gc_ir::*;

use crate::Fusion;
use crate::facts::{Facts, Prefixes, Walks};
use crate::placement::Placement;

/// The most leaves that one kernel may produce for unrelated targets.
const MOST_LEAVES: usize = 32;
/// How many existing groups are tried for a target before it gets a new one.
pub const MOST_CANDIDATES: usize = 4;

/// Something that a kernel must write to memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Results(NodeId),
    /// How many elements a `Filter` keeps.
    Count(NodeId),
}

impl Target {
    pub fn node(self) -> NodeId {
        let (Self::Results(node) | Self::Count(node)) = self;
        node
    }
}

/// The targets of one kernel, and what they require of it.
#[derive(Clone, Debug)]
pub struct Group {
    pub owner: Option<NodeId>,
    /// Tells the two branches of one owner apart.
    pub region: usize,
    pub level: u32,
    pub shape: Vec<SizeId>,
    pub walks: Walks,
    /// The length of the rows that the kernel folds.
    pub row_length: Option<SizeId>,
    pub targets: Vec<Target>,
    /// Whether the group has a scatter whose initial value (its `into`) is computed at this same level. The group must
    /// then be launched after the one that writes that value, and cannot merge with it.
    pub follows_initial_value: bool,
    /// Whether the group writes the initial value of some scatter.
    has_initial_value: bool,
    leaves: usize,
    prefixes: Prefixes,
}

impl Group {
    /// Whether `other` can join this group's kernel.
    pub fn takes(&self, other: &Self) -> bool {
        // A scan of lines limits its kernel's number of threads and fixes their layout, so the row lengths must agree.
        let scans_lines = !self.prefixes.0.is_empty() || !other.prefixes.0.is_empty();
        let are_shared = self.walks == Walks::SHARED && other.walks == Walks::SHARED;
        self.walks.allows(other.walks)
            && !(are_shared && scans_lines && self.row_length != other.row_length)
            && !((self.follows_initial_value || other.follows_initial_value)
                && (self.has_initial_value || other.has_initial_value))
            && self.leaves + other.leaves <= MOST_LEAVES
            && self.prefixes.can_merge_with(&other.prefixes)
    }
}

impl Placement<'_> {
    pub fn group(&mut self) -> Vec<Group> {
        self.count_filters_in_use();
        let mut groups: Vec<Group> = Vec::new();
        let mut by_space: HashMap<_, Vec<usize>> = HashMap::new();
        for (region, node) in self.nodes_by_region() {
            let Some(group) = self.group_of(node, region) else { continue };
            let candidates = by_space.entry((region, group.level, group.shape.clone())).or_default();
            // Looking only at the newest keeps this linear.
            let candidate =
                candidates.iter().rev().take(MOST_CANDIDATES).find(|&&candidate| groups[candidate].takes(&group));
            match candidate.filter(|_| self.fusion == Fusion::On) {
                Some(&candidate) => {
                    let candidate = &mut groups[candidate];
                    candidate.walks = candidate.walks & group.walks;
                    candidate.row_length = candidate.row_length.or(group.row_length);
                    candidate.follows_initial_value |= group.follows_initial_value;
                    candidate.has_initial_value |= group.has_initial_value;
                    candidate.leaves += group.leaves;
                    candidate.prefixes.0.extend(group.prefixes.0);
                    candidate.targets.extend(group.targets);
                }
                None => {
                    candidates.push(groups.len());
                    groups.push(group);
                }
            }
        }
        groups
    }

    /// Each node, with a number that tells its region from all others.
    fn nodes_by_region(&self) -> Vec<(usize, NodeId)> {
        let graph = self.dataflow.graph;
        let inner =
            self.dataflow.order.iter().flat_map(|&node| graph.nodes[node].regions()).map(|region| &region.nodes);
        let regions = [&graph.body].into_iter().chain(inner).enumerate();
        regions.flat_map(|(region, nodes)| nodes.iter().map(move |&node| (region, node))).collect()
    }

    /// Marks the filters whose count must be stored: those whose results are compacted, and those whose count is the
    /// extent of a node that does not run under their mask.
    fn count_filters_in_use(&mut self) {
        for &node in &self.dataflow.order {
            let is_filter = matches!(self.dataflow.node(node).kind, Kind::Filter { .. });
            if is_filter && self.is_stored(node) {
                self.counted.insert(node);
            }
            let Some(filter) = self.dataflow.filter_of(node) else { continue };
            let compacted = self.is_stored(node) && self.can_be_inlined(node) && !is_filter;
            if compacted || self.facts(node, self.levels[&node]).masked_by.is_none() || self.is_stored(filter) {
                self.counted.insert(filter);
            }
        }
    }

    fn group_of(&self, id: NodeId, region: usize) -> Option<Group> {
        let (node, level) = (self.dataflow.node(id), self.levels[&id]);
        let has_kernel = self.can_be_inlined(id)
            || matches!(node.kind, Kind::Fold { .. } | Kind::Scatter(_) | Kind::Recurrence { .. });
        let results = (has_kernel && self.is_stored(id)).then_some(Target::Results(id));
        let targets: Vec<_> =
            results.into_iter().chain(self.counted.contains(&id).then_some(Target::Count(id))).collect();
        if targets.is_empty() {
            return None;
        }
        let facts = self.facts(id, level);
        let mut root = id;
        while let Some(filter) = self.facts(root, level).masked_by {
            root = filter;
        }
        let mut shape = self.dataflow.node(root).shape.clone();
        match node.kind {
            Kind::Fold { segments: Some(_), .. } => shape = self.result_shape(id),
            Kind::Fold { axis: Some(axis), .. } => drop(shape.remove(axis)),
            _ if let Some(pass) = facts.pass => drop(shape.remove(pass.axis)),
            _ => {}
        }
        let (owner, walks, leaves) = (self.dataflow.owner(id), facts.walks, node.results.len());
        let is_initial_value_at_this_level =
            |(from, _)| self.in_same_region(from, id) && self.levels[&from] == level && self.is_initial_value(from);
        let (follows_initial_value, has_initial_value) =
            (self.dataflow.producers(id).any(is_initial_value_at_this_level), self.is_initial_value(id));
        let Facts { prefixes, row_length, .. } = facts;
        Some(Group {
            owner,
            region,
            level,
            shape,
            walks,
            row_length,
            targets,
            follows_initial_value,
            has_initial_value,
            leaves,
            prefixes,
        })
    }
}
