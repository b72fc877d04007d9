//! A value that each tile publishes once in global memory, and for which later tiles of the same launch poll.
//!
//! Every status word holds a "written" flag above 63 bits of the value, so a value of any width needs no fence.
//! Hundreds of tiles may poll one status, and the cache serves them in turn, so the words are few and are accessed in
//! pairs.

use gc_ir::{Monoid, Scalar};
use gc_plan::Expr;

use crate::builder::{Leaves, Pointer, Value};
use crate::frame::Frame;
use crate::host::Arithmetic;

const PAYLOAD: usize = 63;
const WRITTEN: u64 = 1 << PAYLOAD;
/// Tiles that share a 32-byte sector slow each other down.
const SECTOR_WORDS: usize = 4;

/// The bits of one leaf, which start at `shift` in `word`.
struct Field {
    ty: Scalar,
    word: usize,
    shift: usize,
    /// Whether they continue in the next word.
    straddles: bool,
}

pub struct Status<'a> {
    types: Vec<Scalar>,
    memory: Pointer<'a>,
    words: usize,
}

impl<'a> Status<'a> {
    pub fn new(frame: &Frame<'a, '_>, types: Vec<Scalar>, tiles: &Expr) -> Self {
        let words = types.iter().map(|ty| ty.bits() as usize).sum::<usize>().div_ceil(PAYLOAD);
        let len = tiles.clone().times(words.next_multiple_of(SECTOR_WORDS) as i64);
        Self { types, memory: frame.scratch("status", Scalar::U64, len, true), words }
    }

    /// The address and the number of words of each access.
    fn pairs(&self, tile: Value<'a>) -> impl Iterator<Item = (Pointer<'a>, usize)> {
        let slot = self.memory.at(tile.cast(Scalar::I64) * self.words.next_multiple_of(SECTOR_WORDS));
        (0..self.words).step_by(2).map(move |first| (slot.at(first), 2.min(self.words - first)))
    }

    /// Where each leaf lies in the words.
    fn fields(&self) -> impl Iterator<Item = Field> {
        self.types.iter().scan(0, |used, &ty| {
            let (word, shift) = (*used / PAYLOAD, *used % PAYLOAD);
            *used += ty.bits() as usize;
            Some(Field { ty, word, shift, straddles: shift + ty.bits() as usize > PAYLOAD })
        })
    }

    pub fn publish(&self, tile: Value<'a>, value: &[Value<'a>]) {
        let mut words = vec![self.memory.code.constant(Scalar::U64, WRITTEN); self.words];
        for (leaf, Field { word, shift, straddles, .. }) in value.iter().zip(self.fields()) {
            let bits = leaf.bits().cast(Scalar::U64);
            words[word] = words[word] | (bits << shift);
            if straddles {
                words[word + 1] = words[word + 1] | (bits >> (PAYLOAD - shift));
            }
        }
        self.pairs(tile).zip(words.chunks(2)).for_each(|((address, _), pair)| address.store_volatile(pair));
    }

    /// Waits for the tile of each lane that `has_one`, and folds their values in lane order. All lanes must call it.
    pub fn fold(&self, frame: &Frame<'a, '_>, monoid: &Monoid, has_one: Value<'a>, tile: Value<'a>) -> Leaves<'a> {
        let value = self.wait_for(frame, has_one, tile);
        frame.warp_fold(monoid, frame.masked(monoid, has_one, &value))
    }

    /// Polls until every lane's status is written. The lanes leave the loop together: if they left one by one they
    /// would stay diverged, and their later shuffles would take microseconds.
    fn wait_for(&self, frame: &Frame<'a, '_>, has_one: Value<'a>, tile: Value<'a>) -> Leaves<'a> {
        let written = frame.constant(Scalar::U64, WRITTEN);
        let is_missing = |words: &[Value<'a>]| has_one & words.iter().fold(written, |flags, &word| flags & word).eq(0);
        let load = || self.pairs(tile).flat_map(|(address, count)| address.load_volatile(count)).collect();
        let words = frame.repeat(&frame.zeros(vec![Scalar::U64; self.words]), |words| {
            let words = frame.either(is_missing(&words), load, || words);
            (frame.ballot(is_missing(&words)).ne(0), words)
        });
        let leaf = |Field { ty, word, shift, straddles }| {
            let low = (words[word] ^ WRITTEN) >> shift;
            if straddles { low | (words[word + 1] << (PAYLOAD - shift)) } else { low }.low_bits_as(ty)
        };
        self.fields().map(leaf).collect()
    }
}
