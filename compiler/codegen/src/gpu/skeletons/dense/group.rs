//! A group: the threads that share the inner spaces of a few elements, each as one of its *lanes*. This module maps
//! threads to elements, and emits their scalar code and plain folds.

use gc_ir::{Inner, Kernel, Layout, Order, Reduction, Scalar, Sink, Statement, Threads};

use super::split::{Split, UnitPart};
use crate::builder::{Leaves, Value};
use crate::element::body::{Item, Sinks};
use crate::element::reduce::{Accumulator, split};
use crate::frame::Frame;
use crate::gpu::tile::sinks::SinkState;
use crate::gpu::tile::{Row, Tile};
use crate::primitives::warp::LANES;

pub type Range<'a> = (Value<'a>, Value<'a>);

pub struct Element<'a> {
    pub item: Item<'a>,
    /// The element's position, which may be past the end. Such an element repeats the last real one, so that its
    /// threads reach the same barriers as the others.
    pub slot: Value<'a>,
    pub exists: Value<'a>,
}

/// A thread's view of its group. All the numbers are `u32`.
pub struct Group<'a, 'f> {
    pub frame: &'f Frame<'a, 'f>,
    pub kernel: &'a Kernel,
    pub threads: Threads,
    pub sink_state: &'f SinkState<'a, 'f>,
    pub lanes: Value<'a>,
    pub lane: Value<'a>,
    /// The difference between the thread numbers of consecutive lanes.
    pub spacing: Value<'a>,
    /// The group's index among the block's `groups`.
    pub number: Value<'a>,
    pub groups: Value<'a>,
}

impl<'a, 'f> Group<'a, 'f> {
    pub fn new(
        frame: &'f Frame<'a, 'f>,
        kernel: &'a Kernel,
        threads: Threads,
        sink_state: &'f SinkState<'a, 'f>,
    ) -> Self {
        let (thread, one) = (frame.thread(), frame.u32(1));
        let shift = (frame.size(threads.lanes).cast(Scalar::U32) - 1).count_ones();
        let groups_shift = frame.u32(frame.threads.ilog2()) - shift;
        let (lanes, groups) = (one << shift, one << groups_shift);
        let (lane, number, spacing) = if threads.are_adjacent {
            (thread & (lanes - 1), thread >> shift, one)
        } else {
            (thread >> groups_shift, thread & (groups - 1), groups)
        };
        Self { frame, kernel, threads, sink_state, lanes, lane, spacing, number, groups }
    }

