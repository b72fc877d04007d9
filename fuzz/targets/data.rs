//! A line such as `csv f32[h, w]`, and then a file to read as that. What is read must come back the same from JSON.

#![no_main]

use std::fs;

use gc_formats::{Report, Request, json};
use gc_plan::{Input, Value};

/// A short file may declare a large matrix of zeros.
const MOST_WRITTEN: usize = 1 << 16;

fn input(ty: &str) -> Option<Input> {
    let graph = format!(r#"Graph(inputs: {{ "x": {ty:?} }}, nodes: {{}}, outputs: [])"#);
    let input = gc_frontend::check("graph.ron".as_ref(), &graph, &[]).ok()?.inputs.pop()?;
    Some(Input { name: input.name, element: input.element, digits: input.digits, extents: input.shape, default: None })
}

fn as_json(input: &Input, value: &Value) -> String {
    let mut text = Vec::new();
    json::write(&mut text, &input.element, value).unwrap();
    String::from_utf8(text).unwrap()
}

fn read(bytes: &[u8]) -> Option<(Input, Value)> {
    let (line, contents) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n')? + 1);
    let (extension, ty) = str::from_utf8(line).ok()?.trim_end().split_once(' ')?;
    let extension = ["json", "npy", "csv", "tsv", "tbl", "mtx", "npz"].into_iter().find(|&known| known == extension)?;
    let input = input(ty)?;
    let file = tempfile::NamedTempFile::with_suffix(format!(".{extension}")).unwrap();
    fs::write(&file, contents).unwrap();
    let used = vec![true; input.element.leaves().len()];
    let report = Report::default();
    let request = Request::new(&input, &used, &report);
    let value = gc_formats::read(file.path(), request).map_err(|error| error.to_string()).ok()?;
    Some((input, value))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((input, value)) = read(bytes) else { return };
    assert!(value.holds(&input.element));
    if value.shape.iter().fold(1, |len: usize, &extent| len.saturating_mul(extent.max(1))) <= MOST_WRITTEN {
        let text = as_json(&input, &value);
        assert_eq!(as_json(&input, &json::read(&text, &input).unwrap()), text);
    }
});
