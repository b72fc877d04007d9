//! Finds the graphs that a command is given, and reads them.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use gc_frontend::limits::FILE_BYTES;
use walkdir::{DirEntry, WalkDir};

#[derive(Debug, thiserror::Error)]
#[error("cannot read `{}`: {cause}", .path.display())]
pub struct Error {
    path: PathBuf,
    cause: io::Error,
}

pub fn is_standard_input(path: &Path) -> bool {
    path == Path::new(gc_formats::STANDARD_INPUT)
}

pub fn read(path: &Path) -> Result<String, Error> {
    let read = || {
        let source: Box<dyn Read> =
            if is_standard_input(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        match io::read_to_string(source.take(FILE_BYTES as u64 + 1))? {
            text if text.len() > FILE_BYTES => Err(io::Error::other(format!("the limit is {FILE_BYTES} bytes"))),
            text => Ok(text),
        }
    };
    read().map_err(|cause| Error { path: path.to_owned(), cause })
}

/// Each path that is no folder, and the `.ron` files in the others by name. Hidden files are left out, and so are the
/// plans of artifacts.
pub fn graphs(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let is_shown = |entry: &DirEntry| entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".");
    let is_graph = |path: &Path| {
        path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("ron"))
            && path.is_file()
            && !gc_plan::Artifact::is_plan(path)
    };
    let mut graphs = Vec::new();
    for path in paths {
        if !path.is_dir() {
            if !is_standard_input(path) {
                path.metadata().map_err(|cause| Error { path: path.clone(), cause })?;
            }
            graphs.push(path.clone());
            continue;
        }
        for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_shown) {
            let blame =
                |cause: walkdir::Error| Error { path: cause.path().unwrap_or(path).into(), cause: cause.into() };
            graphs.extend(Some(entry.map_err(blame)?.into_path()).filter(|path| is_graph(path)));
        }
    }
    Ok(graphs)
}
