//! What the runtime derives from the inputs when it binds them. The arrays that it fills belong to no node.

use crate::{ArrayId, FaultId, SizeId};

#[derive(Clone, Debug)]
pub enum Prepared {
    /// The scalar `len` is the number of elements in a leaf of an input.
    Length {
        of: ArrayId,
        len: ArrayId,
    },
    /// The least and the greatest element of an input's leaf of integers or `bool`s, in its own order, as `i64`
    /// scalars. Both are 0 if it is empty.
    Bounds {
        of: ArrayId,
        least: ArrayId,
        most: ArrayId,
    },
    /// The scalar `factor` is 1 at first. A run that ends in `fault` starts again, with a factor several times as great.
    Capacity {
        factor: ArrayId,
        fault: FaultId,
    },
    Matrix(Matrix),
}

/// A sparse matrix of inputs, in the layout that suits a target's products.
#[derive(Clone, Debug)]
pub struct Matrix {
    pub name: String,
    /// The offsets, columns and values, which may break the rules of a matrix.
    pub source: [ArrayId; 3],
    /// Made of the inputs alone.
    pub cols: SizeId,
    pub transposed: bool,
    /// The same of the matrix or of its transpose. Only a fold by these segments reads the other two, as streams.
    pub arrays: [ArrayId; 3],
    /// Whether `arrays` may be used: the source is valid, and the layout was thought to pay.
    pub is_ready: ArrayId,
}
