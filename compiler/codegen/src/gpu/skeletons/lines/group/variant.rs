//! The run-time choices for a kernel over lines, as expressions that the host evaluates: which variant applies, how
//! many threads share an element, and among how many blocks a fold is split.

use gc_ir::{Inner, Kernel, Monoid, Op, Scalar};
use gc_plan::Expr;

use crate::frame::Frame;
use crate::gpu::tuning::{GroupTuning, Spaces, Strategy};
use crate::host::{Arithmetic, Host};
use crate::primitives::warp::LANES;

/// With fewer lanes than this, most of each sector that a group loads is wasted, so it doubles as soon as each lane has
/// one tile. A larger group doubles only when each lane has `TILES_PER_LANE`.
const COALESCED_LANES: usize = 8;
const TILES_PER_LANE: usize = 4;
/// If the inner space is not contiguous, groups grow until the launch has this many threads, as long as a block still
/// takes `NARROWEST_FOLD` adjacent elements.
const ENOUGH_THREADS: usize = 1 << 17;
const NARROWEST_FOLD: usize = 128;
/// As `NARROWEST_FOLD`, but lower, because a scan cannot be split among blocks to gain parallelism.
const NARROWEST_SCAN: usize = 8;
/// Columns that are read several times are shared until each lane has at most `REREAD_PER_LANE` positions, so that those
/// in flight stay in the cache.
const NARROWEST_REREAD: usize = 16;
const REREAD_PER_LANE: usize = 32;
/// The parts of a split fold that each lane may have to merge, unless one wave of blocks has more.
const PARTS_PER_LANE: i64 = 16;
/// Lanes that exchange more than this leave a scatter too little shared memory for its usual bins.
const SMALL_EXCHANGE_BYTES: usize = 12 << 10;

pub struct Variant<'a, 'v> {
    pub kernel: &'a Kernel,
    pub spaces: &'v Spaces<'a>,
    pub strategy: Strategy,
    pub tuning: GroupTuning,
    /// The greatest extent of the kernel's inner spaces.
    pub longest: &'v Expr,
}

