//! The compiler's intermediate representation: scalar code, the core graph that lowering produces, and the kernels and
//! schedule that fusion turns it into.
//!
//! There are no tuples or records here. Each is split into its scalar fields, called *leaves*: an array holds one leaf,
//! and a [`Function`] takes and gives lists of them. The user's graph has been checked by now, so any error in this
//! crate is a bug of the compiler.

mod access;
mod builder;
mod code;
mod combiner;
mod frees;
mod graph;
mod inline;
mod kernel;
mod polynomial;
mod prepared;
mod print;
mod prune;
mod schedule;
mod shapes;
mod size;
mod sums;
mod text;
mod threads;
mod verify;

pub use access::{Accesses, Bound, Contiguity, Contiguous, Load, Stride};
pub use builder::{Builder, Fact, Scope, ScopeId};
pub use code::*;
pub use combiner::Combiner;
pub use gc_plan::{Fault, FaultId, FaultPart, Operator, Scalar};
pub use graph::*;
pub use inline::{Inliner, Renaming};
pub use kernel::*;
pub use polynomial::{Monomial, Polynomial};
pub use prepared::*;
pub use prune::retain;
pub use schedule::*;
pub use size::{Size, SizeId, Sizes};
pub use text::*;
pub use threads::*;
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
