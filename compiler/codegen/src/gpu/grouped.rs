//! Kernels whose elements hold long inner spaces: folds along an axis, and the maps on the same row.
//!
//! A group of threads takes an element. All of them run its scalar code; they share its inner spaces and merge their
//! totals. The host picks the group's size from the extents, from one thread to a whole block. Where the inner space is
//! contiguous a group's lanes are neighbours; elsewhere neighbours take neighbouring elements. If there are too few elements
//! to fill the device, a lone fold is also split among blocks, and the block with the last part goes on with the total.
//!
//! There are up to three variants: rows that stay in registers through several inner spaces, vectors, and single items.

use gc_ir::{Inner, Kernel, Monoid, Scalar, Statement, Symbols};
use gc_plan::Expr;
use inkwell::AtomicRMWBinOp;

use super::fold::fold_share;
use super::outlets::Outlets;
use super::tile::{Row, Tile};
use super::tuning::{Layout, Tuning, knob};
use super::warp::LANES;
use crate::body::Item;
use crate::builder::{Leaves, Pointer, Value};
use crate::frame::Frame;
use crate::host::{Arithmetic, Host};
use crate::reduce::{Accumulator, Columns, split};

/// A split must leave each thread this many tiles.
const TILES_PER_SPLIT: i64 = 4;

pub fn long_inners<'k>(kernel: &'k Kernel, symbols: &Symbols) -> Vec<&'k Inner> {
    kernel.function.body.statements.iter().filter_map(|statement| long_inner(statement, symbols)).collect()
}

fn long_inner<'k>(statement: &'k Statement, symbols: &Symbols) -> Option<&'k Inner> {
    let Statement::Inner(inner) = statement else { return None };
    (!Inner::is_short(inner.extent, &symbols.sizes)).then_some(inner)
}

pub fn launch<'a>(host: &Host<'a>, kernel: &'a Kernel) {
    let inners = long_inners(kernel, host.symbols);
    let bodies: Vec<_> = inners.iter().map(|inner| &inner.body).collect();
    let extents = || inners.iter().map(|inner| host.size(inner.extent));
    let longest = host.keep(extents().fold(Expr::Int(0), Expr::at_least));
    let variant =
        |name, tuning, resident| Variant { kernel, inners: &inners, name, tuning, resident, longest: &longest };
    let tuning = |bytes, vectors| Tuning::grouped(&kernel.function, &bodies, bytes, vectors);
    let (items, vectors, resident) = (
        tuning(knob("ITEMS_B", 32), false),
        tuning(knob("VECTORS_B", 64), true),
        tuning(knob("RESIDENT_B", 128), true),
    );

    let vector = vectors.layout.vector.max(resident.layout.vector) as i64;
    let is_whole = |extent: Expr| extent.clone().modulo(vector).equals(0).and(Expr::Int(0).below(extent));
    let has_streams = bodies.iter().any(|body| body.ops().iter().any(|op| matches!(op, gc_ir::Op::Stream { .. })));
    let use_vectors =
        if has_streams && vector > 1 { extents().map(is_whole).fold(Expr::Int(1), Expr::and) } else { Expr::Int(0) };
    let capacity = resident.layout.items() as i64 * i64::from(resident.blocks.threads);
    let rereads = inners.len() > 1 && inners.iter().all(|inner| inner.contiguous && inner.extent == inners[0].extent);
    let fits = if rereads { longest.clone().below(capacity + 1) } else { Expr::Int(0) };
    host.either(
        use_vectors,
        || {
            host.either(
                fits,
                || variant("_resident", resident, true).launch(host),
                || variant("_vectors", vectors, false).launch(host),
            )
        },
        || variant("", items, false).launch(host),
    );
}

struct Variant<'a, 'v> {
    kernel: &'a Kernel,
    inners: &'v [&'a Inner],
    name: &'static str,
    tuning: Tuning,
    /// One tile holds a whole inner space, so what two of them both compute is computed once.
    resident: bool,
    longest: &'v Expr,
}

