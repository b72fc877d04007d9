//! What the formats that hold one array of numbers have in common.

use gc_plan::{Column, Extent, Scalar, Value};

use crate::{Cause, number};

/// The array that a reader is asked for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub scalar: Scalar,
    pub extents: &'a [Extent],
    /// If not, only its shape matters.
    pub is_used: bool,
}

impl Wanted<'_> {
    /// Checks that an array could be converted to this one.
    pub fn check(&self, scalar: Scalar, shape: &[usize]) -> Result<(), Cause> {
        if shape.len() != self.extents.len() {
            return Err(Cause::Rank { shape: shape.to_vec(), wanted: self.extents.len() });
        }
        if (scalar == Scalar::Bool) != (self.scalar == Scalar::Bool) {
            return Err(Cause::Type { found: scalar, wanted: self.scalar });
        }
        Ok(())
    }
}

/// The array as another type of number, if every element fits.
pub fn convert(shape: Vec<usize>, column: Column, to: Scalar) -> Result<Value, Cause> {
    if column.scalar() == to {
        return Ok(Value { shape, columns: vec![column] });
    }
    let mut converted = Column::zeroed(to, column.len())?;
    for (index, bits) in column.iter().enumerate() {
        match number::convert(bits, column.scalar(), to) {
            Ok(bits) => converted.set(index, bits),
            Err(cause) => return Err(Cause::Element { indices: indices(&shape, index), cause }),
        }
    }
    Ok(Value { shape, columns: vec![converted] })
}

fn indices(shape: &[usize], index: usize) -> Vec<usize> {
    (0..shape.len()).map(|axis| index / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}
