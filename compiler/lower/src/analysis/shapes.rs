//! Adds the checks that the host makes on shapes, and remembers what has been checked so that nothing is checked twice.

use gc_frontend::checked::{Code, Ref};
use gc_ir::{ArrayId, FaultId, FaultPart, Function, Kind, Operator, Scalar, Size, SizeId};
use indexmap::{IndexMap, IndexSet};

use crate::emit::text;
use crate::{Lowering, Value};

/// Every array has fewer elements, so the sum of two extents cannot wrap.
pub const TOO_MANY: i64 = 1 << 62;

/// What is known of sizes in the region that is being lowered.
#[derive(Default)]
pub struct ShapeFacts {
    /// Conditions that are true.
    conditions: IndexSet<SizeId>,
    /// For a size, an equal one to use in its place.
    replacements: IndexMap<SizeId, SizeId>,
    /// The bits that mark where segments start, by the array of offsets and the length that it was checked against.
    pub boundaries: IndexMap<(ArrayId, SizeId), Value>,
}

/// How much was known at some point.
#[derive(Clone, Copy)]
pub struct Mark {
    conditions: usize,
    replacements: usize,
    boundaries: usize,
}

impl ShapeFacts {
    pub fn mark(&self) -> Mark {
        Mark {
            conditions: self.conditions.len(),
            replacements: self.replacements.len(),
            boundaries: self.boundaries.len(),
        }
    }

    pub fn forget_since(&mut self, mark: Mark) {
        self.conditions.truncate(mark.conditions);
        self.replacements.truncate(mark.replacements);
        self.boundaries.truncate(mark.boundaries);
    }
}

