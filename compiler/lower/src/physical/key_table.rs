//! The table that gives each key a slot, for `GroupBy` and `Join`. It is all scalar code, so it fuses as any code does.
//!
//! The host picks the addressing from what it knows of the inputs. Keys from a small range are their own slots. Others
//! are hashed, with linear probing. A hashed slot holds its key in words that are never 0, so it takes no lock: the
//! thread that claims the first word writes the others, and later threads wait for those. If a key's word may be 0,
//! the last slot is set aside for it, and holds 1 once it is claimed.
//!
//! How many keys there are is seldom known. So a table starts small, and if it overflows the kernel that fills it runs
//! again with a greater [`Capacity`]. Once it would be nearly as large as the keys' range, it is addressed directly.

use gc_ir::{
    Array, ArrayId, Binary, Capacity, Combiner, Compare, FaultId, FaultPart, Function, Kind, NodeId, Op, Operator,
    Prepared, Scalar, Scatter, Size, SizeId, Sizes, Var,
};

use super::keys::KeyLayout;
use super::packed_keys::KeyPacking;
use crate::analysis::ranges::{Origin, ValueRange};
use crate::analysis::shapes::TOO_MANY;
use crate::code::Coder;
use crate::emit::text;
use crate::{Lowering, Value};

/// A table starts with at most this many slots, whose totals fit a block's shared memory.
const BINNED_SLOTS: i64 = 3 << 10;
/// If those overflow, it gets one slot for this many rows, but no fewer and no more slots than the next two.
const ROWS_PER_SLOT: i64 = 256;
const FEWEST_FIRST_SLOTS: i64 = 1 << 10;
const MOST_FIRST_SLOTS: i64 = 1 << 18;
/// A table that may still grow overflows at this many probes, which a large one reaches when it is about half full.
const MOST_PROBES: i64 = 32;
/// Between these numbers of slots, it matters most whether a table fits a GPU's L2 cache. So there it only doubles, and
/// takes `DENSE_PROBES`, which it reaches when it is about two thirds full.
const CACHED_SLOTS: [i64; 2] = [1 << 19, 1 << 23];
const DENSE_PROBES: i64 = 160;
/// After this many overflows a table is as large as any input needs.
const MOST_OVERFLOWS: u32 = 14;
/// Slots and rows are numbered by a `u32`, of which the greatest is spare.
const MOST_ROWS: i64 = (1 << 31) - 1;

/// What decides the size of a table.
pub struct Sizing {
    /// An upper bound of the rows that are sent to the table.
    pub rows: SizeId,
    /// Whether to size the table for that many keys at once, so that it never has to grow.
    pub is_tight: bool,
    /// The keys are addressed directly if their range is at most this many times the hashed slots.
    pub sparsity: i64,
    /// They are also addressed directly if their range is at most this.
    pub cheap_range: SizeId,
}

/// The values that one column of the keys may have, as the host knows them.
#[derive(Clone)]
struct KeyRange {
    least: SizeId,
    count: SizeId,
}

#[derive(Clone)]
pub struct KeyTable {
    pub layout: KeyLayout,
    pub slots: SizeId,
    is_direct: SizeId,
    /// One for each column of the keys, or none if the table is never addressed directly.
    spans: Vec<KeyRange>,
    words: KeyPacking,
    /// The words of each hashed slot in turn.
    pub keys: ArrayId,
    most_probes: SizeId,
    overflow: Option<FaultId>,
}

