//! Finds the indices of a thread's items from the thread's number in the grid, in 32-bit arithmetic.

use gc_ir::*;
use itertools::Itertools;

use super::indices::Range;
use super::{Item, Tile, Value};
use crate::mapping::{Axis, Split};

/// Thread numbers and positions stay below this. The margin leaves room for a load's constant offset.
pub const LIMIT: i64 = (1 << 31) - (1 << 24);

/// One item's index along an axis, and whether no earlier tile has it.
#[derive(Clone)]
pub struct Place {
    pub index: Polynomial,
    pub is_fresh: Var,
}

impl Tile<'_> {
    /// Makes the items, and gives the number of threads.
    pub(super) fn place_items(&mut self, kernel: &Kernel) -> SizeId {
        let axes = &self.mapping.axes;
        let (threads, extents, digits) =
            self.number_tiles(kernel, &axes.iter().map(|axis| axis.split.threads).collect_vec());
        let places = itertools::izip!(axes, &extents, &digits, &digits[axes.len()..])
            .map(|(axis, &extent, &tile, &thread)| self.places(axis.split, extent, tile, thread))
            .collect_vec();
        for places in places.into_iter().multi_cartesian_product() {
            self.add_item(kernel, &places);
        }
        threads
    }

    /// Gives the number of threads, the extent of each axis, and the digits of the thread's number: its tile along each
    /// axis, and then its place within the tile in the radices `within`.
    pub(super) fn number_tiles(&mut self, kernel: &Kernel, within: &[usize]) -> (SizeId, Vec<SizeId>, Vec<Var>) {
        let (axes, sizes) = (&self.mapping.axes, &mut self.symbols.sizes);
        let extents: Vec<_> = axes.iter().map(|axis| sizes.product(&kernel.shape[axis.merged.clone()])).collect();
        let tiles =
            |(axis, &extent): (&Axis, _)| sizes.apply_constant(Operator::DivCeil, extent, axis.split.span() as i64);
        let mut radices: Vec<_> = axes.iter().zip(&extents).map(tiles).collect();
        radices.extend(within.iter().map(|&radix| sizes.constant(radix as i64)));
        let threads = sizes.product(&radices);
        [kernel.count, threads].into_iter().for_each(|count| self.assume(Operator::Less, count, LIMIT));
        let number = self.builder.cast(self.builder.parameters()[0], Scalar::U32);
        (threads, extents, self.digits(number, &radices))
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

    fn narrow(&mut self, size: SizeId) -> Var {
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
        let (last_start, length) = (self.narrow(last_start), self.builder.constant(Scalar::U32, span as u64));
        let new = self.builder.binary(Binary::Mul, tile, length);
        let start = if overlaps { self.builder.binary(Binary::Min, new, last_start) } else { new };
        let own = self.builder.binary(Binary::Add, start, thread);

        let reach = (repeats - 1) * threads * vector + vector;
        let most = &Polynomial::size(&self.symbols.sizes, extent) - &Polynomial::constant(reach);
        let wide = self.builder.cast(own, Scalar::I64);
        let first = self.counter(wide, Range { step: vector, most });
        let place = |(repeat, lane): (i64, i64)| {
            let ahead = self.builder.constant(Scalar::U32, (repeat * threads) as u64);
            let own = self.builder.binary(Binary::Add, own, ahead);
            let is_fresh = if overlaps {
                self.builder.compare(Compare::LessOrEqual, new, own)
            } else {
                self.builder.boolean(true)
            };
            Place { index: &first + &Polynomial::constant(repeat * threads * vector + lane), is_fresh }
        };
        itertools::iproduct!(0..repeats, 0..vector).map(place).collect()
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
        let position = Polynomial::position(&self.symbols.sizes, &kernel.shape, &indices);
        let is_fresh = places.iter().map(|place| place.is_fresh).reduce(|a, b| self.builder.binary(Binary::And, a, b));
        self.items.push(Item {
            values: vec![None; self.source.types.len()],
            position: position.clone(),
            is_fresh: is_fresh.expect("a mapped kernel has an axis"),
            is_speculative: false,
        });
        let values = [position].into_iter().chain(indices).map(Value::Index);
        self.set_all(self.items.len() - 1, &self.source.parameters, values);
        self.items.len() - 1
    }

    /// The indices of axes that are walked as one. Their divisions cancel in a position that flattens them again.
    fn unflatten(&mut self, mut rest: Polynomial, extents: &[SizeId]) -> Vec<Polynomial> {
        let mut indices = Vec::new();
        for &extent in extents[1..].iter().rev() {
            let dividend = self.emit(&Value::Index(rest.clone()));
            let quotient = Polynomial::var(self.builder.op(Scalar::I64, Op::Quotient(dividend, extent)));
            indices.push(&rest - &(&quotient * &Polynomial::size(&self.symbols.sizes, extent)));
            rest = quotient;
        }
        indices.into_iter().chain([rest]).rev().collect()
    }
}
