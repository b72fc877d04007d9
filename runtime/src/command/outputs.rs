//! Prints and saves the outputs.

use std::io::Write;
use std::path::Path;

use gc_formats::{Format, json};
use gc_plan::{Output, Signature, Value};

use super::error::position;
use super::{Error, RunArguments, print};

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

    pub(super) fn wants_outputs(&self) -> bool {
        !self.bench || self.json || self.output_folder.is_some() || !self.save.is_empty()
    }

    /// Writes the files that were asked for, and then prints.
    pub fn write_outputs(&self, signature: &Signature, values: &[Value]) -> Result<(), Error> {
        let outputs = || signature.outputs.iter().zip(values);
        let failed = |output: &Output, cause| Error::Output { output: output.name.clone(), cause };
        if let Some(folder) = &self.output_folder {
            for (output, value) in outputs() {
                gc_formats::write_to_folder(folder, &output.name, &output.element, value)
                    .map_err(|cause| failed(output, cause))?;
            }
        }
        for (index, file) in self.saved_outputs(signature)? {
            let output = &signature.outputs[index];
            gc_formats::write(file, &output.element, &values[index]).map_err(|cause| failed(output, cause))?;
        }

        print(|out| {
            if self.json {
                write!(out, "{{")?;
                for (index, (output, value)) in outputs().enumerate() {
                    write!(out, "{}", if index > 0 { ", " } else { "" })?;
                    json::write_string(out, &output.name)?;
                    write!(out, ": ")?;
                    json::write(out, &output.element, value)?;
                }
                writeln!(out, "}}")?;
            } else if !self.bench {
                for (output, value) in outputs() {
                    writeln!(out, "{}", gc_formats::summary(&output.name, &output.element, value))?;
                }
            }
            Ok(())
        })
    }
}
