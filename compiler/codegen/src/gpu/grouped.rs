//! Kernels whose elements hold long inner spaces: folds and scans along an axis, and the maps on the same line.
//!
//! A group of threads takes a few elements. All of them run their scalar code; they share the inner spaces and merge
//! their totals. The host picks the group's size from the extents, from one thread to a whole block. Where the inner space
//! is contiguous a group's lanes are neighbours; elsewhere neighbours take neighbouring elements. If there are too few
//! elements to fill the device, a lone fold is also split among blocks.
//!
//! A kernel has a few variants, which [`Rows`] names, and the host picks one of them too.

use gc_ir::{Inner, Kernel, Op, Scalar, SizeId, Statement, Symbols};
use gc_plan::Expr;

use super::group::{Group, Split};
use super::outlets::Outlets;
use super::tuning::{GroupTuning, Rows, Spaces};
use super::warp::LANES;
use crate::host::{Arithmetic, Host};

/// Fewer neighbours than this waste most of what they load, so each takes one tile. More take several before they double.
const COALESCED_LANES: usize = 8;
const TILES_PER_LANE: usize = 4;
/// Groups across a row grow until there are this many threads, while a block keeps so many elements of the row.
const ENOUGH_THREADS: usize = 1 << 17;
const NARROWEST_FOLD: usize = 128;
/// A scan cannot be split among blocks instead.
const NARROWEST_SCAN: usize = 8;
/// The parts of a split fold that each lane may have to merge, unless one wave of blocks has more.
const PARTS_PER_LANE: i64 = 16;

pub fn long_inners<'k>(kernel: &'k Kernel, symbols: &Symbols) -> Vec<&'k Inner> {
    kernel.function.body.statements.iter().filter_map(|statement| long_inner(statement, symbols)).collect()
}

pub fn long_inner<'k>(statement: &'k Statement, symbols: &Symbols) -> Option<&'k Inner> {
    let Statement::Inner(inner) = statement else { return None };
    (!Inner::is_short(inner.extent, &symbols.sizes)).then_some(inner)
}

pub fn launch<'a>(host: &Host<'a>, kernel: &'a Kernel) {
    let spaces = &Spaces::new(kernel, long_inners(kernel, host.symbols), &host.symbols.sizes);
    let longest = spaces.inners.iter().map(|inner| host.size(inner.extent)).fold(Expr::Int(0), Expr::at_least);
    let longest = &host.keep(longest);
    let variant = |rows| Some(Variant { spaces, rows, tuning: spaces.tuning(rows)?, longest });
    let variants: Vec<_> = Rows::BY_PREFERENCE.into_iter().filter_map(variant).collect();
    launch_first(host, &variants);
}

/// The first that applies.
fn launch_first<'a>(host: &Host<'a>, variants: &[Variant<'a, '_>]) {
    if let [first, others @ ..] = variants {
        host.either(first.applies(host), || first.launch(host), || launch_first(host, others));
    }
}

pub struct Variant<'a, 'v> {
    pub spaces: &'v Spaces<'a>,
    pub rows: Rows,
    pub tuning: GroupTuning,
    longest: &'v Expr,
}

