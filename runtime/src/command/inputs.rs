//! Finds and reads each input: from its `NAME=VALUE` argument, or else from the folder of `--inputs`, or else its
//! default.

use std::path::{Path, PathBuf};

use gc_formats::{Batches, Format, Opened, Report, Request, STANDARD_INPUT, TextEncoding};
use gc_plan::{BindError, Element, HostProgram, Input, Signature, Value};

use super::error::position;
use super::{Error, InputArguments, RunArguments, progress, tell};
use crate::{Array, RunError};

pub(super) type BoxedError = Box<dyn std::error::Error + Send + Sync>;

impl RunArguments {
    /// The value of each input, and of each size.
    pub fn inputs(&self, signature: &Signature) -> Result<(Vec<Value>, Vec<i64>), Error> {
        self.check_input_names(signature)?;
        self.read_inputs(signature)
    }

    /// Opens each input as a run does: only what the program reads, and with a Parquet table still in its files.
    pub fn open_inputs(&self, signature: &Signature, program: &HostProgram) -> Result<Vec<Array>, Error> {
        self.check_input_names(signature)?;
        self.open_used(signature, &[program], &Report::default())
    }

    /// Opens the inputs for any of these programs, and checks their shapes.
    pub(super) fn open_used(
        &self,
        signature: &Signature,
        programs: &[&HostProgram],
        report: &Report,
    ) -> Result<Vec<Array>, Error> {
        let output_files = self.output_files(signature);
        let open = |index: usize| {
            let either = |a: Vec<bool>, b: Vec<bool>| a.into_iter().zip(b).map(|(a, b)| a | b).collect();
            let used = programs.iter().map(|program| program.used(index)).reduce(either).expect("there is a program");
            self.open_whole(signature, index, self.request(signature, index, &used, &output_files, report))
        };
        let inputs = (0..signature.inputs.len()).map(open).collect::<Result<Vec<_>, _>>()?;
        let sizes = signature.bind_shapes(signature.inputs.iter().zip(inputs.iter().map(Array::shape)));
        sizes.map(|_| inputs).map_err(|cause| self.with_sources(signature, cause.into()))
    }

    pub(super) fn check_input_names(&self, signature: &Signature) -> Result<(), Error> {
        for assignments in [&self.given.values, &self.given.columns] {
            let mut is_given = vec![false; signature.inputs.len()];
            for (name, _) in assignments {
                let index = position("input", name, signature.inputs.iter().map(|input| &input.name))?;
                if std::mem::replace(&mut is_given[index], true) {
                    return Err(Error::Repeated(name.clone()));
                }
            }
        }
        for name in self.given.encodings.iter().filter_map(|(name, _)| name.as_ref()) {
            position("input", name, signature.inputs.iter().map(|input| &input.name))?;
        }
        let is_piped = |input: &&Input| {
            given(&self.given.values, &input.name).is_some_and(|text| text == STANDARD_INPUT && names_file(text, input))
        };
        if signature.inputs.iter().filter(is_piped).count() > 1 {
            return Err(Error::PipedTwice);
        }
        let mut others =
            signature.inputs.iter().filter(|input| !gc_formats::is_table(&input.element, input.extents.len()));
        if let Some(input) = others.find(|input| given(&self.given.columns, &input.name).is_some()) {
            return Err(Error::NotATable(input.name.clone()));
        }
        Ok(())
    }

    /// Reads all of every input, and checks their values and shapes.
    fn read_inputs(&self, signature: &Signature) -> Result<(Vec<Value>, Vec<i64>), Error> {
        let (report, output_files) = (Report::default(), self.output_files(signature));
        let read = |(index, input): (usize, &Input)| {
            let used = vec![true; input.element.leaves().len()];
            let request = self.request(signature, index, &used, &output_files, &report);
            Ok::<_, Error>(self.open_whole(signature, index, request)?.into_value()?)
        };
        let values: Result<Vec<_>, _> =
            progress::while_reading(&report, || signature.inputs.iter().enumerate().map(read).collect());
        tell_notes(&report);
        let mut values = values?;
        let sizes = signature.bind(&mut values).map_err(|cause| self.with_sources(signature, cause.into()))?;
        Ok((values, sizes))
    }

