//! Lists the files of a folder or a glob that is read as one table.
//!
//! Rows must not be lost or counted twice unnoticed, so any file that could hold data is either listed or an error.

use std::collections::HashSet;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use glob::{MatchOptions, Pattern};

use crate::format::has_no_extension;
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
    #[error("the folder holds no file of a table")]
    Empty,
    #[error("no file of a table matches it")]
    NoMatch,
    #[error("there is no such file, and it is no valid glob: {0}")]
    Pattern(&'static str),
    #[error(
        "it is in a table's folder, but is no CSV, TSV, TBL, JSON, Parquet or Arrow file; \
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

/// Whether a path is a glob. A file that has such a name is taken as it is.
pub fn is_pattern(path: &Path) -> bool {
    path.to_str().is_some_and(|text| text.contains(['*', '?', '['])) && !path.exists()
}

/// The folder that a table's path starts from, and its files in the order of their names. The path is that of a file,
/// a folder or a glob.
pub fn table_files(path: &Path, request: Request) -> Result<(PathBuf, Vec<PathBuf>), Error> {
    let mut walk = FolderWalk { request, visited: HashSet::new(), files: Vec::new() };
    let root = if path.is_dir() {
        walk.start(path)?;
        path
    } else if is_pattern(path) {
        let root = path.ancestors().find(|folder| !is_pattern(folder)).unwrap_or(path);
        walk.matches(path, root)?;
        root
    } else {
        return Ok((path.parent().unwrap_or(path).to_owned(), vec![path.to_owned()]));
    };
    let empty = if root == path { ListingError::Empty } else { ListingError::NoMatch };
    if walk.files.is_empty() { Err(Cause::from(empty).at(path)) } else { Ok((root.to_owned(), walk.files)) }
}

fn real_path(path: &Path) -> Result<PathBuf, Error> {
    fs::canonicalize(Path::new(".").join(path)).map_err(|cause| Cause::from(cause).at(path))
}

/// The `data` folder or a partition of a versioned table holds deleted rows too, so this looks at the folders around.
fn refuse_within_versioned(real: &Path) -> Result<(), Error> {
    let is_within_table = |folder: &&Path| name(folder) == "data" || name(folder).contains('=');
    real.ancestors().take_while(is_within_table).filter_map(Path::parent).try_for_each(refuse_versioned)
}

struct FolderWalk<'a> {
    request: Request<'a>,
    /// The folders so far, with links resolved.
    visited: HashSet<PathBuf>,
    files: Vec<PathBuf>,
}

impl FolderWalk<'_> {
    fn start(&mut self, folder: &Path) -> Result<(), Error> {
        let real = real_path(folder)?;
        refuse_within_versioned(&real)?;
        if self.visited.contains(&real) { Ok(()) } else { self.visit(folder, real) }
    }

    /// Adds the files and folders that a glob matches. `root` is its part before any wildcard.
    fn matches(&mut self, pattern: &Path, root: &Path) -> Result<(), Error> {
        let invalid = |cause: glob::PatternError| Cause::from(ListingError::Pattern(cause.msg)).at(pattern);
        let wildcards = pattern.strip_prefix(root).unwrap_or(pattern).to_string_lossy();
        let (own, real_root) = (Pattern::new(&wildcards).map_err(invalid)?, real_path(root)?);
        let options = MatchOptions { require_literal_separator: true, ..MatchOptions::new() };
        let is_matched = |rest: &Path| own.matches_path_with(rest, options);
        if let Some(output) = self
            .request
            .output_files
            .iter()
            .find(|it| listed_as(it, &real_root).is_some_and(|rest| rest.ancestors().any(is_matched)))
        {
            return Err(Cause::from(ListingError::HoldsOutput(output.clone())).at(pattern));
        }
        let whole = Path::new(&Pattern::escape(&root.to_string_lossy())).join(&*wildcards);
        let paths = glob::glob(&whole.to_string_lossy()).map_err(invalid)?.collect::<Result<Vec<_>, _>>();
        let mut paths = paths.map_err(|error| {
            let path = error.path().to_owned();
            Cause::from(io::Error::from(error)).at(path)
        })?;
        paths.sort_by_cached_key(|path| with_padded_numbers(&path.to_string_lossy()));
        let (mut folders, depth) = (HashSet::new(), root.components().filter(|it| *it != Component::CurDir).count());
        // `glob` drops a leading `./`.
        let within =
            |path: &PathBuf| PathBuf::from_iter(path.components().filter(|it| *it != Component::CurDir).skip(depth));
        for path in paths.iter().map(within).filter(|rest| !rest.ancestors().any(is_hidden)).map(|rest| root.join(rest))
        {
            let folder = path.parent().unwrap_or(root);
            if folders.insert(folder.to_owned()) {
                refuse_versioned(folder).and_then(|()| refuse_within_versioned(&real_path(folder)?))?;
            }
            if path.is_dir() { self.start(&path) } else { self.add(path) }?;
        }
        // `**` matches both a folder and the files in it.
        let mut seen = HashSet::new();
        self.files.retain(|file| {
            seen.insert(file.parent().and_then(|folder| real_path(folder).ok()).map(|folder| folder.join(name(file))))
        });
        Ok(())
    }

    fn add(&mut self, file: PathBuf) -> Result<(), Error> {
        match Format::of(&file) {
            Ok(format) if format.is_for_tables() => self.files.push(file),
            _ if !may_be_data(&file) => {}
            _ if has_no_extension(&file) && file.is_file() => self.files.push(file),
            _ => return Err(Cause::from(ListingError::Unreadable).at(file)),
        }
        Ok(())
    }

    /// `real` is the folder's path with links resolved.
    fn visit(&mut self, folder: &Path, real: PathBuf) -> Result<(), Error> {
        refuse_versioned(folder)?;
        if let Some(output) = self.request.output_files.iter().find(|output| listed_as(output, &real).is_some()) {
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
            } else {
                self.add(path)?;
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

/// Other programs give such names to their bookkeeping and their unfinished files. A partition such as `_id=1` is data.
fn is_hidden(path: &Path) -> bool {
    name(path).starts_with('.') || name(path).starts_with('_') && !name(path).contains('=')
}

pub fn may_be_data(file: &Path) -> bool {
    let name = name(file).to_lowercase();
    let has_other_extension = name.rsplit_once('.').is_some_and(|(_, end)| NOT_DATA_EXTENSIONS.contains(&end));
    !has_other_extension && !NOT_DATA_NAMES.contains(&name.trim_end_matches(".txt"))
}

/// The path within a folder of a file that would be listed there.
fn listed_as(file: &Path, real_folder: &Path) -> Option<PathBuf> {
    let file = std::path::absolute(file).and_then(|file| atomic_file::resolved(&file)).ok()?;
    let rest = file.strip_prefix(real_folder).ok()?;
    (may_be_data(rest) && !rest.ancestors().any(is_hidden)).then(|| rest.to_owned())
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
