//! Emits a kernel's scalar code as one thread runs it for one element. Both targets' skeletons call it, and supply the
//! [`Sinks`] that take the results.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use gc_ir::{
    ArrayId, Block, Bound, Counter, Function, Inner, LONGEST_RUN, Op, Scalar, Sink, SizeId, Staged, Statement, Var,
    unrolled_cost,
};
use gc_plan::Expr;

use super::phases::uniform_statements;
use super::reduce::{Accumulator, Columns, cast_all, split};
use super::scalar;
use crate::builder::{Leaves, Space, Value};
use crate::frame::Frame;
use crate::host::Arithmetic;

/// On a GPU, a `while` loop whose body costs at most this is unrolled `UNROLL` times. LLVM itself unrolls only counted
/// loops.
const SMALL_LOOP: u64 = 24;
const UNROLL: u32 = 16;

/// One element in one thread: the LLVM value of each variable of the IR that has been computed for it so far.
#[derive(Clone)]
pub struct Item<'a> {
    types: Rc<[Scalar]>,
    parameters: Rc<[Var]>,
    /// The variables that follow from sizes and constants alone.
    from_sizes: Rc<HashSet<Var>>,
    values: Vec<Option<Value<'a>>>,
    /// The element's position in the innermost index space.
    pub position: Value<'a>,
    /// The contiguous loads that are known to be in bounds for this element, so that they need no check.
    in_bounds: Rc<[Var]>,
}

/// Takes the elements that one thread sends to a kernel's sinks.
pub trait Sinks<'a> {
    fn accept(&self, sink: &Sink, position: Value<'a>, mask: Value<'a>, values: &[Value<'a>]);

    /// Runs an inner space together with other threads, and gives its folds' totals. With `None` it is left to this
    /// thread.
    fn share(&self, _item: &Item<'a>, _inner: &Inner) -> Option<Leaves<'a>> {
        None
    }
}

impl<'a> Item<'a> {
    pub fn new(frame: &Frame<'a, '_>, function: &Function) -> Self {
        let (types, parameters) = (function.types[..].into(), function.parameters[..].into());
        let mut from_sizes = HashSet::new();
        for statement in function.body.nested() {
            if let Statement::Let(var, op @ (Op::Const(_) | Op::Size(_) | Op::Cast(_) | Op::Binary(..))) = statement
                && op.operands().iter().all(|operand| from_sizes.contains(operand))
            {
                from_sizes.insert(*var);
            }
        }
        let (from_sizes, values) = (from_sizes.into(), vec![None; function.types.len()]);
        Self { types, parameters, from_sizes, values, position: frame.i64(0), in_bounds: Rc::default() }
    }

    /// The same variables, at a position of an inner space.
    pub fn within(&self, inner: &Inner, position: Value<'a>) -> Self {
        let mut item = Self { position, ..self.clone() };
        item.set(&[inner.position], &[position]);
        item
    }

    /// The same variables, at a position of the kernel's space.
    pub fn at(&self, position: Value<'a>, indices: &[Value<'a>]) -> Self {
        let mut item = Self { position, ..self.clone() };
        item.set(&self.parameters, &[&[position], indices].concat());
        item
    }

    /// Leaves out the checks of an element for which these bounds hold.
    pub fn assume(&mut self, frame: &Frame<'a, '_>, bounds: &[Bound]) {
        self.in_bounds = bounds.iter().flat_map(|bound| bound.loads.clone()).collect();
        bounds.iter().flat_map(|bound| &bound.checks).for_each(|&check| self.set(&[check], &[frame.boolean(true)]));
    }

    pub fn is_in_bounds(&self, load: Var) -> bool {
        self.in_bounds.contains(&load)
    }

    pub fn ty(&self, var: Var) -> Scalar {
        self.types[var.index()]
    }

    pub fn has(&self, var: Var) -> bool {
        self.values[var.index()].is_some()
    }

    pub fn get(&self, var: Var) -> Value<'a> {
        self.values[var.index()].expect("a variable is defined before its use")
    }

    pub fn get_all(&self, vars: &[Var]) -> Leaves<'a> {
        vars.iter().map(|&var| self.get(var)).collect()
    }

    pub fn set(&mut self, vars: &[Var], values: &[Value<'a>]) {
        for (var, &value) in itertools::zip_eq(vars, values) {
            self.values[var.index()] = Some(value);
        }
    }
}

