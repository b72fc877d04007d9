//! The skeleton for elements that are not independent, or not plain to load: scans, compactions and folds that keep
//! their order, scatters, and the packed columns of tables.
//!
//! The interior of the space is cut into large tiles, which need no bounds checks, and the edges and the tail into
//! small guarded ones. In a tile, each warp owns consecutive rows, and each lane one vector of each row. A block
//! normally takes one tile. If the kernel folds or keeps bins, and has no look-back, one wave of blocks loops over all
//! tiles instead, with a grid stride if the folds commute.

use gc_ir::{Bound, Kernel, Layout, Scalar};
use gc_plan::{Expr, KernelId};

use super::partition::{Partition, Partitions};
use crate::builder::{Cache, Leaves, Value};
use crate::element::body::Item;
use crate::element::source::Source;
use crate::frame::Frame;
use crate::gpu::Gpu;
use crate::gpu::tile::bins::{BinHints, BinLayouts};
use crate::gpu::tile::phases::Phases;
use crate::gpu::tile::sinks::SinkState;
use crate::gpu::tile::{ContiguousLoad, Row, Tile};
use crate::gpu::tuning::{Tuning, scans_table};
use crate::host::{Arithmetic, Host};
use crate::portable::scatter::SAFE_TERMS;
use crate::primitives::LINE_BYTES;
use crate::primitives::warp::LANES;

const SMALL: Layout = Layout { rows: 1, vector: 1 };
/// A look-back stalls its block, so the block first prefetches into L2 the tile that lies this far ahead.
const PREFETCH_BYTES: usize = 4 << 20;
/// Some multiprocessors reach a large table faster than others, so its blocks come in several waves.
const PROBING_WAVES: i64 = 8;

pub fn launch<'a>(gpu: &Gpu, host: &Host<'a>, kernel: &'a Kernel) {
    let tuning = Tuning::of(kernel, host.symbols, gpu.arch).within(gpu.most_items);
    let with = |hints| binned(host, kernel, tuning, hints);
    let are_large = BinLayouts::are_large(host, kernel, tuning.blocks.threads).filter(|_| !kernel.looks_back());
    let plain = || {
        let large = || with(BinHints { are_large: true, ..BinHints::default() });
        host.either(are_large.clone().unwrap_or(Expr::Int(0)), large, || with(BinHints::default()))
    };
    let partitions = Partitions::of(host, kernel, tuning.blocks.threads, gpu.arch);
    let many = || match partitions.as_ref().map(|all| (all, all.pay(host, kernel))) {
        None | Some((_, Expr::Int(0))) => plain(),
        Some((all, pays)) => host.either_by_kernel(
            |id| pays.and(all.fill_device(host, kernel, Expr::Resident(id))),
            || variant(host, kernel, all.tuning, Scatters::Partitioned(all)),
            plain,
        ),
    };
    // With packed columns a kernel is limited by instructions and registers, not by memory. A scatter to very few
    // positions can do with far fewer of both, so it gets a variant of its own.
    let may_gain = scans_table(kernel, host.symbols) && tuning.layout.items() > 1 && !kernel.looks_back();
    match may_gain.then(|| BinLayouts::are_few(host, kernel, tuning.blocks.threads)).flatten() {
        Some(are_few) => host.either(are_few, || with(BinHints { are_few: true, ..BinHints::default() }), many),
        None => many(),
    }
}

/// Launches the kernel with its scatters in shared-memory bins. A long float sum must be flushed to `f64`, by code that
/// takes many registers. So there is also a variant without it, for when one wave of blocks takes all the elements and
/// each copy of a bin gets only a few.
fn binned<'a>(host: &Host<'a>, kernel: &'a Kernel, tuning: Tuning, hints: BinHints) {
    let run = |has_short_sums| variant(host, kernel, tuning, Scatters::Binned(BinHints { has_short_sums, ..hints }));
    let tile = i64::from(tuning.blocks.threads) * tuning.layout.items() as i64;
    let is_even = !kernel.looks_back() && kernel.sending_extents().next().is_none();
    match BinLayouts::terms_per_block(host, kernel, tuning.blocks.threads, hints)
        .filter(|&terms| is_even && tile <= terms)
    {
        Some(terms) => {
            let are_short = |id| {
                let blocks = || Expr::Resident(id);
                host.size(kernel.count).below(blocks().times(terms)).and(blocks().below(2 * SAFE_TERMS))
            };
            host.either_by_kernel(are_short, || run(true), || _ = run(false));
        }
        None => _ = run(false),
    }
}