impl Lowering<'_> {
    /// A table for the keys in `sent`.
    pub fn table(&mut self, layout: KeyLayout, sent: &Value, sizing: Sizing) -> KeyTable {
        let spans: Option<Vec<_>> =
            layout.columns.iter().map(|column| self.span(self.known(sent.leaves[column.leaf]), column.ty)).collect();
        let spans = spans.filter(|_| layout.is_exact());
        let range = self.sizes().product(&spans.iter().flatten().map(|span| span.count).collect::<Vec<_>>());
        let is_small = spans.is_some() && self.constant_of(range).is_some_and(|range| range <= FEWEST_FIRST_SLOTS);
        let factor =
            (!sizing.is_tight && !is_small).then(|| self.given(format!("capacity({})", self.name), Scalar::I64, &[]));

        let sizes = self.sizes();
        let twice = sizes.apply_constant(Operator::SaturatingMul, sizing.rows, 2);
        let enough = sizes.apply_constant(Operator::Max, twice, 1);
        let [hashed, expected] = factor.map_or([enough; 2], |factor| {
            grown(sizing.rows, factor, sizes).map(|slots| sizes.apply(Operator::Min, slots, enough))
        });
        let (may_grow, is_cached) = (sizes.apply(Operator::Less, hashed, enough), is_cached(hashed, sizes));
        let [dense, sparse] = [DENSE_PROBES, MOST_PROBES].map(|probes| sizes.constant(probes));
        let few_probes = sizes.select(is_cached, dense, sparse);
        let most_probes = sizes.select(may_grow, few_probes, hashed);

        let worthwhile = sizes.apply_constant(Operator::SaturatingMul, expected, sizing.sparsity);
        let worthwhile = sizes.apply(Operator::Max, worthwhile, sizing.cheap_range);
        let worthwhile = sizes.apply_constant(Operator::Min, worthwhile, 2 * MOST_ROWS);
        let is_direct = if is_small || spans.is_none() {
            sizes.constant(spans.is_some().into())
        } else {
            sizes.apply(Operator::Less, range, worthwhile)
        };

        let (words, none) = (KeyPacking::of(&layout), sizes.constant(0));
        let all_words = sizes.apply_constant(Operator::SaturatingMul, hashed, words.count() as i64);
        let (slots, shape) = (sizes.select(is_direct, range, hashed), vec![sizes.select(is_direct, none, all_words)]);
        let may_overflow = sizes.select(is_direct, none, may_grow);
        let keys = Array { name: self.temporary_name("keys"), ty: words.ty, shape, node: None };
        let keys = self.graph.symbols.add_array(keys);
        let overflow = factor.map(|factor| {
            let fault = self.fault([text("the table of keys is full")]);
            self.graph.symbols.prepared.push(Prepared::Capacity(Capacity { of: keys, factor, fault, may_overflow }));
            fault
        });
        KeyTable { layout, slots, is_direct, spans: spans.unwrap_or_default(), words, keys, most_probes, overflow }
    }

    /// `None` if the values may be too far apart for direct addressing, and the host cannot find out.
    fn span(&mut self, known: ValueRange, ty: Scalar) -> Option<KeyRange> {
        let Some(Origin { leaf, or_zero }) = known.origin else {
            let count = Some(known.most - known.least + 1).filter(|&count| count <= MOST_ROWS.into())?;
            let [least, count] = [known.least, count].map(|size| self.sizes().constant(size as i64));
            return Some(KeyRange { least, count });
        };
        let (is_signed, [mut least, mut most]) =
            (self.array(leaf).ty.is_signed() && ty.is_signed(), self.bounds_of_keys(leaf));
        let sizes = self.sizes();
        match (or_zero, is_signed) {
            (false, _) => {}
            (true, false) if known.least >= 0 && known.most > i64::MAX.into() => least = sizes.constant(0),
            (true, _) => {
                [least, most] = [(Operator::Min, least), (Operator::Max, most)]
                    .map(|(bound, end)| sizes.apply_constant(bound, end, 0))
            }
        }
        // The difference of far extremes wraps.
        let (difference, endless) = (sizes.apply(Operator::Sub, most, least), sizes.constant(i64::MAX - 1));
        let has_wrapped = sizes.apply_constant(Operator::Less, difference, 0);
        let difference = sizes.apply(Operator::Min, difference, endless);
        let difference = sizes.select(has_wrapped, endless, difference);
        Some(KeyRange { least, count: sizes.apply_constant(Operator::Add, difference, 1) })
    }

    /// The `Filter` whose count an extent is.
    pub fn filter_of(&self, extent: SizeId) -> Option<NodeId> {
        let Size::Scalar(array) = self.graph.symbols.sizes[extent] else { return None };
        self.array(array)
            .node
            .filter(|&node| matches!(self.graph.nodes[node].kind, Kind::Filter { count } if count == array))
    }

    /// An upper bound of an extent that needs no `Filter` to have run.
    pub fn bound_of(&mut self, mut extent: SizeId) -> SizeId {
        while let Some(filter) = self.filter_of(extent) {
            extent = self.graph.symbols.sizes.product(&self.graph.nodes[filter].shape);
        }
        extent
    }

    /// Requires so few rows that a `u32` numbers them. `what` is done with them.
    pub fn require_numbered(&mut self, rows: SizeId, what: &str) {
        self.require_rows(rows, MOST_ROWS, what);
    }

    pub fn require_rows(&mut self, rows: SizeId, most: i64, what: &str) {
        if most < TOO_MANY - 1 {
            let fits = self.sizes().apply_constant(Operator::Less, rows, most + 1);
            let message = [text(format!("it can {what} at most {most} rows, but there are up to ")), FaultPart::Signed];
            self.require(fits, message, &[rows]);
        }
    }

    /// Adds the scatter that fills a table, and gives the value of each slot. `element` gives what a `Scatter`'s does,
    /// with a position from [`KeyTable::claim`].
    pub fn fill_table(
        &mut self,
        table: &KeyTable,
        shape: &[SizeId],
        element: Function,
        start: &[u64],
        scatter: Scatter,
    ) -> Value {
        let scatter = Scatter { keys: Some(table.keys), ..scatter };
        let filled = self.scatter_into("slots", table.slots, shape, element, start, scatter);
        self.graph.symbols.arrays[table.keys].node = self.array(filled.leaves[0]).node;
        filled
    }

    /// A scatter into `len` elements whose leaves `start` with these bits.
    pub fn scatter_into(
        &mut self,
        part: &str,
        len: SizeId,
        shape: &[SizeId],
        element: Function,
        start: &[u64],
        scatter: Scatter,
    ) -> Value {
        let (types, name) = (element.result_types().split_off(2), self.temporary_name(part));
        let names: Vec<_> =
            (0..types.len()).map(|leaf| if leaf == 0 { name.clone() } else { format!("{name}{leaf}") }).collect();
        let initial = self.generate(names.clone(), &[len], |coder| coder.ir.constants(&types, start));
        let node = self.append(shape, element, Kind::Scatter(Scatter { into: Some(initial.leaves), ..scatter }));
        self.add_results(node, names, &types, &[len])
    }
}

