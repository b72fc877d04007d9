//! Finds and reads each input: by name, else from `--inputs`, else its default.

use std::path::Path;
use std::sync::PoisonError;

use gc_formats::{Format, Report, Request};
use gc_plan::{BindError, Element, Input, Program, Signature, Value};

use super::error::position;
use super::{Error, RunArguments, progress, tell};

type Cause = Box<dyn std::error::Error + Send + Sync>;

impl RunArguments {
    /// The value of each input, and of each size.
    pub fn inputs(&self, signature: &Signature) -> Result<(Vec<Value>, Vec<i64>), Error> {
        self.check_input_names(signature)?;
        self.read_inputs(signature, None)
    }

    pub(super) fn check_input_names(&self, signature: &Signature) -> Result<(), Error> {
        for assignments in [&self.values, &self.columns] {
            let mut is_given = vec![false; signature.inputs.len()];
            for (name, _) in assignments {
                let index = position("input", name, signature.inputs.iter().map(|input| &input.name))?;
                if std::mem::replace(&mut is_given[index], true) {
                    return Err(Error::Repeated(name.clone()));
                }
            }
        }
        let mut others =
            signature.inputs.iter().filter(|input| !gc_formats::is_table(&input.element, input.extents.len()));
        if let Some(input) = others.find(|input| given(&self.columns, &input.name).is_some()) {
            return Err(Error::NotATable(input.name.clone()));
        }
        Ok(())
    }

    /// With a program, the files of leaves that it does not use are not read.
    pub(super) fn read_inputs(
        &self,
        signature: &Signature,
        program: Option<&Program>,
    ) -> Result<(Vec<Value>, Vec<i64>), Error> {
        let report = Report::default();
        let read = |(index, input): (usize, &Input)| {
            let used = match program {
                Some(program) => program.inputs[index].iter().map(Option::is_some).collect(),
                None => vec![true; input.element.leaves().len()],
            };
            let (name, declared) = (input.name.clone(), signature.input_type(input));
            match self.read_input(Request { input, used: &used, columns: given(&self.columns, &name), report: &report })
            {
                Ok(value) => value.ok_or(Error::Missing { input: name, declared }),
                Err(cause) => Err(Error::Input { input: name, declared, cause }),
            }
        };
        let values: Result<Vec<_>, _> =
            progress::while_reading(&report, || signature.inputs.iter().enumerate().map(read).collect());
        for note in report.notes.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            tell(format_args!("note: {note}"));
        }
        let mut values = values?;
        let sizes = signature
            .bind(&mut values)
            .map_err(|cause| Error::Shapes { sources: self.sources(signature, &cause), cause: cause.into() })?;
        Ok((values, sizes))
    }

    fn read_input(&self, request: Request) -> Result<Option<Value>, Cause> {
        let input = request.input;
        let found = match (given(&self.values, &input.name), &self.input_folder) {
            (Some(text), _) if names_file(text, input) => Some(gc_formats::read(Path::new(text), request)?),
            (Some(text), _) => Some(gc_formats::json::read_argument(text, input)?),
            (None, Some(folder)) => gc_formats::read_from_folder(folder, request)?,
            (None, None) => None,
        };
        Ok(found.or_else(|| input.default.clone()))
    }

    /// Notes that name the files behind a wrong shape.
    fn sources(&self, signature: &Signature, error: &BindError) -> String {
        let source = |input @ Input { name, .. }: &Input| match (given(&self.values, name), &self.input_folder) {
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

fn given<'a>(assignments: &'a [(String, String)], input: &str) -> Option<&'a str> {
    assignments.iter().find(|(name, _)| name == input).map(|(_, text)| text.as_str())
}

/// Whether a value is a file's name. One with an unknown extension counts, so that its error can say so.
fn names_file(text: &str, input: &Input) -> bool {
    let path = Path::new(text);
    if input.extents.is_empty() && *input.element.required() == Element::Str {
        // No other format holds a lone string.
        return Format::of(path).is_ok_and(|format| format == Format::Json);
    }
    let is_json = text.trim_start().starts_with(['[', '{', '"'])
        || text.parse::<f64>().is_ok()
        || matches!(text, "true" | "false" | "null");
    let has_extension =
        path.extension().and_then(|end| end.to_str()).is_some_and(|end| end.starts_with(char::is_alphabetic));
    Format::of(path).is_ok() || (!is_json && (has_extension || path.exists()))
}
