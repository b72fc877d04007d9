//! Opens each of a table's files with the reader for its format, and gathers their morsels into batches.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use gc_plan::Value;
use rayon::prelude::*;

use super::{Morsel, Statistics, TableBuilder, TableFile};
use crate::batches::BatchReader;
use crate::{ByteSource, Cause, Error, Format, Request, RowBatch, gzip, listing};

/// How many morsels for each thread are decoded in one parallel step.
pub const MORSELS_PER_THREAD: usize = 8;

pub struct TableReader<'a> {
    path: PathBuf,
    table: TableBuilder,
    files: Vec<(PathBuf, Box<dyn TableFile<'a> + 'a>)>,
    /// The index of the file that is being read.
    current: usize,
    /// Morsels of that file that are not yet in a batch.
    waiting: VecDeque<Morsel<'a>>,
    /// The row at which the next batch starts.
    row: usize,
}

/// A morsel, and how many of its rows go into the batch.
struct Assignment<'a> {
    file: usize,
    rows: usize,
    morsel: Morsel<'a>,
}

impl<'a> TableReader<'a> {
    pub fn open(path: &Path, request: Request<'a>) -> Result<Self, Error> {
        let paths = if path.is_dir() { listing::table_files(path, request)? } else { vec![path.to_owned()] };
        let table = TableBuilder::new(request.input, request.used);
        let files: Vec<_> = paths.par_iter().map(|file| open(file, path, &table, request)).collect();
        let files = paths.into_iter().zip(files).map(|(path, file)| Ok((path, file?))).collect::<Result<_, _>>()?;
        Ok(Self { path: path.to_owned(), table, files, current: 0, waiting: VecDeque::new(), row: 0 })
    }

    fn next_morsel(&mut self) -> Result<Option<Morsel<'a>>, Error> {
        while self.waiting.is_empty()
            && let Some((path, file)) = self.files.get_mut(self.current)
        {
            self.waiting.extend(file.morsels(&self.table).map_err(|cause| cause.at(&*path))?);
            self.current += usize::from(self.waiting.is_empty());
        }
        Ok(self.waiting.pop_front())
    }

    /// Picks enough morsels to keep all threads busy. Also gives the number of rows that the batch will then have.
    fn assignments(&mut self, most_rows: usize) -> Result<(Vec<Assignment<'a>>, usize), Error> {
        let (mut assignments, mut rows) = (Vec::new(), self.table.rows);
        // The first step is short, to learn early which columns have too many distinct strings to deduplicate.
        let for_each_thread = if self.row == 0 && rows == 0 { 1 } else { MORSELS_PER_THREAD };
        while rows < most_rows
            && assignments.len() < for_each_thread * rayon::current_num_threads()
            && let Some(morsel) = self.next_morsel()?
        {
            let taken = if morsel.is_divisible { morsel.rows.min(most_rows - rows) } else { morsel.rows };
            if morsel.rows == 0 || morsel.cells.is_none() && rows == 0 {
                self.row = self.row.saturating_add(morsel.rows);
            } else if morsel.cells.is_none() || rows > 0 && taken > most_rows - rows {
                self.waiting.push_front(morsel);
                break;
            } else {
                rows += taken;
                assignments.push(Assignment { file: self.current, rows: taken, morsel });
            }
        }
        Ok((assignments, rows))
    }
}

impl BatchReader for TableReader<'_> {
    fn next(&mut self, most_rows: usize) -> Result<RowBatch, Error> {
        while let (mut assignments, rows) = self.assignments(most_rows)?
            && !assignments.is_empty()
        {
            let to_come = self.files[self.current..].iter().map(|(_, file)| file.rows_to_come());
            let expected =
                to_come.chain(self.waiting.iter().map(|morsel| morsel.rows)).fold(rows, usize::saturating_add);
            let morsels = assignments.iter_mut().map(|Assignment { rows, morsel, .. }| (*rows, morsel));
            let extended = self.table.extend(morsels, expected.min(most_rows));
            extended.map_err(|error| error.cause.at(&self.files[assignments[error.morsel].file].0))?;
            if let Some(Assignment { morsel, .. }) = assignments.pop().filter(|last| last.morsel.rows > 0) {
                self.waiting.push_front(morsel);
            }
        }
        let first_row = self.row as u64;
        self.row = self.row.saturating_add(self.table.rows);
        Ok(RowBatch { first_row, value: self.table.take().map_err(|cause| cause.at(&self.path))? })
    }

    fn shape(&self) -> Result<Vec<usize>, Error> {
        let mut counts = self.files.iter().map(|(path, file)| file.count(&self.table).map_err(|cause| cause.at(path)));
        Ok(vec![counts.try_fold(0usize, |rows, more| Ok(rows.saturating_add(more?)))?])
    }

    fn statistics(&self) -> Option<Statistics> {
        Statistics::new(&self.table.cells, |cell, bounds| {
            self.files.iter().try_for_each(|(_, file)| file.bound(cell, bounds))
        })
    }

    fn skip(&mut self, groups: &[bool]) {
        let mut is_pruned = groups.iter().copied();
        self.files.iter_mut().for_each(|(_, file)| file.skip(&mut is_pruned));
    }

    fn recycle(&mut self, value: Value) {
        let mut columns = value.columns.into_iter();
        self.table.builders.iter_mut().for_each(|builder| builder.recycle(&mut columns));
    }
}

/// Opens one file. `whole` is the path that the user gave: the file itself, or the table's folder.
fn open<'a>(
    path: &Path,
    whole: &Path,
    table: &TableBuilder,
    request: Request<'a>,
) -> Result<Box<dyn TableFile<'a> + 'a>, Error> {
    let source = ByteSource::open(path, request.report).map_err(|cause| Cause::from(cause).at(path))?;
    let file: Result<Box<dyn TableFile>, Cause> = match Format::of(path)? {
        #[cfg(feature = "csv")]
        Format::Delimited(separator) => {
            let names = match request.columns {
                Some(names) => Some(split_names(names)),
                None => names_beside(&[path, whole], request)?,
            };
            super::text::TextFile::open(source, separator, names, request.unescapes_formulas, table)
                .map(|file| Box::new(file) as _)
        }
        #[cfg(feature = "arrow")]
        Format::Parquet => super::arrow::ParquetFile::open(source, table).map(|file| Box::new(file) as _),
        #[cfg(feature = "arrow")]
        Format::Arrow => super::arrow::IpcFile::open(source, table).map(|file| Box::new(file) as _),
        _ => unreachable!("these are files of tables"),
    };
    file.map_err(|cause| cause.at(path))
}

/// The names in a `.columns` file that is named after the data or after the input, if there is one.
fn names_beside(paths: &[&Path], request: Request) -> Result<Option<Vec<String>>, Error> {
    let as_input = format!("{}.columns", request.input.name);
    let mut candidates = paths
        .iter()
        .flat_map(|path| [gzip::without_suffix(path).with_extension("columns"), path.with_file_name(&as_input)]);
    let Some(path) = candidates.find(|path| path.is_file()) else { return Ok(None) };
    let read = || Ok(Some(split_names(crate::source::text(&fs::read(&path)?)?)));
    read().map_err(|cause: Cause| cause.at(&path))
}

fn split_names(line: &str) -> Vec<String> {
    line.trim().split_terminator(',').map(|name| name.trim().trim_matches('"').to_owned()).collect()
}
