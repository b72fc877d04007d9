//! Kernels that give each element to one thread.
//!
//! The interior is cut into large tiles, which need no test, and the rest into small ones, which are guarded; the same
//! code writes both. In a tile a warp owns consecutive rows, and a lane one vector of each. A block takes one tile, but for
//! folds without a look-back: there one wave of blocks takes them all, strided if the folds commute.

use std::ptr;

use gc_ir::{ArrayId, Kernel, Monoid, Scalar, Sink, Statement};
use gc_plan::Expr;

use super::compact::Survivors;
use super::lookback::Lookback;
use super::outlets::Outlets;
use super::tile::{Row, Stream, Tile};
use super::tuning::{Layout, Tuning, knob};
use super::warp::LANES;
use super::{Gpu, prefix};
use crate::body::Item;
use crate::builder::{Leaves, Value};
use crate::frame::Frame;
use crate::host::{Arithmetic, Host};
use crate::interior::Interior;
use crate::phases::phases;

const SMALL: Layout = Layout { rows: 1, vector: 1 };
/// A look-back stalls its block, so the block asks L2 for the tile this far ahead.
const PREFETCH_BYTES: usize = 4 << 20;
const LINE_BYTES: usize = 128;

pub fn launch<'a>(gpu: &Gpu, host: &Host<'a>, kernel: &'a Kernel) {
    let Tuning { blocks, layout } = Tuning::tiled(kernel, gpu.arch);
    let (threads, count) = (i64::from(blocks.threads), host.size(kernel.count));
    let large_tile = threads * layout.items() as i64;
    let interior = Interior::of(kernel);
    let (from, to) = interior.zone(host);
    let leading = host.keep(from.at_most(count.clone()).over_up(threads));
    let room = to.minus(leading.clone().times(threads)).at_least(0);
    let large = host.keep(if layout.items() > 1 { room.over(large_tile) } else { Expr::Int(0) });
    // At least one, so that folds and counts of nothing are stored.
    let tiles =
        host.keep(count.minus(large.clone().times(large_tile)).over_up(threads).plus(large.clone()).at_least(1));

    host.launch(&kernel.name, blocks, |frame| {
        frame.moves_arrays_of(kernel);
        let outlets = Outlets::begin(frame, kernel);
        let lookbacks = lookbacks(frame, kernel, &tiles);
        let walk = Walk {
            frame,
            kernel,
            outlets: &outlets,
            lookbacks,
            uniforms: frame.uniforms(&kernel.function),
            interior,
            leading: frame.argument(&leading),
            large: frame.argument(&large),
            layout,
        };
        let blocks = if outlets.are_costly() && !kernel.looks_back() {
            walk.many_tiles(frame.argument(&tiles));
            tiles.clone().at_most(frame.resident())
        } else {
            walk.one_tile(if kernel.reversed { frame.blocks() - 1 - frame.block() } else { frame.block() });
            tiles.clone()
        };
        outlets.finish(&blocks);
        blocks
    });
}

fn compaction(statement: &Statement) -> Option<(&[ArrayId], Option<ArrayId>)> {
    let Statement::Sink { sink, .. } = statement else { return None };
    if let Sink::Compact { arrays, count } = &**sink { Some((arrays, *count)) } else { None }
}

/// One for each prefix and compaction.
fn lookbacks<'a>(frame: &Frame<'a, '_>, kernel: &'a Kernel, tiles: &Expr) -> Vec<(&'a Statement, Lookback<'a>)> {
    let lookback = |statement: &'a Statement| {
        let monoid = if let Statement::Prefix(prefix) = statement {
            prefix.monoid.clone()
        } else {
            compaction(statement).map(|_| Monoid::counting())?
        };
        Some((statement, Lookback::new(frame, monoid, tiles)))
    };
    kernel.function.body.statements.iter().filter_map(lookback).collect()
}

struct Walk<'a, 'f> {
    frame: &'f Frame<'a, 'f>,
    kernel: &'a Kernel,
    outlets: &'f Outlets<'a, 'f>,
    lookbacks: Vec<(&'a Statement, Lookback<'a>)>,
    uniforms: Item<'a>,
    interior: Interior<'a>,
    /// How many small tiles come first, how many large ones then, and their layout.
    leading: Value<'a>,
    large: Value<'a>,
    layout: Layout,
}

