//! Tiles a contraction through shared memory. A block takes a tile of the result, and the fold's axis in *slabs*. Its
//! threads first compute a slab of each side's operands between them, and each then folds all of that slab for its own
//! items. There are two buffers, so that the next slab is loaded while this one is folded.

use gc_ir::*;
use itertools::{Itertools, iproduct};

use super::control::State;
use super::grid::Place;
use super::indices::Range;
use super::tensor_cores::{ROW_WORDS, word_position};
use super::vectors::Store;
use super::{Tile, Value};
use crate::contraction::Side;
use crate::mapping::{Split, Staging};

/// Keeps the stores of a slab that is transposed out of each other's banks.
const PADDING: usize = 4;

/// One side of a block's tile.
pub(super) struct Slab<'a> {
    side: &'a Side,
    /// The side's indices in the tile.
    pub span: usize,
    /// The offset of each of the thread's own items among those.
    pub own: Vec<Polynomial>,
    loaders: Vec<Loader>,
    /// For each operand, the array that holds both buffers.
    pub arrays: Vec<ArrayId>,
}

/// An item that computes operands for the thread's share of a slab, with its offsets there.
struct Loader {
    item: usize,
    along: Polynomial,
    deep: Polynomial,
}

/// How a block's threads divide a slab among themselves, along the side and in depth.
struct Loading {
    splits: [Split; 2],
    /// Whether adjacent threads lie next to each other in depth.
    is_depth_first: bool,
}

impl Loading {
    fn of(side: usize, span: usize, staging: &Staging) -> Self {
        // Tensor cores take two adjacent positions in a register, and two adjacent rows in a vector.
        let pair = if staging.halves.is_some() { 2 } else { 1 };
        let (rows, share) = (if side == 0 { pair } else { 1 }, span * staging.depth / Kernel::BLOCK);
        let Side { widest, lies_in_depth, .. } = staging.contraction.sides[side];
        let vector = if staging.is_aligned { VECTOR_BYTES / widest } else { 1 };
        let [along, deep] = if lies_in_depth {
            [rows, vector.clamp(pair, share / rows)]
        } else {
            [vector.clamp(rows, share / pair), pair]
        };
        let is_depth_first = lies_in_depth || pair == 2;
        let threads = if is_depth_first { staging.depth / deep } else { Kernel::BLOCK * along / span };
        let split = |extent: usize, threads, vector| Split { repeats: extent / (threads * vector), threads, vector };
        Self {
            splits: [split(span, Kernel::BLOCK / threads, along), split(staging.depth, threads, deep)],
            is_depth_first,
        }
    }
}

pub fn times(index: &Polynomial, factor: usize) -> Polynomial {
    index * &Polynomial::constant(factor as i64)
}

/// The offsets of the items of the thread that has this place among those of a split.
fn offsets(split: Split, thread: &Polynomial) -> Vec<Polynomial> {
    let offset = |(repeat, lane)| (repeat * split.threads * split.vector + lane) as i64;
    let first = times(thread, split.vector);
    iproduct!(0..split.repeats, 0..split.vector).map(|item| first.with_offset(offset(item))).collect()
}

impl<'a> Tile<'a> {
    /// Runs the whole kernel, and gives the number of threads.
    pub(super) fn run_staged(&mut self, kernel: &'a Kernel, staging: &'a Staging) -> Option<SizeId> {
        let (before, [Statement::Inner(inner), after @ ..]) =
            kernel.function.body.statements.split_at(staging.contraction.place)
        else {
            unreachable!("a contraction names its fold")
        };
        let (threads, items, slabs) = self.place_block(kernel, staging);
        let loaders = slabs.iter().flat_map(|slab| &slab.loaders).map(|loader| loader.item).collect_vec();
        for statement in before {
            self.statement(&items, statement)?;
            if !statement.has_sinks() {
                self.statement(&loaders, statement)?;
            }
        }
        self.fold_with(&items, inner, |tile, monoids, first| {
            let (done, totals) = tile.fold_slabs(&items, inner, staging, &slabs, monoids, first)?;
            let rounds = |tile: &mut Self, positions, state| tile.rounds(&items, inner, monoids, positions, state);
            tile.counted_loop(Some(done), inner.extent, 1, totals, rounds)
        })?;
        after.iter().try_for_each(|statement| self.statement(&items, statement))?;
        Some(threads)
    }

    /// Some bits of the thread's number in its block: the number divided by `below`, modulo `count`.
    pub(super) fn field(&mut self, below: usize, count: usize) -> Polynomial {
        let number = self.builder.cast(self.builder.parameters()[0], Scalar::U32);
        let [shift, mask] =
            [below.ilog2().into(), count as u64 - 1].map(|bits| self.builder.constant(Scalar::U32, bits));
        let shifted = self.builder.binary(Binary::Shr, number, shift);
        let field = self.builder.binary(Binary::And, shifted, mask);
        let field = self.builder.cast(field, Scalar::I64);
        self.counter(field, Range { step: 1, most: Polynomial::constant(count as i64 - 1) })
    }