/// The hashed slots for some rows at a capacity's factor, and those that they are expected to need, which are no fewer.
fn grown(rows: SizeId, factor: ArrayId, sizes: &mut Sizes) -> [SizeId; 2] {
    let (factor, usual) =
        (sizes.intern(Size::Scalar(factor)), sizes.apply_constant(Operator::Div, rows, ROWS_PER_SLOT));
    let usual = sizes.apply_constant(Operator::Max, usual, FEWEST_FIRST_SLOTS);
    let usual = sizes.apply_constant(Operator::Min, usual, MOST_FIRST_SLOTS);
    let first = sizes.apply_constant(Operator::Min, usual, BINNED_SLOTS);
    let slots = (1..=MOST_OVERFLOWS).fold(first, |slots, overflows| {
        let (has_grown, is_cached) =
            (sizes.at_least(factor, gc_plan::CAPACITY_GROWTH.pow(overflows)), is_cached(slots, sizes));
        let [double, most] = [2, gc_plan::CAPACITY_GROWTH].map(|factor| sizes.constant(factor));
        let step = sizes.select(is_cached, double, most);
        let more = sizes.apply(Operator::SaturatingMul, slots, step);
        let more = sizes.apply(Operator::Max, more, usual);
        sizes.select(has_grown, more, slots)
    });
    [slots, sizes.apply(Operator::Max, slots, usual)]
}