impl<'a> Walk<'a, '_> {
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
        let (frame, sinks) = (self.frame, self.kernel.sinks());
        let in_order =
            sinks.iter().any(|sink| matches!(sink, Sink::Fold { reduction, .. } if !reduction.monoid.commutative));
        let each = tiles.div_ceil(frame.blocks());
        let (first, step) =
            if in_order { (frame.block() * each, frame.i64(1)) } else { (frame.block(), frame.blocks()) };
        let end = if in_order { (first + each).min(tiles) } else { tiles };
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
        let mut compactions: Vec<_> =
            self.lookbacks.iter().filter(|(statement, _)| compaction(statement).is_some()).collect();
        let mut counted = Vec::new();
        for (index, phase) in phases(&self.kernel.function).into_iter().enumerate() {
            tile.run(frame, phase.statements, self.outlets);
            if index == 0 && is_large && self.kernel.looks_back() {
                self.prefetch(first);
            }
            // A count that is announced before a scan waits has arrived by the time it is needed.
            for (statement, lookback) in compactions.extract_if(.., |(statement, _)| tile.has(statement.operands()[0]))
            {
                counted.push((*statement, Survivors::count(frame, &tile.masks(statement), lookback)));
            }
            for (statement, survivors) in &counted {
                if let Some((arrays, count)) = compaction(statement).filter(|_| phase.holds(statement)) {
                    survivors.store(frame, &tile.values(statement), arrays, count);
                }
            }
            let is_ending = |statement: &Statement| matches!(statement, Statement::Prefix(prefix) if phase.prefix.is_some_and(|own| ptr::eq(own, &**prefix)));
            if let Some((Statement::Prefix(prefix), lookback)) =
                self.lookbacks.iter().find(|(statement, _)| is_ending(statement))
            {
                prefix::scan(frame, &mut tile, prefix, lookback);
            }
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
        Tile { rows: (0..rows).map(row).collect(), reversed, guarded: true }
    }

    fn row(&self, first: Value<'a>, vector: usize, is_large: bool) -> Row<'a> {
        let (frame, kernel) = (self.frame, self.kernel);
        let start = frame.indices(&kernel.shape, first);
        let items = |in_one_row: bool| {
            let mut indices = start.clone();
            let item = |offset| {
                let mut item = self.uniforms.at(first.advance(offset), &indices);
                if is_large {
                    self.interior.assume(frame, &mut item, in_one_row);
                }
                match indices.last_mut() {
                    Some(last) if in_one_row => *last = last.advance(1),
                    _ => indices = self.next_indices(&indices),
                }
                item
            };
            let items = (0..vector).map(item);
            if kernel.reversed { items.collect::<Vec<_>>().into_iter().rev().collect() } else { items.collect() }
        };
        let interior = (is_large && kernel.uses_indices()).then(|| {
            let ((from, to), column) = (self.interior.columns(frame, &start), start[start.len() - 1]);
            (column.ge(from) & column.le(to - vector), items(true))
        });
        let exists = if is_large { frame.boolean(true) } else { first.lt(frame.size(kernel.count)) };
        Row { items: items(false), first, exists, interior }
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
        let streams = self.kernel.function.body.statements.iter().filter_map(Stream::of);
        let arrays: Vec<_> = streams
            .filter(|stream| !stream.reaches_out && stream.shift == 0)
            .map(|stream| frame.input(stream.array))
            .collect();
        let Some(ahead) = knob("AHEAD", PREFETCH_BYTES).checked_div(arrays.iter().map(|array| array.ty.bytes()).sum())
        else {
            return;
        };
        let first = if self.kernel.reversed { first - ahead } else { first + ahead };
        frame.when(first.is_within((self.large - 1) * tile), || {
            for array in arrays {
                let line = LINE_BYTES / array.ty.bytes();
                for start in (0..tile).step_by(line * frame.threads as usize) {
                    let offset = frame.thread() * line + start;
                    let request = || {
                        _ = frame.assembly(
                            "prefetch.global.L2 [$0];",
                            "l",
                            None,
                            &[array.at(first).at(offset).raw.into()],
                        )
                    };
                    frame.when(offset.lt(tile), request);
                }
            }
        });
    }
}
