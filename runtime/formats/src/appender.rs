//! Writing an output as its rows come.

use std::borrow::Cow;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};

use gc_plan::{Column, Element, Value, append_shape};

use crate::draft::Draft;
use crate::{Cause, Error, Format, has_rows, json, npy};

/// Writes an array in parts along its first axis. If it is dropped, nothing is left of its files.
pub struct Appender {
    format: Format,
    element: Element,
    /// One, or a `.npy` for each leaf.
    drafts: Vec<Draft>,
    /// Of all the rows so far.
    shape: Vec<usize>,
    /// Rows that wait until there are enough to write.
    held: Option<Value>,
    is_begun: bool,
    #[cfg(feature = "arrow")]
    columnar: Option<crate::table::arrow::Writer>,
    #[cfg(feature = "csv")]
    text: crate::table::text::TextWriter,
}

/// Complete files that have yet to appear. If it is dropped, nothing is left of them.
#[must_use]
pub struct Staged {
    drafts: Vec<Draft>,
    /// What the user should know about how the values were written.
    pub notes: Vec<String>,
}

impl Staged {
    /// This may fail, so it is best done for all files before any of them appears.
    pub fn make_folders(&self) -> Result<(), Error> {
        self.drafts.iter().try_for_each(|draft| draft.make_folder().map_err(|cause| Cause::from(cause).at(&draft.path)))
    }

    pub fn persist(self) -> Result<(), Error> {
        // If the process is killed between two fields, one must be missing rather than left from an earlier value.
        for draft in &self.drafts[1..] {
            draft.remove_earlier().map_err(|cause| Cause::from(cause).at(&draft.path))?;
        }
        self.drafts.into_iter().try_for_each(|draft| {
            let path = draft.path.clone();
            draft.persist().map_err(|cause| Cause::from(cause).at(path))
        })
    }
}

impl Appender {
    pub fn create(path: &Path, element: &Element, rank: usize) -> Result<Self, Error> {
        Self::with_files(&[path.to_owned()], Format::for_writing(path, element, rank)?, element, rank)
    }

    pub(crate) fn with_files(paths: &[PathBuf], format: Format, element: &Element, rank: usize) -> Result<Self, Error> {
        let drafts = paths.iter().map(|path| Draft::create(path).map_err(|cause| Cause::from(cause).at(path)));
        Ok(Self {
            format,
            element: element.clone(),
            drafts: drafts.collect::<Result<_, _>>()?,
            shape: vec![0; rank],
            held: None,
            is_begun: false,
            #[cfg(feature = "arrow")]
            columnar: None,
            #[cfg(feature = "csv")]
            text: Default::default(),
        })
    }

    /// Writes strings as they are, even those that a spreadsheet would run as formulas.
    #[cfg(feature = "csv")]
    pub fn keep_formulas(&mut self) {
        self.text.keeps_formulas = true;
    }