impl<'a> Variant<'a, '_> {
    fn launch(&self, host: &Host<'a>) {
        let Tuning { blocks, layout } = self.tuning;
        let (count, contiguous) = (host.size(self.kernel.count), self.inners.iter().any(|inner| inner.contiguous));
        // The fewest lanes that cover the inner space with one tile, but no more than the elements leave unused.
        let doubles = |shift: u32| {
            let wanted = Expr::Int((layout.items() << shift) as i64).below(self.longest.clone());
            if contiguous {
                wanted
            } else {
                wanted.and(count.clone().below(i64::from(blocks.threads >> (shift + 1)) + 1))
            }
        };
        let steps: Vec<_> = (0..blocks.threads.ilog2()).map(|shift| host.keep(doubles(shift))).collect();
        let shift = host.keep(steps.iter().cloned().fold(Expr::Int(0), Expr::plus));
        let lanes = host.keep(steps.iter().fold(Expr::Int(1), |lanes, step| lanes.times(step.clone().plus(1))));
        let per_block = host.keep(Expr::Int(blocks.threads.into()).over(lanes.clone()));
        let units = host.keep(count.over_up(per_block.clone()));

        host.launch(&format!("{}{}", self.kernel.name, self.name), blocks, |frame| {
            frame.moves_arrays_of(self.kernel);
            for inner in self.inners {
                frame.call_raw("llvm.assume", None, &[(frame.size(inner.extent).bits() % layout.vector).eq(0).raw]);
            }
            let splits = match self.inners {
                [only] if !only.has_sinks() => {
                    let worth = self.longest.clone().over(lanes.times(layout.items() as i64 * TILES_PER_SPLIT));
                    host.keep(frame.resident().over(units.clone()).at_most(worth).at_least(1))
                }
                _ => Expr::Int(1),
            };
            let outlets = Outlets::begin(frame, self.kernel);
            let group = Group::new(frame, self, &outlets, frame.argument(&shift).cast(Scalar::U32), contiguous);
            let split =
                (splits != Expr::Int(1)).then(|| Split::new(frame, self.inners[0], &splits, &units, &per_block));
            let (work, uniforms) =
                (host.keep(units.clone().times(splits.clone())), frame.uniforms(&self.kernel.function));
            frame.for_range((frame.block(), frame.argument(&work)), frame.blocks(), |work| {
                group.run(&uniforms, work, frame.argument(&units), split.as_ref());
            });
            let blocks = outlets.blocks_for(work);
            outlets.finish(&blocks);
            blocks
        });
    }
}

/// The memory through which the blocks that share a fold meet.
struct Split<'a> {
    parts: Value<'a>,
    /// For each unit, the parts that are done.
    done: Pointer<'a>,
    partials: Vec<Columns<'a>>,
}

impl<'a> Split<'a> {
    fn new(frame: &Frame<'a, '_>, inner: &Inner, parts: &Expr, units: &Expr, per_block: &Expr) -> Self {
        let units = frame.host.keep(Expr::Int(1).below(parts.clone()).times(units.clone()));
        let len = units.clone().times(per_block.clone()).times(parts.clone());
        let partials = inner
            .folds
            .iter()
            .map(|fold| frame.scratch_columns("partial totals", &fold.total().types(), &len))
            .collect();
        Self { parts: frame.argument(parts), done: frame.scratch("parts done", Scalar::U32, units, true), partials }
    }
}

/// A thread's place in its group.
struct Group<'a, 'f> {
    frame: &'f Frame<'a, 'f>,
    variant: &'f Variant<'a, 'f>,
    outlets: &'f Outlets<'a, 'f>,
    /// All are `u32`: the group's size, this thread's number in it, how far apart its threads are, and its number in the block.
    lanes: Value<'a>,
    lane: Value<'a>,
    spacing: Value<'a>,
    number: Value<'a>,
    per_block: Value<'a>,
}

impl<'a, 'f> Group<'a, 'f> {
    fn new(
        frame: &'f Frame<'a, 'f>,
        variant: &'f Variant<'a, 'f>,
        outlets: &'f Outlets<'a, 'f>,
        shift: Value<'a>,
        contiguous: bool,
    ) -> Self {
        let (thread, one) = (frame.thread(), frame.u32(1));
        let groups_shift = frame.u32(frame.threads.ilog2()) - shift;
        let (lanes, per_block) = (one << shift, one << groups_shift);
        let (lane, number, spacing) = if contiguous {
            (thread & (lanes - 1), thread >> shift, one)
        } else {
            (thread >> groups_shift, thread & (per_block - 1), per_block)
        };
        Self { frame, variant, outlets, lanes, lane, spacing, number, per_block }
    }

