//! Writes a failing trial as a conformance case, with the interpreter's outputs.

use std::fs;
use std::path::{Path, PathBuf};

use gc::{Fusion, Graph};
use gc_plan::{Element, Value};
use gc_random::Reference;

use crate::Result;
use crate::trial::{Failure, Trial};

/// Longer JSON goes in a file beside the case.
const MOST_INLINE: usize = 400;

pub fn write(trial: &Trial, failure: &Failure, folder: &Path) -> Result<PathBuf> {
    let sample = trial.sample();
    let path = sample.write(folder)?;
    fs::write(&path, &sample.sorted)?;
    let Ok(graph) = Graph::check(&path, &[]) else { return Ok(path) };
    let (signature, data) = (graph.signature(), trial.data(&sample, trial.run.unwrap_or(0)));
    let reference = Reference::new(&Reference::graph(&path)?, signature, data);
    let inline = |name: &str, json: String| -> Result<String> {
        if json.len() <= MOST_INLINE {
            return Ok(json);
        }
        let file = format!("random_{}_{name}.json", trial.seed);
        fs::write(folder.join(&file), json)?;
        Ok(file)
    };

    let mut run = Vec::new();
    for (input, value) in signature.inputs.iter().zip(&reference.inputs) {
        run.push(format!("{}={}", input.name, shlex::try_quote(&inline(&input.name, json(&input.element, value)?)?)?));
    }
    let expected = match &reference.outcome {
        Ok(values) => format!("gives: {}", inline("gives", gc_tests::json(signature, values)?)?),
        Err(_) => "fails:".into(),
    };
    let mode = if matches!(trial.fusion(), Fusion::On) { "Fused" } else { "Unfused" };
    let header = format!(
        "// {failure}\n// {mode}, for sm_{}, with {:?}.\n// tolerance: 0",
        trial.arch(),
        reference.preferences()
    );
    fs::write(&path, format!("{header}\n// run: {}\n// {expected}\n{}", run.join(" "), sample.sorted))?;
    Ok(path)
}

fn json(element: &Element, value: &Value) -> Result<String> {
    let mut text = Vec::new();
    gc_formats::json::write(&mut text, element, value)?;
    Ok(String::from_utf8(text)?)
}
