//! Finds kernels that could join another over the same space, by waiting for it or by walking row by row as it does.

use std::collections::{HashMap, HashSet};

use gc_ir::*;

use crate::access::Access;
use crate::facts::Walks;
use crate::groups::{Group, MOST_CANDIDATES};
use crate::placement::Placement;

/// Any of these leave a schedule correct.
#[derive(Default)]
pub struct Moves {
    /// The level before which a node is not to run.
    pub floors: HashMap<NodeId, u32>,
    /// Nodes to compute row by row, though they need no fold of their row.
    pub into_rows: HashSet<NodeId>,
}

impl Placement<'_> {
    pub fn moves_to_share(&self) -> Moves {
        let (due, changes) = (self.due_levels(), self.change_levels());
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|group| (group.level, group.row_length.is_some()));
        let mut hosts: HashMap<_, Vec<&Group>> = HashMap::new();
        let mut moves = Moves::default();
        for group in groups.into_iter().rev() {
            let targets = || group.targets.iter().map(|target| target.node());
            let needed = targets().flat_map(|node| self.readers_beside(node)).map(|reader| due[&reader]);
            let limits = needed.chain(targets().map(|node| changes[&node]));
            let deadline = limits.filter(|&level| level > group.level).min().unwrap_or(u32::MAX);
            let fits_rows = group.walks == Walks::ANY && targets().all(|node| self.can_go_by_rows(node));
            let fits = |host: &&&Group| {
                let gains = if host.shape == group.shape { host.level > group.level } else { fits_rows };
                gains && host.level < deadline && host.takes(group)
            };
            let candidates = hosts.entry((group.region, group.shape.clone())).or_default();
            if let Some(host) = candidates.iter().rev().take(MOST_CANDIDATES).find(fits) {
                moves.floors.extend(targets().map(|node| (node, host.level)));
                moves.into_rows.extend(targets().filter(|_| host.shape != group.shape));
            } else {
                candidates.push(group);
                if let Some(length) = group.row_length {
                    hosts.entry((group.region, [&group.shape[..], &[length]].concat())).or_default().push(group);
                }
            }
        }
        moves
    }

    fn can_go_by_rows(&self, node: NodeId) -> bool {
        let is_axis_fold = matches!(self.dataflow.node(node).kind, Kind::Fold { axis: Some(_), .. });
        self.row_readers.contains(&node) && !is_axis_fold && !self.facts(node, self.levels[&node]).bound
    }

    /// The first level at which each node is computed.
    fn due_levels(&self) -> HashMap<NodeId, u32> {
        let mut due = HashMap::new();
        for &node in self.dataflow.order.iter().rev() {
            let first = self.readers_beside(node).map(|reader| due[&reader]).min();
            let is_inlined = !self.is_stored(node) && !self.counted.contains(&node);
            due.insert(node, first.filter(|_| is_inlined).unwrap_or(self.levels[&node]));
        }
        due
    }

    /// The first level at which an array that each node loads may be changed in place. To read it then would take a copy.
    fn change_levels(&self) -> HashMap<NodeId, u32> {
        let (mut handed_on, mut changes) = (HashMap::new(), HashMap::new());
        for &node in &self.dataflow.order {
            let takers = self.dataflow.readers(node).filter(|&(_, access)| access == Access::Stored);
            let takers = takers.filter(|&(taker, _)| self.is_beside(taker, node) && !self.is_initial_value(node));
            handed_on.insert(node, takers.map(|(taker, _)| self.levels[&taker]).min().unwrap_or(u32::MAX));
            let sources = self.dataflow.producers(node).filter(|&(producer, _)| self.is_beside(producer, node));
            let limits =
                sources.map(|(producer, _)| if self.is_stored(producer) { &handed_on } else { &changes }[&producer]);
            changes.insert(node, limits.min().unwrap_or(u32::MAX));
        }
        changes
    }

    fn readers_beside(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.dataflow.readers(node).map(|(reader, _)| reader).filter(move |&reader| self.is_beside(reader, node))
    }
}
