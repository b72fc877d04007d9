//! Runs the two programs as a user would.

mod build;
mod compatibility;
mod costs;
mod debugging;
mod editor;
mod embedding;
mod examples;
mod failures;
mod floats;
mod formatting;
mod inspect;
mod interruptions;
mod limits;
mod mappings;
mod names;
mod run;
mod sandbox;
mod saving;
mod sql;
mod streams;
mod tables;
mod testing;

const DOT: &str = r#"Graph(
    inputs: { "xs": "f32[n] = [1, 2, 3]", "ys": "f32[n] = [4, 5, 6]" },
    nodes: {
        "products": Map(over: ["xs", "ys"], f: "|x, y| x * y"),
        "dot": Fold(over: "products", f: "+"),
    },
    outputs: ["dot"],
)"#;

const MISTYPED: &str = r#"Graph(
    inputs: { "values": "i32[n]" },
    nodes: { "doubled": Map(over: "valeus", f: "|x| 2 * x") },
    outputs: ["doubled"],
)"#;
