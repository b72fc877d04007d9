//! Reads and checks graphs. Every later pass takes the [`checked::Graph`] that comes of that.
//!
//! `document` reads the RON, `syntax` parses the strings in it, and `typing` gives those their types. `checker` applies
//! the rules of each node and puts the checked graph together. [`regions`] tells in which branches and loop bodies
//! each node runs, and [`shapes`] what is known of its extents.

pub mod checked;
mod checker;
mod document;
mod error;
pub mod limits;
pub mod regions;
mod scope;
pub mod shapes;
mod source;
mod syntax;
mod typing;

use std::path::Path;

pub use checker::{Analysis, Symbol, SymbolKind, analyse};
pub use document::vocabulary;
pub use error::{Brief, Error, ErrorKind};
use source::Sources;

/// Checks the graph in `text`. Errors name `path`, and `Call`s are found from its folder. Each of `extra_outputs` is a
/// name or a path to add to the graph's outputs.
pub fn check(path: &Path, text: &str, extra_outputs: &[String]) -> Result<checked::Graph, Error> {
    let mut sources = Sources::default();
    stacker::grow(limits::STACK_BYTES, || checker::check(&mut sources, path, text, extra_outputs))
        .map_err(|error| error.render(&sources))
        .and_then(|graph| regions::Regions::check_limits(&graph).map(|()| graph))
}

/// Reads a graph's file, and [`check`]s it.
pub fn check_file(path: &Path, extra_outputs: &[String]) -> Result<checked::Graph, Error> {
    let text = source::read(path, None).map_err(|error| error.render(&Sources::default()))?;
    check(path, &text, extra_outputs)
}
