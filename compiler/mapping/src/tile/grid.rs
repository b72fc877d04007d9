//! Finds the indices of a thread's items from the thread's number in the grid, in 32-bit arithmetic.

use gc_ir::*;
use itertools::Itertools;

use super::indices::Range;
use super::{BLOCK, Item, Tile, Value};
use crate::mapping::Split;

/// Thread numbers and the indices along each axis stay below this.
pub const LIMIT: i64 = (1 << 31) - (1 << 24);

/// Along a longer transposed axis few tiles share a cache line, and stores in order are faster.
const LONGEST_WALKED_FIRST: i64 = 512;

/// One item's index along an axis, and whether no earlier tile has it.
#[derive(Clone)]
pub struct Place {
    pub index: Polynomial,
    pub is_fresh: Var,
}

impl<'a> Tile<'a> {
    /// Runs the kernel for all of a thread's items, and gives the number of threads.
    pub(super) fn run_items(&mut self, kernel: &'a Kernel) -> Option<SizeId> {
        if self.mapping.has_tail {
            return self.run_with_tail(kernel);
        }
        let (axes, sizes) = (&self.mapping.axes, &mut self.symbols.sizes);
        let within = axes.iter().map(|axis| sizes.constant(axis.split.threads as i64)).collect_vec();
        let (threads, extents, digits) = self.number_tiles(kernel, &within);
        let places = itertools::izip!(axes, &extents, &digits, &digits[axes.len()..])
            .map(|(axis, &extent, &number, &thread)| self.places(axis.split, extent, number, thread))
            .collect_vec();
        let items =
            places.into_iter().multi_cartesian_product().map(|places| self.add_item(kernel, &places)).collect_vec();
        self.block(&items, &kernel.function.body).map(|()| threads)
    }

    /// As `run_items`, for one axis of any extent. It needs no division, so the thread's number keeps its 64 bits.
    fn run_with_tail(&mut self, kernel: &'a Kernel) -> Option<SizeId> {
        let (split, sizes) = (self.mapping.axes[0].split, &mut self.symbols.sizes);
        let extent = sizes.product(&kernel.shape);
        let tiles = sizes.apply_constant(Operator::Div, extent, split.span() as i64);
        let [tiled, ahead] = [split.threads, split.span() - split.threads]
            .map(|each| sizes.apply_constant(Operator::Mul, tiles, each as i64));
        let threads = sizes.apply(Operator::Sub, extent, ahead);
        let [tiled, ahead] = [tiled, ahead].map(|size| self.builder.size_or_constant(sizes, size));

        let number = self.builder.parameters()[0];
        let run = |tile: &mut Self, split: Split, own: Var| {
            let positions = tile.indices_from(own, split, extent);
            let items = positions.chunks(split.vector).flat_map(|vector| tile.add_vector(kernel, vector)).collect_vec();
            tile.storing(|tile| tile.block(&items, &kernel.function.body)).map(|()| vec![Vec::new()])
        };
        let in_tile = |tile: &mut Self| {
            let [threads, further] =
                [split.threads, split.threads * (split.repeats - 1)].map(|n| tile.builder.int(n as i64));
            let [unsigned, threads] = [number, threads].map(|var| tile.builder.cast(var, Scalar::U64));
            let earlier = tile.builder.binary(Binary::Div, unsigned, threads);
            let earlier = tile.builder.cast(earlier, Scalar::I64);
            let further = tile.builder.binary(Binary::Mul, earlier, further);
            let own = tile.builder.binary(Binary::Add, number, further);
            run(tile, split, own)
        };
        let in_tail = |tile: &mut Self| {
            let own = tile.builder.binary(Binary::Add, number, ahead);
            run(tile, Split::NONE, own)
        };
        let is_in_tile = self.builder.compare(Compare::Less, number, tiled);
        self.either(is_in_tile, in_tile, in_tail).map(|_| threads)
    }

