//! Compares what a run gave with what its case expects.

use gc_plan::Signature;
use serde_json::Value;

use super::{Expected, Failure};

impl Expected {
    /// What is wrong with an outcome, which is the outputs as JSON or else an error's text.
    pub fn problems(&self, outcome: Result<&str, &str>, tolerance: f64) -> Vec<String> {
        match (self, outcome) {
            (Self::Outputs(wanted), Ok(json)) => {
                let got: Value = serde_json::from_str(json).expect("the outputs are JSON");
                let mut problems = Vec::new();
                for (name, want) in wanted {
                    match got.get(name) {
                        Some(got) => compare(name, want, got, tolerance * magnitude(want), &mut problems),
                        None => problems.push(format!("`{name}` is not among the outputs")),
                    }
                }
                problems
            }
            (Self::Outputs(_), Err(error)) => vec![format!("expected outputs, got {error}")],
            (Self::Failure(_), Ok(json)) => vec![format!("expected an error, got {json:.200}")],
            (Self::Failure(words), Err(error)) => (words.iter())
                .filter(|word| !error.to_lowercase().contains(*word))
                .map(|word| format!("`{word}` is not in {error}"))
                .collect(),
        }
    }
}

/// All the outputs, as one object.
pub fn json(signature: &Signature, outputs: &[gc_plan::Value]) -> Result<String, Failure> {
    let mut fields = Vec::new();
    for (output, value) in signature.outputs.iter().zip(outputs) {
        let mut text = Vec::new();
        gc_formats::json::write(&mut text, &output.element, value)?;
        fields.push(format!("{}: {}", serde_json::to_string(&output.name)?, String::from_utf8(text)?));
    }
    Ok(format!("{{{}}}", fields.join(", ")))
}

/// The largest float anywhere in a value.
fn magnitude(value: &Value) -> f64 {
    match value {
        Value::Array(parts) => parts.iter().map(magnitude).fold(0.0, f64::max),
        Value::Object(parts) => parts.values().map(magnitude).fold(0.0, f64::max),
        _ => float(value).map_or(0.0, f64::abs),
    }
}

fn float(value: &Value) -> Option<f64> {
    value.as_f64().filter(|_| value.is_f64())
}

fn compare(place: &str, want: &Value, got: &Value, slack: f64, problems: &mut Vec<String>) {
    match (want, got) {
        (Value::Object(want), Value::Object(got))
            if want.len() == got.len() && want.keys().all(|name| got.contains_key(name)) =>
        {
            for (name, want) in want {
                compare(&format!("{place}.{name}"), want, &got[name], slack, problems);
            }
        }
        (Value::Array(want), Value::Array(got)) => {
            if want.len() != got.len() {
                problems.push(format!("{place}: expected {} elements, got {}", want.len(), got.len()));
            }
            for (index, (want, got)) in want.iter().zip(got).enumerate() {
                compare(&format!("{place}[{index}]"), want, got, slack, problems);
            }
        }
        _ if float(want).zip(got.as_f64()).is_some_and(|(want, got)| (want - got).abs() <= slack) => {}
        _ if want == got => {}
        _ => problems.push(format!("{place}: expected {:.100}, got {:.100}", want.to_string(), got.to_string())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(want: &str, got: &str) -> bool {
        Expected::Outputs(serde_json::from_str(want).unwrap()).problems(Ok(got), 1e-3).is_empty()
    }

    #[test]
    fn floats_are_judged_against_the_largest_in_their_output() {
        assert!(passes(r#"{"y": [1000.0, 1.0]}"#, r#"{"y": [1000, 1.9], "other": 0}"#));
        assert!(!passes(r#"{"y": [1000.0, 1.0]}"#, r#"{"y": [1000.0, 2.1]}"#));
        assert!(!passes(r#"{"x": 1000.0, "y": 1.0}"#, r#"{"x": 1000.0, "y": 1.9}"#));
        assert!(!passes(r#"{"y": 1.0}"#, r#"{"y": "nan"}"#));
    }

    #[test]
    fn everything_else_is_exact() {
        assert!(!passes(r#"{"y": 9007199254740993}"#, r#"{"y": 9007199254740992}"#));
        assert!(!passes(r#"{"y": 1}"#, r#"{"y": 1.0}"#));
        assert!(!passes(r#"{"y": [1]}"#, r#"{"y": [1, 2]}"#));
        assert!(!passes(r#"{"y": {"a": 1}}"#, r#"{"y": {"a": 1, "b": 2}}"#));
        assert!(!passes(r#"{"y": 1}"#, r#"{"x": 1}"#));
    }

    #[test]
    fn a_failure_needs_every_word() {
        let expected = Expected::Failure(vec!["index".into(), "617".into()]);
        assert!(expected.problems(Err("Index 617"), 0.0).is_empty());
        assert_eq!(expected.problems(Err("index 616"), 0.0).len(), 1);
        assert_eq!(expected.problems(Ok("{}"), 0.0).len(), 1);
    }
}