    /// Runs one part of one unit, which is an element for each group of the block.
    fn run(&self, uniforms: &Item<'a>, work: Value<'a>, units: Value<'a>, split: Option<&Split<'a>>) {
        let (frame, kernel) = (self.frame, self.variant.kernel);
        let place = |is_split: Value<'a>| {
            let divided =
                || [work.cast(Scalar::U32) % units.cast(Scalar::U32), work.cast(Scalar::U32) / units.cast(Scalar::U32)];
            frame.either(is_split, || divided().map(|part| part.cast(Scalar::I64)).into(), || vec![work, frame.i64(0)])
        };
        let [unit, part] = place(split.map_or(frame.boolean(false), |split| split.parts.gt(1)))[..] else {
            unreachable!()
        };
        let slot = unit * self.per_block.cast(Scalar::I64) + self.number.cast(Scalar::I64);
        let count = frame.size(kernel.count);
        // A group past the end repeats the last element, so that it reaches the same barriers.
        let (exists, position) = (slot.lt(count), slot.min(count - 1));
        let mut item = uniforms.at(position, &frame.indices(&kernel.shape, position));

        let is_last_part = split.map_or(frame.boolean(true), |split| part.eq(split.parts - 1));
        let leader = self.outlets.only_if(exists & self.lane.eq(0) & is_last_part);
        let statements = &kernel.function.body.statements;
        for (index, statement) in statements.iter().enumerate() {
            let Some(inner) = long_inner(statement, frame.host.symbols) else {
                frame.run(&mut item, statement, &leader);
                continue;
            };
            let Some(split) = split else {
                let totals = self.share(&item, inner, (frame.i64(0), frame.size(inner.extent)), exists);
                item.set(&inner.results, &totals);
                continue;
            };
            let totals = self.share(&item, inner, self.part_of(frame.size(inner.extent), part, split.parts), exists);
            let totals = frame.either(
                split.parts.gt(1),
                || self.meet(inner, split, [unit, slot, part], &totals),
                || totals.clone(),
            );
            item.set(&inner.results, &totals);
            return frame.when(is_last_part, || {
                statements[index + 1..].iter().for_each(|rest| frame.run(&mut item, rest, &leader))
            });
        }
    }

    /// The range of one of `parts`, which starts at a whole vector.
    fn part_of(&self, extent: Value<'a>, part: Value<'a>, parts: Value<'a>) -> (Value<'a>, Value<'a>) {
        let vector = self.variant.tuning.layout.vector;
        let divided = || vec![(extent.bits().div_ceil(parts.bits() * vector) * vector).cast(Scalar::I64)];
        let each = self.frame.either(parts.gt(1), divided, || vec![extent])[0];
        ((part * each).min(extent), ((part + 1) * each).min(extent))
    }

    /// The group runs a range of an inner space. Every lane holds the totals.
    fn share(
        &self,
        outer: &Item<'a>,
        inner: &Inner,
        (from, to): (Value<'a>, Value<'a>),
        exists: Value<'a>,
    ) -> Leaves<'a> {
        let (frame, Layout { rows, vector }) = (self.frame, self.variant.tuning.layout);
        let [lane, lanes] = [self.lane, self.lanes].map(|value| value.cast(Scalar::I64));
        // Lanes take turns if the order is free, and else a run each.
        let (first, end, stride) = if inner.folds.iter().all(|fold| fold.monoid.commutative) {
            (from + lane * vector, to, lanes * vector)
        } else {
            let (first, end) = self.part_of(to - from, lane, lanes);
            (from + first, from + end, frame.i64(vector as i64))
        };
        let totals: Vec<_> = inner.folds.iter().map(|fold| Accumulator::new(frame, fold)).collect();
        let run_tile = |first: Value<'a>, is_full: bool| {
            let room = (end - first).max(0).min(i32::MAX).cast(Scalar::U32);
            let first = if self.variant.resident { room.gt(0).select(first, 0) } else { first };
            let mut inside = Vec::new();
            let row = |row: usize| {
                let offset = stride.cast(Scalar::U32) * row;
                inside.push(if is_full { frame.boolean(true) } else { offset.lt(room) });
                let first = first.advance(inside[row].select(offset, 0).cast(Scalar::I64));
                Row {
                    items: (0..vector).map(|item| outer.within(inner, first.advance(item))).collect(),
                    first,
                    exists: exists & inside[row],
                    interior: None,
                }
            };
            let mut tile = Tile { rows: (0..rows).map(row).collect(), reversed: false, guarded: false };
            tile.run(frame, &inner.body.statements, self.outlets);
            for (total, results) in totals.iter().zip(split(&inner.folds, &inner.body.results)) {
                let items = tile
                    .rows
                    .iter()
                    .zip(&inside)
                    .flat_map(|(row, &inside)| row.items.iter().map(move |item| (item, inside)));
                let values: Vec<_> = items
                    .map(|(item, inside)| frame.masked(&total.reduction.monoid, inside, &item.get_all(results)))
                    .collect();
                total.add(frame, &values);
            }
        };
        if self.variant.resident {
            run_tile(first, false);
        } else {
            let rest = frame.fold_range((first, end - stride * (rows - 1)), stride * rows, &[first], |first, _| {
                run_tile(first, true);
                vec![first + stride * rows]
            })[0];
            if rows > 1 {
                frame.when(rest.lt(end), || run_tile(rest, false));
            }
        }
        totals.iter().flat_map(|total| self.merge(total.reduction.total(), total.total())).collect()
    }

    /// Combines one value from each lane, in lane order. Every lane holds the result.
    fn merge(&self, monoid: &Monoid, value: Leaves<'a>) -> Leaves<'a> {
        let (frame, span) = (self.frame, self.spacing * self.lanes);
        let in_warp = (0..LANES.ilog2()).fold(value, |value, step| {
            let is_lane = self.spacing.le(1 << step) & span.gt(1 << step);
            frame.either(is_lane, || frame.warp_merge(monoid, &value, 1 << step), || value.clone())
        });
        let values = frame.shared_columns(&monoid.types(), frame.threads as usize);
        let across_warps = || {
            let (thread, step) = (frame.thread(), self.spacing.max(LANES));
            values.at(thread).store(&in_warp);
            frame.barrier();
            let first = (thread & !(span - 1)) + (thread & (step - 1));
            let total =
                frame.fold_range((first + step, first + span), step, &values.at(first).load(), |other, total| {
                    frame.combine(monoid, &total, &values.at(other).load())
                });
            frame.barrier();
            total
        };
        frame.either(span.gt(self.spacing.max(LANES)), across_warps, || in_warp.clone())
    }

    /// Leaves this part's totals. The block with the last part waits for the others, and alone gets the totals of all.
    fn meet(
        &self,
        inner: &Inner,
        meeting: &Split<'a>,
        [unit, slot, part]: [Value<'a>; 3],
        totals: &[Value<'a>],
    ) -> Leaves<'a> {
        let (frame, parts, done) = (self.frame, meeting.parts, meeting.done.at(unit));
        let partials: Vec<_> = meeting.partials.iter().map(|columns| columns.at(slot * parts)).collect();
        frame.when(self.lane.eq(0), || {
            partials.iter().zip(split(&inner.folds, totals)).for_each(|(columns, total)| columns.at(part).store(total));
            frame.fence();
        });
        frame.barrier();
        frame.when(frame.thread().eq(0), || _ = done.fetch(AtomicRMWBinOp::Add, frame.u32(1)));
        frame.or_zeros(part.eq(parts - 1), || {
            frame.when(frame.thread().eq(0), || {
                frame.repeat(&[], |nothing| (done.load_atomic().lt(parts.cast(Scalar::U32)), nothing));
                frame.fence();
            });
            frame.barrier();
            let [lane, lanes] = [self.lane, self.lanes].map(|value| value.cast(Scalar::I64));
            let total = |(fold, partials): (&gc_ir::Reduction, _)| {
                self.merge(fold.total(), fold_share(frame, fold.total(), partials, parts, lane, lanes))
            };
            inner.folds.iter().zip(&partials).flat_map(total).collect()
        })
    }
}
