//! A node's value, stored whole.

use std::rc::Rc;

use gc_plan::{Element, LARGE_ALLOCATION, Value, available_memory};

use crate::item::Item;
use crate::number::Number;
use crate::{Fault, sparse};

/// A scalar or an array, in row-major order. Clones share their memory.
#[derive(Clone)]
pub struct Array {
    pub shape: Vec<usize>,
    pub column: Column,
}

/// One field of every element.
#[derive(Clone)]
pub enum Column {
    Leaf(Rc<gc_plan::Column>),
    Fields(Vec<Column>),
    /// A whole sparse matrix: an array for each of its paths.
    Sparse(Rc<[Array; 4]>),
}

/// The number of elements in a shape. It stops at `usize::MAX`.
pub fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &extent| count.saturating_mul(extent))
}

impl Array {
    pub fn zeroed(element: &Element, shape: Vec<usize>) -> Result<Self, Fault> {
        let (leaves, len) = (element.leaves(), count(&shape));
        let bytes = len.saturating_mul(leaves.iter().map(|leaf| leaf.bytes()).sum::<usize>().max(1));
        let columns: Result<_, _> = leaves.iter().map(|&leaf| gc_plan::Column::zeroed(leaf, len)).collect();
        match columns {
            // Untouched columns take no memory yet, so each may fit while all do not.
            Ok(columns) if bytes < LARGE_ALLOCATION || bytes as u64 <= available_memory() => {
                Ok(Self::from_value(element, Value { shape, columns }))
            }
            _ => Err(Fault::OutOfMemory { element: element.to_string(), shape }),
        }
    }

    /// The array of `f(position, index)`.
    pub fn generate(
        element: &Element,
        shape: Vec<usize>,
        mut f: impl FnMut(usize, &[usize]) -> Result<Item, Fault>,
    ) -> Result<Self, Fault> {
        let Self { shape, mut column } = Self::zeroed(element, shape)?;
        for_each_index(&shape, |position, index| f(position, index).map(|item| column.set(position, &item)))?;
        Ok(Self { shape, column })
    }

    /// The elements at these positions, as rank 1.
    pub fn gather(&self, element: &Element, positions: &[usize]) -> Result<Self, Fault> {
        Self::generate(element, vec![positions.len()], |k, _| Ok(self.column.get(positions[k])))
    }

    pub fn from_value(element: &Element, value: Value) -> Self {
        Self { shape: value.shape, column: Column::new(element, &mut value.columns.into_iter()) }
    }

    pub fn into_value(self) -> Value {
        Value { shape: self.shape, columns: self.column.into_leaves() }
    }

    pub fn len(&self) -> usize {
        count(&self.shape)
    }

    pub fn at(&self, index: &[usize]) -> Item {
        self.column.get(index.iter().zip(&self.shape).fold(0, |position, (i, extent)| position * extent + i))
    }

    /// Calls `f(position, index, element)` in row-major order.
    pub fn for_each(&self, mut f: impl FnMut(usize, &[usize], Item) -> Result<(), Fault>) -> Result<(), Fault> {
        for_each_index(&self.shape, |position, index| f(position, index, self.column.get(position)))
    }
}

impl Column {
    fn new(element: &Element, leaves: &mut impl Iterator<Item = gc_plan::Column>) -> Self {
        match element {
            Element::Scalar(_) => Self::Leaf(Rc::new(leaves.next().expect("a value has a column for each leaf"))),
            Element::Date | Element::Decimal(_) | Element::Str | Element::Optional(_) => {
                unreachable!("the checker refuses table values")
            }
            Element::Sparse(_) => sparse::from_leaves(leaves),
            Element::Tuple(fields) => Self::Fields(fields.iter().map(|field| Self::new(field, leaves)).collect()),
            Element::Record(fields) => Self::Fields(fields.iter().map(|(_, field)| Self::new(field, leaves)).collect()),
        }
    }

    fn into_leaves(self) -> Vec<gc_plan::Column> {
        match self {
            Self::Leaf(leaf) => vec![Rc::unwrap_or_clone(leaf)],
            Self::Sparse(paths) => paths[..3].iter().flat_map(|path| path.column.clone().into_leaves()).collect(),
            Self::Fields(fields) => fields.into_iter().flat_map(Self::into_leaves).collect(),
        }
    }

    pub fn field(&self, path: &[usize]) -> &Self {
        path.iter().fold(self, |column, &field| match column {
            Self::Fields(fields) => &fields[field],
            _ => unreachable!("the graph was checked: this has fields"),
        })
    }

    pub fn get(&self, position: usize) -> Item {
        match self {
            Self::Leaf(leaf) => Number { ty: leaf.scalar(), bits: leaf.get(position) }.into(),
            Self::Fields(fields) => Item::Fields(fields.iter().map(|field| field.get(position)).collect()),
            Self::Sparse(_) => unreachable!("the graph was checked: this has elements"),
        }
    }

    /// Leaves any clone as it is.
    pub fn set(&mut self, position: usize, item: &Item) {
        match self {
            Self::Leaf(leaf) => Rc::make_mut(leaf).set(position, item.number().bits),
            Self::Fields(fields) => fields.iter_mut().zip(item.fields()).for_each(|(to, item)| to.set(position, item)),
            Self::Sparse(_) => unreachable!("the graph was checked: this has elements"),
        }
    }
}

fn for_each_index(shape: &[usize], mut f: impl FnMut(usize, &[usize]) -> Result<(), Fault>) -> Result<(), Fault> {
    let mut index = vec![0; shape.len()];
    for position in 0..count(shape) {
        f(position, &index)?;
        for (i, &extent) in index.iter_mut().zip(shape).rev() {
            *i += 1;
            if *i < extent {
                break;
            }
            *i = 0;
        }
    }
    Ok(())
}