/// The sinks of code that has no `Sink` statement, such as a combiner.
pub struct NoSinks;

impl<'a> Sinks<'a> for NoSinks {
    fn accept(&self, _: &Sink, _: Value<'a>, _: Value<'a>, _: &[Value<'a>]) {
        unreachable!("only kernels have sinks")
    }
}

impl<'a> Frame<'a, '_> {
    pub fn apply(&self, function: &Function, arguments: &[Value<'a>]) -> Leaves<'a> {
        let mut item = Item::new(self, function);
        item.set(&function.parameters, arguments);
        self.run_block(&mut item, &function.body, &NoSinks)
    }

    /// The variables of a kernel that are the same for all its elements.
    pub fn uniforms(&self, function: &Function) -> Item<'a> {
        let mut item = Item::new(self, function);
        uniform_statements(function).into_iter().for_each(|statement| self.run(&mut item, statement, &NoSinks));
        item
    }

    pub fn run_block(&self, item: &mut Item<'a>, block: &Block, sinks: &dyn Sinks<'a>) -> Leaves<'a> {
        block.statements.iter().for_each(|statement| self.run(item, statement, sinks));
        item.get_all(&block.results)
    }

    /// Runs a statement with no help from other threads, unless the item already has its value.
    pub fn run(&self, item: &mut Item<'a>, statement: &Statement, sinks: &dyn Sinks<'a>) {
        let results = match statement {
            Statement::Let(var, _) if item.has(*var) => return,
            Statement::Let(var, op) => vec![self.op(item, statement, item.ty(*var), op)],
            Statement::If { condition, then, otherwise, .. } => {
                let (condition, item) = (item.get(*condition), RefCell::new(&mut *item));
                let arm = |block| self.run_block(&mut item.borrow_mut(), block, sinks);
                self.either(condition, || arm(then), || arm(otherwise))
            }
            Statement::Loop { state, init, body, .. } => self.run_loop(item, state, init, body, sinks),
            Statement::Fail { fault, values } => {
                return self.fail_with(self.constant_of(statement, Scalar::U64, fault.0.into()), &item.get_all(values));
            }
            Statement::Inner(inner) => sinks.share(item, inner).unwrap_or_else(|| self.run_inner(item, inner, sinks)),
            Statement::Sink { mask, values, sink } => {
                return sinks.accept(sink, item.position, item.get(*mask), &item.get_all(values));
            }
            Statement::Prefix(_) => unreachable!("a skeleton runs prefixes"),
        };
        item.set(statement.results(), &results);
    }