impl Lowering<'_> {
    pub fn constant_of(&self, size: SizeId) -> Option<i64> {
        self.graph.symbols.sizes.as_constant(size)
    }

    /// The id that stands for all sizes known to equal this one.
    pub fn canonical(&self, mut size: SizeId) -> SizeId {
        while let Some(&replacement) = self.facts.replacements.get(&size) {
            size = replacement;
        }
        size
    }

    pub fn shape_of(&self, value: &Value) -> Vec<SizeId> {
        value.shape.iter().map(|&extent| self.canonical(extent)).collect()
    }

    /// Whether the form of two sizes shows that `a` is no greater than `extent`.
    pub fn at_most(&self, a: SizeId, extent: SizeId) -> bool {
        self.at_most_within(a, extent, 4)
    }

    /// `at_most`, looking through only so many nested minima and maxima.
    fn at_most_within(&self, a: SizeId, extent: SizeId, depth: u32) -> bool {
        let same = |size| self.canonical(size) == extent;
        match self.graph.symbols.sizes[a] {
            _ if same(a) => true,
            Size::Const(a) => a <= self.constant_of(extent).unwrap_or(0),
            Size::Apply(Operator::Min, a, b) if depth > 0 => {
                [a, b].into_iter().any(|side| self.at_most_within(side, extent, depth - 1))
            }
            Size::Apply(Operator::Max, a, b) if depth > 0 => {
                [a, b].into_iter().all(|side| self.at_most_within(side, extent, depth - 1))
            }
            Size::Apply(Operator::Add, a, b) => same(a) && self.constant_of(b).is_some_and(|b| b <= 0),
            _ => false,
        }
    }

    /// The lesser of a size and an extent.
    pub fn least(&mut self, size: SizeId, extent: SizeId) -> SizeId {
        if self.at_most(size, extent) { size } else { self.sizes().apply(Operator::Min, size, extent) }
    }

    /// The greater of a size and 0.
    pub fn not_negative(&mut self, size: SizeId) -> SizeId {
        let condition = self.is_not_negative(size);
        if self.holds(condition) { size } else { self.sizes().apply_constant(Operator::Max, size, 0) }
    }

    fn is_not_negative(&mut self, size: SizeId) -> SizeId {
        let minus_one = self.sizes().constant(-1);
        self.sizes().apply(Operator::Less, minus_one, size)
    }

    fn is_few_enough(&mut self, count: SizeId) -> SizeId {
        self.sizes().apply_constant(Operator::Less, count, TOO_MANY)
    }

    fn holds(&self, condition: SizeId) -> bool {
        self.constant_of(condition).is_some_and(|value| value != 0) || self.facts.conditions.contains(&condition)
    }

    /// Notes that an array of this shape exists.
    pub fn assume_shape(&mut self, shape: &[SizeId]) {
        let count = self.sizes().product(shape);
        for &size in shape.iter().chain([&count]) {
            if self.constant_of(size).is_none() {
                let conditions = [self.is_not_negative(size), self.is_few_enough(size)];
                self.facts.conditions.extend(conditions);
            }
        }
    }

    /// Has the host fail the run unless `condition` holds. With `gate`, later nodes wait for that.
    pub fn require_with(&mut self, condition: SizeId, fault: FaultId, values: Vec<SizeId>, gate: bool) {
        // An earlier check of the same condition may not hold later nodes back, so a gate is added in any case.
        if !self.holds(condition) || gate && self.constant_of(condition).is_none() {
            self.facts.conditions.insert(condition);
            self.append(&[], Function::default(), Kind::Require { condition, fault, values, gate });
        }
    }

    pub fn require(&mut self, condition: SizeId, message: impl IntoIterator<Item = FaultPart>, values: &[SizeId]) {
        if !self.holds(condition) {
            let fault = self.fault(message);
            self.require_with(condition, fault, values.to_vec(), false);
        }
    }

    /// Requires that an array of this shape, whose extents are not negative, can be counted.
    pub fn require_countable(&mut self, shape: &[SizeId]) {
        let count = self.sizes().product(shape);
        let condition = self.is_few_enough(count);
        let extents = itertools::intersperse(vec![FaultPart::Signed; shape.len()], text(", "));
        let message = [text("the shape [")].into_iter().chain(extents).chain([text("] has 2^62 elements or more")]);
        self.require(condition, message, shape);
    }

    /// The shape that a node's code gives.
    pub fn written_shape(&mut self, extents: &[Code]) -> Vec<SizeId> {
        let mut shape = Vec::new();
        for code in extents {
            let extent = self.host_size("extent", |coder| coder.evaluate(code)[0]);
            let condition = self.is_not_negative(extent);
            let message = match code.body.scalar() {
                Scalar::U64 => [text("the extent "), FaultPart::Unsigned, text(" does not fit an `i64`")],
                _ => [text("the extent "), FaultPart::Signed, text(" is negative")],
            };
            self.require(condition, message, &[extent]);
            shape.push(extent);
        }
        self.require_countable(&shape);
        shape
    }

    /// Requires that the arrays have one shape, perhaps but for one axis, and gives that.
    pub fn common_shape(&mut self, over: &[Ref], except: Option<usize>) -> Vec<SizeId> {
        let mut shape = self.shape_of(&self.value(&over[0]));
        for other in &over[1..] {
            for (axis, extent) in self.value(other).shape.into_iter().enumerate() {
                if Some(axis) == except {
                    continue;
                }
                let (so_far, extent) = (self.canonical(shape[axis]), self.canonical(extent));
                let condition = self.sizes().apply(Operator::Equal, so_far, extent);
                let message = [
                    text(format!("axis {axis} of `{}` has extent ", other.name)),
                    FaultPart::Signed,
                    text(format!(", which does not agree with `{}`, where it has ", over[0].name)),
                    FaultPart::Signed,
                ];
                self.require(condition, message, &[extent, so_far]);
                shape[axis] = self.unite(so_far, extent);
            }
        }
        shape.into_iter().map(|extent| self.canonical(extent)).collect()
    }

    /// Chooses which of two equal extents a node uses. One that is computed on the device is preferred, since the node
    /// then waits for the check of their equality. It replaces the other nowhere else, or unrelated nodes would wait
    /// too.
    fn unite(&mut self, a: SizeId, b: SizeId) -> SizeId {
        let mut rank = |size| (!self.is_on_device(size), self.constant_of(size).is_none(), size);
        let (chosen, other) = if rank(a) <= rank(b) { (a, b) } else { (b, a) };
        if chosen != other && !self.is_on_device(chosen) && self.constant_of(other).is_none() {
            self.facts.replacements.insert(other, chosen);
        }
        chosen
    }

    /// The indices that all the arrays have.
    pub fn least_shape(&mut self, over: &[Ref]) -> Vec<SizeId> {
        let shapes: Vec<_> = over.iter().map(|source| self.shape_of(&self.value(source))).collect();
        let least = |axis: usize| {
            let extents = shapes.iter().map(|shape| shape[axis]);
            extents.reduce(|a, b| if self.at_most(b, a) { b } else { self.least(a, b) }).expect("`over` names an array")
        };
        (0..shapes[0].len()).map(least).collect()
    }
}
