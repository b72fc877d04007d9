//! The keys of `GroupBy` and `Join`, as *parts*: the integers that a table has to hold of one.
//!
//! There is a part for each leaf that is no constant. A float is its bits, with one zero and one NaN. Whole strings of
//! one input are their entries in a sorted dictionary. Any other string is compared and hashed by its bytes.

use gc_frontend::checked::Element;
use gc_ir::{Binary, Compare, Op, Scalar, Var};

use crate::analysis::ranges::{Known, either};
use crate::code::Coder;
use crate::{Lowering, Value};

#[derive(Clone)]
pub struct KeyLayout {
    element: Element,
    /// Of each leaf.
    known: Vec<Known>,
    /// The leaf `entry` of each string that is compared by its bytes.
    texts: Vec<usize>,
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy)]
pub struct Part {
    /// An integer or `bool`.
    pub ty: Scalar,
    /// Over all the sides.
    pub known: Known,
    /// Its place among the key's leaves.
    pub leaf: usize,
}

impl Lowering<'_> {
    /// For the keys in one array, or in several that are to meet.
    pub fn key_layout(&mut self, element: &Element, sides: &[&Value]) -> KeyLayout {
        let known = sides.iter().map(|side| self.known_of_all(&side.leaves)).reduce(|a, b| either(&a, &b));
        let known = known.expect("keys have a side");
        let strings = element.strings().into_iter().map(|(entry, _)| entry);
        let texts = strings.filter(|&entry| !self.orders_entries(&known[entry..])).collect();
        let parts = element.leaves().into_iter().enumerate().map(|(leaf, ty)| Part {
            ty: ty.float_as_bits(),
            known: known[leaf],
            leaf,
        });
        let parts = parts.filter(|part| part.known.constant().is_none()).collect();
        KeyLayout { element: element.clone(), known, texts, parts }
    }
}

impl KeyLayout {
    /// Whether keys are equal only if their parts are.
    pub fn is_exact(&self) -> bool {
        self.texts.is_empty()
    }

    pub fn parts_of(&self, coder: &mut Coder, leaves: &[Var]) -> Vec<Var> {
        self.parts.iter().map(|part| canonical(coder, leaves[part.leaf])).collect()
    }

    /// The inverse of `parts_of`.
    pub fn leaves_of(&self, coder: &mut Coder, parts: &[Var]) -> Vec<Var> {
        let mut parts = parts.iter();
        let leaf = |(ty, known): (Scalar, &Known)| match known.constant() {
            Some(constant) => coder.ir.constant(ty, constant as u64),
            None => coder.ir.op(ty, Op::Bitcast(*parts.next().expect("each leaf that varies has a part"))),
        };
        self.element.leaves().into_iter().zip(&self.known).map(leaf).collect()
    }

    /// Whether any field of a key is null, given its leaves.
    pub fn has_null(&self, coder: &mut Coder, leaves: &[Var]) -> Var {
        let (no, optionals) =
            (coder.ir.boolean(false), self.element.cells().into_iter().filter(|(cell, _)| cell.is_optional()));
        optionals.fold(no, |any, (_, range)| coder.or(any, leaves[range.start]))
    }

    /// Given the parts of both. It reads the text only if all else is equal.
    pub fn equal(&self, coder: &mut Coder, a: &[Var], b: &[Var]) -> Var {
        let tests: Vec<_> = self.numbers().map(|part| coder.ir.compare(Compare::Equal, a[part], b[part])).collect();
        let (numbers, [a, b]) = (coder.all(&tests), [a, b].map(|parts| self.leaves_of(coder, parts)));
        self.texts.iter().fold(numbers, |so_far, &entry| {
            let same = |coder: &mut Coder| {
                let order = coder.order_of_strings(&a[entry..], &b[entry..]);
                vec![coder.compare_with(Compare::Equal, order, 0)]
            };
            coder.choose(so_far, same, |coder| vec![coder.ir.boolean(false)])[0]
        })
    }

    /// A `u64` that equal keys share, given the parts.
    pub fn hash(&self, coder: &mut Coder, parts: &[Var]) -> Var {
        let leaves = self.leaves_of(coder, parts);
        let mut words: Vec<_> = self.numbers().map(|part| coder.ir.cast(parts[part], Scalar::U64)).collect();
        words.extend(self.texts.iter().map(|&entry| coder.hash_string(&leaves[entry..])));
        let zero = coder.ir.constant(Scalar::U64, 0);
        words.into_iter().fold(zero, |hash, word| coder.mix(hash, word))
    }

    /// The positions of the parts that are no leaves of the `texts`.
    fn numbers(&self) -> impl Iterator<Item = usize> {
        let is_text = |leaf| self.texts.iter().any(|&entry| (entry..entry + 3).contains(&leaf));
        (0..self.parts.len()).filter(move |&part| !is_text(self.parts[part].leaf))
    }
}

fn canonical(coder: &mut Coder, leaf: Var) -> Var {
    let ty = coder.ir.ty(leaf);
    if !ty.is_float() {
        return leaf;
    }
    let (bits, nan) = (coder.ir.op(ty.float_as_bits(), Op::Bitcast(leaf)), i64::MAX >> (64 - ty.bits()));
    let size = coder.with(Binary::And, bits, nan);
    let (is_zero, is_nan) =
        (coder.compare_with(Compare::Equal, size, 0), coder.ir.compare(Compare::NotEqual, leaf, leaf));
    let (number, nan) = (coder.select(is_zero, size, bits), coder.ir.constant(ty.float_as_bits(), nan as u64));
    coder.select(is_nan, nan, number)
}