    pub(super) fn request<'a>(
        &'a self,
        signature: &'a Signature,
        index: usize,
        used: &'a [bool],
        output_files: &'a [PathBuf],
        report: &'a Report,
    ) -> Request<'a> {
        let (input, all_inputs) = (&signature.inputs[index], &signature.inputs);
        let (columns, unescapes_formulas) = (given(&self.given.columns, &input.name), !self.no_formula_escape);
        let encoding = encoding_of(&self.given.encodings, input);
        Request {
            input,
            used,
            columns,
            nulls: &self.given.nulls,
            encoding,
            unescapes_formulas,
            all_inputs,
            output_files,
            report,
        }
    }

    /// Reads an input, unless it is a table of Parquet files, which is read when it is bound.
    pub(super) fn open_whole(&self, signature: &Signature, index: usize, request: Request) -> Result<Array, Error> {
        let from_file = |path: &Path| Opened::at(path, request);
        let opened = self.find_input(signature, index, from_file, |it| Opened::in_folder(it, request), Opened::Read)?;
        Ok(Array::of_opened(opened, signature.input_type(request.input)))
    }

    pub(super) fn open_input<'a>(
        &self,
        signature: &Signature,
        index: usize,
        request: Request<'a>,
    ) -> Result<Batches<'a>, Error> {
        let from_file = |path: &Path| Batches::open(path, request);
        self.find_input(signature, index, from_file, |folder| Batches::open_in_folder(folder, request), Batches::of)
    }

    fn find_input<T>(
        &self,
        signature: &Signature,
        index: usize,
        from_file: impl FnOnce(&Path) -> Result<T, gc_formats::Error>,
        from_folder: impl FnOnce(&Path) -> Result<Option<T>, gc_formats::Error>,
        from_value: impl Fn(Value) -> T,
    ) -> Result<T, Error> {
        let input = &signature.inputs[index];
        let find = || -> Result<_, BoxedError> {
            Ok(match (given(&self.given.values, &input.name), &self.given.input_folder) {
                (Some(text), _) if names_file(text, input) => Some(from_file(Path::new(text))?),
                (Some(text), _) => Some(from_value(gc_formats::json::read_argument(text, input)?)),
                (None, Some(folder)) => from_folder(folder)?,
                (None, None) => None,
            })
        };
        let found = find().map_err(|cause| RunError::unreadable(signature, index, cause))?;
        let missing = || Error::Missing { input: input.name.clone(), declared: signature.input_type(input) };
        found.or_else(|| input.default.clone().map(&from_value)).ok_or_else(missing)
    }

    pub(super) fn with_sources(&self, signature: &Signature, error: RunError) -> Error {
        match error {
            RunError::Inputs(cause) => Error::Shapes { sources: self.sources(signature, &cause), cause },
            error => error.into(),
        }
    }

    /// Lines for a shape error, which say where the inputs at fault came from.
    fn sources(&self, signature: &Signature, error: &BindError) -> String {
        let source =
            |input @ Input { name, .. }: &Input| match (given(&self.given.values, name), &self.given.input_folder) {
                (Some(text), _) if names_file(text, input) => format!("\n  note: `{name}` was read from `{text}`"),
                (None, Some(folder)) => format!("\n  note: `{name}` was looked for in `{}`", folder.display()),
                _ => String::new(),
            };
        error
            .inputs()
            .into_iter()
            .filter_map(|name| signature.inputs.iter().find(|input| input.name == name))
            .map(source)
            .collect()
    }
}

impl InputArguments {
    /// Has the files be looked for in a folder, and not in the working one.
    pub fn find_files_in(&mut self, folder: &Path, signature: &Signature) {
        for (name, text) in &mut self.values {
            let input = signature.inputs.iter().find(|input| input.name == *name);
            if text != STANDARD_INPUT && input.is_some_and(|input| names_file_in(folder, text, input)) {
                *text = folder.join(&text).display().to_string();
            }
        }
        self.input_folder = self.input_folder.as_ref().map(|own| folder.join(own));
    }
}

/// Each file of a large folder may have the same note, so only the first few are shown.
pub(super) fn tell_notes(report: &Report) {
    const MOST_NOTES: usize = 20;
    let notes = report.take_notes();
    notes.iter().take(MOST_NOTES).for_each(|note| tell(format_args!("note: {note}")));
    if notes.len() > MOST_NOTES {
        tell(format_args!("note: {} more notes are not shown", notes.len() - MOST_NOTES));
    }
}

pub(super) fn encoding_of(encodings: &[(Option<String>, TextEncoding)], input: &Input) -> Option<TextEncoding> {
    let encodings = encodings.iter().filter(|(name, _)| name.as_ref().is_none_or(|name| *name == input.name));
    encodings.max_by_key(|(name, _)| name.is_some()).map(|(_, encoding)| *encoding)
}

pub(super) fn given<'a>(assignments: &'a [(String, String)], input: &str) -> Option<&'a str> {
    assignments.iter().find(|(name, _)| name == input).map(|(_, text)| text.as_str())
}

/// Whether an argument is a file's name and not JSON. An unknown extension counts, so that the error can list the known
/// ones.
fn names_file(text: &str, input: &Input) -> bool {
    names_file_in(Path::new(""), text, input)
}

fn names_file_in(folder: &Path, text: &str, input: &Input) -> bool {
    let path = Path::new(text);
    if input.extents.is_empty() && *input.element.required() == Element::Str {
        // Only JSON holds a single string, so any other name is the string itself.
        return Format::of(path).is_ok_and(|format| format == Format::Json);
    }
    let is_json = text.trim_start().starts_with(['[', '{', '"'])
        || text.parse::<f64>().is_ok()
        || matches!(text, "true" | "false" | "null");
    let has_extension =
        path.extension().and_then(|end| end.to_str()).is_some_and(|end| end.starts_with(char::is_alphabetic));
    let is_special = text == STANDARD_INPUT || gc_formats::is_pattern(path);
    Format::of(path).is_ok() || (!is_json && (has_extension || is_special || folder.join(path).exists()))
}
