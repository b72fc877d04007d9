//! A value that each tile publishes once, for later tiles of the same launch.
//!
//! Every status word holds a flag beside 32 bits of the value, so a value of any width needs no fence.

use gc_ir::Scalar;
use gc_plan::Expr;

use super::warp::{pack, unpack};
use crate::builder::{Leaves, Pointer, Value};
use crate::frame::Frame;
use crate::host::Arithmetic;

const WRITTEN: u64 = 1 << 32;
/// Tiles that share a 32-byte sector slow each other down.
const SECTOR_WORDS: usize = 4;

pub struct Status<'a> {
    types: Vec<Scalar>,
    memory: Pointer<'a>,
    words: usize,
}

impl<'a> Status<'a> {
    pub fn new(frame: &Frame<'a, '_>, types: Vec<Scalar>, tiles: &Expr) -> Self {
        let words = pack(&frame.zeros(types.clone())).len();
        let len = tiles.clone().times(words.next_multiple_of(SECTOR_WORDS) as i64);
        Self { types, memory: frame.scratch("status", Scalar::U64, len, true), words }
    }

    fn slot(&self, tile: Value<'a>) -> Pointer<'a> {
        self.memory.at(tile.cast(Scalar::I64) * self.words.next_multiple_of(SECTOR_WORDS))
    }

    pub fn publish(&self, tile: Value<'a>, value: &[Value<'a>]) {
        for (index, word) in pack(value).into_iter().enumerate() {
            self.slot(tile).at(index).store_atomic(word.cast(Scalar::U64) | WRITTEN);
        }
    }

    pub fn wait_for(&self, frame: &Frame<'a, '_>, tile: Value<'a>) -> Leaves<'a> {
        let words = frame.repeat(&[], |_| {
            let words: Vec<_> = (0..self.words).map(|index| self.slot(tile).at(index).load_atomic()).collect();
            let flags = words.iter().fold(frame.constant(Scalar::U64, WRITTEN), |flags, &word| flags & word);
            (flags.eq(0), words.into_iter().map(|word| word.cast(Scalar::U32)).collect())
        });
        unpack(&words, &self.types)
    }
}