    /// Gives the number of threads, the extent of each axis, and the digits of the thread's number: its tile along each
    /// axis, and then its place within the tile in the radices `within`.
    pub(super) fn number_tiles(&mut self, kernel: &Kernel, within: &[SizeId]) -> (SizeId, Vec<SizeId>, Vec<Var>) {
        let sizes = &mut self.symbols.sizes;
        let extents =
            self.mapping.axes.iter().map(|axis| sizes.product(&kernel.shape[axis.merged.clone()])).collect_vec();
        let mut radices = [&self.mapping.tiles(&kernel.shape, sizes), within].concat();
        let swap = self.mapping.transposed.map(|[a, b]| {
            let is_shorter = sizes.apply(Operator::Less, radices[a], radices[b]);
            let is_short = sizes.apply_constant(Operator::Less, extents[a], LONGEST_WALKED_FIRST + 1);
            let is_swapped = sizes.all([is_shorter, is_short]);
            [radices[a], radices[b]] = [(b, a), (a, b)].map(|(x, y)| sizes.select(is_swapped, radices[x], radices[y]));
            (a, b, is_swapped)
        });
        let (threads, mut digits) = self.number(&radices);
        if let Some((a, b, is_swapped)) = swap {
            let (is_swapped, zero) = (self.narrow(is_swapped), self.builder.constant(Scalar::U32, 0));
            let is_swapped = self.builder.compare(Compare::NotEqual, is_swapped, zero);
            [digits[a], digits[b]] =
                [(b, a), (a, b)].map(|(x, y)| self.builder.select(is_swapped, digits[x], digits[y]));
        }
        (threads, extents, digits)
    }

    /// Gives the number of threads, and the digits of this thread's number in some radices.
    pub(super) fn number(&mut self, radices: &[SizeId]) -> (SizeId, Vec<Var>) {
        let threads = self.symbols.sizes.product(radices);
        self.assume(Operator::Less, threads, LIMIT);
        let number = self.builder.cast(self.builder.parameters()[0], Scalar::U32);
        if !self.mapping.stages_stores {
            return (threads, self.digits(number, radices));
        }
        // The last block is filled up with copies of its last thread.
        let sizes = &mut self.symbols.sizes;
        let [blocks, last] =
            [(Operator::DivCeil, BLOCK as i64), (Operator::Sub, 1)].map(|(by, n)| sizes.apply_constant(by, threads, n));
        let (filled, last) = (sizes.apply_constant(Operator::Mul, blocks, BLOCK as i64), self.narrow(last));
        let number = self.builder.binary(Binary::Min, number, last);
        (filled, self.digits(number, radices))
    }

    /// Some bits of the thread's number in its block: the number divided by `below`, modulo `count`.
    pub(super) fn field(&mut self, below: usize, count: usize) -> Polynomial {
        let number = self.builder.cast(self.builder.parameters()[0], Scalar::U32);
        let [shift, mask] =
            [below.ilog2().into(), count as u64 - 1].map(|bits| self.builder.constant(Scalar::U32, bits));
        let shifted = self.builder.binary(Binary::Shr, number, shift);
        let field = self.builder.binary(Binary::And, shifted, mask);
        self.widened(field, Polynomial::constant(count as i64 - 1))
    }

    /// A 32-bit number from 0 to `most`, as an index.
    pub(super) fn widened(&mut self, number: Var, most: Polynomial) -> Polynomial {
        let wide = self.builder.cast(number, Scalar::I64);
        self.counter(wide, Range { step: 1, most })
    }

    /// The last index of an axis, which is not empty.
    pub(super) fn last_of(&self, extent: SizeId) -> Polynomial {
        &Polynomial::size(&self.symbols.sizes, extent) - &Polynomial::constant(1)
    }