    /// Emits a loop. If its body ends in an `If` whose `else` only stops the loop, that becomes an exit, as in a
    /// `while` loop. Left as an `If`, it would make LLVM compute the branch in any case and select every variable in
    /// every round.
    fn run_loop(
        &self,
        item: &mut Item<'a>,
        state: &[Var],
        init: &[Var],
        body: &Block,
        sinks: &dyn Sinks<'a>,
    ) -> Leaves<'a> {
        let stops = |item: &Item, results: &[Var], otherwise: &Block| {
            let again =
                results.iter().position(|&result| result == body.results[0]).map(|index| otherwise.results[index]);
            otherwise.statements.is_empty()
                && again.is_some_and(|var| item.has(var) && item.get(var).as_constant() == Some(0))
        };
        let (before, test) = match &body.statements[..] {
            [before @ .., Statement::If { condition, then, otherwise, results }] if stops(item, results, otherwise) => {
                (before, Some((*condition, then, otherwise, results)))
            }
            all => (all, None),
        };
        let is_small = !body.loops() && body.cost(&item.types) <= SMALL_LOOP;
        let constant = |var| item.has(var).then(|| item.get(var).as_constant())?;
        let (rounds, counter) = (body.rounds(state, init, constant), body.counter(state, constant));
        let unroll = match rounds {
            Some(rounds) if self.is_gpu && unrolled_cost(body, rounds, &item.types).is_some() => rounds as u32,
            _ if self.is_gpu && test.is_some() && is_small => UNROLL,
            _ => 1,
        };
        // After a fault the values are placeholders, on which only a loop between sizes with no `break` ends in time.
        let is_between_sizes = |Counter { place, end, may_break }| {
            !may_break && [init[place], end].iter().all(|var| item.from_sizes.contains(var))
        };
        // A loop with a barrier is a mapping's own, and all threads must leave it together.
        let waits = body.any(
            |statement| matches!(statement, Statement::Sink { sink, .. } if **sink == Sink::Staged(Staged::Barrier)),
        );
        let may_not_end = self.host.may_fault && rounds.is_none() && !counter.is_some_and(is_between_sizes) && !waits;
        self.repeat_with_exits(&item.get_all(init), unroll, |values, exits| {
            item.set(state, &values);
            before.iter().for_each(|statement| self.run(item, statement, sinks));
            if let Some((condition, then, otherwise, results)) = test {
                item.set(results, &item.get_all(&otherwise.results));
                exits.unless(item.get(condition), item.get_all(&body.results[1..]));
                let values = self.run_block(item, then, sinks);
                item.set(results, &values);
            }
            let again = item.get(body.results[0]);
            (if may_not_end { again & !self.faulted().load() } else { again }, item.get_all(&body.results[1..]))
        })
    }

    /// Runs a whole inner space sequentially in this thread, and gives its folds' totals.
    pub fn run_inner(&self, item: &Item<'a>, inner: &Inner, sinks: &dyn Sinks<'a>) -> Leaves<'a> {
        self.run_part(item, inner, (self.i64(0), self.size(inner.extent)), sinks)
    }

    /// Runs a range of an inner space sequentially in this thread, and gives its folds' totals.
    pub fn run_part(
        &self,
        item: &Item<'a>,
        inner: &Inner,
        (from, to): (Value<'a>, Value<'a>),
        sinks: &dyn Sinks<'a>,
    ) -> Leaves<'a> {
        let totals: Vec<_> = inner.folds.iter().map(|fold| Accumulator::new(self, fold)).collect();
        let running: Vec<_> = inner.prefixes().map(|prefix| self.running(prefix.carry())).collect();
        let fold_run = |range| {
            let start: Vec<_> = inner.folds.iter().flat_map(|fold| self.identity(&fold.monoid)).collect();
            let run = self.fold_range(range, 1, &start, |position, run| {
                let values = self.run_next(&mut item.within(inner, position), inner, &running, sinks);
                let pairs = itertools::izip!(&inner.folds, split(&inner.folds, &run), split(&inner.folds, &values));
                pairs.flat_map(|(fold, run, value)| self.extend_run(fold, run, value)).collect()
            });
            totals.iter().zip(split(&inner.folds, &run)).for_each(|(total, run)| total.add_run(self, run));
        };
        if inner.folds.iter().any(|fold| fold.wide.is_some()) {
            self.for_range((from, to), LONGEST_RUN, |first| fold_run((first, (first + LONGEST_RUN).min(to))));
        } else {
            fold_run((from, to));
        }
        totals.iter().flat_map(Accumulator::total).collect()
    }

    /// Runs an inner space's body at one position. For each prefix, `running` holds the fold of the earlier positions.
    pub fn run_next(
        &self,
        item: &mut Item<'a>,
        inner: &Inner,
        running: &[Columns<'a>],
        sinks: &dyn Sinks<'a>,
    ) -> Leaves<'a> {
        let mut running = running.iter();
        for statement in &inner.body.statements {
            if let Statement::Prefix(prefix) = statement {
                let total = running.next().expect("each prefix has a total");
                let before = total.load();
                let through = self.extend_total(prefix.carry(), &before, &item.get_all(&prefix.values));
                total.store(&through);
                item.set(
                    &prefix.results,
                    &cast_all(if prefix.inclusive { &through } else { &before }, prefix.monoid.types()),
                );
            } else {
                self.run(item, statement, sinks);
            }
        }
        item.get_all(&inner.body.results)
    }

    fn op(&self, item: &Item<'a>, statement: &Statement, ty: Scalar, op: &Op) -> Value<'a> {
        let x = item.get_all(&op.operands());
        match *op {
            Op::Const(bits) => self.constant_of(statement, ty, bits),
            Op::Size(size) => self.size(size),
            Op::Unary(unary, _) => scalar::unary(unary, x[0]),
            Op::Binary(binary, ..) => scalar::binary(binary, x[0], x[1]),
            Op::Compare(compare, ..) => scalar::compare(compare, x[0], x[1]),
            Op::Math(math, _) => scalar::math(math, &x),
            Op::Select(..) => x[0].select(x[1], x[2]),
            Op::Cast(_) => x[0].cast(ty),
            Op::Bitcast(_) => x[0].bitcast(ty),
            Op::InRange(_, extent) => x[0].is_within(self.size(extent)),
            Op::Quotient(_, divisor) => self.quotient(x[0], &self.host.size(divisor)),
            Op::VectorLoad { array, offset, len, may_be_out_of_bounds, .. } => {
                let (input, first) = (self.input(array), offset & -(len as i64));
                let vector = if may_be_out_of_bounds {
                    let last = self.argument(&self.host.len(array).minus(len as i64));
                    input.at((x[0] + first).bits().min(last.cast(x[0].bits().ty)))
                } else {
                    input.at(x[0]).at(first)
                };
                match (len, (offset - first) as usize) {
                    (_, lane) if self.streamed.get().contains(&array) => vector.load_lane_once(len, lane),
                    (1, _) => vector.load(),
                    (_, lane) => vector.load_lane(len, lane),
                }
            }
            Op::Mma(factors, _, sum) => self.mma(factors, &x, sum),
            Op::Lookup(ref entries, _) => self.table(ty, entries).at(x[0]).load(),
            Op::Claim(array, ..) => {
                let word = self.buffer(self.host.buffer(array), Space::Global).at(x[0]);
                let seen = word.load_atomic();
                self.either(seen.eq(0) & x[1].ne(0), || vec![word.compare_and_swap(seen, x[1])], || vec![seen])[0]
            }
            Op::Local(len, _) => {
                let array = self.local(x[0].ty, len);
                self.for_range((self.i64(0), self.i64(len as i64)), 1, |index| array.at(index).store(x[0]));
                array.address()
            }
            Op::ReadLocal(..) => self.local_at(ty, x[0]).at(x[1]).load(),
            Op::WriteLocal(..) => {
                self.local_at(x[2].ty, x[0]).at(x[1]).store(x[2]);
                x[0]
            }
            Op::Reserve(_) => self.reserve(x[0]),
            Op::WriteHeap(..) => {
                self.heap(x[2].ty).at(x[1]).store_atomic(x[2]);
                x[0]
            }
            Op::Publish(_) => {
                self.fence();
                x[0]
            }
            Op::ReadHeap(_) => self.heap(ty).at(x[0]).load_atomic(),
            Op::Load(array, None) => self.scalar(array),
            Op::Load(array, Some(_)) => self.source(array).load(x[0]),
            Op::ContiguousLoad { array, shift, may_be_out_of_bounds, .. } => {
                let is_checked = may_be_out_of_bounds && !item.is_in_bounds(statement.results()[0]);
                self.load_element(array, x[0] + item.position + shift, is_checked)
            }
            // A sort's comparator does not pass through fusion, so its reads have not become loads.
            Op::Read(array, _) if x.len() == 1 => self.input(array).at(x[0]).load(),
            Op::Read(..) | Op::Current(_) => unreachable!("fusion turns reads into loads"),
        }
    }

    /// With `may_be_out_of_bounds` the position may lie outside the array, and then the value is zero.
    pub fn load_element(&self, array: ArrayId, position: Value<'a>, may_be_out_of_bounds: bool) -> Value<'a> {
        let inside = if may_be_out_of_bounds {
            position.is_within(self.argument(&self.host.len(array)))
        } else {
            self.boolean(true)
        };
        if self.streamed.get().contains(&array) && !self.host.may_be_packed(array) {
            return self.input(array).at(position).load_once(inside);
        }
        self.or_zeros(inside, || vec![self.source(array).load(position)])[0]
    }

    /// Carries out a sink that needs nothing of a skeleton: a store, or one of a staged kernel.
    pub fn store(&self, sink: &Sink, position: Value<'a>, mask: Value<'a>, values: &[Value<'a>]) {
        match *sink {
            Sink::Store(ref arrays) => self.store_element(arrays, position, mask, values),
            Sink::Vector { array, len: 1 } => self.when(mask, || self.output(array).at(values[0]).store(values[1])),
            Sink::Vector { array, .. } => {
                self.when(mask, || self.output(array).at(values[0]).store_vector(&values[1..]))
            }
            Sink::Staged(Staged::Barrier) => self.barrier(),
            Sink::Staged(Staged::Copy { from, to }) => {
                let pointers =
                    [self.output(to).at(values[1]), self.input(from).at(values[0])].map(|own| own.raw.into());
                self.call_raw("llvm.nvvm.cp.async.cg.shared.global.16", None, &pointers);
            }
            Sink::Staged(Staged::Wait(groups)) => {
                self.call_raw("llvm.nvvm.cp.async.commit.group", None, &[]);
                self.call_raw("llvm.nvvm.cp.async.wait.group", None, &[self.u32(groups).raw]);
            }
            _ => unreachable!("other sinks need a skeleton"),
        }
    }

    /// Stores one element of a `Sink::Store`.
    fn store_element(&self, arrays: &[ArrayId], position: Value<'a>, mask: Value<'a>, values: &[Value<'a>]) {
        self.when(mask, || {
            arrays
                .iter()
                .zip(&values[1..])
                .for_each(|(&array, &value)| self.output(array).at(values[0] + position).store(value));
        });
    }

    /// See [`Op::Quotient`]. It multiplies by the reciprocal, which the host computes to 63 bits.
    fn quotient(&self, index: Value<'a>, divisor: &Expr) -> Value<'a> {
        // An empty space still has a position 0, which is masked.
        let divisor = divisor.clone().at_least(1);
        let (reciprocal, dividend) = (Expr::Int(i64::MAX).over(divisor.clone()), index.cast(Scalar::U64));
        let quotient = if let Expr::Int(divisor) = divisor {
            dividend / divisor
        } else if index.ty == Scalar::U32 {
            // Rounded up, the reciprocal is exact for so short a dividend.
            let (reciprocal, twice) = (self.argument(&reciprocal.plus(1)).bits(), (index << 1).cast(Scalar::U64));
            (twice * (reciprocal >> 32) + ((twice * (reciprocal & u32::MAX)) >> 32)) >> 32
        } else {
            let (estimate, divisor) =
                ((dividend << 1).mul_high(self.argument(&reciprocal).bits()), self.argument(&divisor).bits());
            estimate + (dividend - estimate * divisor).ge(divisor).cast(Scalar::U64)
        };
        quotient.cast(index.ty)
    }

    /// The indices of a row-major position that lies in `shape`.
    pub fn indices(&self, shape: &[SizeId], position: Value<'a>) -> Leaves<'a> {
        let mut indices = vec![position; shape.len()];
        for axis in (1..shape.len()).rev() {
            indices[axis - 1] = self.quotient(indices[axis], &self.host.size(shape[axis]));
            indices[axis] = indices[axis] - indices[axis - 1] * self.size(shape[axis]);
        }
        indices
    }
}
