//! Kernels whose elements hold long inner spaces: folds along an axis, and the maps on the same row.
//!
//! A group of threads takes a few elements. All of them run their scalar code; they share the inner spaces and merge
//! their totals. The host picks the group's size from the extents, from one thread to a whole block. Where the inner space
//! is contiguous a group's lanes are neighbours; elsewhere neighbours take neighbouring elements. If there are too few
//! elements to fill the device, a lone fold is also split among blocks.
//!
//! There are up to three variants: single items, vectors, and either short rows or rows that stay in registers.

use gc_ir::{Inner, Kernel, Op, Scalar, Statement, Symbols};
use gc_plan::Expr;

use super::group::{Group, Split};
use super::outlets::Outlets;
use super::tuning::{GroupTuning, Rows};
use super::warp::LANES;
use crate::host::{Arithmetic, Host};

/// Fewer neighbours than this waste most of what they load, so each takes one tile. More take several before they double.
const COALESCED_LANES: usize = 8;
const TILES_PER_LANE: usize = 4;

pub fn long_inners<'k>(kernel: &'k Kernel, symbols: &Symbols) -> Vec<&'k Inner> {
    kernel.function.body.statements.iter().filter_map(|statement| long_inner(statement, symbols)).collect()
}

pub fn long_inner<'k>(statement: &'k Statement, symbols: &Symbols) -> Option<&'k Inner> {
    let Statement::Inner(inner) = statement else { return None };
    (!Inner::is_short(inner.extent, &symbols.sizes)).then_some(inner)
}

pub fn launch<'a>(host: &Host<'a>, kernel: &'a Kernel) {
    let inners = long_inners(kernel, host.symbols);
    let extents = || inners.iter().map(|inner| host.size(inner.extent));
    let longest = host.keep(extents().fold(Expr::Int(0), Expr::at_least));
    let contiguous = inners.iter().any(|inner| inner.contiguous);
    let variant = |rows| {
        let tuning = GroupTuning::of(&kernel.function, &inners, rows, contiguous);
        Variant { kernel, inners: &inners, rows, contiguous, tuning, longest: &longest }
    };

    let vector = variant(Rows::Vectors).tuning.layout.vector as i64;
    let is_whole = |extent: Expr| extent.clone().modulo(vector).equals(0).and(Expr::Int(0).below(extent));
    let has_streams = inners.iter().any(|inner| inner.body.ops().iter().any(|op| matches!(op, Op::Stream { .. })));
    let in_vectors =
        if has_streams && vector > 1 { extents().map(is_whole).fold(Expr::Int(1), Expr::and) } else { Expr::Int(0) };
    let general = || {
        host.either(in_vectors.clone(), || variant(Rows::Vectors).launch(host), || variant(Rows::Items).launch(host))
    };

    let rereads = inners.len() > 1 && inners.iter().all(|inner| inner.contiguous && inner.extent == inners[0].extent);
    let (special, applies) = if rereads {
        let resident = variant(Rows::Resident);
        let capacity = resident.tuning.layout.items() as i64 * i64::from(resident.tuning.blocks.threads);
        (resident, in_vectors.clone().and(longest.clone().below(capacity + 1)))
    } else {
        let short = variant(Rows::Short);
        let capacity = Expr::Int((short.tuning.layout.items() * LANES) as i64);
        // Vectors win as soon as a few lanes each have a tile of them.
        let capacity = capacity.over(in_vectors.clone().times(3).plus(1));
        let fits =
            extents().map(|extent| Expr::Int(0).below(extent)).fold(longest.clone().below(capacity.plus(1)), Expr::and);
        (short, if contiguous { fits } else { Expr::Int(0) })
    };
    host.either(applies, || special.launch(host), general);
}

pub struct Variant<'a, 'v> {
    pub kernel: &'a Kernel,
    inners: &'v [&'a Inner],
    pub rows: Rows,
    pub contiguous: bool,
    pub tuning: GroupTuning,
    longest: &'v Expr,
}

impl<'a> Variant<'a, '_> {
    /// Whether its streams are the same for neighbouring elements, as in an n-body sum or a matrix product.
    pub fn shares_loads(&self) -> bool {
        self.rows == Rows::Vectors && !self.contiguous
    }

    /// How many times over a split fold fills the device. Finer parts end more evenly, but leave more totals to merge.
    fn waves(&self) -> i64 {
        match self.contiguous {
            true => 4,
            false if self.shares_loads() => 8,
            false => 1,
        }
    }

    pub fn most_lanes(&self) -> usize {
        if self.rows == Rows::Short { LANES } else { self.tuning.blocks.threads as usize }
    }

    /// Whether a group of `lanes` should be twice as large.
    fn doubles(&self, host: &Host, lanes: usize) -> Expr {
        let tiles = if self.rows.is_one_tile() || lanes < COALESCED_LANES { 1 } else { TILES_PER_LANE };
        let has_work = Expr::Int((lanes * tiles * self.tuning.layout.items()) as i64).below(self.longest.clone());
        let groups_left = self.tuning.blocks.threads as usize / (2 * lanes) * self.tuning.elements;
        if self.contiguous {
            has_work
        } else {
            has_work.and(host.size(self.kernel.count).below(groups_left as i64 + 1))
        }
    }

    fn launch(&self, host: &Host<'a>) {
        let GroupTuning { blocks, layout, elements, .. } = self.tuning;
        let steps: Vec<_> =
            (0..self.most_lanes().ilog2()).map(|shift| host.keep(self.doubles(host, 1 << shift))).collect();
        let shift = host.keep(steps.iter().cloned().fold(Expr::Int(0), Expr::plus));
        let lanes = host.keep(steps.iter().fold(Expr::Int(1), |lanes, step| lanes.times(step.clone().plus(1))));
        let per_unit = host.keep(Expr::Int(i64::from(blocks.threads) * elements as i64).over(lanes.clone()));
        let units = host.keep(host.size(self.kernel.count).over_up(per_unit.clone()));

        let name = format!("{}_{}", self.kernel.name, format!("{:?}", self.rows).to_lowercase());
        host.launch(&name, blocks, |frame| {
            frame.moves_arrays_of(self.kernel);
            for inner in self.inners {
                frame.call_raw("llvm.assume", None, &[(frame.size(inner.extent).bits() % layout.vector).eq(0).raw]);
            }
            let parts = match self.inners {
                [only] if !only.has_sinks() && !self.rows.is_one_tile() => {
                    let worth = self.longest.clone().over(lanes.times((layout.items() * TILES_PER_LANE) as i64));
                    host.keep(frame.resident().times(self.waves()).over(units.clone()).at_most(worth).at_least(1))
                }
                _ => Expr::Int(1),
            };
            let outlets = Outlets::begin(frame, self.kernel);
            let group = Group::new(frame, self, &outlets, frame.argument(&shift).cast(Scalar::U32));
            let split = (parts != Expr::Int(1)).then(|| Split::new(frame, self.inners[0], &parts, &units, &per_unit));
            let (work, uniforms) = (host.keep(units.clone().times(parts)), frame.uniforms(&self.kernel.function));
            let blocks = outlets.for_work(work, |work| group.run(&uniforms, work, split.as_ref()));
            outlets.finish(&blocks);
            blocks
        });
    }
}
