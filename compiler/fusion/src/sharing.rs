//! Looks for kernels that could merge with another over the same space, either by being delayed to its level or by
//! walking row by row as it does. `placement` then runs again with those moves, and keeps the result if it has fewer
//! kernels.

use std::collections::{HashMap, HashSet};

use gc_ir::*;

use crate::access::Access;
use crate::facts::Walks;
use crate::groups::{Group, MOST_CANDIDATES};
use crate::pass::Pass;
use crate::placement::Placement;

/// Constraints for the second run of placement. They affect only speed: any choice leaves the schedule correct.
#[derive(Default)]
pub struct Moves {
    /// The level before which a node is not to run.
    pub min_levels: HashMap<NodeId, u32>,
    /// Nodes to compute row by row, though they need no fold of their row.
    pub into_rows: HashSet<NodeId>,
}

impl Placement<'_> {
    pub fn moves_to_share(&self) -> Moves {
        let (due, changes) = (self.due_levels(), self.change_levels());
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|group| (group.level, group.row_length.is_some()));
        let mut by_space: HashMap<_, Vec<&Group>> = HashMap::new();
        let mut moves = Moves::default();
        for group in groups.into_iter().rev() {
            let targets = || group.targets.iter().map(|target| target.node());
            let needed = targets().flat_map(|node| self.readers_in_region(node)).map(|reader| due[&reader]);
            let limits = needed.chain(targets().map(|node| changes[&node]));
            let deadline = limits.filter(|&level| level > group.level).min().unwrap_or(u32::MAX);
            let fits_rows = group.walks == Walks::ANY && targets().all(|node| self.can_go_by_rows(node));
            let fits = |other: &&&Group| {
                let gains = if other.shape == group.shape { other.level > group.level } else { fits_rows };
                gains && other.level < deadline && other.takes(group)
            };
            let candidates = by_space.entry((group.region, group.shape.clone())).or_default();
            if let Some(other) = candidates.iter().rev().take(MOST_CANDIDATES).find(fits) {
                moves.min_levels.extend(targets().map(|node| (node, other.level)));
                moves.into_rows.extend(targets().filter(|_| other.shape != group.shape));
            } else {
                candidates.push(group);
                if let Some(length) = group.row_length {
                    by_space.entry((group.region, [&group.shape[..], &[length]].concat())).or_default().push(group);
                }
            }
        }
        moves
    }

    fn can_go_by_rows(&self, node: NodeId) -> bool {
        let is_axis_fold = matches!(self.dataflow.node(node).kind, Kind::Fold { axis: Some(_), .. });
        let by_rows = (node, Pass::by_rows(self.dataflow.node(node)));
        self.line_readers.contains(&by_rows) && !is_axis_fold && !self.facts(node, self.levels[&node]).needs_own_space
    }

    /// The first level at which each node is computed.
    fn due_levels(&self) -> HashMap<NodeId, u32> {
        let mut due = HashMap::new();
        for &node in self.dataflow.order.iter().rev() {
            let first = self.readers_in_region(node).map(|reader| due[&reader]).min();
            let is_inlined = !self.is_stored(node) && !self.counted.contains(&node);
            due.insert(node, first.filter(|_| is_inlined).unwrap_or(self.levels[&node]));
        }
        due
    }

    /// For each node, the first level at which an array that it loads may be changed in place. Delaying the node to
    /// that level would force a copy of the array.
    fn change_levels(&self) -> HashMap<NodeId, u32> {
        let (mut handed_on, mut changes) = (HashMap::new(), HashMap::new());
        for &node in &self.dataflow.order {
            let takers = self.dataflow.readers(node).filter(|&(_, access)| access == Access::Stored);
            let takers = takers.filter(|&(taker, _)| self.in_same_region(taker, node) && !self.is_initial_value(node));
            handed_on.insert(node, takers.map(|(taker, _)| self.levels[&taker]).min().unwrap_or(u32::MAX));
            let sources = self.dataflow.producers(node).filter(|&(producer, _)| self.in_same_region(producer, node));
            let limits =
                sources.map(|(producer, _)| if self.is_stored(producer) { &handed_on } else { &changes }[&producer]);
            changes.insert(node, limits.min().unwrap_or(u32::MAX));
        }
        changes
    }

    fn readers_in_region(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.dataflow.readers(node).map(|(reader, _)| reader).filter(move |&reader| self.in_same_region(reader, node))
    }
}
