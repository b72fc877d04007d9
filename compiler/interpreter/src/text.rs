//! Strings, and their built-ins, which count in characters.

use std::cell::OnceCell;
use std::ops::Deref;
use std::rc::Rc;

use itertools::Itertools;

use crate::Fault;
use crate::item::Item;

/// Some of the bytes of a shared string, so that a clone or a substring copies nothing.
#[derive(Clone, Debug)]
pub struct SharedStr {
    whole: Rc<Whole>,
    start: usize,
    end: usize,
}

#[derive(Debug)]
struct Whole {
    text: Box<str>,
    /// Where each character starts, and the last one ends. It is made when first needed, and is empty for ASCII.
    boundaries: OnceCell<Box<[usize]>>,
}

impl From<&str> for SharedStr {
    fn from(text: &str) -> Self {
        Self { whole: Rc::new(Whole { text: text.into(), boundaries: OnceCell::new() }), start: 0, end: text.len() }
    }
}

impl Deref for SharedStr {
    type Target = str;

    fn deref(&self) -> &str {
        &self.whole.text[self.start..self.end]
    }
}

impl SharedStr {
    pub fn characters(&self) -> usize {
        self.whole.character_at(self.end) - self.whole.character_at(self.start)
    }

    pub fn substring(&self, from: i128, count: i128) -> Self {
        let [first, end] = [self.start, self.end].map(|byte| self.whole.character_at(byte));
        let after = |character: usize, count: i128| character + count.clamp(0, (end - character) as i128) as usize;
        let from = after(first, from);
        let [start, end] = [from, after(from, count)].map(|character| self.whole.byte_of(character));
        Self { whole: self.whole.clone(), start, end }
    }
}

impl Whole {
    fn boundaries(&self) -> &[usize] {
        self.boundaries.get_or_init(|| match self.text.is_ascii() {
            true => Box::default(),
            false => self.text.char_indices().map(|(byte, _)| byte).chain([self.text.len()]).collect(),
        })
    }

    fn character_at(&self, byte: usize) -> usize {
        match self.boundaries() {
            [] => byte,
            boundaries => boundaries.partition_point(|&boundary| boundary < byte),
        }
    }

    fn byte_of(&self, character: usize) -> usize {
        self.boundaries().get(character).copied().unwrap_or(character)
    }
}

/// The string that `build` gives, of about `len` bytes.
pub fn built(len: usize, build: impl FnOnce() -> String) -> Result<Item, Fault> {
    u32::try_from(len).map(|_| Item::Str(build().as_str().into())).map_err(|_| Fault::LongString)
}

pub fn with_case<I: Iterator<Item = char>>(text: &str, other_case: impl Fn(char) -> I) -> String {
    text.chars().map(|own| other_case(own).exactly_one().unwrap_or(own)).collect()
}

pub fn like(text: &str, pattern: &str) -> bool {
    let text: Vec<_> = text.chars().collect();
    // Whether the pattern so far matches the first k characters.
    let mut matches = vec![false; text.len() + 1];
    matches[0] = true;
    for wanted in pattern.chars() {
        if wanted == '%' {
            (0..text.len()).for_each(|k| matches[k + 1] |= matches[k]);
        } else {
            (0..text.len()).rev().for_each(|k| matches[k + 1] = matches[k] && (wanted == '_' || wanted == text[k]));
            matches[0] = false;
        }
    }
    matches[text.len()]
}