fn is_cached(slots: SizeId, sizes: &mut Sizes) -> SizeId {
    let bounds = [sizes.at_least(slots, CACHED_SLOTS[0]), sizes.apply_constant(Operator::Less, slots, CACHED_SLOTS[1])];
    sizes.all(bounds)
}

/// A scatter with this combiner and defaults for the rest.
pub fn combined(combiner: Option<Combiner>) -> Scatter {
    Scatter { into: None, combiner, low_contention: false, keys: None }
}

impl KeyTable {
    /// Finds or claims a key's slot. Gives whether that worked, which it does unless the run has failed, and the slot.
    pub fn claim(&self, coder: &mut Coder, key: &[Var]) -> [Var; 2] {
        self.locate(coder, key, |coder, columns| {
            let [has_slot, slot] = self.probe(coder, key, columns, |coder, first, own| self.settle(coder, first, own));
            let Some(overflow) = self.overflow else { return [has_slot, slot] };
            let placed =
                coder.or_else(has_slot, |_| vec![has_slot, slot], |coder, types| coder.fail(overflow, &[], types));
            [placed[0], placed[1]]
        })
    }

    /// Whether a key may have been claimed, and its slot if so. A direct table does not know which of its slots were.
    pub fn find(&self, coder: &mut Coder, key: &[Var]) -> [Var; 2] {
        self.locate(coder, key, |coder, columns| {
            self.probe(coder, key, columns, |coder, first, _| self.words_from(coder, first))
        })
    }

    /// The key in a slot that has been claimed.
    pub fn key_at(&self, coder: &mut Coder, slot: Var) -> Vec<Var> {
        let direct = |coder: &mut Coder| {
            let offsets = coder.indices_at(slot, &self.spans.iter().map(|span| span.count).collect::<Vec<_>>());
            let column = |(offset, span, column): (Var, &KeyRange, &crate::physical::keys::KeyColumn)| {
                let least = coder.size(span.least);
                let value = coder.add(least, offset);
                coder.ir.cast(value, column.ty)
            };
            itertools::izip!(offsets, &self.spans, &self.layout.columns).map(column).collect()
        };
        let hashed = |coder: &mut Coder| {
            let first = coder.with(Binary::Mul, slot, self.words.count() as i64);
            let mut words = self.words_from(coder, first);
            if self.words.may_be_zero {
                let (aside, zero) = (self.probed_slots(coder), coder.ir.constant(self.words.ty, 0));
                let is_aside = coder.ir.compare(Compare::Equal, slot, aside);
                words[0] = coder.select(is_aside, zero, words[0]);
            }
            self.words.unpack(coder, &words)
        };
        let is_direct = coder.size_as(self.is_direct, Scalar::Bool);
        let columns = coder.choose(is_direct, direct, hashed);
        self.layout.leaves_of(coder, &columns)
    }

    fn locate(&self, coder: &mut Coder, key: &[Var], hashed: impl FnOnce(&mut Coder, &[Var]) -> [Var; 2]) -> [Var; 2] {
        let (columns, is_direct) = (self.layout.columns_of(coder, key), coder.size_as(self.is_direct, Scalar::Bool));
        let direct = |coder: &mut Coder| {
            let (mut inside, mut slot) = (coder.ir.boolean(true), coder.ir.int(0));
            for (&column, span) in columns.iter().zip(&self.spans) {
                let (column, least, count) = (coder.as_i64(column), coder.size(span.least), coder.size(span.count));
                let (offset, before) = (coder.subtract(column, least), coder.ir.binary(Binary::Mul, slot, count));
                let [unsigned, count] = [offset, count].map(|var| coder.ir.cast(var, Scalar::U64));
                let in_span = coder.ir.compare(Compare::Less, unsigned, count);
                (inside, slot) = (coder.and(inside, in_span), coder.add(before, offset));
            }
            vec![inside, slot]
        };
        let place = coder.choose(is_direct, direct, |coder| hashed(coder, &columns).into());
        [place[0], place[1]]
    }

