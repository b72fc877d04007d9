//! A tile's loads and stores. Those of one array that differ only in their constant offsets are joined into vectors of
//! up to 16 bytes, where their positions are aligned, or a condition on the sizes can make sure of that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gc_ir::*;
use indexmap::IndexMap;

use super::Tile;
use super::grid::LIMIT;

/// A larger constant is part of a load's start, not its offset.
const FARTHEST: i64 = 1 << 23;

/// Loads of more than this would take too many registers if they all came first.
const MOST_EARLY_BYTES: usize = 128;

#[derive(Clone)]
pub struct Store {
    pub array: ArrayId,
    pub position: Polynomial,
    pub mask: Var,
    pub value: Var,
}

/// Maps each offset that is loaded from one start to whether every load of it may be out of bounds.
type Offsets = BTreeMap<i64, bool>;

/// Moves a tile's loads to the front, so that they are in flight together. The assembler does not move them across the
/// branches with which it divides and takes roots.
pub fn loads_first(block: &mut Block, types: &[Scalar]) {
    let statements = &mut block.statements;
    statements.iter_mut().flat_map(Statement::blocks_mut).for_each(|arm| loads_first(arm, types));
    let is_load = |statement: &Statement| matches!(statement, Statement::Let(_, Op::VectorLoad { .. }));
    let (mut needed, mut is_early) = (BTreeSet::new(), Vec::new());
    for statement in statements.iter().rev() {
        is_early.push(is_load(statement) || statement.results().iter().any(|var| needed.contains(var)));
        is_early.last().filter(|&&is_early| is_early).into_iter().for_each(|_| statement.add_uses(&mut needed));
    }
    let (early, late): (Vec<_>, Vec<_>) =
        statements.iter().cloned().zip(is_early.into_iter().rev()).partition(|own| own.1);
    let bytes: usize =
        early.iter().filter(|own| is_load(&own.0)).map(|own| types[own.0.results()[0].index()].bytes()).sum();
    if bytes <= MOST_EARLY_BYTES && early.iter().all(|own| matches!(own.0, Statement::Let(..))) {
        *statements = early.into_iter().chain(late).map(|own| own.0).collect();
    }
}

impl Tile<'_> {
    fn len(&mut self, array: ArrayId) -> SizeId {
        self.symbols.sizes.product(&self.symbols.arrays[array].shape)
    }

    pub(super) fn emit_position(&mut self, array: ArrayId, position: &Polynomial, is_wide: bool) -> Var {
        let is_wide = is_wide && !self.shared.contains(&array);
        if !is_wide {
            let len = self.len(array);
            self.assume(Operator::Less, len, LIMIT);
        }
        position.emit(&mut self.builder, &mut self.symbols.sizes, if is_wide { Scalar::I64 } else { Scalar::I32 })
    }

    /// Loads one element. [`Self::join_loads`] makes vectors later, when it is known which are used.
    pub(super) fn load(&mut self, array: ArrayId, position: Polynomial, may_be_out_of_bounds: bool) -> Var {
        let offset = position.offset() % FARTHEST;
        let base = &position - &Polynomial::constant(offset);
        let start = self.emit_position(array, &base, self.mapping.is_wide);
        self.starts.insert(start, base);
        self.builder
            .op(self.symbols.arrays[array].ty, Op::VectorLoad { array, start, offset, len: 1, may_be_out_of_bounds })
    }

    pub(super) fn longest_vector(&self, array: ArrayId, start: &Polynomial) -> i64 {
        let most = if self.has_vectors { VECTOR_BYTES / self.symbols.arrays[array].ty.bytes() } else { 1 };
        self.alignment(start).min(most as i64)
    }

    pub(super) fn join_loads(&mut self, block: &mut Block) {
        let mut loads: HashMap<_, Offsets> = HashMap::new();
        for statement in &block.statements {
            if let Statement::Let(_, Op::VectorLoad { array, start, offset, may_be_out_of_bounds, .. }) = *statement {
                *loads.entry((array, start)).or_default().entry(offset).or_insert(true) &= may_be_out_of_bounds;
            }
        }
        for statement in &mut block.statements {
            if let Statement::Let(_, Op::VectorLoad { array, start, offset, len, may_be_out_of_bounds }) = statement {
                (*len, *may_be_out_of_bounds) = self.vector_around(*array, *start, *offset, &loads[&(*array, *start)]);
            }
            statement.blocks_mut().into_iter().for_each(|block| self.join_loads(block));
        }
    }

    /// The length of the shortest aligned vector that holds a load and all that can be joined with it, and whether that
    /// vector may be out of bounds.
    fn vector_around(&mut self, array: ArrayId, start: Var, offset: i64, offsets: &Offsets) -> (usize, bool) {
        let start = self.starts[&start].clone();
        let within = |len: i64| offsets.range(offset & -len..(offset & -len) + len);
        // A vector must not cross the array's end. Either its last element is loaded anyway and is in bounds, or the
        // array's length must be a multiple of `len`, which is likely only if its rows are aligned.
        let (elements, ends_inside) = (self.len(array), |len: i64| offsets.get(&(offset | (len - 1))) == Some(&false));
        let has_whole = |len: i64| match self.symbols.sizes.as_constant(elements) {
            Some(elements) => elements % len == 0,
            None => start.vars().next().is_some() && !self.mapping.has_tail && self.mapping.vector() > 1,
        };
        let mut len = self.longest_vector(array, &start);
        while len > 1 && (within(len / 2).count() == within(len).count() || !(ends_inside(len) || has_whole(len))) {
            len /= 2;
        }
        self.assume_aligned(&start, len);
        if !ends_inside(len) {
            self.assume_multiple(elements, len);
        }
        let may_be_out_of_bounds = within(len).all(|(_, &is_unsure)| is_unsure);
        if may_be_out_of_bounds {
            self.assume_at_least(elements, len);
        }
        (len as usize, may_be_out_of_bounds)
    }

    /// Runs the code of a block, and emits its deferred stores and terms before the block ends.
    pub(super) fn storing<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (std::mem::take(&mut self.stores), std::mem::take(&mut self.terms));
        let result = body(self);
        self.emit_stores();
        self.emit_terms();
        (self.stores, self.terms) = outer;
        result
    }

    pub(super) fn emit_stores(&mut self) {
        let mut rows: IndexMap<_, BTreeMap<i64, Var>> = IndexMap::new();
        for Store { array, position, mask, value } in std::mem::take(&mut self.stores) {
            rows.entry((array, position.with_offset(0), mask)).or_default().insert(position.offset(), value);
        }
        for ((array, start, mask), mut values) in rows {
            while let Some(&first) = values.keys().next() {
                let mut len = self.longest_vector(array, &start);
                while first % len != 0 || (0..len).any(|lane| !values.contains_key(&first.wrapping_add(lane))) {
                    len /= 2;
                }
                self.assume_aligned(&start, len);
                // A contraction's result can be far larger than its operands, and is stored only once.
                let is_wide = self.mapping.is_wide || self.mapping.staging.is_some();
                let position = self.emit_position(array, &start.with_offset(first), is_wide);
                let vector = (0..len).filter_map(|lane| values.remove(&first.wrapping_add(lane)));
                let (values, sink) =
                    ([position].into_iter().chain(vector).collect(), Sink::Vector { array, len: len as usize });
                self.builder.push(Statement::Sink { mask, values, sink: Box::new(sink) });
            }
        }
    }
}
