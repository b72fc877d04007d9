//! Reads arrays: at the current index, at checked indices, and through a stencil's boundary.

use gc_frontend::checked::Boundary;
use gc_ir::{ArrayId, Binary, Compare, FaultPart, Op, Scalar, Size, SizeId, Var};
use itertools::izip;

use super::Coder;
use super::flow::Merge;
use crate::Value;
use crate::analysis::ranges::ValueRange;
use crate::emit::{number, text};

/// The arrays of a stencil, which have the shape of its function.
pub struct Window<'a> {
    pub arrays: Vec<Value>,
    pub boundary: &'a Boundary,
}

/// The offsets of a stencil that leave most elements inside.
const NEARBY: ValueRange = ValueRange::between(-(1 << 20), 1 << 20);

/// An index that may be out of range.
struct Doubt {
    inside: Var,
    axis: usize,
    index: Var,
    extent: SizeId,
}

impl Coder<'_, '_> {
    /// The element at the function's own indices, of an array that is known to have it at the same position.
    pub fn current(&mut self, array: &Value) -> Vec<Var> {
        array.leaves.iter().map(|&leaf| self.current_leaf(leaf)).collect()
    }

    pub fn current_leaf(&mut self, leaf: ArrayId) -> Var {
        self.load(leaf, Op::Current(leaf))
    }

    /// What `read` gives of a leaf. A constant is not read.
    fn load(&mut self, leaf: ArrayId, read: Op) -> Var {
        let ty = self.lowering.array(leaf).ty;
        match self.lowering.known(leaf).constant() {
            Some(constant) => self.ir.constant(ty, constant as u64),
            None => self.ir.op(ty, read),
        }
    }

    /// The element at `i64` indices that are known to be in range.
    pub fn read(&mut self, array: &Value, indices: &[Var]) -> Vec<Var> {
        let same_shape =
            self.shape.iter().map(|&extent| self.lowering.canonical(extent)).eq(self.lowering.shape_of(array));
        if self.ir.depth() == 0 && same_shape && indices == self.indices() {
            return self.current(array);
        }
        array.leaves.iter().map(|&leaf| self.load(leaf, Op::Read(leaf, indices.to_vec()))).collect()
    }

    pub(super) fn read_scalar(&mut self, scalar: ArrayId) -> Var {
        let ty = self.lowering.array(scalar).ty;
        match self.lowering.host_size_of(scalar) {
            Some(size) if self.lowering.graph.symbols.sizes[size] != Size::Scalar(scalar) => self.size_as(size, ty),
            _ => self.load(scalar, Op::Read(scalar, Vec::new())),
        }
    }

    /// The row-major position of `i64` indices.
    pub fn position(&mut self, indices: &[Var], shape: &[SizeId]) -> Var {
        let shape: Vec<_> = shape.iter().map(|&extent| self.lowering.canonical(extent)).collect();
        self.ir.position(&self.lowering.graph.symbols.sizes, indices, &shape)
    }

    /// The indices at a row-major position that is in range.
    pub fn indices_at(&mut self, position: Var, shape: &[SizeId]) -> Vec<Var> {
        let shape: Vec<_> = shape.iter().map(|&extent| self.lowering.canonical(extent)).collect();
        self.ir.indices_at(&self.lowering.graph.symbols.sizes, position, &shape)
    }

    /// The indices of the function's element in another shape that has as many.
    pub fn reshaped_indices(&mut self, other: &[SizeId]) -> Vec<Var> {
        let own: Vec<_> = self.shape.iter().map(|&extent| self.lowering.canonical(extent)).collect();
        self.ir.reshaped_indices(&self.lowering.graph.symbols.sizes, &own, other)
    }