    /// Probes until a slot has the key or is empty, and gives whether it has the key and which slot it is. `visit`
    /// takes the position of a slot's words and the key's own words, and gives the words that the slot holds.
    fn probe(
        &self,
        coder: &mut Coder,
        key: &[Var],
        columns: &[Var],
        visit: impl FnOnce(&mut Coder, Var, &[Var]) -> Vec<Var>,
    ) -> [Var; 2] {
        let (mut own, hash, slots) =
            (self.words.pack(coder, columns), self.layout.hash(coder, key), self.probed_slots(coder));
        let range = coder.ir.cast(slots, Scalar::U64);
        let home = coder.ir.binary(Binary::MulHigh, hash, range);
        let mut home = coder.as_i64(home);
        if self.words.may_be_zero {
            let is_zero = coder.compare_with(Compare::Equal, own[0], 0);
            (home, own[0]) = (coder.select(is_zero, slots, home), coder.with(Binary::Max, own[0], 1));
        }
        let start = [coder.ir.boolean(false), home, coder.size(self.most_probes)];
        let [is_found, slot, _] = coder.iterate(start, |coder, [_, slot, probes]| {
            let first = coder.with(Binary::Mul, slot, self.words.count() as i64);
            let held = visit(coder, first, &own);
            let is_found = self.holds(coder, &held, &own, key);
            let (next, probes, zero) = (coder.offset(slot, 1), coder.offset(probes, -1), coder.ir.int(0));
            let wraps = coder.ir.compare(Compare::Equal, next, slots);
            let next = coder.select(wraps, zero, next);
            let tests = [
                coder.not(is_found),
                coder.compare_with(Compare::NotEqual, held[0], 0),
                coder.ir.compare(Compare::Less, zero, probes),
            ];
            (coder.all(&tests), [is_found, coder.select(is_found, slot, next), probes])
        });
        [is_found, slot]
    }

    /// The number of slots before any that is set aside.
    fn probed_slots(&self, coder: &mut Coder) -> Var {
        let slots = coder.size(self.slots);
        coder.offset(slots, -i64::from(self.words.may_be_zero))
    }

    fn holds(&self, coder: &mut Coder, held: &[Var], own: &[Var], key: &[Var]) -> Var {
        if self.layout.is_exact() {
            let same: Vec<_> = held.iter().zip(own).map(|(&a, &b)| coder.ir.compare(Compare::Equal, a, b)).collect();
            return coder.all(&same);
        }
        let written: Vec<_> = held.iter().map(|&word| coder.compare_with(Compare::NotEqual, word, 0)).collect();
        let equal = |coder: &mut Coder| {
            let other = self.words.unpack(coder, held);
            vec![self.layout.equal(coder, &other, key)]
        };
        let is_whole = coder.all(&written);
        coder.choose(is_whole, equal, |coder| vec![coder.ir.boolean(false)])[0]
    }

    fn words_from(&self, coder: &mut Coder, first: Var) -> Vec<Var> {
        let word = |word| {
            let position = coder.offset(first, word as i64);
            coder.ir.op(self.words.ty, Op::Read(self.keys, vec![position]))
        };
        (0..self.words.count()).map(word).collect()
    }

    /// Puts a key in a slot if that is empty, and gives the words that it then has.
    fn settle(&self, coder: &mut Coder, first: Var, own: &[Var]) -> Vec<Var> {
        let before = coder.ir.op(self.words.ty, Op::Claim(self.keys, first, own[0]));
        let (has_won, nothing) = (coder.compare_with(Compare::Equal, before, 0), coder.ir.constant(self.words.ty, 0));
        let mut held = vec![coder.select(has_won, own[0], before)];
        for (index, &word) in own.iter().enumerate().skip(1) {
            // The winner writes in the same instruction that the others wait in, so a warp cannot hold it back.
            let (position, offered) = (coder.offset(first, index as i64), coder.select(has_won, word, nothing));
            held.extend(coder.iterate([nothing], |coder, _| {
                let before = coder.ir.op(self.words.ty, Op::Claim(self.keys, position, offered));
                let word = coder.select(has_won, word, before);
                (coder.compare_with(Compare::Equal, word, 0), [word])
            }));
        }
        held
    }
}
