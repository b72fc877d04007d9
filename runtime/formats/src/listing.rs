//! Lists the files of a folder that is read as one table.
//!
//! Rows must not be lost or counted twice unnoticed, so any file that could hold data is either listed or an error.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::{Cause, Error, Format, Request, atomic_file};

/// The extensions of documents, pictures, code and checksums, and that of a file of column names.
const NOT_DATA_EXTENSIONS: &[&str] = &[
    "columns", "crc", "docx", "gif", "html", "ini", "ipynb", "jpeg", "jpg", "markdown", "md", "md5", "pdf", "png",
    "py", "r", "ron", "rst", "sh", "sha1", "sha256", "sql", "svg", "toml", "yaml", "yml",
];
/// Files with these names are no data, with or without `.txt`.
const NOT_DATA_NAMES: &[&str] = &[
    "authors",
    "changelog",
    "citation",
    "copying",
    "licence",
    "license",
    "makefile",
    "md5sums",
    "notes",
    "notice",
    "readme",
    "sha256sums",
    "thumbs.db",
];

#[derive(Debug, thiserror::Error)]
pub enum ListingError {
    #[error("the folder holds no .csv, .tsv, .tbl, .parquet or .arrow file")]
    Empty,
    #[error(
        "it is in a table's folder, but is no .csv, .tsv or .tbl (plain or .gz), .parquet or .arrow file; \
         convert it, or if it is no part of the table, move it or start its name with `_`"
    )]
    Unreadable,
    #[error(
        "it is {0} table, whose files also hold rows that were deleted or replaced; \
         export its present rows as Parquet, and read those"
    )]
    Versioned(&'static str),
    #[error("it is a link to a folder that holds the link itself")]
    LinkLoop,
    #[error(
        "this run would write `{0}` into it, and the next would read that as part of the table; \
         write it elsewhere, or in a folder whose name starts with `_`"
    )]
    HoldsOutput(PathBuf),
}

/// The files of a folder and of the folders in it, in the order of their names.
pub fn table_files(folder: &Path, request: Request) -> Result<Vec<PathBuf>, Error> {
    let real = fs::canonicalize(folder).map_err(|cause| Cause::from(cause).at(folder))?;
    // The `data` folder or a partition of a versioned table holds deleted rows too, so look at the folders around it.
    let is_within_table = |folder: &&Path| name(folder) == "data" || name(folder).contains('=');
    real.ancestors().take_while(is_within_table).filter_map(Path::parent).try_for_each(refuse_versioned)?;

    let mut walk = FolderWalk { request, visited: HashSet::new(), files: Vec::new() };
    walk.visit(folder, real)?;
    if walk.files.is_empty() { Err(Cause::from(ListingError::Empty).at(folder)) } else { Ok(walk.files) }
}

struct FolderWalk<'a> {
    request: Request<'a>,
    /// The folders so far, with links resolved.
    visited: HashSet<PathBuf>,
    files: Vec<PathBuf>,
}

impl FolderWalk<'_> {
    /// `real` is the folder's path with links resolved.
    fn visit(&mut self, folder: &Path, real: PathBuf) -> Result<(), Error> {
        refuse_versioned(folder)?;
        if let Some(output) = self.request.output_files.iter().find(|output| would_be_listed(output, &real)) {
            return Err(Cause::from(ListingError::HoldsOutput(output.clone())).at(folder));
        }
        self.visited.insert(real.clone());
        for path in entries(folder)?.into_iter().filter(|path| !is_hidden(path)) {
            if path.is_dir() {
                match fs::canonicalize(&path).map_err(|cause| Cause::from(cause).at(&path))? {
                    target if self.visited.contains(&target) => {
                        let (path, target) = (path.display(), target.display());
                        self.request.report.note(format!("`{path}` is the folder `{target}`, which is read only once"));
                    }
                    target if real.starts_with(&target) => return Err(Cause::from(ListingError::LinkLoop).at(path)),
                    target => self.visit(&path, target)?,
                }
            } else if Format::of(&path).is_ok_and(Format::is_for_tables) {
                self.files.push(path);
            } else if may_be_data(&path) {
                return Err(Cause::from(ListingError::Unreadable).at(path));
            }
        }
        Ok(())
    }
}

/// What a folder holds, in the order of the names, with `part-2` before `part-10`.
pub fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let paths = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(|cause| Cause::from(cause).at(folder))?;
    paths.sort_by_cached_key(|path| (with_padded_numbers(&name(path)), path.clone()));
    Ok(paths)
}

fn with_padded_numbers(name: &str) -> Vec<String> {
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(String::from_utf8_lossy);
    runs.map(|run| if run.starts_with(|c: char| c.is_ascii_digit()) { format!("{run:0>40}") } else { run.into() })
        .collect()
}

pub fn name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Other programs give such names to their bookkeeping and their unfinished files.
fn is_hidden(path: &Path) -> bool {
    name(path).starts_with(['.', '_'])
}

pub fn may_be_data(file: &Path) -> bool {
    let name = name(file).to_lowercase();
    let has_other_extension = name.rsplit_once('.').is_some_and(|(_, end)| NOT_DATA_EXTENSIONS.contains(&end));
    !has_other_extension && !NOT_DATA_NAMES.contains(&name.trim_end_matches(".txt"))
}

fn would_be_listed(file: &Path, real_folder: &Path) -> bool {
    let Ok(file) = std::path::absolute(file).and_then(|file| atomic_file::resolved(&file)) else { return false };
    file.strip_prefix(real_folder).is_ok_and(|rest| may_be_data(rest) && !rest.ancestors().any(is_hidden))
}

/// Refuses a table whose log or manifest says which of its files and rows are current, since that is not read.
fn refuse_versioned(folder: &Path) -> Result<(), Error> {
    let is_manifest = |file: &PathBuf| name(file).contains(".metadata.json");
    let kind = if folder.join("_delta_log").is_dir() {
        "a Delta Lake"
    } else if folder.join(".hoodie").is_dir() {
        "a Hudi"
    } else if entries(&folder.join("metadata")).is_ok_and(|files| files.iter().any(is_manifest)) {
        "an Iceberg"
    } else {
        return Ok(());
    };
    Err(Cause::from(ListingError::Versioned(kind)).at(folder))
}