/// How a variant of a kernel takes its scatters.
#[derive(Clone, Copy)]
enum Scatters<'a, 'p> {
    Binned(BinHints),
    Partitioned(&'p Partitions<'a>),
}

fn variant<'a>(host: &Host<'a>, kernel: &'a Kernel, tuning: Tuning, scatters: Scatters<'a, '_>) -> KernelId {
    let Tuning { blocks, layout } = tuning;
    let (threads, count) = (i64::from(blocks.threads), host.size(kernel.count));
    let large_tile = threads * layout.items() as i64;
    let (mut bounds, mut from, mut to) = (Vec::new(), Expr::Int(0), count.clone());
    for bound in Bound::all_of(kernel, host.symbols) {
        if let Some([first, end]) = bound.positions(kernel, &host.symbols.sizes) {
            (from, to) = (host.keep(from.at_least(host.evaluate(&first))), host.keep(to.at_most(host.evaluate(&end))));
            bounds.push(bound);
        }
    }
    let leading = host.keep(from.at_most(count.clone()).over_up(threads));
    let interior_len = to.minus(leading.clone().times(threads)).at_least(0);
    let large = host.keep(if layout.items() > 1 { interior_len.over(large_tile) } else { Expr::Int(0) });
    // There is at least one tile, so that the fold or the count of an empty space is still stored.
    let tiles =
        host.keep(count.minus(large.clone().times(large_tile)).over_up(threads).plus(large.clone()).at_least(1));

    let body = |frame: &Frame<'a, '_>, partitions: &[Partition<'a, '_>]| {
        frame.moves_arrays_of(kernel);
        frame.streamed.set(&kernel.streamed);
        partitions.iter().for_each(|partition| partition.moves(frame));
        let partitioned: Vec<_> = partitions.iter().map(|one| one.sent.sink).collect();
        let hints = if let Scatters::Binned(hints) = scatters { hints } else { BinHints::default() };
        let sink_state = SinkState::without(frame, kernel, &partitioned, hints);
        let phases = Phases::new(frame, kernel, &tiles);
        let block_tiles = Tiles {
            frame,
            kernel,
            sink_state: &sink_state,
            phases,
            partitions,
            uniforms: frame.uniforms(&kernel.function),
            bounds: &bounds,
            leading: frame.argument(&leading),
            large: frame.argument(&large),
            layout,
        };
        let blocks = if sink_state.are_costly() && !kernel.looks_back() {
            block_tiles.many_tiles(frame.argument(&tiles));
            tiles.clone().at_most(frame.resident().times(if hints.are_large { PROBING_WAVES } else { 1 }))
        } else {
            block_tiles.one_tile(if kernel.reversed { frame.blocks() - 1 - frame.block() } else { frame.block() });
            tiles.clone()
        };
        sink_state.finish(&blocks);
        blocks
    };
    match scatters {
        Scatters::Partitioned(all) => all.around(host, &kernel.name, &tiles, |partitions| {
            host.launch(&format!("{}_partition", kernel.name), blocks, |frame| body(frame, partitions))
        }),
        Scatters::Binned(BinHints { are_few, are_large, has_short_sums, .. }) => {
            let suffixes = [(are_few, "_few"), (are_large, "_large"), (has_short_sums, "_short")];
            let suffix: String =
                suffixes.into_iter().filter_map(|(applies, suffix)| applies.then_some(suffix)).collect();
            host.launch(&format!("{}{suffix}", kernel.name), blocks, |frame| body(frame, &[]))
        }
    }
}

struct Tiles<'a, 'f> {
    frame: &'f Frame<'a, 'f>,
    kernel: &'a Kernel,
    sink_state: &'f SinkState<'a, 'f>,
    phases: Phases<'a>,
    partitions: &'f [Partition<'a, 'f>],
    uniforms: Item<'a>,
    /// What holds in the interior.
    bounds: &'f [Bound],
    /// The number of small tiles before the interior.
    leading: Value<'a>,
    /// The number of large tiles, which follow those. The tiles after them are small again.
    large: Value<'a>,
    layout: Layout,
}

