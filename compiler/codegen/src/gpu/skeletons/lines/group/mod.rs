//! A group: the threads that share the inner spaces of a few elements, each as one of its *lanes*. This module maps
//! threads to elements and emits plain folds; its submodules add scans, register tiles and folds that are split among
//! blocks.

mod lanes;
mod prefetch;
mod register_tile;
mod scan;
mod split;
mod variant;

use gc_ir::{Inner, Reduction, Scalar, Statement};
pub use split::Split;
use split::UnitPart;
pub use variant::Variant;

use crate::builder::{Leaves, Value};
use crate::element::body::Item;
use crate::element::reduce::{Accumulator, split};
use crate::frame::Frame;
use crate::gpu::tile::sinks::SinkState;
use crate::gpu::tile::{Row, Tile};
use crate::gpu::tuning::{Layout, Strategy};
use crate::primitives::warp::LANES;

type Range<'a> = (Value<'a>, Value<'a>);

struct Element<'a> {
    item: Item<'a>,
    /// The element's position, which may be past the end. Such an element repeats the last real one, so that its
    /// threads reach the same barriers as the others.
    slot: Value<'a>,
    exists: Value<'a>,
}

/// A thread's view of its group. All the numbers are `u32`.
#[derive(Clone, Copy)]
pub struct Group<'a, 'f> {
    frame: &'f Frame<'a, 'f>,
    variant: &'f Variant<'a, 'f>,
    sink_state: &'f SinkState<'a, 'f>,
    lanes: Value<'a>,
    lane: Value<'a>,
    /// The difference between the thread numbers of consecutive lanes.
    spacing: Value<'a>,
    /// The group's index among the block's `groups`.
    number: Value<'a>,
    groups: Value<'a>,
    /// Whether the group's elements are a whole vector of one row, and so run as a register tile.
    has_register_tile: bool,
}

impl<'a, 'f> Group<'a, 'f> {
    /// A group of `2^shift` lanes.
    pub fn new(
        frame: &'f Frame<'a, 'f>,
        variant: &'f Variant<'a, 'f>,
        sink_state: &'f SinkState<'a, 'f>,
        shift: Value<'a>,
    ) -> Self {
        let (thread, one) = (frame.thread(), frame.u32(1));
        let groups_shift = frame.u32(frame.threads.ilog2()) - shift;
        let (lanes, groups) = (one << shift, one << groups_shift);
        let (lane, number, spacing) = if variant.spaces.contiguous {
            (thread & (lanes - 1), thread >> shift, one)
        } else {
            (thread >> groups_shift, thread & (groups - 1), groups)
        };
        Self { frame, variant, sink_state, lanes, lane, spacing, number, groups, has_register_tile: false }
    }

    /// Runs piece number `work`. That is one *unit*, the elements that a block takes at once, or with `split` one part
    /// of a unit.
    pub fn run(&self, uniforms: &Item<'a>, work: Value<'a>, split: Option<&Split<'a>>) {
        let whole = UnitPart { unit: work, part: self.frame.i64(0) };
        let work @ UnitPart { unit, .. } = split.map_or(whole, |split| split.unit_and_part(self.frame, work));
        let run = |has_register_tile| {
            let group = Self { has_register_tile, ..*self };
            let mut elements = group.elements(uniforms, unit);
            match split {
                Some(split) => group.run_part(&mut elements, split, work),
                None => group.run_statements(&mut elements, &self.variant.kernel.function.body.statements),
            }
        };
        self.frame.when_else(self.is_register_tile(unit), || run(true), || run(false));
    }

