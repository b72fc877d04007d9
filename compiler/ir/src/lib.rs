//! Scalar code, the core graph and kernels.
//!
//! Tuples and records are gone here: an array holds one plain number at each index, and a [`Function`] takes and gives
//! lists of numbers. Nothing in this crate is the user's fault.

mod builder;
mod code;
mod combiner;
mod graph;
mod inline;
mod kernel;
mod prepared;
mod print;
mod prune;
mod schedule;
mod size;
mod stride;
mod sums;
mod text;
mod verify;

pub use builder::{Builder, Scope};
pub use code::*;
pub use combiner::Combiner;
pub use gc_plan::{Fault, FaultId, FaultPart, Operator, Scalar};
pub use graph::*;
pub use inline::Inliner;
pub use kernel::*;
pub use prepared::*;
pub use prune::retain;
pub use schedule::*;
pub use size::{Size, SizeId, Sizes};
pub use stride::{Stride, Strides};
pub use text::*;
pub use verify::Invalid;

/// Defines a `u32` id, and lets it index a `Vec` of the things it names.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident $(=> $item:ty)?) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub struct $name(pub u32);

        impl $name {
            pub fn index(self) -> usize {
                self.0 as usize
            }
        }

        $(impl std::ops::Index<$name> for Vec<$item> {
            type Output = $item;

            fn index(&self, id: $name) -> &$item {
                &self[id.index()]
            }
        }

        impl std::ops::IndexMut<$name> for Vec<$item> {
            fn index_mut(&mut self, id: $name) -> &mut $item {
                &mut self[id.index()]
            }
        })?
    };
}
use id;
