//! Finds a table's files and the names of their columns, and makes batches of their parts.

use std::collections::VecDeque;
use std::fs;
use std::path::{Path, PathBuf};

use gc_plan::Value;
use rayon::prelude::*;

use super::{Part, Statistics, Table, TableFile};
use crate::batches::Reader;
use crate::{Batch, Cause, Error, Format, Request, Source, gzip, listing};

/// The parts for each thread that are read at a time.
pub const PARTS_AT_ONCE: usize = 8;

pub struct Files<'a> {
    path: PathBuf,
    table: Table,
    files: Vec<(PathBuf, Box<dyn TableFile<'a> + 'a>)>,
    /// The file that gives the next parts, and those that it has given, which are not yet in a batch.
    current: usize,
    waiting: VecDeque<Part<'a>>,
    /// Where the next batch starts.
    row: usize,
}

/// So many rows of a part of one of the files.
struct Share<'a> {
    file: usize,
    rows: usize,
    part: Part<'a>,
}

impl<'a> Files<'a> {
    pub fn open(path: &Path, request: Request<'a>) -> Result<Self, Error> {
        let paths = if path.is_dir() { listing::table_files(path, request)? } else { vec![path.to_owned()] };
        let table = Table::new(request.input, request.used);
        let files: Vec<_> = paths.par_iter().map(|file| open(file, path, &table, request)).collect();
        let files = paths.into_iter().zip(files).map(|(path, file)| Ok((path, file?))).collect::<Result<_, _>>()?;
        Ok(Self { path: path.to_owned(), table, files, current: 0, waiting: VecDeque::new(), row: 0 })
    }

    fn next_part(&mut self) -> Result<Option<Part<'a>>, Error> {
        while self.waiting.is_empty()
            && let Some((path, file)) = self.files.get_mut(self.current)
        {
            self.waiting.extend(file.parts(&self.table).map_err(|cause| cause.at(&*path))?);
            self.current += usize::from(self.waiting.is_empty());
        }
        Ok(self.waiting.pop_front())
    }

    /// The next parts for the batch, enough to keep all threads busy, and the rows that it then has.
    fn shares(&mut self, most_rows: usize) -> Result<(Vec<Share<'a>>, usize), Error> {
        let (mut shares, mut rows) = (Vec::new(), self.table.rows);
        // The first few show which columns have too many strings to search.
        let for_each_thread = if self.row == 0 && rows == 0 { 1 } else { PARTS_AT_ONCE };
        while rows < most_rows
            && shares.len() < for_each_thread * rayon::current_num_threads()
            && let Some(part) = self.next_part()?
        {
            let share = if part.is_divisible { part.rows.min(most_rows - rows) } else { part.rows };
            if part.rows == 0 || part.cells.is_none() && rows == 0 {
                self.row = self.row.saturating_add(part.rows);
            } else if part.cells.is_none() || rows > 0 && share > most_rows - rows {
                self.waiting.push_front(part);
                break;
            } else {
                rows += share;
                shares.push(Share { file: self.current, rows: share, part });
            }
        }
        Ok((shares, rows))
    }
}

impl Reader for Files<'_> {
    fn next(&mut self, most_rows: usize) -> Result<Batch, Error> {
        while let (mut shares, rows) = self.shares(most_rows)?
            && !shares.is_empty()
        {
            let to_come = self.files[self.current..].iter().map(|(_, file)| file.rows_to_come());
            let expected = to_come.chain(self.waiting.iter().map(|part| part.rows)).fold(rows, usize::saturating_add);
            let parts = shares.iter_mut().map(|share| (share.rows, &mut share.part));
            let extended = self.table.extend(parts, expected.min(most_rows));
            extended.map_err(|stop| stop.cause.at(&self.files[shares[stop.place.0].file].0))?;
            if let Some(Share { part, .. }) = shares.pop().filter(|last| last.part.rows > 0) {
                self.waiting.push_front(part);
            }
        }
        let first_row = self.row as u64;
        self.row = self.row.saturating_add(self.table.rows);
        Ok(Batch { first_row, value: self.table.take().map_err(|cause| cause.at(&self.path))? })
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
        let mut marks = groups.iter().copied();
        self.files.iter_mut().for_each(|(_, file)| file.skip(&mut marks));
    }

    fn recycle(&mut self, value: Value) {
        let mut columns = value.columns.into_iter();
        self.table.stores.iter_mut().for_each(|store| store.recycle(&mut columns));
    }
}

/// `whole` is the file itself, or the table's folder.
fn open<'a>(
    path: &Path,
    whole: &Path,
    table: &Table,
    request: Request<'a>,
) -> Result<Box<dyn TableFile<'a> + 'a>, Error> {
    let source = Source::open(path, request.report).map_err(|cause| Cause::from(cause).at(path))?;
    let file: Result<Box<dyn TableFile>, Cause> = match Format::of(path)? {
        #[cfg(feature = "csv")]
        Format::Delimited(separator) => {
            let names = match request.columns {
                Some(names) => Some(split_names(names)),
                None => names_beside(&[path, whole], request)?,
            };
            super::text::Text::open(source, separator, names, request.unescapes_formulas, table)
                .map(|file| Box::new(file) as _)
        }
        #[cfg(feature = "arrow")]
        Format::Parquet => super::arrow::Parquet::open(source, table).map(|file| Box::new(file) as _),
        #[cfg(feature = "arrow")]
        Format::Arrow => super::arrow::Ipc::open(source, table).map(|file| Box::new(file) as _),
        _ => unreachable!("these are files of tables"),
    };
    file.map_err(|cause| cause.at(path))
}

/// From a `.columns` file that is named as the data or as the input.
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