impl<'a> Variant<'a, '_> {
    pub fn applies(&self, host: &Host) -> Expr {
        let GroupTuning { layout, elements, .. } = self.tuning;
        let is_multiple = |size, of: usize| {
            let size = host.size(size);
            size.clone().modulo(of as i64).equals(0).and(Expr::Int(0).below(size))
        };
        let in_vectors = |vector| {
            self.spaces.inners.iter().map(|inner| is_multiple(inner.extent, vector)).fold(Expr::Int(1), Expr::and)
        };
        let at_most = |capacity: Expr| self.longest.clone().below(capacity.plus(1));
        let one_tile = Expr::Int((layout.items() * self.most_lanes()) as i64);
        match self.strategy {
            Strategy::Short => {
                // If vector loads are possible, `Vectors` takes over at a quarter of the length, where a few lanes each
                // have a tile.
                let has_vectors = self.spaces.vector.map_or(Expr::Int(0), in_vectors);
                in_vectors(1).and(at_most(one_tile.over(has_vectors.times(3).plus(1))))
            }
            Strategy::Resident => in_vectors(layout.vector).and(at_most(one_tile)),
            Strategy::RegisterTile => {
                let row = self.kernel.shape.last().filter(|_| self.needs_whole_rows());
                let is_wide = Expr::Int(NARROWEST_FOLD as i64 - 1).below(host.size(self.kernel.count));
                is_wide.and(row.map_or(Expr::Int(1), |&row| is_multiple(row, elements)))
            }
            _ if self.has_long_rows() => in_vectors(layout.vector).and(one_tile.over(4).below(self.longest.clone())),
            Strategy::Vectors => in_vectors(layout.vector),
            Strategy::Long | Strategy::Items => Expr::Int(1),
        }
    }

    /// Whether register tiles are aligned only if the length of a row is a multiple of theirs.
    pub fn needs_whole_rows(&self) -> bool {
        self.kernel.shape.len() > 1 || self.kernel.function.body.ops().contains(&&Op::Size(self.kernel.count))
    }

    /// Whether adjacent elements load the same addresses, as in an n-body sum. All warps then go through them together.
    pub fn shares_loads(&self) -> bool {
        self.strategy == Strategy::Vectors && !self.spaces.contiguous
    }

    /// Whether this variant is for long rows that are read several times. It applies only if a group takes more than a
    /// quarter of its block, and so has whole warps.
    pub fn has_long_rows(&self) -> bool {
        self.spaces.rereads && matches!(self.strategy, Strategy::Vectors | Strategy::Long)
    }

    pub fn most_lanes(&self) -> usize {
        let in_warp = self.strategy == Strategy::Short || self.spaces.contiguous && self.spaces.scans;
        if in_warp { LANES } else { self.tuning.blocks.threads as usize }
    }

    /// Whether the lanes need much shared memory to exchange their totals. If the inner space is not contiguous, every
    /// thread needs a slot there.
    pub fn is_staged(&self) -> bool {
        let bytes = |monoid: &Monoid| monoid.types().into_iter().map(Scalar::bytes).sum::<usize>();
        let exchanged = |inner: &&Inner| {
            let totals = inner.folds.iter().map(|fold| bytes(fold.total())).sum::<usize>() * self.tuning.elements;
            inner.prefixes().map(|prefix| bytes(&prefix.monoid)).fold(totals, usize::max)
        };
        let most = self.spaces.inners.iter().map(exchanged).max().unwrap_or(0);
        !self.spaces.contiguous && most * self.tuning.blocks.threads as usize > SMALL_EXCHANGE_BYTES
    }

    /// Whether a group of `lanes` should be twice as large.
    pub fn doubles(&self, host: &Host, lanes: usize) -> Expr {
        let (GroupTuning { blocks, layout, elements, .. }, scans) = (self.tuning, self.spaces.scans);
        let takes_one = self.strategy.is_one_tile() || self.has_long_rows() || scans || lanes < COALESCED_LANES;
        let tiles = if takes_one { 1 } else { TILES_PER_LANE };
        let has_work = Expr::Int((lanes * tiles * layout.items()) as i64).below(self.longest.clone());
        if self.spaces.contiguous {
            return has_work;
        }
        let left = blocks.threads as usize / (2 * lanes) * elements;
        if self.spaces.inners.len() > 1 && !scans && left >= NARROWEST_REREAD {
            return Expr::Int((lanes * REREAD_PER_LANE) as i64).below(self.longest.clone());
        }
        let may_narrow = !self.shares_loads() && left >= if scans { NARROWEST_SCAN } else { NARROWEST_FOLD };
        let enough = if may_narrow { ENOUGH_THREADS * elements / lanes } else { left + 1 };
        has_work.and(host.size(self.kernel.count).below(enough as i64))
    }

    /// The number of blocks that share each unit.
    pub fn parts(&self, frame: &Frame, lanes: &Expr, units: &Expr) -> Expr {
        let is_lone_fold = matches!(self.spaces.inners[..], [only] if !only.has_sinks() && !only.scans());
        if !is_lone_fold || self.strategy.is_one_tile() {
            return Expr::Int(1);
        }
        let filling = |waves: i64| frame.resident().times(waves).over(units.clone());
        let worth =
            self.longest.clone().over(lanes.clone().times((self.tuning.layout.items() * TILES_PER_LANE) as i64));
        // Finer parts end more evenly, but leave more totals to merge.
        let parts = match self.strategy {
            _ if self.shares_loads() => filling(8),
            Strategy::Items if !self.spaces.contiguous => filling(1),
            Strategy::RegisterTile => filling(4).at_most(lanes.clone().times(PARTS_PER_LANE).at_least(filling(1))),
            _ => filling(4),
        };
        frame.host.keep(parts.at_most(worth).at_least(1))
    }
}
