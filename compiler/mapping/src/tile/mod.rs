//! Register tiling, also known as unroll-and-jam: rewrites a kernel so that one element of the new kernel computes a
//! whole tile of the old one's, its *items*.
//!
//! Each statement is written for all items before the next. Indices are kept as polynomials, so that items which load
//! the same element, or test the same condition, do so once, and adjacent loads and stores become vectors.

mod chain;
mod control;
mod folds;
mod grid;
mod halo;
mod indices;
mod lines;
mod nested;
mod panels;
mod pipeline;
mod resident;
mod runs;
mod scatters;
mod staging;
mod stores;
mod tensor_cores;
mod vectors;

use std::collections::HashMap;

use gc_ir::*;
use indexmap::IndexMap;
use itertools::Itertools;

use self::chain::OnChip;
pub use self::halo::{Overlap, overlapped};
use self::indices::Range;
use self::nested::Unstored;
pub use self::nested::nested;
pub use self::panels::panels;
pub use self::resident::resident;
pub use self::staging::{Parts, staged};
use self::vectors::Store;
use crate::mapping::{BLOCK, Mapping};

/// Tiling fails once it has copied this many statements of the old kernel, counted over all items.
const MOST_STEPS: usize = 1 << 16;

pub struct Tiled {
    pub kernel: Kernel,
    /// What the new kernel needs of the sizes.
    pub condition: SizeId,
    /// The rounds of each loop whose length the host knows.
    pub loops: Vec<SizeId>,
}

/// `None` if the tile is too large, if its items would leave a loop at different times, or if the mapping `stages_stores`
/// to no gain.
pub fn tile(kernel: &Kernel, mapping: &Mapping, symbols: &mut Symbols) -> Option<Tiled> {
    let mut tile = Tile::new(&kernel.function, mapping, symbols);
    let count = tile.run_items(kernel)?;
    if mapping.stages_stores {
        tile.stage_stores()?;
    }
    // The threads that share inner spaces are chosen for the new kernel, and a sequential one has its own skeleton.
    let is_single = mapping.lines.is_none() && !kernel.is_sequential();
    let threads = is_single.then(|| Threads::single(mapping.block, 0, &mut tile.symbols.sizes));
    let suffix = if mapping.vector() > 1 {
        "vectors"
    } else if mapping.is_wide && !mapping.has_tail {
        "wide"
    } else {
        "tiles"
    };
    Some(tile.finish(kernel, suffix, count, threads))
}

/// What a variable of the old kernel is for one item.
#[derive(Clone, PartialEq)]
enum Value {
    /// Any `i64`.
    Index(Polynomial),
    Other(Var),
}

#[derive(Clone)]
struct Item {
    values: Vec<Option<Value>>,
    /// The position in the innermost space.
    position: Polynomial,
    /// Its index along each axis of the kernel.
    indices: Vec<Polynomial>,
    /// False if the previous tile computes this element too, because the last tile was shifted back. A fold must not
    /// count it twice.
    is_fresh: Var,
    /// False if another item stores this element.
    may_store: Var,
    /// Where its element lies in the arrays that a chain keeps on the chip.
    slot: Polynomial,
    /// Its element of each array that is computed again where it is read, and never stored.
    recomputed: HashMap<ArrayId, Var>,
    /// Whether the item is running an arm of a branch that it may not take.
    is_speculative: bool,
}

struct Tile<'a> {
    source: &'a Function,
    products: HashMap<Var, folds::Product>,
    mapping: &'a Mapping,
    symbols: &'a mut Symbols,
    builder: Builder,
    items: Vec<Item>,
    /// The range of each variable that counts along an axis or through a loop.
    ranges: HashMap<Var, Range>,
    /// The polynomial of each load's `start`.
    starts: HashMap<Var, Polynomial>,
    conditions: Vec<SizeId>,
    loops: Vec<SizeId>,
    stores: Vec<Store>,
    /// The values for each whole fold.
    terms: IndexMap<ArrayId, (&'a Sink, Vec<Vec<Var>>)>,
    shared: Vec<ArrayId>,
    on_chip: OnChip<'a>,
    unstored: Unstored,
    /// Whether adjacent loads and stores become vectors. On a CPU that is left to LLVM.
    has_vectors: bool,
    steps: usize,
}

