//! The checker, from a graph's text to the checked graph or the error.

mod errors;
mod inference;
mod limits;
mod structure;
mod tables;

use std::path::Path;

use gc_frontend::Error;
use gc_frontend::checked::{Graph, Node};

const INPUTS: &str =
    r#""xs": "f32[n]", "ks": "i32[n]", "m": "f32[h, w]", "ps": "{x: f32, y: f32}[n]", "byte": "u8", "real": "f32""#;

fn check(text: &str) -> Result<Graph, Error> {
    gc_frontend::check(Path::new("graph.ron"), text, &[])
}

/// A graph of the `INPUTS`, with the functions and the nodes on lines of their own.
fn graph(functions: &str, nodes: &str) -> String {
    format!("Graph(inputs: {{ {INPUTS} }}, functions: {{\n{functions}\n}}, nodes: {{\n{nodes}\n}}, outputs: [])")
}

fn node<'g>(graph: &'g Graph, name: &str) -> &'g Node {
    graph.nodes.iter().rfind(|node| node.name == name).unwrap_or_else(|| panic!("there is no node `{name}`"))
}

/// Checks the first of some files in a fresh folder. Errors show the paths from that folder.
fn check_files(files: &[(&str, &str)]) -> Result<Graph, String> {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    gc_frontend::check_file(&folder.path().join(files[0].0), &[])
        .map_err(|error| error.to_string().replace(&format!("{}/", folder.path().display()), ""))
}
