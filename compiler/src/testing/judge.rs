//! Compares what a run gave with what its case expects.

use std::collections::BTreeMap;

use gc_plan::{Element, Scalar, Signature};
use serde_json::Value;
use serde_json::value::RawValue;

use super::{Expected, Failure};

/// An object's fields as they are written, since a decimal has more digits than any float.
pub type Fields = BTreeMap<String, Box<RawValue>>;

impl Expected {
    /// What is wrong with an outcome, which is the outputs as JSON or else an error's text.
    pub fn problems(&self, signature: &Signature, outcome: Result<&str, &str>, tolerance: f64) -> Vec<String> {
        match (self, outcome) {
            (Self::Outputs(wanted), Ok(json)) => {
                let got: Fields = serde_json::from_str(json).expect("the outputs are JSON");
                let problems = |name: &String, want: &RawValue| {
                    let Some(output) = signature.outputs.iter().find(|output| output.name == *name) else {
                        return vec![format!("`{name}` is not among the outputs")];
                    };
                    let mut comparison = Comparison::default();
                    comparison.arrays(name, &output.element, output.rank, want, &got[name]);
                    comparison.problems(tolerance)
                };
                wanted.iter().flat_map(|(name, want)| problems(name, want)).collect()
            }
            (Self::Outputs(_), Err(error)) => vec![format!("expected outputs, got {error}")],
            (Self::Failure(_), Ok(json)) => vec![format!("expected an error, got {json:.200}")],
            (Self::Failure(words), Err(error)) => {
                let message = without_excerpts(error).to_lowercase();
                let missing = words.iter().filter(|word| !message.contains(*word));
                missing.map(|word| format!("`{word}` is not in {error}")).collect()
            }
        }
    }
}

/// An error without the numbered lines that it quotes from the graph, which may have any word.
fn without_excerpts(error: &str) -> String {
    let is_quoted = |line: &&str| line.split_once('|').is_some_and(|(number, _)| number.trim().parse::<u32>().is_ok());
    Vec::from_iter(error.lines().filter(|line| !is_quoted(line))).join("\n")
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

/// Walks what was expected of an output beside what it is, by its type.
#[derive(Default)]
struct Comparison {
    /// The largest float that is expected.
    magnitude: f64,
    /// Each with the distance, if it is between floats.
    differences: Vec<(String, Option<f64>)>,
}

impl Comparison {
    fn problems(self, tolerance: f64) -> Vec<String> {
        let is_slight = |distance: f64| distance <= tolerance * self.magnitude;
        self.differences.into_iter().filter(|(_, by)| !by.is_some_and(is_slight)).map(|(problem, _)| problem).collect()
    }

    fn arrays(&mut self, place: &str, element: &Element, rank: usize, want: &RawValue, got: &RawValue) {
        let index = Element::Scalar(Scalar::I64);
        match element.entry() {
            Some(entry) => self.record(place, want, got, |field| match field {
                "entries" => (Element::Tuple(vec![index.clone(), index.clone(), entry.clone()]), 1),
                _ => (index.clone(), 1),
            }),
            None if rank > 0 => self.list(place, want, got, |_| (element, rank - 1)),
            None => match element.required() {
                Element::Tuple(fields) => self.list(place, want, got, |at| (&fields[at], 0)),
                Element::Record(fields) => self.record(place, want, got, |name| {
                    (fields.iter().find(|(own, _)| own == name).expect("the output has it").1.clone(), 0)
                }),
                &Element::Complex(part) => self.record(place, want, got, |_| (Element::Scalar(part), 0)),
                cell => self.cell(place, matches!(cell, Element::Scalar(own) if own.is_float()), want, got),
            },
        }
    }

    fn list<'e>(&mut self, place: &str, want: &RawValue, got: &RawValue, at: impl Fn(usize) -> (&'e Element, usize)) {
        let [Ok(want), Ok(got)] = [want, got].map(|own| serde_json::from_str::<Vec<&RawValue>>(own.get())) else {
            return self.cell(place, false, want, got);
        };
        if want.len() != got.len() {
            self.differences.push((format!("{place}: expected {} elements, got {}", want.len(), got.len()), None));
        }
        for (index, (want, got)) in want.into_iter().zip(got).enumerate() {
            self.arrays(&format!("{place}[{index}]"), at(index).0, at(index).1, want, got);
        }
    }

    fn record(&mut self, place: &str, want: &RawValue, got: &RawValue, field: impl Fn(&str) -> (Element, usize)) {
        match [want, got].map(|own| serde_json::from_str::<Fields>(own.get())) {
            [Ok(want), Ok(got)] if want.keys().eq(got.keys()) => {
                for (name, want) in &want {
                    let (element, rank) = field(name);
                    self.arrays(&format!("{place}.{name}"), &element, rank, want, &got[name]);
                }
            }
            _ => self.cell(place, false, want, got),
        }
    }

    fn cell(&mut self, place: &str, is_float: bool, want: &RawValue, got: &RawValue) {
        let [want, got] = [want, got].map(RawValue::get);
        let (is_same, distance) = match [want, got].map(str::parse::<f64>) {
            [Ok(want), Ok(got)] if is_float => {
                self.magnitude = self.magnitude.max(want.abs());
                (want == got, Some((want - got).abs()))
            }
            [Ok(_), Ok(_)] => (digits(want) == digits(got), None),
            _ => (
                serde_json::from_str::<Value>(want).is_ok_and(|want| got.parse().is_ok_and(|got: Value| got == want)),
                None,
            ),
        };
        self.differences
            .extend((!is_same).then(|| (format!("{place}: expected {want:.100}, got {got:.100}"), distance)));
    }
}