    /// The place that is nearest to an index within an axis. It is fresh if it is that index itself.
    pub(super) fn clamped(&mut self, index: &Polynomial, extent: SizeId) -> Place {
        self.assume(Operator::Less, extent, LIMIT);
        let (most, zero) = (self.last_of(extent), self.builder.constant(Scalar::I32, 0));
        let [index, last] = [index, &most].map(|own| own.emit(&mut self.builder, &mut self.symbols.sizes, Scalar::I32));
        let below = self.builder.binary(Binary::Min, index, last);
        let within = self.builder.binary(Binary::Max, below, zero);
        let (is_fresh, within) =
            (self.builder.compare(Compare::Equal, index, within), self.builder.cast(within, Scalar::U32));
        Place { index: self.widened(within, most), is_fresh }
    }

    /// A number's digits in a mixed radix, the most significant first.
    fn digits(&mut self, mut rest: Var, radices: &[SizeId]) -> Vec<Var> {
        let one = self.symbols.sizes.constant(1);
        let first = radices.iter().position(|&radix| radix != one).unwrap_or(0);
        let mut digits = vec![self.builder.constant(Scalar::U32, 0); radices.len()];
        for (place, &radix) in radices.iter().enumerate().skip(first + 1).rev().filter(|(_, radix)| **radix != one) {
            let (quotient, radix) = (self.builder.op(Scalar::U32, Op::Quotient(rest, radix)), self.narrow(radix));
            let whole = self.builder.binary(Binary::Mul, quotient, radix);
            (digits[place], rest) = (self.builder.binary(Binary::Sub, rest, whole), quotient);
        }
        digits[first] = rest;
        digits
    }

    pub(super) fn narrow(&mut self, size: SizeId) -> Var {
        let size = self.builder.size_or_constant(&self.symbols.sizes, size);
        self.builder.cast(size, Scalar::U32)
    }

    /// The places of a thread's items along one axis.
    pub(super) fn places(&mut self, split: Split, extent: SizeId, tile: Var, thread: Var) -> Vec<Place> {
        let [vector, threads, repeats] = [split.vector, split.threads, split.repeats].map(|count| count as i64);
        self.assume_little_overlap(extent, split.span() as i64);
        self.assume_multiple(extent, vector);

        // These count whole vectors, so that the indices are plainly multiples of one.
        let (sizes, span) = (&mut self.symbols.sizes, threads * repeats);
        let vectors = sizes.apply_constant(Operator::Div, extent, vector);
        let overlaps = span > 1 && sizes.as_constant(vectors).is_none_or(|vectors| vectors % span != 0);
        let last_start = sizes.apply_constant(Operator::Sub, vectors, span);
        self.assume(Operator::Less, vectors, LIMIT);
        let (last_start, length) = (self.narrow(last_start), self.builder.constant(Scalar::U32, span as u64));
        let new = self.builder.binary(Binary::Mul, tile, length);
        let start = if overlaps { self.builder.binary(Binary::Min, new, last_start) } else { new };
        let own = self.builder.binary(Binary::Add, start, thread);

        let wide = self.builder.cast(own, Scalar::I64);
        let indices = self.indices_from(wide, split, extent);
        let place = |(item, index): (usize, Polynomial)| {
            let ahead = self.builder.constant(Scalar::U32, (item / split.vector * split.threads) as u64);
            let own = self.builder.binary(Binary::Add, own, ahead);
            let is_fresh = if overlaps {
                self.builder.compare(Compare::LessOrEqual, new, own)
            } else {
                self.builder.boolean(true)
            };
            Place { index, is_fresh }
        };
        indices.into_iter().enumerate().map(place).collect()
    }

    /// The indices of the items of a thread whose first vector is number `own` along the axis.
    fn indices_from(&mut self, own: Var, split: Split, extent: SizeId) -> Vec<Polynomial> {
        let [vector, threads, repeats] = [split.vector, split.threads, split.repeats].map(|count| count as i64);
        let reach = (repeats - 1) * threads * vector + vector;
        let most = &Polynomial::size(&self.symbols.sizes, extent) - &Polynomial::constant(reach);
        let first = self.counter(own, Range { step: vector, most });
        let index = |(repeat, lane)| &first + &Polynomial::constant(repeat * threads * vector + lane);
        itertools::iproduct!(0..repeats, 0..vector).map(index).collect()
    }