impl<'a> Tile<'a> {
    fn new(source: &'a Function, mapping: &'a Mapping, symbols: &'a mut Symbols) -> Self {
        Self {
            source,
            products: folds::products(source),
            mapping,
            symbols,
            builder: Builder::new(&[Scalar::I64; 2]),
            items: Vec::new(),
            ranges: HashMap::new(),
            starts: HashMap::new(),
            conditions: Vec::new(),
            loops: Vec::new(),
            stores: Vec::new(),
            terms: IndexMap::new(),
            shared: Vec::new(),
            on_chip: OnChip::default(),
            unstored: Unstored::default(),
            has_vectors: true,
            steps: 0,
        }
    }

    /// The new kernel, which has `count` elements and is named after `original`.
    fn finish(mut self, original: &Kernel, suffix: &str, count: SizeId, threads: Option<Threads>) -> Tiled {
        self.emit_stores();
        self.emit_terms();
        let mut function = std::mem::replace(&mut self.builder, Builder::new(&[])).finish(Vec::new());
        self.join_loads(&mut function.body);
        if self.shared.is_empty() && !function.body.loops() {
            vectors::loads_first(&mut function.body, &function.types);
        }
        let (name, sizes) = (format!("{}_{suffix}", original.name), &mut self.symbols.sizes);
        let kernel = Kernel::new(name, original.nodes.clone(), vec![count], function, sizes);
        let kernel = Kernel { unrolling: Unrolling::Scalars, threads, shared: self.shared, ..kernel };
        Tiled { kernel, condition: sizes.all(self.conditions), loops: self.loops }
    }

    /// A new array in shared memory.
    fn share_array(&mut self, ty: Scalar, len: usize) -> ArrayId {
        let (name, shape) = (format!("shared{}", self.shared.len()), vec![self.symbols.sizes.constant(len as i64)]);
        self.shared.push(self.symbols.add_array(Array { name, ty, shape, node: None }));
        self.shared[self.shared.len() - 1]
    }

    /// Goes on with the code of another kernel.
    fn switch_to(&mut self, kernel: &'a Kernel) {
        (self.source, self.products) = (&kernel.function, folds::products(&kernel.function));
    }

    fn push_staged(&mut self, staged: Staged, values: Vec<Var>) {
        let mask = self.builder.boolean(true);
        self.builder.push(Statement::Sink { mask, values, sink: Box::new(Sink::Staged(staged)) });
    }

    fn barrier(&mut self) {
        self.push_staged(Staged::Barrier, Vec::new());
    }

    /// A 0 that neither LLVM nor the assembler can simplify, since only the host knows that threads have 32-bit numbers.
    fn opaque_zero(&mut self) -> Var {
        let (number, bits) = (self.builder.parameters()[0], self.builder.int(32));
        self.builder.binary(Binary::Shr, number, bits)
    }

    fn emit_index(&mut self, index: &Polynomial) -> Var {
        index.emit(&mut self.builder, &mut self.symbols.sizes, Scalar::I64)
    }

    fn get(&self, item: usize, var: Var) -> &Value {
        self.items[item].values[var.index()].as_ref().expect("a variable is defined before its use")
    }

    fn get_all(&self, item: usize, vars: &[Var]) -> Vec<Value> {
        vars.iter().map(|&var| self.get(item, var).clone()).collect()
    }

    fn set_all(&mut self, item: usize, vars: &[Var], values: impl IntoIterator<Item = Value>) {
        vars.iter().zip_eq(values).for_each(|(var, value)| self.items[item].values[var.index()] = Some(value));
    }

    fn index(&self, item: usize, var: Var) -> Polynomial {
        let Value::Index(index) = self.get(item, var) else { unreachable!("every `i64` is kept as a polynomial") };
        index.clone()
    }

    /// A value as a variable of the new kernel.
    fn emit(&mut self, value: &Value) -> Var {
        match value {
            Value::Index(index) => self.emit_index(index),
            Value::Other(var) => *var,
        }
    }

    fn var(&mut self, item: usize, var: Var) -> Var {
        self.emit(&self.get(item, var).clone())
    }

    fn vars(&mut self, item: usize, vars: &[Var]) -> Vec<Var> {
        vars.iter().map(|&var| self.var(item, var)).collect()
    }

    /// A variable of the new kernel as a value.
    fn value(&self, var: Var) -> Value {
        match (self.builder.ty(var), self.builder.as_constant(var)) {
            (Scalar::I64, Some(bits)) => Value::Index(Polynomial::constant(bits as i64)),
            (Scalar::I64, None) => Value::Index(Polynomial::var(var)),
            _ => Value::Other(var),
        }
    }

