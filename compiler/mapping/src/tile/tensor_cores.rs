//! Multiplies a slab of `f16`s on the tensor cores.
//!
//! In an `mma`, lane `4 * g + t` has the sums of rows `g` and `g + 8` in columns `2 * t` and `2 * t + 1`. It supplies a
//! quarter of those rows, and a quarter of column `g`. Which rows, columns and positions those numbers stand for is free,
//! so they are chosen to be a thread's own items, and a whole vector of each row of the slab.

use gc_ir::*;
use itertools::{Itertools, iproduct};

use super::control::State;
use super::staging::{Slab, times};
use super::{Tile, Value};
use crate::mapping::Staging;

/// The positions that a lane supplies of each row of a slab, for two `mma`s.
const QUARTER: usize = 8;
/// The words that a row of each side's slab takes. Those of the first are padded, to keep them in different banks.
pub const ROW_WORDS: [usize; 2] = [18, 16];

/// Where the word lies that holds the `f16`s at an even depth of a slab and at the next. The first side's rows are
/// interleaved in pairs, so that a vector holds the four registers of an `mma`'s operand in their order.
pub fn word_position(
    side: usize,
    span: usize,
    buffer: &Polynomial,
    along: &Polynomial,
    deep: &Polynomial,
) -> Polynomial {
    let row = times(&(&times(buffer, span) + along), ROW_WORDS[side]);
    if side == 0 {
        &(&row + deep) - &Polynomial::constant(along.offset() % 2 * (ROW_WORDS[0] as i64 - 1))
    } else {
        &row + &deep.terms().map(|(monomial, coefficient)| (monomial.clone(), coefficient / 2)).collect()
    }
}

impl Tile<'_> {
    /// The bits of two items' `f16`s, in one word.
    pub(super) fn pair(&mut self, items: [usize; 2], half: Var) -> Var {
        let [low, high] = items.map(|item| {
            let half = self.var(item, half);
            let bits = self.builder.op(Scalar::U16, Op::Bitcast(half));
            self.builder.cast(bits, Scalar::U32)
        });
        let width = self.builder.constant(Scalar::U32, 16);
        let high = self.builder.binary(Binary::Shl, high, width);
        self.builder.binary(Binary::Or, low, high)
    }

    /// Adds a slab's products to the sums of the thread's items, which are in `state` row by row.
    pub(super) fn multiply(
        &mut self,
        slabs: &[Slab; 2],
        staging: &Staging,
        buffer: &Polynomial,
        state: State,
    ) -> State {
        let (quarter, vector) = (self.field(1, 4), self.mapping.axes[staging.axes[1]].split.vector as i64);
        // Column `g` is item `g % 2` of the lane whose `t` is `g / 2`.
        let to_column = &(&(&self.field(8, 4) - &quarter) * &Polynomial::constant(vector)) + &self.field(4, 2);
        let ([rows, columns], first) = (slabs, times(&quarter, QUARTER));
        let read = |tile: &mut Self, side: usize, along: &Polynomial| {
            let position = |deep| word_position(side, slabs[side].span, buffer, along, &first.with_offset(deep));
            (0..QUARTER as i64)
                .step_by(2)
                .map(|deep| tile.load(0, slabs[side].arrays[0], position(deep), false))
                .collect_vec()
        };
        let right = columns.own.iter().step_by(2).map(|own| read(self, 1, &(own + &to_column))).collect_vec();
        let (mut sums, width) = (state.iter().map(|totals| self.emit(&totals[0])).collect_vec(), columns.own.len());
        for (row, pair) in rows.own.chunks(2).enumerate() {
            let [upper, lower] = [&pair[0], &pair[1]].map(|own| read(self, 0, own));
            for (word, (column, right)) in iproduct!([0, 2], right.iter().enumerate()) {
                let items = [0, 1, width, width + 1].map(|item| 2 * (row * width + column) + item);
                let halves = [upper[word], lower[word], upper[word + 1], lower[word + 1], right[word], right[word + 1]];
                let operands = [&halves[..], &items.map(|item| sums[item])].concat();
                for (place, item) in items.into_iter().enumerate() {
                    sums[item] = self.builder.op(Scalar::F32, Op::Mma(operands.clone(), place));
                }
            }
        }
        sums.into_iter().map(|sum| vec![Value::Other(sum)]).collect()
    }
}