    /// Makes the thread's own items, row by row, and its loaders. Gives the number of threads too.
    fn place_block(&mut self, kernel: &Kernel, staging: &'a Staging) -> (SizeId, Vec<usize>, [Slab<'a>; 2]) {
        let (sides, splits) = (&staging.contraction.sides, staging.axes.map(|axis| self.mapping.axes[axis].split));
        let loadings = [0, 1].map(|side| Loading::of(side, splits[side].span(), staging));
        let (threads, extents, digits) = self.number_tiles(kernel, &[Kernel::BLOCK]);
        let none = self.builder.constant(Scalar::U32, 0);
        let corner = |(axis, (&extent, &tile))| {
            let Some(side) = staging.axes.iter().position(|&own| own == axis) else {
                return self.places(Split::NONE, extent, tile, none).swap_remove(0);
            };
            let loaded = if sides[side].lies_in_depth { 1 } else { loadings[side].splits[0].vector };
            let vector = if staging.is_aligned { loaded.max(if side == 1 { splits[1].vector } else { 1 }) } else { 1 };
            self.places(Split { repeats: splits[side].span() / vector, ..Split::vector(vector) }, extent, tile, none)
                .swap_remove(0)
        };
        let corner: Vec<Place> = extents.iter().zip(&digits).enumerate().map(corner).collect();
        let add_item = |tile: &mut Self, offsets: [&Polynomial; 2]| {
            let mut places = corner.clone();
            for (side, (axis, offset)) in staging.axes.into_iter().zip(offsets).enumerate() {
                let (index, span) = (&places[axis].index + offset, tile.builder.int(splits[side].span() as i64));
                let (number, own) =
                    (tile.builder.cast(digits[axis], Scalar::I64), tile.emit(&Value::Index(index.clone())));
                let first_fresh = tile.builder.binary(Binary::Mul, number, span);
                places[axis] = Place { index, is_fresh: tile.builder.compare(Compare::LessOrEqual, first_fresh, own) };
            }
            tile.add_item(kernel, &places)
        };

        // A warp's lanes form a small rectangle, so that many of them read the same operands.
        let [rows, columns] = if staging.halves.is_some() { [8, 4] } else { [4, 8] };
        let lanes = [self.field(columns, rows), self.field(1, columns)];
        let across = splits[1].threads / columns;
        let warps =
            [times(&self.field(32 * across, splits[0].threads / rows), rows), times(&self.field(32, across), columns)];
        let own = [0, 1].map(|side| offsets(splits[side], &(&warps[side] + &lanes[side])));
        let items = iproduct!(&own[0], &own[1]).map(|(row, column)| add_item(self, [row, column])).collect();

        let slab = |side: usize| {
            let Loading { splits: [along, deep], is_depth_first } = loadings[side];
            let below = if is_depth_first { [deep.threads, 1] } else { [1, along.threads] };
            let (along, deep) = (
                offsets(along, &self.field(below[0], along.threads)),
                offsets(deep, &self.field(below[1], deep.threads)),
            );
            let loader = |(along, deep): (&Polynomial, &Polynomial)| {
                let item = add_item(self, if side == 0 { [along, &own[1][0]] } else { [&own[0][0], along] });
                Loader { item, along: along.clone(), deep: deep.clone() }
            };
            let (loaders, span) = (iproduct!(&along, &deep).map(loader).collect(), splits[side].span());
            let arrays =
                sides[side].operands.iter().map(|&operand| self.share_array(side, operand, span, staging)).collect();
            Slab { side: &sides[side], span, own: own[side].clone(), loaders, arrays }
        };
        (threads, items, [0, 1].map(slab))
    }

    fn share_array(&mut self, side: usize, operand: Var, span: usize, staging: &Staging) -> ArrayId {
        let (ty, len) = match staging.halves {
            Some(_) => (Scalar::U32, 2 * span * ROW_WORDS[side]),
            None => (self.source.types[operand], 2 * staging.depth * (span + PADDING)),
        };
        let (name, shape) = (format!("shared{}", self.shared.len()), vec![self.symbols.sizes.constant(len as i64)]);
        self.shared.push(self.symbols.add_array(Array { name, ty, shape, node: None }));
        self.shared[self.shared.len() - 1]
    }

    /// Folds all whole slabs. Gives the positions that those cover, and the totals.
    fn fold_slabs(
        &mut self,
        items: &[usize],
        inner: &'a Inner,
        staging: &'a Staging,
        slabs: &[Slab<'a>; 2],
        monoids: &[&Monoid],
        first: State,
    ) -> Option<(SizeId, State)> {
        let (depth, none) = (staging.depth as i64, Polynomial::default());
        self.assume_at_least(inner.extent, depth);
        let count = self.symbols.sizes.apply_constant(Operator::Div, inner.extent, depth);
        let last = self.symbols.sizes.apply_constant(Operator::Sub, count, 1);
        self.load_slabs(inner, slabs, &none)?;
        self.storing(|tile| tile.store_slabs(staging, slabs, &none))?;
        let totals = self.counted_loop(None, count, 1, first, |tile, counters, state| {
            let (number, one) = (tile.emit(&Value::Index(counters[0].clone())), tile.builder.int(1));
            let (next, last) = (
                tile.builder.binary(Binary::Add, number, one),
                tile.builder.size_or_constant(&tile.symbols.sizes, last),
            );
            let [buffer, other] =
                [number, next].map(|number| Polynomial::var(tile.builder.binary(Binary::And, number, one)));

            // The last round loads its own slab again, which needs no branch.
            let next = tile.builder.binary(Binary::Min, next, last);
            let most = &Polynomial::size(&tile.symbols.sizes, inner.extent) - &Polynomial::constant(depth);
            let start = tile.counter(next, Range { step: depth, most });
            // The barrier also keeps the assembler from delaying the loads to where they are used.
            tile.load_slabs(inner, slabs, &start)?;
            let mask = tile.builder.boolean(true);
            tile.builder.push(Statement::Sink { mask, values: Vec::new(), sink: Box::new(Sink::Barrier) });
            let totals = match staging.halves {
                Some(_) => tile.multiply(slabs, staging, &buffer, state),
                None => (0..depth).try_fold(state, |state, deep| {
                    tile.read_operands(items, slabs, staging, &buffer, &Polynomial::constant(deep));
                    let position = times(&counters[0], staging.depth).with_offset(deep);
                    tile.rounds(items, &staging.contraction.core, monoids, vec![position], state)
                })?,
            };
            tile.store_slabs(staging, slabs, &other).map(|()| totals)
        })?;
        Some((self.symbols.sizes.apply_constant(Operator::Mul, count, depth), totals))
    }

    /// Issues the loads for the thread's share of the slabs that begin at `start`.
    fn load_slabs(&mut self, inner: &Inner, slabs: &[Slab<'a>; 2], start: &Polynomial) -> Option<()> {
        for slab in slabs {
            slab.loaders.iter().for_each(|loader| self.move_to(loader.item, inner, start + &loader.deep));
            self.run_loaders(slab, 0)?;
        }
        Some(())
    }

    fn run_loaders(&mut self, slab: &Slab<'a>, part: usize) -> Option<()> {
        let items = slab.loaders.iter().map(|loader| loader.item).collect_vec();
        slab.side.code[part].iter().try_for_each(|statement| self.statement(&items, statement))
    }

    /// Computes the operands from what was loaded, and adds them to the tile's next stores.
    fn store_slabs(&mut self, staging: &Staging, slabs: &[Slab<'a>; 2], buffer: &Polynomial) -> Option<()> {
        let mask = self.builder.boolean(true);
        for (side, slab) in slabs.iter().enumerate() {
            self.run_loaders(slab, 1)?;
            if let Some(halves) = staging.halves {
                for (low, high) in slab.loaders.iter().tuples() {
                    let (position, value) = (
                        word_position(side, slab.span, buffer, &low.along, &low.deep),
                        self.pair([low.item, high.item], halves[side]),
                    );
                    self.stores.push(Store { array: slab.arrays[0], position, mask, value });
                }
                continue;
            }
            for (loader, (&operand, &array)) in iproduct!(&slab.loaders, slab.side.operands.iter().zip(&slab.arrays)) {
                let (position, value) =
                    (slab.position(staging, buffer, &loader.along, &loader.deep), self.var(loader.item, operand));
                self.stores.push(Store { array, position, mask, value });
            }
        }
        Some(())
    }

    /// Gives each item its operands at one depth of a slab.
    fn read_operands(
        &mut self,
        items: &[usize],
        slabs: &[Slab; 2],
        staging: &Staging,
        buffer: &Polynomial,
        deep: &Polynomial,
    ) {
        let [rows, columns] = slabs.each_ref().map(|slab| {
            let read = |along| {
                let position = slab.position(staging, buffer, along, deep);
                slab.arrays.iter().map(|&array| self.load(items[0], array, position.clone(), false)).collect_vec()
            };
            slab.own.iter().map(read).collect_vec()
        });
        for (&item, (row, column)) in items.iter().zip(iproduct!(&rows, &columns)) {
            self.set_all(item, &slabs[0].side.operands, self.values(row));
            self.set_all(item, &slabs[1].side.operands, self.values(column));
        }
    }
}

impl Slab<'_> {
    /// Where an operand lies. The side's own axis is contiguous, so that a thread reads its items' operands as vectors.
    fn position(&self, staging: &Staging, buffer: &Polynomial, along: &Polynomial, deep: &Polynomial) -> Polynomial {
        &times(&(&times(buffer, staging.depth) + deep), self.span + PADDING) + along
    }
}
