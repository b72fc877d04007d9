//! What it takes to compute a node's element inside a kernel, together with all that is inlined into it.

use std::ops::BitAnd;

use gc_ir::*;

use crate::dataflow::Access;
use crate::placement::{Placement, Reason};

/// Code up to this cost is computed again in each kernel that needs it.
pub const CHEAP: u64 = 48;
/// The cost of an element that loops or depends on other elements.
const COSTLY: u64 = 10_000;
/// Each look-back in a row adds a wait and keeps more values in registers.
pub const MOST_PREFIXES: u32 = 4;

/// The ways in which a kernel may walk its space.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Walks {
    ways: u8,
    /// If it must go by segments: their offsets, and the extent that those cut.
    segments: Option<(ArrayId, SizeId)>,
}

impl Walks {
    const NONE: Self = Self::of(0);
    pub const FORWARD: Self = Self::of(1);
    pub const BACKWARD: Self = Self::of(2);
    /// Several threads may share an element, to run its inner spaces.
    const SHARED: Self = Self::of(4);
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

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub walks: Walks,
    pub cost: u64,
    /// The longest chain of prefixes.
    pub prefixes: u32,
    /// The longest chain of folds along an axis.
    pub folds: u32,
    /// The `Filter` behind whose mask `element` runs.
    pub behind: Option<NodeId>,
    /// It holds a scan, a filter or a fold of segments, so only a kernel that walks its own space can compute it.
    pub bound: bool,
    /// It needs a fold of its own row, so it is computed in an inner space.
    pub in_row: bool,
    /// Whether its position matters. Behind a mask that takes a prefix.
    pub indexed: bool,
    /// It loads an array as large as its own space.
    pub streams: bool,
    pub may_fail: bool,
}

impl Facts {
    fn is_shared(&self) -> bool {
        self.walks == Walks::SHARED
    }
}

