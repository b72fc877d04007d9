//! Builds the arithmetic between indices and row-major positions.

use crate::{Binary, Builder, Op, Scalar, SizeId, Sizes, Var};

impl Builder {
    /// The row-major position of `i64` indices.
    pub fn position(&mut self, sizes: &Sizes, indices: &[Var], shape: &[SizeId]) -> Var {
        let zero = self.int(0);
        indices.iter().zip(shape).fold(zero, |position, (&index, &extent)| {
            let extent = self.size_or_constant(sizes, extent);
            let row = self.binary(Binary::Mul, position, extent);
            self.binary(Binary::Add, row, index)
        })
    }

    /// The indices at a row-major position that is in range.
    pub fn indices_at(&mut self, sizes: &Sizes, position: Var, shape: &[SizeId]) -> Vec<Var> {
        let mut indices = vec![position; shape.len()];
        for axis in (1..shape.len()).rev() {
            let extent = self.size_or_constant(sizes, shape[axis]);
            indices[axis - 1] = self.op(Scalar::I64, Op::Quotient(indices[axis], shape[axis]));
            let row = self.binary(Binary::Mul, indices[axis - 1], extent);
            indices[axis] = self.binary(Binary::Sub, indices[axis], row);
        }
        indices
    }

    /// In a function over `shape`, the indices of its element in another shape that has as many.
    pub fn reshaped_indices(&mut self, sizes: &Sizes, shape: &[SizeId], other: &[SizeId]) -> Vec<Var> {
        // The axes at either end that both shapes have keep their indices.
        let front = other.iter().zip(shape).take_while(|(a, b)| a == b).count();
        let back = other[front..].iter().rev().zip(shape[front..].iter().rev()).take_while(|(a, b)| a == b).count();
        let (mut indices, middle) = (self.parameters(), front..shape.len() - back);
        let position = self.position(sizes, &indices[middle.clone()], &shape[middle.clone()]);
        indices.splice(middle, self.indices_at(sizes, position, &other[front..other.len() - back]));
        indices
    }
}