    /// Runs piece number `work`: one unit, or with `split` one part of a unit.
    pub fn run(&self, uniforms: &Item<'a>, work: Value<'a>, split: Option<&Split<'a>>) {
        let (frame, Kernel { count, shape, function, shared, .. }) = (self.frame, self.kernel);
        let whole = UnitPart { unit: work, part: frame.i64(0) };
        let work @ UnitPart { unit, .. } = split.map_or(whole, |split| split.unit_and_part(frame, work));
        let slot = |index: usize| {
            unit * (self.groups * self.threads.elements).cast(Scalar::I64)
                + (self.groups * index + self.number).cast(Scalar::I64)
        };
        // A thread that works alone on one element, and meets no barrier, simply skips it if it is past the end.
        let skips = self.threads.most_lanes == 1 && self.threads.elements == 1 && shared.is_empty();
        let element = |slot: Value<'a>| {
            let position = if skips || !shared.is_empty() { slot } else { slot.min(frame.size(*count) - 1) };
            let exists = if skips || !shared.is_empty() { frame.boolean(true) } else { slot.eq(position) };
            Element { item: uniforms.at(position, &frame.indices(shape, position)), slot, exists }
        };
        frame.when(if skips { slot(0).lt(frame.size(*count)) } else { frame.boolean(true) }, || {
            let mut elements: Vec<_> = (0..self.threads.elements).map(slot).map(element).collect();
            match split {
                Some(split) => self.run_part(&mut elements, split, work),
                None => self.run_statements(&mut elements, &function.body.statements),
            }
        });
        if !shared.is_empty() {
            // The block's next unit writes the shared arrays that slower threads may still be reading.
            frame.barrier();
        }
    }

    pub fn run_statements(&self, elements: &mut [Element<'a>], statements: &[Statement]) {
        let frame = self.frame;
        for statement in statements {
            match statement.long_inner(&frame.host.symbols.sizes) {
                Some(inner) => set_totals(elements, inner, &self.share(elements, inner, self.whole(inner))),
                None => self.run_scalar(elements, std::slice::from_ref(statement), frame.boolean(true)),
            }
        }
    }

    /// Runs scalar code in every lane. Only lane 0 writes to the sinks, and only if `counts` holds.
    pub fn run_scalar(&self, elements: &mut [Element<'a>], statements: &[Statement], counts: Value<'a>) {
        for Element { item, exists, .. } in elements {
            let sinks = FirstLane { group: self, counts: *exists & self.lane.eq(0) & counts };
            statements.iter().for_each(|statement| self.frame.run(item, statement, &sinks));
        }
    }

    pub fn whole(&self, inner: &Inner) -> Range<'a> {
        (self.frame.i64(0), self.frame.size(inner.extent))
    }

    /// Number `part` of the `parts` into which a range is divided. Unless it is empty, it starts a whole number of
    /// vectors into the range.
    pub fn part_of(&self, (from, to): Range<'a>, part: Value<'a>, parts: Value<'a>) -> Range<'a> {
        let (vector, len) = (self.threads.layout.vector, to - from);
        let divided = || vec![(len.bits().div_ceil(parts.bits() * vector) * vector).cast(Scalar::I64)];
        let each = self.frame.either(parts.gt(1), divided, || vec![len])[0];
        (from + (part * each).min(len), from + ((part + 1) * each).min(len))
    }

    /// The group runs a range of an inner space. Every lane holds the totals of each element in turn.
    pub fn share(&self, elements: &[Element<'a>], inner: &Inner, range: Range<'a>) -> Leaves<'a> {
        // One tile and a tree of lanes are accurate enough without a wider type.
        let narrow: Vec<_> = inner.folds.iter().map(|fold| Reduction { wide: None, ..fold.clone() }).collect();
        let folds = if self.threads.is_one_tile { &narrow } else { &inner.folds };
        let accumulators = |_| folds.iter().map(|fold| Accumulator::new(self.frame, fold));
        let totals: Vec<_> = elements.iter().flat_map(accumulators).collect();
        if inner.scans() {
            self.scan(&elements[0], inner, &totals, range);
        } else {
            self.fold(elements, inner, &totals, range);
        }
        if self.threads.order == Order::Warps && inner == self.kernel.long_inners(&self.frame.host.symbols.sizes)[0] {
            self.prefetch_next_row(&elements[0].item, inner);
        }
        let monoids: Vec<_> = totals.iter().map(|total| total.reduction.total()).collect();
        let merged = self.merge(&monoids, totals.iter().flat_map(Accumulator::total).collect());
        let types: Vec<_> = inner.folds.iter().flat_map(|fold| fold.total().types()).collect();
        merged.into_iter().zip(types.iter().cycle()).map(|(total, &ty)| total.cast(ty)).collect()
    }

    /// Folds a range into `totals`. Each lane takes its tiles independently of the others.
    fn fold(&self, elements: &[Element<'a>], inner: &Inner, totals: &[Accumulator<'a, '_>], (from, to): Range<'a>) {
        let (frame, Layout { rows, vector }) = (self.frame, self.threads.layout);
        let (step, lane) = (self.lanes * (rows * vector), self.lane);
        let commutes = inner.folds.iter().all(|fold| fold.monoid.commutative);
        let ((first, end), stride, step) = match self.threads.order {
            Order::Strided if commutes => ((from + lane.cast(Scalar::I64) * vector, to), self.lanes * vector, step),
            Order::Warps if commutes => {
                // A warp's rows follow each other, so their addresses differ by constants.
                let offset = (lane / LANES * (rows * LANES) + lane % LANES) * vector;
                ((from + offset.cast(Scalar::I64), to), frame.u32((LANES * vector) as u32), step)
            }
            _ => {
                let own = self.part_of((from, to), lane.cast(Scalar::I64), self.lanes.cast(Scalar::I64));
                (own, frame.u32(vector as u32), frame.u32((rows * vector) as u32))
            }
        };
        let run = |row_starts: Vec<RowStart<'a>>| self.fold_tile(elements, inner, totals, &row_starts);
        if self.threads.is_one_tile {
            return run(self.row_starts(first.lt(end).select(first, 0), stride, Some(end - first)));
        }
        let (step, last_row) = (step.cast(Scalar::I64), (stride * (rows - 1)).cast(Scalar::I64));
        let rest = frame.fold_range((first, end - last_row), step, &[first], |first, _| {
            if self.threads.order == Order::Runs {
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
    pub fn row_starts(&self, first: Value<'a>, stride: Value<'a>, remaining: Option<Value<'a>>) -> Vec<RowStart<'a>> {
        let remaining = remaining.map(|remaining| remaining.max(0).min(i32::MAX).cast(Scalar::U32));
        let start = |row: usize| {
            let is_inside = remaining.map_or(self.frame.boolean(true), |remaining| (stride * row).lt(remaining));
            RowStart { first: first.advance(is_inside.select(stride * row, 0).cast(Scalar::I64)), is_inside }
        };
        (0..self.threads.layout.rows).map(start).collect()
    }

    pub fn row(&self, element: &Element<'a>, inner: &Inner, &RowStart { first, is_inside }: &RowStart<'a>) -> Row<'a> {
        let items = (0..self.threads.layout.vector).map(|item| element.item.within(inner, first.advance(item)));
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
        for batch in row_starts.chunks(self.threads.rows_at_once) {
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
pub struct RowStart<'a> {
    first: Value<'a>,
    pub is_inside: Value<'a>,
}

/// The sinks of the code that all lanes of a group run alike.
struct FirstLane<'a, 'g> {
    group: &'g Group<'a, 'g>,
    counts: Value<'a>,
}

impl<'a> Sinks<'a> for FirstLane<'a, '_> {
    fn accept(&self, sink: &Sink, position: Value<'a>, mask: Value<'a>, values: &[Value<'a>]) {
        self.group.sink_state.only_if(self.counts).accept(sink, position, mask, values);
    }

    fn share(&self, item: &Item<'a>, inner: &Inner) -> Option<Leaves<'a>> {
        let group = self.group;
        (!group.kernel.shared.is_empty()).then(|| {
            let element = Element { item: item.clone(), slot: item.position, exists: group.frame.boolean(true) };
            group.share(&[element], inner, group.whole(inner))
        })
    }
}

pub fn set_totals<'a>(elements: &mut [Element<'a>], inner: &Inner, totals: &[Value<'a>]) {
    for (element, totals) in elements.iter_mut().zip(totals.chunks(inner.results.len().max(1))) {
        element.item.set(&inner.results, totals);
    }
}