    fn elements(&self, uniforms: &Item<'a>, unit: Value<'a>) -> Vec<Element<'a>> {
        let (frame, kernel, count) = (self.frame, self.variant.kernel, self.variant.tuning.elements);
        let slot = |index: usize| {
            let is_adjacent = self.variant.strategy == Strategy::RegisterTile;
            let offset = if is_adjacent { self.number * count + index } else { self.groups * index + self.number };
            unit * (self.groups * count).cast(Scalar::I64) + offset.cast(Scalar::I64)
        };
        if self.has_register_tile {
            return self.register_tile(uniforms, slot(0));
        }
        let element = |slot: Value<'a>| {
            let position = slot.min(frame.size(kernel.count) - 1);
            let item = uniforms.at(position, &frame.indices(&kernel.shape, position));
            Element { item, slot, exists: slot.eq(position) }
        };
        (0..count).map(slot).map(element).collect()
    }

    /// The layout of a [`Tile`]. With register tiles only the last unit uses one, so it is kept small to spare
    /// registers.
    fn layout(&self) -> Layout {
        let layout = self.variant.tuning.layout;
        if self.variant.strategy == Strategy::RegisterTile {
            Layout { rows: layout.rows.min(2), ..layout }
        } else {
            layout
        }
    }

    fn run_statements(&self, elements: &mut [Element<'a>], statements: &[Statement]) {
        let frame = self.frame;
        for statement in statements {
            match statement.long_inner(&frame.host.symbols.sizes) {
                Some(inner) => {
                    set_totals(elements, inner, &self.share(elements, inner, (frame.i64(0), frame.size(inner.extent))))
                }
                None => self.run_scalar(elements, std::slice::from_ref(statement), frame.boolean(true)),
            }
        }
    }

    /// Runs scalar code in every lane. Only lane 0 writes to the sinks, and only if `counts` holds.
    fn run_scalar(&self, elements: &mut [Element<'a>], statements: &[Statement], counts: Value<'a>) {
        if self.has_register_tile {
            return self.run_register_tile(elements, statements, self.lane.eq(0) & counts);
        }
        for Element { item, exists, .. } in elements {
            let sinks = self.sink_state.only_if(*exists & self.lane.eq(0) & counts);
            statements.iter().for_each(|statement| self.frame.run(item, statement, &sinks));
        }
    }

    /// Number `part` of the `parts` into which a range is divided. Unless it is empty, it starts a whole number of
    /// vectors (or register tiles) into the range.
    fn part_of(&self, (from, to): Range<'a>, part: Value<'a>, parts: Value<'a>) -> Range<'a> {
        let (layout, len) = (self.variant.tuning.layout, to - from);
        let grain = if self.variant.strategy == Strategy::RegisterTile { layout.items() } else { layout.vector };
        let divided = || vec![(len.bits().div_ceil(parts.bits() * grain) * grain).cast(Scalar::I64)];
        let each = self.frame.either(parts.gt(1), divided, || vec![len])[0];
        (from + (part * each).min(len), from + ((part + 1) * each).min(len))
    }

    /// This lane's contiguous share of a range.
    fn own_run(&self, range: Range<'a>) -> Range<'a> {
        self.part_of(range, self.lane.cast(Scalar::I64), self.lanes.cast(Scalar::I64))
    }

    /// The group runs a range of an inner space. Every lane holds the totals of each element in turn.
    fn share(&self, elements: &[Element<'a>], inner: &Inner, range: Range<'a>) -> Leaves<'a> {
        // One tile and a tree of lanes are accurate enough without a wider type.
        let narrow: Vec<_> = inner.folds.iter().map(|fold| Reduction { wide: None, ..fold.clone() }).collect();
        let folds = if self.variant.strategy.is_one_tile() { &narrow } else { &inner.folds };
        let accumulators = |_| folds.iter().map(|fold| Accumulator::new(self.frame, fold));
        let totals: Vec<_> = elements.iter().flat_map(accumulators).collect();
        if inner.scans() {
            self.scan(&elements[0], inner, &totals, range);
        } else if self.has_register_tile {
            self.fold_register_tile(elements, inner, &totals, self.own_run(range));
        } else {
            self.fold(elements, inner, &totals, range);
        }
        if self.variant.has_long_rows() && inner.position == self.variant.spaces.inners[0].position {
            self.prefetch_next_row(&elements[0].item, inner);
        }
        let monoids: Vec<_> = totals.iter().map(|total| total.reduction.total()).collect();
        let merged = self.merge(&monoids, totals.iter().flat_map(Accumulator::total).collect());
        let types: Vec<_> = inner.folds.iter().flat_map(|fold| fold.total().types()).collect();
        merged.into_iter().zip(types.iter().cycle()).map(|(total, &ty)| total.cast(ty)).collect()
    }

    /// Folds a range into `totals`. Each lane takes its tiles independently of the others.
    fn fold(&self, elements: &[Element<'a>], inner: &Inner, totals: &[Accumulator<'a, '_>], (from, to): Range<'a>) {
        let (frame, Layout { rows, vector }) = (self.frame, self.layout());
        let (step, lane) = (self.lanes * (rows * vector), self.lane);
        // If the folds commute, lanes stride through the row so that their loads coalesce. Otherwise, or if the
        // elements share their loads anyway, each lane takes a contiguous run.
        let is_strided = !self.variant.shares_loads() && inner.folds.iter().all(|fold| fold.monoid.commutative);
        let ((first, end), stride, step) = if !is_strided {
            (self.own_run((from, to)), frame.u32(vector as u32), frame.u32((rows * vector) as u32))
        } else if self.variant.has_long_rows() {
            // A warp's rows follow each other, so their addresses differ by constants.
            let offset = (lane / LANES * (rows * LANES) + lane % LANES) * vector;
            ((from + offset.cast(Scalar::I64), to), frame.u32((LANES * vector) as u32), step)
        } else {
            ((from + lane.cast(Scalar::I64) * vector, to), self.lanes * vector, step)
        };
        let run = |row_starts: Vec<RowStart<'a>>| self.fold_tile(elements, inner, totals, &row_starts);
        if self.variant.strategy.is_one_tile() {
            return run(self.row_starts(first.lt(end).select(first, 0), stride, Some(end - first)));
        }
        let (step, last_row) = (step.cast(Scalar::I64), (stride * (rows - 1)).cast(Scalar::I64));
        let rest = frame.fold_range((first, end - last_row), step, &[first], |first, _| {
            if self.variant.shares_loads() {
                self.prefetch_ahead(&elements[0].item, inner, first);
            }
            run(self.row_starts(first, stride, None));
            vec![first + step]
        })[0];
        if rows > 1 {
            frame.when(rest.lt(end), || run(self.row_starts(rest, stride, Some(end - rest))));
        }
    }

    /// The starts of a tile's rows, which lie `stride` apart. If only `remaining` positions are left, a row beyond them
    /// repeats the first row and is masked.
    fn row_starts(&self, first: Value<'a>, stride: Value<'a>, remaining: Option<Value<'a>>) -> Vec<RowStart<'a>> {
        let remaining = remaining.map(|remaining| remaining.max(0).min(i32::MAX).cast(Scalar::U32));
        let start = |row: usize| {
            let is_inside = remaining.map_or(self.frame.boolean(true), |remaining| (stride * row).lt(remaining));
            RowStart { first: first.advance(is_inside.select(stride * row, 0).cast(Scalar::I64)), is_inside }
        };
        (0..self.layout().rows).map(start).collect()
    }

    fn row(&self, element: &Element<'a>, inner: &Inner, &RowStart { first, is_inside }: &RowStart<'a>) -> Row<'a> {
        let items = (0..self.layout().vector).map(|item| element.item.within(inner, first.advance(item)));
        let (exists, runs) = (element.exists & is_inside, self.frame.boolean(true));
        Row { items: items.collect(), first, exists, runs }
    }

    fn fold_tile(
        &self,
        elements: &[Element<'a>],
        inner: &Inner,
        totals: &[Accumulator<'a, '_>],
        row_starts: &[RowStart<'a>],
    ) {
        let frame = self.frame;
        for batch in row_starts.chunks(self.variant.tuning.rows_at_once) {
            let rows = itertools::iproduct!(batch, elements).map(|(start, element)| self.row(element, inner, start));
            let mut tile = Tile { rows: rows.collect(), reversed: false };
            tile.run(frame, &inner.body.statements, &inner.body.results, self.sink_state);
            for (row, (start, element)) in tile.rows.iter().zip(itertools::iproduct!(batch, 0..elements.len())) {
                for item in &row.items {
                    self.add(&totals[element * inner.folds.len()..], inner, item, start.is_inside);
                }
            }
        }
        totals.iter().for_each(|total| total.flush(frame));
    }

    /// Adds the body's results for one item to the totals, if `counts` holds.
    fn add(&self, totals: &[Accumulator<'a, '_>], inner: &Inner, item: &Item<'a>, counts: Value<'a>) {
        for (total, results) in totals.iter().zip(split(&inner.folds, &inner.body.results)) {
            total.push(self.frame, self.frame.masked(&total.reduction.monoid, counts, &item.get_all(results)));
        }
    }
}

/// Where a row of a tile lies in an inner space.
struct RowStart<'a> {
    first: Value<'a>,
    is_inside: Value<'a>,
}

fn set_totals<'a>(elements: &mut [Element<'a>], inner: &Inner, totals: &[Value<'a>]) {
    for (element, totals) in elements.iter_mut().zip(totals.chunks(inner.results.len().max(1))) {
        element.item.set(&inner.results, totals);
    }
}