    /// `value` of the indices as `i64`s, or a fault that names the first that is out of range.
    pub fn if_in_range(
        &mut self,
        array: &str,
        written: &[Var],
        shape: &[SizeId],
        value: impl FnOnce(&mut Self, &[Var]) -> Vec<Var>,
    ) -> Vec<Var> {
        let indices: Vec<_> = written.iter().map(|&index| self.as_i64(index)).collect();
        let doubts = izip!(0.., written, shape).map(|(axis, &index, &extent)| Doubt {
            inside: self.in_range(index, extent),
            axis,
            index,
            extent,
        });
        let mut doubts: Vec<_> = doubts.collect();
        doubts.retain(|doubt| self.ir.as_constant(doubt.inside) != Some(1));
        let inside = self.all(&doubts.iter().map(|doubt| doubt.inside).collect::<Vec<_>>());
        self.or_else(inside, |coder| value(coder, &indices), |coder, types| coder.out_of_range(array, &doubts, types))
    }

    /// Reports the first of the doubts that has come true.
    fn out_of_range(&mut self, array: &str, doubts: &[Doubt], types: &[Scalar]) -> Vec<Var> {
        let Doubt { inside, axis, index, extent } = doubts[0];
        let report = |coder: &mut Self, types: &[Scalar]| {
            let place = format!(" is out of range for `{array}`, whose axis {axis} has extent ");
            let fault =
                coder.lowering.fault([text("index "), number(coder.ir.ty(index)), text(place), FaultPart::Signed]);
            let values = [coder.as_i64(index), coder.size(extent)];
            coder.fail(fault, &values, types)
        };
        match &doubts[1..] {
            [] => report(self, types),
            later => self.or_else(inside, |coder| coder.out_of_range(array, later, types), report),
        }
    }

    /// Whether an integer of any type is in range. A `u64` too large for an `i64` turns negative, and so is not. The
    /// check of an own index, or of a constant range, is left out here. Fusion proves the others.
    fn in_range(&mut self, index: Var, extent: SizeId) -> Var {
        let (known, own) = (self.known(index), self.indices().iter().position(|&own| own == index));
        let is_inside = own.is_some_and(|axis| self.lowering.at_most(self.shape[axis], extent));
        match self.lowering.constant_of(extent).map(|extent| ValueRange::between(0, i128::from(extent) - 1)) {
            _ if is_inside => self.ir.boolean(true),
            Some(valid) if known.lies_within(valid) => self.ir.boolean(true),
            Some(_) if self.ir.as_constant(index).is_some() => self.ir.boolean(false),
            _ => {
                let index = self.as_i64(index);
                self.ir.in_range(index, extent)
            }
        }
    }

    /// Whether a rank-1 array has an element `step` away from the current one, and that element or else zeros.
    pub fn adjacent(&mut self, array: &Value, step: i64) -> (Var, Vec<Var>) {
        let index = self.offset(self.indices()[0], step);
        let exists = self.ir.in_range(index, self.shape[0]);
        let types = self.lowering.types(&array.leaves);
        (exists, self.choose(exists, |coder| coder.read(array, &[index]), |coder| coder.ir.zeros(&types)))
    }

    /// An element of one of the stencil's arrays, counted from the current index.
    pub(super) fn neighbour(&mut self, number: usize, offsets: &[Var]) -> Vec<Var> {
        let window = self.window.as_ref().expect("only a stencil has neighbours");
        let (array, boundary) = (window.arrays[number].clone(), window.boundary);
        // Even under a condition: it is loaded along with the others, where a branch would load it again.
        if offsets.iter().all(|&offset| self.ir.as_integer(offset) == Some(0)) {
            return self.current(&array);
        }
        let moves = izip!(self.indices(), offsets, self.shape.clone()).map(|(index, &offset, extent)| {
            // A sum that wraps is negative, so it is out of range as the true one is.
            let step = self.saturated(offset);
            let moved = self.add(index, step);
            Move { index, offset, moved, inside: self.ir.in_range(moved, extent), extent }
        });
        let moves: Vec<_> = moves.collect();
        let (moved, inside): (Vec<_>, Vec<_>) = moves.iter().map(|step| (step.moved, step.inside)).unzip();
        let inside = self.all(&inside);
        if let Boundary::Constant(values) = boundary {
            return self.choose(inside, |coder| coder.read(&array, &moved), |coder| coder.evaluate(&values[number]));
        }
        // A scan or a filter can load a shifted array in vectors, if the usual case has a branch of its own.
        if let [step] = &moves[..] {
            let outside = |coder: &mut Self| {
                let index = coder.brought_inside(boundary, step);
                coder.read(&array, &[index])
            };
            return self.choose(inside, |coder| coder.read(&array, &moved), outside);
        }
        // With a choice for each axis, a row beyond the edge is still a row, which a thread can load in vectors.
        let index = |step: &Move| {
            if matches!(boundary, Boundary::Wrap) && !self.known(step.offset).lies_within(NEARBY) {
                return self.wrapped(step);
            }
            self.choose(step.inside, |_| vec![step.moved], |coder| vec![coder.brought_inside(boundary, step)])[0]
        };
        let indices: Vec<_> = moves.iter().map(index).collect();
        self.read(&array, &indices)
    }

