//! Saves the outputs to the files of `-o` and `--save`, and prints them. A stream hands over its rows as it produces
//! them.

use std::collections::HashMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use gc_formats::{Appender, Format, SUMMARY_ROWS, json};
use gc_plan::{Output, Signature, Value};

use super::error::position;
use super::{Error, RunArguments, print, tell};
use crate::RunError;

impl RunArguments {
    /// The index of each output that `--save` names, and its file.
    pub(super) fn saved_outputs(&self, signature: &Signature) -> Result<Vec<(usize, &Path)>, Error> {
        let mut saved = Vec::new();
        for (name, file) in &self.save {
            let index = position("output", name, signature.outputs.iter().map(|output| &output.name))?;
            let Output { element, rank, .. } = &signature.outputs[index];
            Format::for_writing(Path::new(file), element, *rank)
                .map_err(|cause| Error::SaveFormat { output: name.clone(), cause })?;
            saved.push((index, Path::new(file)));
        }
        Ok(saved)
    }

    /// All the files that `-o` and `--save` will write.
    pub(super) fn output_files(&self, signature: &Signature) -> Vec<PathBuf> {
        let in_folder = |Output { name, element, rank }: &Output| {
            self.output_folder.as_ref().map(|folder| gc_formats::files_in_folder(folder, name, element, *rank))
        };
        let saved = self.save.iter().map(|(_, file)| file.into());
        signature.outputs.iter().filter_map(in_folder).flatten().chain(saved).collect()
    }

    pub(super) fn wants_outputs(&self) -> bool {
        !self.bench || self.json || self.output_folder.is_some() || !self.save.is_empty()
    }

    /// Writes the files that were asked for, and then prints.
    pub(super) fn write_outputs(&self, signature: &Signature, values: &[Value]) -> Result<(), Error> {
        OutputWriters::new(self, signature)?.finish(values.iter().map(Some))
    }
}

/// Where the outputs go. No file appears before all are complete.
pub struct OutputWriters<'a> {
    arguments: &'a RunArguments,
    signature: &'a Signature,
    all: Vec<OutputWriter<'a>>,
}

struct OutputWriter<'a> {
    output: &'a Output,
    files: Vec<Appender>,
    /// The appended rows that will be printed, and how many have been dropped from the middle.
    kept: Option<Value>,
    left_out: usize,
}

fn failed(output: &Output) -> impl Fn(gc_formats::Error) -> Error {
    |cause| Error::Output { output: output.name.clone(), cause }
}

impl<'a> OutputWriters<'a> {
    pub fn new(arguments: &'a RunArguments, signature: &'a Signature) -> Result<Self, Error> {
        let saved = arguments.saved_outputs(signature)?;
        let writer = |(index, output @ Output { name, element, rank }): (usize, &'a Output)| {
            let in_folder =
                arguments.output_folder.iter().map(|to| Appender::create_in_folder(to, name, element, *rank));
            let own = saved.iter().filter(|it| it.0 == index).map(|(_, file)| Appender::create(file, element, *rank));
            let mut files = in_folder.chain(own).collect::<Result<Vec<_>, _>>().map_err(failed(output))?;
            if arguments.no_formula_escape {
                files.iter_mut().for_each(Appender::keep_formulas);
            }
            Ok(OutputWriter { output, files, kept: None, left_out: 0 })
        };
        let all = signature.outputs.iter().enumerate().map(writer).collect::<Result<Vec<_>, Error>>()?;
        let mut owners = HashMap::new();
        for OutputWriter { output, files, .. } in &all {
            for file in files.iter().flat_map(Appender::paths) {
                if let Some(other) = owners.insert(file, &output.name).filter(|&other| *other != output.name) {
                    return Err(Error::SameFile { outputs: [other.clone(), output.name.clone()], file: file.into() });
                }
            }
        }
        Ok(Self { arguments, signature, all })
    }

    pub fn append(&mut self, output: usize, rows: Value) -> Result<(), Error> {
        let OutputWriter { output, files, kept, left_out } = &mut self.all[output];
        files.iter_mut().try_for_each(|file| file.append(&rows)).map_err(failed(output))?;
        let mut shorten = |value: Value| match value.shape[0].checked_sub(2 * SUMMARY_ROWS) {
            Some(middle) if !self.arguments.json => {
                let mut ends = value.rows(0..SUMMARY_ROWS);
                ends.append(&output.element, &value.rows(SUMMARY_ROWS + middle..value.shape[0]))?;
                *left_out += middle;
                Ok::<_, RunError>(ends)
            }
            _ => Ok(value),
        };
        let rows = shorten(rows)?;
        *kept = Some(match kept.take() {
            Some(mut earlier) => {
                earlier.append(&output.element, &rows).map(|()| shorten(earlier)).map_err(RunError::from)??
            }
            None => rows,
        });
        Ok(())
    }

    /// Completes the files, makes them appear, and prints. `values` has `None` for each output whose rows were
    /// appended.
    pub fn finish<'v>(mut self, values: impl Iterator<Item = Option<&'v Value>>) -> Result<(), Error> {
        let (values, mut staged) = (Vec::from_iter(values), Vec::new());
        for (OutputWriter { output, files, .. }, value) in self.all.iter_mut().zip(&values) {
            for file in files.drain(..) {
                let finished = if let Some(value) = value { file.finish_with(value) } else { file.finish() };
                staged.push((*output, finished.map_err(failed(output))?));
            }
        }
        staged.iter().try_for_each(|(output, files)| files.make_folders().map_err(failed(output)))?;
        let mut notes: Vec<_> = staged.iter().flat_map(|(_, files)| files.notes.clone()).collect();
        if let Some(folder) = &self.arguments.output_folder {
            let new_files = self.arguments.output_files(self.signature);
            notes.extend(gc_formats::set_aside_stale_fields(folder, &new_files).map_err(Error::StaleField)?);
        }
        staged.into_iter().try_for_each(|(output, files)| files.persist().map_err(failed(output)))?;
        notes.iter().for_each(|note| tell(format_args!("note: {note}")));

        let shown = self.all.iter().zip(values).filter_map(|(to, value)| Some((to, value.or(to.kept.as_ref())?)));
        print(|out| {
            if self.arguments.json {
                write!(out, "{{")?;
                for (index, (OutputWriter { output, .. }, value)) in shown.enumerate() {
                    write!(out, "{}", if index > 0 { ", " } else { "" })?;
                    json::write_string(out, &output.name)?;
                    write!(out, ": ")?;
                    json::write(out, &output.element, value)?;
                }
                writeln!(out, "}}")?;
            } else if !self.arguments.bench {
                for (OutputWriter { output, left_out, .. }, value) in shown {
                    writeln!(out, "{}", gc_formats::summary(&output.name, &output.element, value, *left_out))?;
                }
            }
            Ok(())
        })
    }
}
