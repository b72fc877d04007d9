//! Loads the elements of an array that may be a packed column (see [`Packing`]), with no branch on its width.

use gc_ir::{ArrayId, Scalar};
use gc_plan::Expr;

use crate::builder::{Pointer, Space, Value};
use crate::frame::Frame;
use crate::host::Packing;

/// An array to load from. An element is `base` plus a bit field of a word; if the array is not packed, the field is the
/// whole word and `base` is 0.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// The array's memory. Each word has the elements' type, and holds `2^log2_packing` of them, from its low bits up.
    pub words: Pointer<'a>,
    /// Unsigned, and as wide as a word.
    pub base: Value<'a>,
    /// A `u32`.
    pub log2_packing: Value<'a>,
}

impl<'a> Frame<'a, '_> {
    pub fn source(&self, array: ArrayId) -> Source<'a> {
        let words = self.buffer(self.host.buffer(array), Space::Constant);
        let [base, log2_packing] = match self.host.packing(array) {
            Some(Packing { base, log2_packing }) => {
                [base, log2_packing].map(|register| self.argument(&Expr::Get(register)))
            }
            None => [self.i64(0); 2],
        };
        Source { words, base: base.cast(words.bits().ty), log2_packing: log2_packing.cast(Scalar::U32) }
    }
}

impl<'a> Source<'a> {
    pub fn may_be_packed(self) -> bool {
        self.log2_packing.as_constant().is_none()
    }

    /// The base-2 logarithm of the bytes that one element takes.
    pub fn log_width(self) -> Value<'a> {
        self.words.code.u32(self.words.ty.bytes().ilog2()) - self.log2_packing
    }

    /// The number of whole words that so many elements fill.
    pub fn in_words(self, elements: Value<'a>) -> Value<'a> {
        if self.may_be_packed() { elements >> self.log2_packing.cast(elements.ty) } else { elements }
    }

    /// The word that holds an element.
    pub fn word(self, position: Value<'a>) -> Pointer<'a> {
        self.words.at(self.in_words(position))
    }

    /// Loads one element. There is no branch on the width, so several loads can be in flight at once.
    pub fn load(self, position: Value<'a>) -> Value<'a> {
        self.element_of(self.word(position).load(), position)
    }

    /// The element at a position, from the word that holds it.
    pub fn element_of(self, word: Value<'a>, position: Value<'a>) -> Value<'a> {
        if !self.may_be_packed() {
            return word;
        }
        let (code, ty) = (word.code, self.base.ty);
        let bits = code.u32(ty.bits()) >> self.log2_packing;
        let shift = position.cast(Scalar::U32) * bits % ty.bits();
        let mask = code.constant(ty, u64::MAX) >> (code.u32(ty.bits()) - bits).cast(ty);
        (((word.bits() >> shift.cast(ty)) & mask) + self.base).cast(word.ty)
    }
}
