//! Looks for kernels that could merge with another over the same space, either by being delayed to its level or by
//! walking along the lines that it folds. `placement` then runs again with those moves, and keeps the result if it has
//! fewer kernels.

use std::collections::HashMap;

use gc_ir::*;
use itertools::Itertools;

use crate::access::Access;
use crate::facts::Walks;
use crate::groups::{Group, MOST_CANDIDATES, Target};
use crate::pass::Pass;
use crate::placement::Placement;

/// Constraints for the second run of placement. They affect only speed: any choice leaves the schedule correct.
#[derive(Default)]
pub struct Moves {
    /// The level before which a node is not to run.
    pub min_levels: HashMap<NodeId, u32>,
    /// Nodes to compute in a pass along an axis, though they need no fold of their line.
    pub into_passes: HashMap<NodeId, Pass>,
}

impl Placement<'_> {
    pub fn moves_to_share(&self) -> Moves {
        let (due, changes) = (self.due_levels(), self.change_levels());
        let mut groups: Vec<_> = self.groups.iter().collect();
        groups.sort_by_key(|group| (group.level, group.row_length.is_some(), self.columns_of(group).is_some()));
        let mut by_space: HashMap<_, Vec<&Group>> = HashMap::new();
        let mut moves = Moves::default();
        for group in groups.into_iter().rev() {
            let targets = || group.targets.iter().map(|target| target.node());
            let needed = targets().flat_map(|node| self.readers_in_region(node)).map(|reader| due[&reader]);
            let limits = needed.chain(targets().map(|node| changes[&node]));
            let deadline = limits.filter(|&level| level > group.level).min().unwrap_or(u32::MAX);
            let pass_of = |other: &Group| match self.columns_of(other) {
                Some((shape, pass)) if shape == group.shape => pass,
                _ => Pass::forward(other.shape.len()),
            };
            let fits = |other: &&&Group| {
                let can_move =
                    || group.walks == Walks::ANY && targets().all(|node| self.can_go_in(node, pass_of(other)));
                let gains = if other.shape == group.shape { other.level > group.level } else { can_move() };
                gains && other.level < deadline && other.takes(group)
            };
            let candidates = by_space.entry((group.region, group.shape.clone())).or_default();
            if let Some(other) = candidates.iter().rev().take(MOST_CANDIDATES).find(fits) {
                moves.min_levels.extend(targets().map(|node| (node, other.level)));
                if other.shape != group.shape {
                    moves.into_passes.extend(targets().map(|node| (node, pass_of(other))));
                    // The fold must not run earlier, if an array that it waited for is no longer stored.
                    moves.min_levels.extend(other.targets.iter().map(|target| (target.node(), other.level)));
                }
            } else {
                candidates.push(group);
                let rows = group.row_length.map(|length| [&group.shape[..], &[length]].concat());
                if let Some(shape) = rows.or_else(|| Some(self.columns_of(group)?.0.to_vec())) {
                    by_space.entry((group.region, shape)).or_default().push(group);
                }
            }
        }
        moves
    }

    /// The shape whose long columns a group folds, if that is all it does, and the pass down those.
    fn columns_of(&self, group: &Group) -> Option<(&[SizeId], Pass)> {
        let columns = |target: &Target| {
            let facts = self.facts(target.node(), group.level);
            let fold = self.dataflow.node(facts.column_fold.filter(|_| facts.folds == 1 && facts.pass.is_none())?);
            Some((&fold.shape[..], Pass::of(fold)?)).filter(|_| fold.shape.len() == group.shape.len() + 1)
        };
        group.targets.iter().map(columns).all_equal_value().ok()?
    }

    /// Only maps go down columns, since a fold that has any other sink is not split among blocks.
    fn can_go_in(&self, id: NodeId, pass: Pass) -> bool {
        let node = self.dataflow.node(id);
        let suits = match node.kind {
            Kind::Generate => !self.is_initial_value(id),
            Kind::Fold { axis: Some(_), .. } => false,
            _ => pass == Pass::by_rows(node),
        };
        suits && self.line_readers.contains(&(id, pass)) && !self.facts(id, self.levels[&id]).needs_own_space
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