    /// Those that will appear, with any links followed.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.drafts.iter().filter_map(Draft::file)
    }

    /// A scalar or a sparse matrix must come in one part.
    pub fn append(&mut self, value: &Value) -> Result<(), Error> {
        let value = self.after_held(value)?;
        if value.len() < self.fewest_elements() {
            self.held = Some(value.into_owned());
            return Ok(());
        }
        self.encode(&value, false)
    }

    pub fn finish(mut self) -> Result<Staged, Error> {
        let rest = self.held.take().unwrap_or_else(|| Value {
            shape: vec![0; self.shape.len()],
            columns: self.element.leaves().into_iter().map(Column::new).collect(),
        });
        self.stage(&rest)
    }

    /// Appends the last part, which need not be copied, and finishes.
    pub fn finish_with(mut self, value: &Value) -> Result<Staged, Error> {
        let rest = self.after_held(value)?;
        self.stage(&rest)
    }

    fn stage(mut self, rest: &Value) -> Result<Staged, Error> {
        self.encode(rest, true)?;
        let mut notes = Vec::new();
        #[cfg(feature = "csv")]
        notes.extend(self.text.notes().map(|note| format!("`{}`: {note}", self.drafts[0].path.display())));
        Ok(Staged { drafts: self.drafts, notes })
    }

    fn after_held<'v>(&mut self, value: &'v Value) -> Result<Cow<'v, Value>, Error> {
        let mut join = || {
            append_shape(&mut self.shape, &value.shape)?;
            match self.held.take() {
                None => Ok(Cow::Borrowed(value)),
                Some(_) if !has_rows(&self.element, self.shape.len()) => Err(Cause::NoRows),
                Some(mut held) => Ok(held.append(&self.element, value).map(|()| Cow::Owned(held))?),
            }
        };
        join().map_err(|cause| cause.at(&self.drafts[0].path))
    }

    /// What is worth writing before the end.
    fn fewest_elements(&self) -> usize {
        match self.format {
            _ if !has_rows(&self.element, self.shape.len()) => usize::MAX,
            // A pipe cannot go back to the header.
            Format::Npy if self.files().count() < self.drafts.len() => usize::MAX,
            #[cfg(feature = "png")]
            Format::Png => usize::MAX,
            #[cfg(feature = "matrix")]
            Format::Mtx => usize::MAX,
            #[cfg(feature = "arrow")]
            Format::Parquet | Format::Arrow => crate::table::arrow::GROUP,
            _ => 1,
        }
    }

    fn encode(&mut self, value: &Value, is_last: bool) -> Result<(), Error> {
        for index in 0..self.drafts.len() {
            self.encode_file(index, value, is_last).map_err(|cause| cause.at(&self.drafts[index].path))?;
        }
        self.is_begun = true;
        Ok(())
    }

    fn encode_file(&mut self, index: usize, value: &Value, is_last: bool) -> Result<(), Cause> {
        let (out, element, is_first) = (&mut self.drafts[index].out, &self.element, !self.is_begun);
        match self.format {
            Format::Json if is_first && is_last => json::write(out, element, value).and_then(|()| writeln!(out))?,
            Format::Json => {
                json::write_rows(out, if is_first { "[" } else { ", " }, element, value)?;
                out.write_all(if is_last { b"]\n" } else { b"" })?;
            }
            Format::Npy => {
                let column = &value.columns[index];
                let header = npy::header(&self.shape, column.scalar());
                out.write_all(if is_first { &header } else { &[] })?;
                out.write_all(column.bytes())?;
                if is_last && !is_first {
                    out.flush()?;
                    out.get_ref().file().rewind().and_then(|()| out.write_all(&header))?;
                }
            }
            Format::Bytes => out.write_all(value.columns[0].bytes())?,
            #[cfg(feature = "csv")]
            Format::Delimited(separator) if crate::is_table(element, self.shape.len()) => {
                self.text.write(out, separator, element, value, is_first)?
            }
            #[cfg(feature = "csv")]
            Format::Delimited(separator) => crate::delimited::write(out, separator, &value.shape, &value.columns[0])?,
            #[cfg(feature = "arrow")]
            Format::Parquet | Format::Arrow => {
                let mut writer = match self.columnar.take() {
                    Some(writer) => writer,
                    None => crate::table::arrow::Writer::new(out.get_ref().file().try_clone()?, self.format, element)?,
                };
                writer.write(value)?;
                if is_last { writer.finish()? } else { self.columnar = Some(writer) }
            }
            #[cfg(feature = "png")]
            Format::Png => crate::image::write(out, &value.shape, &value.columns[0])?,
            #[cfg(feature = "matrix")]
            Format::Mtx => crate::mtx::write(out, element, value)?,
            #[cfg(feature = "matrix")]
            Format::Npz => return Err(Cause::OnlyRead),
        }
        out.flush()?;
        if is_last {
            out.get_mut().finish()?;
        }
        Ok(())
    }
}
