//! Finds the costly nodes that inlining would compute more than once, and stores them. It follows each kernel's targets
//! back through their inlined producers, and counts the locations at which each is computed.

use std::collections::{BTreeSet, HashMap};

use gc_ir::*;
use indexmap::IndexSet;
use itertools::Itertools;

use crate::access::Access;
use crate::facts::CHEAP;
use crate::pass::Pass;
use crate::placement::{Placement, Reason};

/// The most instructions that one kernel may spend on recomputing an element. The limit is high, because storing the
/// element would split the kernel too.
const MOST_WASTE: u64 = 8 * CHEAP;

/// Where a node's elements are computed: in which kernel, and in which scope of it (`None` for the top).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Location {
    kernel: usize,
    scope: Option<usize>,
}

#[derive(PartialEq, Eq, Hash)]
enum Scope<'a> {
    /// An inner space. Folds that follow equally many other folds share one, and the row's sinks share the last.
    Pass { shape: &'a [SizeId], pass: Pass, folds: Option<u32> },
    /// The indices of one of a reader's gathers.
    Gather { reader: NodeId, read: usize },
}

/// All scopes, each with the location that encloses it.
#[derive(Default)]
struct Scopes<'a>(IndexSet<(Location, Scope<'a>)>);

impl<'a> Scopes<'a> {
    fn enter(&mut self, from: Location, scope: Scope<'a>) -> Location {
        Location { scope: Some(self.0.insert_full((from, scope)).0), ..from }
    }

    fn enclosing(&self, location: Location) -> Location {
        location.scope.map_or(location, |scope| self.0[scope].0)
    }
}

impl<'a> Placement<'a> {
    /// Stores the costly nodes that would be computed repeatedly. Gives whether there were any.
    pub fn store_what_is_repeated(&mut self) -> bool {
        let mut scopes = Scopes::default();
        let mut locations = self.locations_of_targets(&mut scopes);
        let mut changed = false;
        for &node in self.dataflow.order.iter().rev() {
            let Some(mut own) = locations.remove(&node) else { continue };
            if !self.barriers.contains(&node) && self.store_if_wasteful(node, &own) {
                changed = true;
                own = own.into_iter().take(1).collect();
            }
            for location in own {
                for (producer, location) in self.locations_of_producers(node, location, &mut scopes) {
                    locations.entry(producer).or_default().insert(location);
                }
            }
        }
        changed
    }

    fn store_if_wasteful(&mut self, node: NodeId, locations: &BTreeSet<Location>) -> bool {
        let cost = self.facts(node, self.levels[&node]).cost.max(1);
        let kernels = locations.iter().map(|location| location.kernel).dedup().count();
        let within_kernels = cost.saturating_mul((locations.len() - kernels) as u64) > MOST_WASTE;
        let is_wasteful = within_kernels || kernels > 1 && cost > CHEAP;
        if is_wasteful {
            // The node becomes a barrier only if storing it did not help. Until then the readers of its own level still
            // inline it, since they may all be in the kernel that stores it.
            self.barriers.extend((within_kernels || self.is_stored(node)).then_some(node));
            self.stored.entry(node).or_insert(Reason::Costly);
        }
        is_wasteful
    }

    fn locations_of_targets(&self, scopes: &mut Scopes<'a>) -> HashMap<NodeId, BTreeSet<Location>> {
        let mut locations: HashMap<_, BTreeSet<_>> = HashMap::new();
        for (kernel, group) in self.groups.iter().enumerate() {
            for node in group.targets.iter().map(|target| target.node()) {
                let (mut location, shape) = (Location { kernel, scope: None }, &self.dataflow.node(node).shape);
                let facts = self.facts(node, group.level);
                if let Some(pass) = facts.pass {
                    let folds = facts.joins_fold(self.dataflow.node(node)).then_some(1);
                    location = scopes.enter(location, Scope::Pass { shape, pass, folds });
                }
                locations.entry(node).or_default().insert(location);
            }
        }
        locations
    }

    /// The producers that are inlined into a reader at `location`, and where each is computed.
    fn locations_of_producers(
        &self,
        reader: NodeId,
        mut location: Location,
        scopes: &mut Scopes<'a>,
    ) -> Vec<(NodeId, Location)> {
        let (node, level) = (self.dataflow.node(reader), self.groups[location.kernel].level);
        if let Kind::Fold { axis: Some(axis), .. } = node.kind {
            let folds = Some(self.facts(reader, level).folds);
            location = scopes.enter(location, Scope::Pass { shape: &node.shape, pass: Pass::forward(axis), folds });
        }
        let reads = self.dataflow.producers(reader).enumerate();
        let inlined = reads.filter(|&(_, (producer, access))| self.is_inlined(producer, access, level));
        let locate = |(read, (producer, access))| match access {
            _ if self.dataflow.node(producer).shape.is_empty() => (producer, Location { scope: None, ..location }),
            Access::Current => (producer, location),
            _ if self.joined_line(reader, producer, access).is_some() => (producer, scopes.enclosing(location)),
            _ => (producer, scopes.enter(location, Scope::Gather { reader, read })),
        };
        inlined.map(locate).collect()
    }
}
