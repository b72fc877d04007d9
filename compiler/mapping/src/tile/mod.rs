//! Register tiling, also known as unroll-and-jam: rewrites a kernel so that one element of the new kernel computes a
//! whole tile of the old one's, its *items*.
//!
//! Each statement is written for all items before the next. Indices are kept as polynomials, so that items which load
//! the same element, or test the same condition, do so once, and adjacent loads and stores become vectors.

mod control;
mod folds;
mod grid;
mod indices;
mod lines;
mod staging;
mod tensor_cores;
mod vectors;

use std::collections::HashMap;

use gc_ir::*;
use indexmap::IndexMap;
use itertools::Itertools;

use self::indices::Range;
use self::vectors::Store;
use crate::mapping::Mapping;

/// Tiling fails once it has copied this many statements of the old kernel, counted over all items.
const MOST_STEPS: usize = 1 << 15;

pub struct Tiled {
    pub kernel: Kernel,
    /// What the new kernel needs of the sizes.
    pub condition: SizeId,
    /// The rounds of each loop whose length the host knows.
    pub loops: Vec<SizeId>,
}

/// `None` if the tile is too large, or if its items would leave a loop at different times.
pub fn tile(kernel: &Kernel, mapping: &Mapping, symbols: &mut Symbols) -> Option<Tiled> {
    let mut tile = Tile {
        source: &kernel.function,
        products: folds::products(&kernel.function),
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
        steps: 0,
    };
    let threads = match &mapping.staging {
        Some(staging) => tile.run_staged(kernel, staging)?,
        None => {
            let threads = tile.place_items(kernel);
            tile.block(&(0..tile.items.len()).collect_vec(), &kernel.function.body)?;
            threads
        }
    };
    tile.emit_stores();
    tile.emit_terms();
    let mut function = std::mem::replace(&mut tile.builder, Builder::new(&[])).finish(Vec::new());
    tile.join_loads(&mut function.body);

    let staged = if mapping.staging.is_some() { "staged_" } else { "" };
    let suffix = if mapping.vector() > 1 { "vectors" } else { "tiles" };
    let kernel = Kernel {
        name: format!("{}_{staged}{suffix}", kernel.name),
        nodes: kernel.nodes.clone(),
        shape: vec![threads],
        count: threads,
        reversed: false,
        function,
        specialisations: Vec::new(),
        unrolling: if mapping.lines.is_some() { Unrolling::Scalars } else { Unrolling::None },
        shared: tile.shared,
    };
    Some(Tiled { kernel, condition: tile.symbols.sizes.all(tile.conditions), loops: tile.loops })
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
    /// False if the previous tile computes this element too, because the last tile was shifted back. A fold must not
    /// count it twice.
    is_fresh: Var,
    /// Whether the item is running an arm of a branch that it may not take.
    is_speculative: bool,
}

struct Tile<'a> {
    source: &'a Function,
    products: HashMap<Var, [Var; 2]>,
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
    steps: usize,
}

impl<'a> Tile<'a> {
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
            Value::Index(index) => index.emit(&mut self.builder, &mut self.symbols.sizes, Scalar::I64),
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
            Statement::Sink { mask, values, sink } => {
                items.iter().for_each(|&item| self.sink(item, *mask, values, sink))
            }
            Statement::Prefix(_) => unreachable!("an inner space runs its prefixes, and a dense kernel has no others"),
        }
        Some(())
    }

    fn op(&mut self, item: usize, ty: Scalar, op: &Op) -> Value {
        if let Some(value) = self.index_op(item, ty, op) {
            return value;
        }
        let var = match *op {
            Op::Load(array, Some(position)) => self.load(item, array, self.index(item, position), false),
            Op::ContiguousLoad { array, start, shift, may_be_out_of_bounds } => {
                let position = &(&self.index(item, start) + &self.items[item].position) + &Polynomial::constant(shift);
                self.load(item, array, position, may_be_out_of_bounds)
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
            self.stores.push(Store { array, position: position.clone(), mask, value });
        }
    }

    fn assume(&mut self, operator: Operator, a: SizeId, b: i64) {
        self.conditions.push(self.symbols.sizes.apply_constant(operator, a, b));
    }

    fn assume_at_least(&mut self, size: SizeId, least: i64) {
        let below = self.symbols.sizes.apply_constant(Operator::Less, size, least);
        self.assume(Operator::Equal, below, 0);
    }

    fn assume_multiple(&mut self, size: SizeId, of: i64) {
        let rest = self.symbols.sizes.apply_constant(Operator::And, size, of - 1);
        self.assume(Operator::Equal, rest, 0);
    }
}
