//! Finds the costly nodes that would be computed more than once, by following each kernel's targets back to their sources.

use std::collections::{BTreeSet, HashMap};

use gc_ir::*;
use indexmap::IndexSet;
use itertools::Itertools;

use crate::access::Access;
use crate::facts::CHEAP;
use crate::pass::Pass;
use crate::placement::{Placement, Reason};

/// What one kernel may spend on computing an element again. To store it would split the kernel too.
const MOST_WASTE: u64 = 8 * CHEAP;

/// Where a node's elements are computed: a kernel, and in it the top or a turn that was taken on the way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Place {
    kernel: usize,
    turn: Option<usize>,
}

#[derive(PartialEq, Eq, Hash)]
enum Turn<'a> {
    /// Into an inner space. Folds that follow equally many others share one, and the row's sinks share the last.
    Pass { shape: &'a [SizeId], pass: Pass, folds: Option<u32> },
    /// To the indices of one of a reader's reads.
    Pick { reader: NodeId, read: usize },
}

/// Each turn, with the place that it starts from.
#[derive(Default)]
struct Turns<'a>(IndexSet<(Place, Turn<'a>)>);

impl<'a> Turns<'a> {
    fn take(&mut self, from: Place, turn: Turn<'a>) -> Place {
        Place { turn: Some(self.0.insert_full((from, turn)).0), ..from }
    }

    fn back(&self, place: Place) -> Place {
        place.turn.map_or(place, |turn| self.0[turn].0)
    }
}

impl<'a> Placement<'a> {
    /// Whether it found any.
    pub fn store_what_is_repeated(&mut self) -> bool {
        let mut turns = Turns::default();
        let mut places = self.places_of_targets(&mut turns);
        let mut changed = false;
        for &node in self.dataflow.order.iter().rev() {
            let Some(mut own) = places.remove(&node) else { continue };
            if !self.barriers.contains(&node) && self.store_if_wasteful(node, &own) {
                changed = true;
                own = own.into_iter().take(1).collect();
            }
            for place in own {
                for (producer, place) in self.places_of_producers(node, place, &mut turns) {
                    places.entry(producer).or_default().insert(place);
                }
            }
        }
        changed
    }

    fn store_if_wasteful(&mut self, node: NodeId, places: &BTreeSet<Place>) -> bool {
        let cost = self.facts(node, self.levels[&node]).cost.max(1);
        let kernels = places.iter().map(|place| place.kernel).dedup().count();
        let within_kernels = cost.saturating_mul((places.len() - kernels) as u64) > MOST_WASTE;
        let is_wasteful = within_kernels || kernels > 1 && cost > CHEAP;
        if is_wasteful {
            // At first the readers of its own level still compute it: they may all be in the kernel that stores it.
            self.barriers.extend((within_kernels || self.is_stored(node)).then_some(node));
            self.stored.entry(node).or_insert(Reason::Costly);
        }
        is_wasteful
    }

    fn places_of_targets(&self, turns: &mut Turns<'a>) -> HashMap<NodeId, BTreeSet<Place>> {
        let mut places: HashMap<_, BTreeSet<_>> = HashMap::new();
        for (kernel, group) in self.groups.iter().enumerate() {
            for node in group.targets.iter().map(|target| target.node()) {
                let (mut place, shape) = (Place { kernel, turn: None }, &self.dataflow.node(node).shape);
                if let Some(pass) = self.facts(node, group.level).pass {
                    place = turns.take(place, Turn::Pass { shape, pass, folds: None });
                }
                places.entry(node).or_default().insert(place);
            }
        }
        places
    }

    /// What is computed for a reader at `place`, and where.
    fn places_of_producers(&self, reader: NodeId, mut place: Place, turns: &mut Turns<'a>) -> Vec<(NodeId, Place)> {
        let (node, level) = (self.dataflow.node(reader), self.groups[place.kernel].level);
        if let Kind::Fold { axis: Some(axis), .. } = node.kind {
            let folds = Some(self.facts(reader, level).folds);
            place = turns.take(place, Turn::Pass { shape: &node.shape, pass: Pass::forward(axis), folds });
        }
        let reads = self.dataflow.producers(reader).enumerate();
        let inlined = reads.filter(|&(_, (producer, access))| self.is_inlined(producer, access, level));
        let locate = |(read, (producer, access))| match access {
            _ if self.dataflow.node(producer).shape.is_empty() => (producer, Place { turn: None, ..place }),
            Access::Current => (producer, place),
            Access::Row if self.joins_row(reader, producer) => (producer, turns.back(place)),
            _ => (producer, turns.take(place, Turn::Pick { reader, read })),
        };
        inlined.map(locate).collect()
    }
}