/// An exact number without the zeros at the end of its fraction.
fn digits(number: &str) -> &str {
    let has_fraction = number.contains('.') && !number.contains(['e', 'E']);
    if has_fraction { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

#[cfg(test)]
mod tests {
    use gc_plan::Output;

    use super::*;

    const FLOAT: Element = Element::Scalar(Scalar::F32);
    const INTEGER: Element = Element::Scalar(Scalar::I64);

    fn passes(element: Element, rank: usize, want: &str, got: &str) -> bool {
        let signature = Signature { outputs: vec![Output { name: "y".into(), element, rank }], ..Signature::default() };
        let [want, got] = [want, got].map(|value| format!(r#"{{"y": {value}}}"#));
        Expected::Outputs(serde_json::from_str(&want).unwrap()).problems(&signature, Ok(&got), 1e-3).is_empty()
    }

    #[test]
    fn floats_are_judged_against_the_largest_in_their_output() {
        assert!(passes(FLOAT, 1, "[1000, 1]", "[1000.0, 1.9]"));
        assert!(!passes(FLOAT, 1, "[1000.0, 1.0]", "[1000.0, 2.1]"));
        assert!(!passes(FLOAT, 0, "1.0", r#""nan""#));
        assert!(!passes(Element::Tuple(vec![INTEGER, FLOAT]), 0, "[1000, 1]", "[1000, 1.9]"));
    }

    #[test]
    fn everything_else_is_exact() {
        assert!(!passes(INTEGER, 0, "9007199254740993", "9007199254740992"));
        assert!(!passes(INTEGER, 1, "[3000000.0, 25.0]", "[3000000, 1]"));
        assert!(!passes(Element::Decimal(2), 0, "1234567890123456.79", "1234567890123456.78"));
        assert!(passes(Element::Decimal(2), 1, "[20, 0.5]", "[20.00, 0.50]"));
        assert!(!passes(Element::Decimal(2), 0, "2", "20.00"));
        assert!(!passes(INTEGER, 1, "[1]", "[1, 2]"));
        let record = Element::Record(vec![("a".into(), INTEGER), ("b".into(), INTEGER)]);
        assert!(!passes(record, 0, r#"{"a": 1}"#, r#"{"a": 1, "b": 2}"#));
    }

    #[test]
    fn a_failure_needs_every_word_in_its_message() {
        let expected = Expected::Failure(vec!["index".into(), "617".into()]);
        let count = |outcome| expected.problems(&Signature::default(), outcome, 0.0).len();
        assert_eq!([Err("Index 617"), Err("index 616"), Err("index\n3 | xs[617]"), Ok("{}")].map(count), [0, 1, 1, 1]);
    }
}
