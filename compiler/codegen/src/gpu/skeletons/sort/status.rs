//! The radix sort's decoupled look-back, by which a tile learns where its runs go. Thread `d` handles digit `d`. As in
//! CUB, blocks are assumed to start in order.

use gc_ir::Scalar;

use crate::builder::{Leaves, Pointer, Value};
use crate::frame::Frame;
use crate::portable::sort::{DIGITS, Radix, RadixPass};

/// The sort's workspace holds each digit's start for this many passes, and then a status word for each tile and digit.
pub const MOST_PASSES: usize = 8;
/// A status word is a count above a tag: twice the pass's number, plus one of these.
const TAG_BITS: u32 = 8;
const OWN_COUNT: u32 = 1;
const RUN_END: u32 = 2;
/// The number of earlier tiles whose status is read at once.
const WINDOW: usize = 4;

pub struct DigitStatus<'a> {
    workspace: Pointer<'a>,
    pass: Value<'a>,
}

impl<'a> DigitStatus<'a> {
    pub fn new(frame: &Frame<'a, '_>, radix: &Radix<'_, 'a, '_>, pass: &RadixPass<'a>) -> Self {
        Self { workspace: radix.workspace(frame).at(frame.thread()), pass: pass.number }
    }

    fn word(&self, tile: Value<'a>) -> Pointer<'a> {
        self.workspace.at(MOST_PASSES * DIGITS).at(tile.cast(Scalar::I64) * DIGITS)
    }

    fn publish(&self, frame: &Frame<'a, '_>, count: Value<'a>, kind: u32) {
        let tag = (self.pass * 2 + kind).cast(Scalar::U64);
        self.word(frame.block()).store_atomic((count.cast(Scalar::U64) << TAG_BITS) | tag);
    }

    /// Call this as soon as the tile's count of the digit is known.
    pub fn announce(&self, frame: &Frame<'a, '_>, count: Value<'a>) {
        frame.when(frame.block().ne(0), || self.publish(frame, count, OWN_COUNT));
    }

    /// Where the tile's run starts in the array. It adds earlier tiles' counts until one knows where its own run ends.
    pub fn look_back(&self, frame: &Frame<'a, '_>, count: Value<'a>) -> Value<'a> {
        let step = |state: Leaves<'a>| {
            let (mut sum, mut tile) = (state[0], state[1]);
            let words: Vec<_> = (0..WINDOW).map(|back| self.word((tile - back).max(0)).load_atomic()).collect();
            let (mut goes_on, mut is_done) = (frame.boolean(true), frame.boolean(false));
            for word in words {
                let tag = word.cast(Scalar::U32) & ((1u32 << TAG_BITS) - 1);
                let counts = goes_on & tag.gt(self.pass * 2);
                sum = sum + counts.select(word >> TAG_BITS, 0);
                tile = tile - counts.cast(Scalar::I32);
                is_done = is_done | (counts & tag.eq(self.pass * 2 + RUN_END));
                goes_on = counts & !is_done;
            }
            (!is_done, vec![sum, tile])
        };
        let of_digit = || vec![self.workspace.at(self.pass * DIGITS).load()];
        let state = [frame.constant(Scalar::U64, 0), frame.block().cast(Scalar::I32) - 1];
        let start = frame.either(frame.block().eq(0), of_digit, || frame.repeat(&state, step)[..1].to_vec())[0];
        self.publish(frame, start + count.cast(Scalar::U64), RUN_END);
        start
    }
}
