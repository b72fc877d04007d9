//! Lowers `Expand`, in which each element gives a variable number of results, to a load-balancing search. An exclusive
//! scan of the counts tells where each element's results start. Each result then does a binary search there for its
//! *owner*, the element that it comes from. The work is thus spread evenly, however large one count is. Joins and
//! sparse matrices use the same search.

use gc_frontend::checked::{Closure, Ref};
use gc_ir::{Binary, Combiner, Compare, Operator, Scalar, Size, SizeId, Start, Var};

use crate::analysis::shapes::TOO_MANY;
use crate::code::Coder;
use crate::emit::{number, text};
use crate::{Lowering, Value};

/// Only every 32nd result searches all the elements. The others search between the owners of the two nearest such
/// results.
const STRIDE_BITS: i64 = 5;

/// Where the results of each element start, and how many there are in all.
pub struct Expansion {
    pub starts: Value,
    pub total: SizeId,
}

impl Expansion {
    /// The element that the current result comes from, and which of its results that is.
    pub fn origin(&self, coder: &mut Coder, owners: &Owners) -> (Var, Var) {
        let owner = owners.of_current(coder);
        let start = coder.read(&self.starts, &[owner])[0];
        (owner, coder.subtract(coder.indices()[0], start))
    }
}

/// Finds the element that a result comes from.
pub struct Owners {
    starts: Value,
    /// The owner of every 32nd result.
    samples: Value,
}

impl Owners {
    pub fn of_current(&self, coder: &mut Coder) -> Var {
        let position = coder.indices()[0];
        let sample = coder.with(Binary::Shr, position, STRIDE_BITS);
        let [first, last] = [sample, coder.offset(sample, 1)].map(|sample| coder.read(&self.samples, &[sample])[0]);
        owner(coder, &self.starts, position, first, last)
    }
}

impl Lowering<'_> {
    pub fn expand(&mut self, over: &Ref, count: &Closure, f: &Closure) -> Value {
        let array = self.value(over);
        let shape = self.shape_of(&array);
        let length = self.sizes().product(&shape);
        let counts = self.generate(vec![self.temporary_name("counts")], &shape, |coder| {
            let written = coder.call_on_current(count, &array)[0];
            let (ty, count, zero) = (coder.ir.ty(written), coder.saturated(written), coder.ir.int(0));
            let valid = if ty.is_signed() {
                coder.ir.compare(Compare::LessOrEqual, zero, count)
            } else {
                coder.ir.boolean(true)
            };
            let message = [text("the count "), number(ty), text(" is negative")];
            coder.or_fail(valid, message, &[count], |coder| vec![coder.with(Binary::Min, count, TOO_MANY)])
        });
        let counts = self.reshaped(vec![self.temporary_name("flat_counts")], &counts, &[length]);
        let expansion = self.expansion(&counts);
        self.require_countable(&[expansion.total]);

        let owners = self.owners(&expansion.starts, length, expansion.total);
        self.generate(self.names(f.gives()), &[expansion.total], |coder| {
            let (owner, k) = expansion.origin(coder, &owners);
            let indices = coder.indices_at(owner, &shape);
            let element = coder.read(&array, &indices);
            coder.call(f, vec![element, vec![k]], &indices)
        })
    }

    /// Scans and sums `counts`, an `i64` array of rank 1, to find where each element's results start and how many there
    /// are.
    pub fn expansion(&mut self, counts: &Value) -> Expansion {
        let starts = self.exclusive_sums("starts", &counts.shape, |coder| coder.current(counts)[0]);
        let total = self.total(counts).leaves[0];
        Expansion { starts, total: self.sizes().intern(Size::Scalar(total)) }
    }

    /// Prepares the search, for `total` results of `length` elements whose first results are at `starts`.
    pub fn owners(&mut self, starts: &Value, length: SizeId, total: SizeId) -> Owners {
        let samples = self.sizes().apply_constant(Operator::Div, total, 1 << STRIDE_BITS);
        let samples = self.sizes().apply_constant(Operator::Add, samples, 2);
        let samples = self.generate(vec![self.temporary_name("owners")], &[samples], |coder| {
            let position = coder.with(Binary::Shl, coder.indices()[0], STRIDE_BITS);
            let (first, length) = (coder.ir.int(0), coder.size(length));
            let last = coder.offset(length, -1);
            vec![owner(coder, starts, position, first, last)]
        });
        Owners { starts: starts.clone(), samples }
    }

    /// The sum of the counts, which saturates at [`TOO_MANY`].
    fn total(&mut self, counts: &Value) -> Value {
        let sum = self.function(&[Scalar::I64; 2], |coder| {
            let (operands, most) = (coder.ir.parameters(), coder.ir.int(TOO_MANY));
            let room = coder.subtract(most, operands[1]);
            let fitting = coder.ir.binary(Binary::Min, operands[0], room);
            vec![coder.add(fitting, operands[1])]
        });
        let zero = self.function(&[], |coder| vec![coder.ir.int(0)]);
        self.folded(vec![self.temporary_name("total")], counts, None, Combiner::new(sum, true), Start::Init(zero))
    }
}

/// The last element from `first` to `last` whose results start no later than `position`.
fn owner(coder: &mut Coder, starts: &Value, position: Var, first: Var, last: Var) -> Var {
    let search = |coder: &mut Coder| {
        let state = coder.ir.begin_loop(&[first, last]);
        let span = coder.subtract(state[1], state[0]);
        let half = coder.with(Binary::Shr, span, 1);
        let middle = coder.subtract(state[1], half);
        let (start, below) = (coder.read(starts, &[middle])[0], coder.offset(middle, -1));
        let started = coder.ir.compare(Compare::LessOrEqual, start, position);
        let next = [coder.select(started, middle, state[0]), coder.select(started, state[1], below)];
        let again = coder.ir.compare(Compare::Less, next[0], next[1]);
        vec![coder.ir.end_loop(vec![first, last], state, again, &next)[0]]
    };
    let several = coder.ir.compare(Compare::Less, first, last);
    coder.choose(several, search, |_| vec![first])[0]
}