    fn values(&self, vars: &[Var]) -> Vec<Value> {
        vars.iter().map(|&var| self.value(var)).collect()
    }

    fn block(&mut self, items: &[usize], block: &'a Block) -> Option<()> {
        block.statements.iter().try_for_each(|statement| self.statement(items, statement))
    }

    fn statement(&mut self, items: &[usize], statement: &'a Statement) -> Option<()> {
        self.steps += items.len();
        (self.steps <= MOST_STEPS).then_some(())?;
        match statement {
            Statement::Let(var, op) => {
                for &item in items {
                    let value = self.op(item, self.source.types[*var], op);
                    self.set_all(item, &[*var], [value]);
                }
            }
            Statement::If { condition, then, otherwise, results } => {
                self.branch(items, *condition, [then, otherwise], results)?
            }
            Statement::Loop { state, init, body, results } => self.repeat(items, state, init, body, results)?,
            Statement::Fail { fault, values } => {
                let all: Vec<_> = items.iter().map(|&item| self.vars(item, values)).collect();
                all.into_iter().unique().for_each(|values| drop(self.builder.fail(*fault, values, &[])));
            }
            Statement::Inner(inner) => match self.mapping.lines {
                Some(split) if self.can_share(inner) => self.share(items, inner, split)?,
                _ => self.inner(items, inner)?,
            },
            Statement::Sink { mask, values, sink } if let Sink::Scatter { distinct: false, .. } = **sink => {
                self.scatter(items, *mask, values, sink)?
            }
            Statement::Sink { mask, values, sink } => {
                items.iter().for_each(|&item| self.sink(item, *mask, values, sink))
            }
            // Only a shared inner space gets here. One in a single thread runs its prefixes itself.
            Statement::Prefix(prefix) => {
                for &item in items {
                    let (values, results) =
                        (self.vars(item, &prefix.values), self.builder.variables(&prefix.monoid.types()));
                    self.set_all(item, &prefix.results, self.values(&results));
                    self.builder.push(Statement::Prefix(Box::new(Prefix { values, results, ..(**prefix).clone() })));
                }
            }
        }
        Some(())
    }

    fn op(&mut self, item: usize, ty: Scalar, op: &Op) -> Value {
        if let Some(value) =
            self.unstored_op(item, op).or_else(|| self.chain_op(item, op)).or_else(|| self.index_op(item, ty, op))
        {
            return value;
        }
        let is_speculative = self.items[item].is_speculative;
        let var = match *op {
            Op::Load(array, Some(position)) => self.load(array, self.index(item, position), is_speculative),
            Op::ContiguousLoad { array, start, shift, may_be_out_of_bounds } => {
                let position = &(&self.index(item, start) + &self.items[item].position) + &Polynomial::constant(shift);
                self.load(array, position, may_be_out_of_bounds || is_speculative)
            }
            _ => {
                let op = op.map(|operand| self.var(item, operand));
                self.builder.op(ty, op)
            }
        };
        self.value(var)
    }

    /// Defers an item's store or fold operand, so that those of all items can be joined into vectors or combined.
    fn sink(&mut self, item: usize, mask: Var, values: &[Var], sink: &'a Sink) {
        let mask = self.var(item, mask);
        let position = match sink {
            Sink::Fold { reduction, .. } => {
                let term = self.term(item, mask, values, &reduction.monoid);
                return self.terms.entry(sink.id()).or_insert((sink, Vec::new())).1.push(term);
            }
            Sink::Store(_) => &self.index(item, values[0]) + &self.items[item].position,
            _ => self.index(item, values[0]),
        };
        for (array, value) in sink.writes().into_iter().zip(self.vars(item, &values[1..])) {
            if self.hold(item, array, value) {
                continue;
            }
            for array in self.keep(item, array, mask, value) {
                let mask = self.builder.binary(Binary::And, mask, self.items[item].may_store);
                self.stores.push(Store { array, position: position.clone(), mask, value });
            }
        }
    }

    fn assume(&mut self, operator: Operator, a: SizeId, b: i64) {
        self.conditions.push(self.symbols.sizes.apply_constant(operator, a, b));
    }

    fn assume_at_least(&mut self, size: SizeId, least: i64) {
        self.conditions.push(self.symbols.sizes.at_least(size, least));
    }

    fn assume_multiple(&mut self, size: SizeId, of: i64) {
        self.conditions.push(self.symbols.sizes.is_multiple(size, of));
    }
}