    /// The axis must hold a tile, and the overlap of the last tile may add at most 50% to the work. So the extent is
    /// exactly `span`, or at least 4/3 of it.
    fn assume_little_overlap(&mut self, extent: SizeId, span: i64) {
        let sizes = &mut self.symbols.sizes;
        let [is_one_tile, is_short] = [(Operator::Equal, span), (Operator::Less, span + (span + 2) / 3)]
            .map(|(operator, limit)| sizes.apply_constant(operator, extent, limit));
        self.conditions.push(sizes.apply(Operator::Equal, is_one_tile, is_short));
    }

    pub(super) fn add_item(&mut self, kernel: &Kernel, places: &[Place]) -> usize {
        let mut indices = Vec::new();
        for (axis, place) in self.mapping.axes.iter().zip(places) {
            indices.extend(self.unflatten(place.index.clone(), &kernel.shape[axis.merged.clone()]));
        }
        let is_fresh = places.iter().map(|place| place.is_fresh).reduce(|a, b| self.builder.binary(Binary::And, a, b));
        let item = self.item_at(&kernel.shape, indices);
        self.items[item].is_fresh = is_fresh.expect("a mapped kernel has an axis");
        item
    }

    /// New items at consecutive row-major positions. Only the first divides to find its indices, and the others count
    /// on.
    fn add_vector(&mut self, kernel: &Kernel, positions: &[Polynomial]) -> Vec<usize> {
        let mut indices = self.unflatten(positions[0].clone(), &kernel.shape);
        let item = |position: &Polynomial| {
            let item = self.item_at(&kernel.shape, indices.clone());
            self.items[item].position = position.clone();
            self.set_all(item, &[kernel.position()], [Value::Index(position.clone())]);
            let mut carry = Polynomial::constant(1);
            for (index, &extent) in indices.iter_mut().zip(&kernel.shape).skip(1).rev() {
                let (next, end) =
                    (self.emit_index(&(&*index + &carry)), self.builder.size_or_constant(&self.symbols.sizes, extent));
                let (wraps, zero) = (self.builder.compare(Compare::Equal, next, end), self.builder.int(0));
                *index = Polynomial::var(self.builder.select(wraps, zero, next));
                carry = Polynomial::var(self.builder.cast(wraps, Scalar::I64));
            }
            indices[0] = &indices[0] + &carry;
            item
        };
        positions.iter().map(item).collect()
    }

    /// A new item. If only its first indices are given, it can run the code that needs no others.
    pub(super) fn item_at(&mut self, shape: &[SizeId], indices: Vec<Polynomial>) -> usize {
        let (position, always) =
            (Polynomial::position(&self.symbols.sizes, shape, &indices), self.builder.boolean(true));
        let known = [(indices.len() == shape.len()).then(|| position.clone())]
            .into_iter()
            .chain(indices.iter().cloned().map(Some));
        let mut values = vec![None; self.source.types.len()];
        self.source.parameters.iter().zip(known).for_each(|(var, index)| values[var.index()] = index.map(Value::Index));
        let (slot, is_speculative) = (Polynomial::default(), false);
        self.items.push(Item {
            values,
            position,
            indices,
            is_fresh: always,
            may_store: always,
            slot,
            recomputed: Default::default(),
            is_speculative,
        });
        self.items.len() - 1
    }

    /// The indices of axes that are walked as one. Their divisions cancel in a position that flattens them again.
    pub(super) fn unflatten(&mut self, mut rest: Polynomial, extents: &[SizeId]) -> Vec<Polynomial> {
        let mut indices = Vec::new();
        for &extent in extents.iter().skip(1).rev() {
            let dividend = self.emit_index(&rest);
            let quotient = Polynomial::var(self.builder.op(Scalar::I64, Op::Quotient(dividend, extent)));
            indices.push(&rest - &(&quotient * &Polynomial::size(&self.symbols.sizes, extent)));
            rest = quotient;
        }
        indices.into_iter().chain(extents.first().map(|_| rest)).rev().collect()
    }
}
