//! The keys of `GroupBy` and `Join`, as the integer columns that a table has to hold of them.
//!
//! There is a column for each leaf that is no constant. A float is held as its bits, with one zero and one NaN. Whole
//! strings of one input are their entries in a sorted dictionary. Any other string is compared and hashed by its bytes.

use gc_frontend::checked::Element;
use gc_ir::{Binary, Compare, Op, Scalar, Var};

use crate::analysis::ranges::{ValueRange, either};
use crate::code::Coder;
use crate::{Lowering, Value};

#[derive(Clone)]
pub struct KeyLayout {
    element: Element,
    /// The range of each leaf.
    known: Vec<ValueRange>,
    /// The leaf `entry` of each string that is compared by its bytes.
    texts: Vec<usize>,
    pub columns: Vec<KeyColumn>,
}

#[derive(Clone, Copy)]
pub struct KeyColumn {
    /// An integer or `bool`.
    pub ty: Scalar,
    /// Its range, over all the arrays of keys.
    pub known: ValueRange,
    /// Its place among the key's leaves.
    pub leaf: usize,
}

impl Lowering<'_> {
    /// The layout of the keys in one array, or in several whose keys are to be compared.
    pub fn key_layout(&mut self, element: &Element, sides: &[&Value]) -> KeyLayout {
        let known = sides.iter().map(|side| self.known_of_all(&side.leaves)).reduce(|a, b| either(&a, &b));
        let known = known.expect("keys have a side");
        let strings = element.strings().into_iter().map(|(entry, _)| entry);
        let texts = strings.filter(|&entry| !self.orders_entries(&known[entry..])).collect();
        let columns = element.leaves().into_iter().enumerate().map(|(leaf, ty)| KeyColumn {
            ty: ty.float_as_bits(),
            known: known[leaf],
            leaf,
        });
        let columns = columns.filter(|column| column.known.constant().is_none()).collect();
        KeyLayout { element: element.clone(), known, texts, columns }
    }
}

impl KeyLayout {
    /// Whether equal keys always have equal columns, so that no bytes of strings have to be compared.
    pub fn is_exact(&self) -> bool {
        self.texts.is_empty()
    }

    pub fn columns_of(&self, coder: &mut Coder, leaves: &[Var]) -> Vec<Var> {
        self.columns.iter().map(|column| canonical(coder, leaves[column.leaf])).collect()
    }

    /// The inverse of `columns_of`.
    pub fn leaves_of(&self, coder: &mut Coder, columns: &[Var]) -> Vec<Var> {
        let mut columns = columns.iter();
        let leaf = |(ty, known): (Scalar, &ValueRange)| match known.constant() {
            Some(constant) => coder.ir.constant(ty, constant as u64),
            None => coder.ir.op(ty, Op::Bitcast(*columns.next().expect("each leaf that varies has a column"))),
        };
        self.element.leaves().into_iter().zip(&self.known).map(leaf).collect()
    }

    /// Whether any field of a key is null, given its leaves.
    pub fn has_null(&self, coder: &mut Coder, leaves: &[Var]) -> Var {
        let (no, optionals) =
            (coder.ir.boolean(false), self.element.cells().into_iter().filter(|(cell, _)| cell.is_optional()));
        optionals.fold(no, |any, (_, range)| coder.or(any, leaves[range.start]))
    }

    /// Whether two keys are equal, given their columns. It reads the text only if all else is equal.
    pub fn equal(&self, coder: &mut Coder, a: &[Var], b: &[Var]) -> Var {
        let tests: Vec<_> =
            self.numbers().map(|column| coder.ir.compare(Compare::Equal, a[column], b[column])).collect();
        let (numbers, [a, b]) = (coder.all(&tests), [a, b].map(|columns| self.leaves_of(coder, columns)));
        self.texts.iter().fold(numbers, |so_far, &entry| {
            let same = |coder: &mut Coder| {
                let order = coder.order_of_strings(&a[entry..], &b[entry..]);
                vec![coder.compare_with(Compare::Equal, order, 0)]
            };
            coder.choose(so_far, same, |coder| vec![coder.ir.boolean(false)])[0]
        })
    }

    /// The `u64` hash of a key, given its columns.
    pub fn hash(&self, coder: &mut Coder, columns: &[Var]) -> Var {
        let leaves = self.leaves_of(coder, columns);
        let mut words: Vec<_> = self.numbers().map(|column| coder.ir.cast(columns[column], Scalar::U64)).collect();
        words.extend(self.texts.iter().map(|&entry| coder.hash_string(&leaves[entry..])));
        let zero = coder.ir.constant(Scalar::U64, 0);
        words.into_iter().fold(zero, |hash, word| coder.mix(hash, word))
    }

    /// The positions of the columns that do not belong to the `texts`.
    fn numbers(&self) -> impl Iterator<Item = usize> {
        let is_text = |leaf| self.texts.iter().any(|&entry| (entry..entry + 3).contains(&leaf));
        (0..self.columns.len()).filter(move |&column| !is_text(self.columns[column].leaf))
    }
}

/// A float's bits, with one zero and one NaN. Any other leaf stays as it is.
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