impl Placement<'_> {
    /// For a kernel at `level`. A producer that cannot be inlined is marked to be stored in the next round.
    pub fn facts(&self, node: NodeId, level: u32) -> Facts {
        if let Some(&facts) = self.known.borrow().get(&(node, level)) {
            return facts;
        }
        let facts = crate::deeper(|| self.gather(node, level));
        self.known.borrow_mut().insert((node, level), facts);
        facts
    }

    fn own_facts(&self, id: NodeId) -> Facts {
        let (node, symbols) = (self.dataflow.node(id), &self.dataflow.graph.symbols);
        let functions = node.functions();
        let walks = match &node.kind {
            Kind::Scan(scan) if scan.reverse => Walks::BACKWARD,
            Kind::Scan(_) => Walks::FORWARD,
            Kind::Fold { segments: Some(segments), .. } => {
                Walks { segments: Some((segments.offsets, node.shape[0])), ..Walks::RAGGED }
            }
            Kind::Fold { axis: Some(axis), .. } if !Inner::is_short(node.shape[*axis], &symbols.sizes) => Walks::SHARED,
            Kind::Fold { axis: None, combiner, .. } if !combiner.commutative => Walks::ORDERED,
            _ => Walks::ANY,
        };
        let needs_others = matches!(node.kind, Kind::Scan(_)) || walks.is_ragged();
        let costly = needs_others || walks == Walks::SHARED || functions.iter().any(|function| function.body.loops());
        let loads = |op: &&Op| match **op {
            Op::Current(array) => symbols.arrays[array].node.is_none_or(|node| !self.is_beside(node, id)),
            _ => false,
        };
        let streams = node.element.body.ops().iter().any(loads);
        Facts {
            walks,
            cost: if costly { COSTLY } else { functions.iter().map(|function| function.cost()).sum() },
            prefixes: 0,
            folds: 0,
            behind: None,
            bound: needs_others || matches!(node.kind, Kind::Filter { .. }),
            in_row: false,
            indexed: streams || walks.is_ragged() || node.element.used_parameters().contains(&true),
            streams,
            may_fail: functions.iter().any(|function| !function.body.is_total()),
        }
    }

    fn gather(&self, id: NodeId, level: u32) -> Facts {
        let node = self.dataflow.node(id);
        let axis = if let Kind::Fold { axis, .. } = node.kind { axis } else { None };
        let mut facts = self.own_facts(id);
        let mut bound_producers = Vec::new();
        for (producer, access) in self.dataflow.producers(id) {
            if !self.is_inlined(producer, access, level) {
                facts.streams |= access == Access::Current;
                facts.indexed |= access == Access::Current;
                continue;
            }
            let theirs = self.facts(producer, level);
            if let Some(reason) = self.obstacle(id, &facts, producer, &theirs, access) {
                self.cut(producer, reason);
                continue;
            }
            facts.cost = facts.cost.saturating_add(theirs.cost);
            facts.may_fail |= theirs.may_fail;
            facts.folds = facts.folds.max(theirs.folds);
            match access {
                Access::Row if self.joins_row(id, producer) => {
                    facts.in_row = true;
                    facts.walks = facts.walks & Walks::SHARED;
                }
                Access::Current => {
                    let is_filter = matches!(self.dataflow.node(producer).kind, Kind::Filter { .. });
                    facts.behind = facts.behind.or(if is_filter { Some(producer) } else { theirs.behind });
                    facts.indexed |= theirs.indexed && !is_filter;
                    facts.prefixes = facts.prefixes.max(theirs.prefixes);
                    facts.walks = facts.walks & theirs.walks;
                    facts.bound |= theirs.bound;
                    facts.in_row |= theirs.in_row;
                    facts.streams |= theirs.streams;
                    bound_producers.extend(theirs.bound.then_some(producer));
                }
                _ => facts.streams |= access == Access::Once && theirs.streams,
            }
        }
        facts.prefixes += u32::from(matches!(node.kind, Kind::Scan(_)));
        if axis.is_some() {
            facts.folds += 1;
            facts.in_row = false;
        }

        let is_masked = facts.behind.is_some() || matches!(node.kind, Kind::Filter { .. });
        let compacts = is_masked && self.is_stored_at(id, level) && self.can_be_inlined(id);
        if compacts || facts.behind.is_some() && facts.indexed {
            if facts.walks.allows(Walks::FORWARD) {
                facts.walks = Walks::FORWARD;
            } else {
                let unfit = self.dataflow.producers(id).filter(|&(producer, access)| {
                    let walks = || self.facts(producer, level).walks;
                    self.is_inlined(producer, access, level) && !walks().allows(Walks::FORWARD)
                });
                let unfit: Vec<_> = unfit.map(|(producer, _)| producer).collect();
                let culprits = if unfit.is_empty() { bound_producers } else { unfit };
                culprits.into_iter().for_each(|producer| self.cut(producer, Reason::OtherOrder(id)));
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
    ) -> Option<Reason> {
        let node = self.dataflow.node(reader);
        if access == Access::Row && self.joins_row(reader, producer) {
            let fits = !theirs.bound && !theirs.in_row && ours.walks.allows(Walks::SHARED);
            return (!fits).then_some(Reason::Indexed(reader));
        }
        if access != Access::Current {
            return (theirs.bound || theirs.is_shared() || !self.is_worth_repeating(producer, theirs, access))
                .then_some(Reason::Indexed(reader));
        }
        let same_space = self.result_shape(producer) == node.shape;
        let fits = match node.kind {
            // A fold within a fold is left to one thread, which reads a long row of memory badly.
            Kind::Fold { axis: Some(_), .. } => {
                !theirs.bound && (theirs.in_row || !theirs.is_shared() || !theirs.streams)
            }
            _ => {
                (same_space || !theirs.bound)
                    && theirs.prefixes < MOST_PREFIXES + u32::from(!matches!(node.kind, Kind::Scan(_)))
            }
        };
        (!fits || !ours.walks.allows(theirs.walks)).then_some(Reason::OtherOrder(reader))
    }

    /// Whether computing `producer` at the positions that a reader picks beats storing it.
    fn is_worth_repeating(&self, producer: NodeId, facts: &Facts, access: Access) -> bool {
        if self.result_shape(producer).is_empty() {
            return facts.cost <= CHEAP && !facts.may_fail;
        }
        if access != Access::Once {
            return facts.cost <= CHEAP / 8;
        }
        let readers: Vec<_> = self.dataflow.readers(producer).map(|(_, access)| access).collect();
        let picks = readers.iter().filter(|&&access| access != Access::Current).count() as u64;
        let again = picks - 1 + u64::from(readers.contains(&Access::Current) || self.is_stored(producer));
        facts.cost.saturating_mul(again) <= 2 * CHEAP
    }

    pub fn result_shape(&self, node: NodeId) -> Vec<SizeId> {
        let first = self.dataflow.node(node).results.first();
        first.map_or(Vec::new(), |&array| self.dataflow.graph.symbols.arrays[array].shape.clone())
    }
}