impl<'a> Variant<'a, '_> {
    fn applies(&self, host: &Host) -> Expr {
        let GroupTuning { layout, elements, .. } = self.tuning;
        let is_multiple =
            |size, of: usize| host.size(size).modulo(of as i64).equals(0).and(Expr::Int(0).below(host.size(size)));
        let in_vectors =
            |vector| self.extents().map(|extent| is_multiple(extent, vector)).fold(Expr::Int(1), Expr::and);
        let at_most = |capacity: Expr| self.longest.clone().below(capacity.plus(1));
        let one_tile = Expr::Int((layout.items() * self.most_lanes()) as i64);
        match self.rows {
            Rows::Short => {
                // Vectors win as soon as a few lanes each have a tile of them.
                let has_vectors = self.spaces.vector.map_or(Expr::Int(0), in_vectors);
                in_vectors(1).and(at_most(one_tile.over(has_vectors.times(3).plus(1))))
            }
            Rows::Resident => in_vectors(layout.vector).and(at_most(one_tile)),
            Rows::Neighbours => {
                let whole_rows = self
                    .spaces
                    .kernel
                    .shape
                    .last()
                    .filter(|_| self.needs_whole_rows())
                    .map(|&row| is_multiple(row, elements));
                Expr::Int(NARROWEST_FOLD as i64 - 1)
                    .below(host.size(self.spaces.kernel.count))
                    .and(whole_rows.unwrap_or(Expr::Int(1)))
            }
            Rows::Vectors => in_vectors(layout.vector),
            Rows::Long => {
                Expr::Int((layout.items() * self.most_lanes() / TILES_PER_LANE) as i64).below(self.longest.clone())
            }
            Rows::Items => Expr::Int(1),
        }
    }

    fn extents(&self) -> impl Iterator<Item = SizeId> {
        self.spaces.inners.iter().map(|inner| inner.extent)
    }

    /// Whether neighbours start at whole vectors only if the length of a row is a multiple of theirs.
    pub fn needs_whole_rows(&self) -> bool {
        self.spaces.kernel.shape.len() > 1
            || self.spaces.kernel.function.body.ops().contains(&&Op::Size(self.spaces.kernel.count))
    }

    /// Whether its streams are the same for neighbouring elements, as in an n-body sum.
    pub fn shares_loads(&self) -> bool {
        self.rows == Rows::Vectors && !self.spaces.contiguous
    }

    /// Whether its groups are sure to have many warps.
    pub fn has_long_rows(&self) -> bool {
        self.spaces.rereads && matches!(self.rows, Rows::Vectors | Rows::Long)
    }

    /// How many times over a split fold fills the device. Finer parts end more evenly, but leave more totals to merge.
    fn waves(&self) -> i64 {
        match self.rows {
            _ if self.shares_loads() => 8,
            Rows::Items if !self.spaces.contiguous => 1,
            _ => 4,
        }
    }

    pub fn most_lanes(&self) -> usize {
        let in_warp = self.rows == Rows::Short || self.spaces.contiguous && self.spaces.scans;
        if in_warp { LANES } else { self.tuning.blocks.threads as usize }
    }

    /// Whether a group of `lanes` should be twice as large.
    fn doubles(&self, host: &Host, lanes: usize) -> Expr {
        let GroupTuning { blocks, layout, elements, .. } = self.tuning;
        let tiles = if self.rows.is_one_tile() || self.has_long_rows() || self.spaces.scans || lanes < COALESCED_LANES {
            1
        } else {
            TILES_PER_LANE
        };
        let has_work = Expr::Int((lanes * tiles * layout.items()) as i64).below(self.longest.clone());
        if self.spaces.contiguous {
            return has_work;
        }
        let left = blocks.threads as usize / (2 * lanes) * elements;
        let stays_wide = left >= if self.spaces.scans { NARROWEST_SCAN } else { NARROWEST_FOLD };
        let too_few = if stays_wide { ENOUGH_THREADS * elements / lanes } else { left + 1 };
        has_work.and(host.size(self.spaces.kernel.count).below(too_few as i64))
    }

    fn launch(&self, host: &Host<'a>) {
        let GroupTuning { blocks, layout, elements, .. } = self.tuning;
        let steps: Vec<_> =
            (0..self.most_lanes().ilog2()).map(|shift| host.keep(self.doubles(host, 1 << shift))).collect();
        let shift = host.keep(steps.iter().cloned().fold(Expr::Int(0), Expr::plus));
        let lanes = host.keep(steps.iter().fold(Expr::Int(1), |lanes, step| lanes.times(step.clone().plus(1))));
        let per_unit = host.keep(Expr::Int(i64::from(blocks.threads) * elements as i64).over(lanes.clone()));
        let units = host.keep(host.size(self.spaces.kernel.count).over_up(per_unit.clone()));

        let name = format!("{}_{}", self.spaces.kernel.name, format!("{:?}", self.rows).to_lowercase());
        host.launch(&name, blocks, |frame| {
            frame.moves_arrays_of(self.spaces.kernel);
            for extent in self.extents() {
                frame.call_raw("llvm.assume", None, &[(frame.size(extent).bits() % layout.vector).eq(0).raw]);
            }
            let parts = match self.spaces.inners[..] {
                [only] if !only.has_sinks() && !only.scans() && !self.rows.is_one_tile() => {
                    let worth =
                        self.longest.clone().over(lanes.clone().times((layout.items() * TILES_PER_LANE) as i64));
                    let filling = |waves: i64| frame.resident().times(waves).over(units.clone());
                    let merged = lanes.times(PARTS_PER_LANE).at_least(filling(1));
                    host.keep(filling(self.waves()).at_most(merged).at_most(worth).at_least(1))
                }
                _ => Expr::Int(1),
            };
            let outlets = Outlets::begin(frame, self.spaces.kernel);
            let group = Group::new(frame, self, &outlets, frame.argument(&shift).cast(Scalar::U32));
            let split =
                (parts != Expr::Int(1)).then(|| Split::new(frame, self.spaces.inners[0], &parts, &units, &per_unit));
            let (work, uniforms) =
                (host.keep(units.clone().times(parts)), frame.uniforms(&self.spaces.kernel.function));
            let blocks = outlets.for_work(work, |work| group.run(&uniforms, work, split.as_ref()));
            outlets.finish(&blocks);
            blocks
        });
    }
}