    /// The index that stands for a moved one that is out of range.
    fn brought_inside(&mut self, boundary: &Boundary, step: &Move) -> Var {
        let (constant, extent) = (self.ir.as_integer(step.offset), self.size(step.extent));
        let (zero, last) = (self.ir.int(0), self.offset(extent, -1));
        match (boundary, constant) {
            (_, Some(0)) => step.index,
            (Boundary::Clamp, _) => {
                let offset = self.saturated(step.offset);
                let backward = self.compare_with(Compare::Less, offset, 0);
                self.select(backward, zero, last)
            }
            (Boundary::Wrap, Some(-1)) => last,
            (Boundary::Wrap, Some(1)) => zero,
            (Boundary::Wrap, _) => self.around(step, extent),
            (_, Some(-1)) => self.with(Binary::Min, last, 1),
            (_, Some(1)) => {
                let inner = self.offset(extent, -2);
                self.with(Binary::Max, inner, 0)
            }
            _ => {
                let twice = self.add(last, last);
                let period = self.with(Binary::Max, twice, 1);
                let forward = self.around(step, period);
                let backward = self.subtract(period, forward);
                self.ir.binary(Binary::Min, forward, backward)
            }
        }
    }

    /// The index in a `Wrap` stencil whose offset is data. Its one branch is the same for all elements with that offset.
    fn wrapped(&mut self, step: &Move) -> Var {
        let (offset, extent) = (self.saturated(step.offset), self.size(step.extent));
        let (is_negative, later) = (self.compare_with(Compare::Less, offset, 0), self.add(offset, extent));
        let near = self.select(is_negative, later, offset);
        let is_near = self.ir.in_range(near, step.extent);
        let forward = self.fork(is_near, Merge::Branch, &[], |_| vec![near], |coder| vec![coder.forward(step, extent)]);
        self.ahead(step.index, forward[0], extent)
    }

    /// The moved index modulo a period that the index itself is less than.
    fn around(&mut self, step: &Move, period: Var) -> Var {
        let forward = self.forward(step, period);
        self.ahead(step.index, forward, period)
    }

    /// The offset modulo a period.
    fn forward(&mut self, step: &Move, period: Var) -> Var {
        let ty = if self.ir.ty(step.offset) == Scalar::U64 { Scalar::U64 } else { Scalar::I64 };
        let (offset, divisor) = (self.ir.cast(step.offset, ty), self.ir.cast(period, ty));
        let forward = self.floored(offset, divisor).1;
        self.as_i64(forward)
    }

    /// `index + forward` modulo a period that both are less than, with no sum that could wrap.
    fn ahead(&mut self, index: Var, forward: Var, period: Var) -> Var {
        let backward = self.subtract(period, forward);
        let behind = self.subtract(index, backward);
        let (ahead, too_far) = (self.add(behind, period), self.compare_with(Compare::Less, behind, 0));
        self.select(too_far, ahead, behind)
    }
}

/// A stencil's offset along one axis.
struct Move {
    index: Var,
    /// Of any integer type.
    offset: Var,
    moved: Var,
    inside: Var,
    extent: SizeId,
}
