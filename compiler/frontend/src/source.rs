//! Reads a graph's files, and keeps their text so that errors can point into it.

use std::cell::OnceCell;
use std::fs;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::rc::Rc;

use crate::error::{Diagnostic, ErrorKind, Result};
use crate::limits;

/// A piece of one of the [`Sources`], held as its addresses in memory. RON tells where a value is only by borrowing
/// it, and an address names both the file and the place.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    start: usize,
    end: usize,
}

impl Span {
    pub fn of(piece: &str) -> Self {
        let start = piece.as_ptr().addr();
        Self { start, end: start + piece.len() }
    }

    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Self {
        Self { start: self.start, end: last.end }
    }

    /// The bytes of this span that `range` counts from its start.
    pub fn part(self, range: Range<usize>) -> Self {
        Self { start: self.start + range.start, end: self.start + range.end }
    }
}

pub struct File {
    pub name: String,
    pub text: Rc<str>,
    /// The offset of each line's end, once a line's number has been asked for.
    line_ends: OnceCell<Vec<usize>>,
}

/// Keeps every text that a [`Span`] may point into.
#[derive(Default)]
pub struct Sources(Vec<File>);

impl Sources {
    /// Returns the copy to take spans from.
    pub fn add(&mut self, name: String, text: &str) -> Rc<str> {
        let text = Rc::<str>::from(text.strip_prefix('\u{feff}').unwrap_or(text));
        self.0.push(File { name, text: text.clone(), line_ends: OnceCell::new() });
        text
    }

    /// The name of a span's file, without its folder, and its line: `main.ron:12`.
    pub fn line(&self, span: Span) -> String {
        let (file, range) = self.locate(span);
        let ends = file.line_ends.get_or_init(|| file.text.match_indices('\n').map(|(end, _)| end).collect());
        let name = Path::new(&file.name).file_name().unwrap_or_default().display();
        format!("{name}:{}", ends.partition_point(|&end| end < range.start) + 1)
    }

    /// The bytes of a span, if it lies in the first file.
    pub fn in_outermost(&self, span: Span) -> Option<Range<usize>> {
        let (file, range) = self.locate(span);
        std::ptr::eq(file, &self.0[0]).then_some(range)
    }

    pub fn locate(&self, span: Span) -> (&File, Range<usize>) {
        let located = self.0.iter().find_map(|file| {
            let whole = Span::of(&file.text);
            (whole.start <= span.start && span.end <= whole.end)
                .then(|| (file, span.start - whole.start..span.end - whole.start))
        });
        located.expect("every span is taken from a source")
    }
}

/// Reads a graph's file. `named_at` is the `Call` that asks for it.
pub fn read(path: &Path, named_at: Option<Span>) -> Result<String> {
    if path.is_dir() {
        return Err(unreadable(path, named_at, "it is a folder, not a graph. An artifact's folder is for `gc-run`"));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| unreadable(path, named_at, cause))?;
    check_length(path, bytes.len(), named_at)?;
    String::from_utf8(bytes).map_err(|cause| unreadable(path, named_at, format!("it is not UTF-8 text ({cause})")))
}

pub fn check_length(path: &Path, bytes: usize, named_at: Option<Span>) -> Result<()> {
    if bytes > limits::FILE_BYTES {
        let what = format!("`{}` gives the graph too many bytes of text", path.display());
        return Err(Diagnostic::limit(named_at, &what, limits::FILE_BYTES));
    }
    Ok(())
}

pub fn unreadable(path: &Path, named_at: Option<Span>, cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(ErrorKind::Unreadable, named_at, format!("cannot read `{}`: {cause}", path.display()))
}
