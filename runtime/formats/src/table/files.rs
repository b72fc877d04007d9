//! Finds a table's files, and the names of their columns.

use std::fs;
use std::path::{Path, PathBuf};

use gc_plan::Value;

use super::{Table, TableError};
use crate::{Cause, Error, Format, Request, Source, file};

pub fn read(path: &Path, request: Request) -> Result<Value, Error> {
    let mut files = Vec::new();
    if path.is_dir() {
        gather(path, &mut files)?;
    } else {
        files.push(path.to_owned());
    }
    if files.is_empty() {
        return Err(Cause::from(TableError::EmptyFolder).at(path));
    }
    let mut table = Table::new(request.input, request.used);
    for file in &files {
        let names = || match request.columns {
            Some(names) => Ok(Some(split_names(names))),
            None => names_beside(&[file, path], request),
        };
        let read = match Format::of(file)? {
            #[cfg(feature = "csv")]
            Format::Delimited(separator) => super::text::read(&mut table, file, separator, names()?, request.report),
            #[cfg(feature = "arrow")]
            Format::Parquet => super::arrow::parquet::read(&mut table, file, request.report),
            #[cfg(feature = "arrow")]
            Format::Arrow => super::arrow::ipc::read(&mut table, file, request.report),
            _ => unreachable!("these are files of tables"),
        };
        read.map_err(|cause| cause.at(file))?;
    }
    table.finish().map_err(|cause| cause.at(path))
}

/// Names that start with `.` or `_` are those of other programs' notes and unfinished files.
fn gather(folder: &Path, files: &mut Vec<PathBuf>) -> Result<(), Error> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.map_err(|cause| Cause::from(cause).at(folder))?;
    entries.retain(|entry| !entry.file_name().to_string_lossy().starts_with(['.', '_']));
    entries.sort_by_cached_key(|entry| (by_numbers(&entry.file_name().to_string_lossy()), entry.file_name()));
    for entry in entries {
        // Links to folders are not followed, as they may form a loop.
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            gather(&entry.path(), files)?;
        } else if Format::of(&entry.path()).is_ok_and(Format::is_for_tables) {
            files.push(entry.path());
        }
    }
    Ok(())
}

/// A key that puts `part-2` before `part-10`.
fn by_numbers(name: &str) -> Vec<String> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_utf8_lossy);
    runs.map(|run| if run.starts_with(|c: char| c.is_ascii_digit()) { format!("{run:0>40}") } else { run.into() })
        .collect()
}

/// From a `.columns` file that is named as the data or as the input.
fn names_beside(paths: &[&Path], request: Request) -> Result<Option<Vec<String>>, Error> {
    let as_input = format!("{}.columns", request.input.name);
    let mut candidates = paths.iter().flat_map(|path| [path.with_extension("columns"), path.with_file_name(&as_input)]);
    let Some(path) = candidates.find(|path| path.is_file()) else { return Ok(None) };
    let read = || Ok(Some(split_names(file::text(&Source::open(&path, request.report)?.read_all()?)?)));
    read().map_err(|cause: Cause| cause.at(&path))
}

fn split_names(line: &str) -> Vec<String> {
    line.trim().split_terminator(',').map(|name| name.trim().trim_matches('"').to_owned()).collect()
}
