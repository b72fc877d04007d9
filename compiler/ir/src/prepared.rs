//! Values that the runtime derives from the inputs once, when it binds them: statistics of columns, capacities of hash
//! tables and layouts of sparse matrices. Kernels read them as they read inputs, so their arrays belong to no node.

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
    /// The scalar `factor` scales a hash table's capacity, and starts at 1. If a run ends in `fault` (the table
    /// overflowed), the runtime starts it again with a larger factor.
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
    /// The CSR offsets, columns and values as the user gave them, not yet validated.
    pub source: [ArrayId; 3],
    /// The number of columns, which depends only on the inputs.
    pub cols: SizeId,
    pub transposed: bool,
    /// The offsets, columns and values of the matrix, or of its transpose, in the new layout. Only a fold by these
    /// offsets may read the other two, and only by contiguous loads.
    pub arrays: [ArrayId; 3],
    /// A scalar that tells whether `arrays` may be used: the source is valid, and the cost model expects the layout to
    /// pay.
    pub is_ready: ArrayId,
}

impl Matrix {
    pub fn offsets(&self) -> ArrayId {
        self.arrays[0]
    }

    pub fn columns(&self) -> ArrayId {
        self.arrays[1]
    }

    pub fn values(&self) -> ArrayId {
        self.arrays[2]
    }
}