impl<'a> Tiles<'a, '_> {
    fn one_tile(&self, tile: Value<'a>) {
        let is_large = if self.large.as_constant() == Some(0) {
            self.frame.boolean(false)
        } else {
            (tile - self.leading).is_within(self.large)
        };
        let run = |is_large| {
            self.frame.reusing_shared(|| self.run(tile, is_large));
            Vec::new()
        };
        self.frame.either(is_large, || run(true), || run(false));
        self.frame.keep_shared();
    }

    fn many_tiles(&self, tiles: Value<'a>) {
        let (frame, in_order) = (self.frame, self.kernel.folds_in_order());
        let each = tiles.div_ceil(frame.blocks());
        let in_runs = if in_order { frame.boolean(true) } else { self.sink_state.favours_adjacent_tiles() };
        let (first, step) =
            (in_runs.select(frame.block() * each, frame.block()), in_runs.select(frame.i64(1), frame.blocks()));
        let end = in_runs.select((first + each).min(tiles), tiles);
        frame.for_range((first, end), step, |tile| {
            self.one_tile(if self.kernel.reversed { tiles - 1 - tile } else { tile })
        });
    }

    fn run(&self, number: Value<'a>, is_large: bool) {
        let (frame, threads) = (self.frame, self.frame.threads as usize);
        let large_before =
            if is_large { number - self.leading } else { number.lt(self.leading).select(frame.i64(0), self.large) };
        let first = (number + large_before * (self.layout.items() - 1)) * threads;
        let mut tile = self.tile(first, is_large);
        self.phases.run(frame, &mut tile, self.sink_state, || {
            if is_large && self.kernel.looks_back() {
                self.prefetch(first);
            }
        });
        for partition in self.partitions {
            frame.reusing_shared(|| partition.sort_tile(frame, number, &tile));
        }
    }

    fn tile(&self, first: Value<'a>, is_large: bool) -> Tile<'a> {
        let (frame, reversed) = (self.frame, self.kernel.reversed);
        let Layout { rows, vector } = if is_large { self.layout } else { SMALL };
        let last_vector = (frame.threads as usize * rows - 1) * vector;
        let offset = frame.warp() * (rows * LANES * vector) + frame.lane() * vector;
        let own = first + if reversed { frame.u32(last_vector as u32) - offset } else { offset }.cast(Scalar::I64);
        let row = |row: usize| {
            let first = if reversed { own - row * LANES * vector } else { own.advance(row * LANES * vector) };
            self.row(first, vector, is_large)
        };
        Tile { rows: (0..rows).map(row).collect(), reversed }
    }

    fn row(&self, first: Value<'a>, vector: usize, is_large: bool) -> Row<'a> {
        let (frame, kernel) = (self.frame, self.kernel);
        let mut indices = frame.indices(&kernel.shape, first);
        let item = |offset| {
            let mut item = self.uniforms.at(first.advance(offset), &indices);
            item.assume(frame, if is_large { self.bounds } else { &[] });
            indices = self.next_indices(&indices);
            item
        };
        let mut items: Vec<_> = (0..vector).map(item).collect();
        if kernel.reversed {
            items.reverse();
        }
        let exists = if is_large { frame.boolean(true) } else { first.lt(frame.size(kernel.count)) };
        Row { items, first, exists, runs: exists }
    }

    fn next_indices(&self, indices: &[Value<'a>]) -> Leaves<'a> {
        let (mut next, mut carry) = (indices.to_vec(), self.frame.boolean(true));
        for (axis, index) in next.iter_mut().enumerate().rev() {
            let advanced = *index + carry.cast(Scalar::I64);
            carry = if axis == 0 {
                self.frame.boolean(false)
            } else {
                advanced.eq(self.frame.size(self.kernel.shape[axis]))
            };
            *index = carry.select(self.frame.i64(0), advanced);
        }
        next
    }

    fn prefetch(&self, first: Value<'a>) {
        let (frame, tile) = (self.frame, self.frame.threads as usize * self.layout.items());
        let loads = self.kernel.function.body.statements.iter().filter_map(ContiguousLoad::of);
        let arrays: Vec<_> = loads
            .filter(|load| !load.may_be_out_of_bounds && load.shift == 0)
            .map(|load| frame.source(load.array))
            .collect();
        let Some(ahead) = PREFETCH_BYTES.checked_div(arrays.iter().map(|array| array.words.ty.bytes()).sum()) else {
            return;
        };
        let first = if self.kernel.reversed { first - ahead } else { first + ahead };
        frame.when(first.is_within((self.large - 1) * tile), || {
            arrays.into_iter().for_each(|array| self.prefetch_tile(array, first));
        });
    }

    fn prefetch_tile(&self, source: Source<'a>, first: Value<'a>) {
        let (frame, tile) = (self.frame, self.frame.threads as usize * self.layout.items());
        let (line, words) = (LINE_BYTES / source.words.ty.bytes(), source.in_words(frame.u32(tile as u32)));
        for start in (0..tile).step_by(line * frame.threads as usize) {
            let offset = frame.thread() * line + start;
            frame.when(offset.lt(words), || source.word(first).at(offset).prefetch(Cache::L2));
        }
    }
}
