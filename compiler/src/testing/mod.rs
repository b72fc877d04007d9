//! Tests of graphs, for `gc test` and for this project's own suites. A [`Case`] is a graph with some runs and their
//! answers, and a [`Snapshot`] pins what it compiles to.

mod case;
mod judge;
mod run;
mod snapshot;

pub use case::{Case, Expected, HeaderError, Run};
pub use judge::json;
pub use run::{Outcome, blame, layouts};
pub use snapshot::Snapshot;

/// What keeps a run from being judged. It is no fault of the graph or its data.
pub type Failure = Box<dyn std::error::Error>;
