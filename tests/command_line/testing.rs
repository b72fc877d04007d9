//! `gc test`, as a user meets it. The conformance suite runs the same code on every device.

use std::fs;

use crate::sandbox::Sandbox;
use crate::{DOT, MISTYPED};

const HEADER: &str = "// run: xs=xs.csv\n// gives: {\"dot\": 15.0}\n\n//run: xs=[1]\n// fails: XS ys\n";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(DOT);
    fs::create_dir(sandbox.path("cases")).unwrap();
    sandbox.write("cases/dot.ron", format!("\u{feff}{HEADER}{DOT}").replace('\n', "\r\n"));
    sandbox.write("cases/xs.csv", "1,1,1");
    sandbox.write("cases/mistyped.ron", format!("// run:\n// fails: valeus\n{MISTYPED}"));
    sandbox.write("cases/library.ron", r#"Graph(functions: { "twice": "|x| 2 * x" })"#);
    sandbox
}

#[test]
fn runs_are_judged() {
    let sandbox = sandbox();
    for device in ["auto", "interpreter", "emulator"] {
        sandbox.run(&format!("gc test . --device {device}")).succeeds().prints(&["ok   ./cases/dot.ron", "2 passed"]);
    }
    let with_header = |header: &str| {
        sandbox.write("cases/dot.ron", format!("{header}\n{DOT}"));
        sandbox.run("gc test cases --device interpreter")
    };
    let fails = |header, words: &[&str]| _ = with_header(header).reports("1 passed, and 1 failed", words);
    fails("// run:\n// gives: {\"dot\": 31.0}", &["FAIL cases/dot.ron", "dot: expected 31.0, got 32.0"]);
    fails("// run:\n// gives: {\"sum\": null}", &["`sum` is not among the outputs"]);
    fails("// run:\n// fails: index", &["expected an error"]);
    fails("// run: --fast\n// fails:", &["--fast"]);
    fails("// run:\n// gives: {dot: 32}", &["not a JSON object"]);
    fails("// run:\n// gives: {\"dot\": 32.0}\n// gives: {\"dot\": 1.0}", &["is repeated"]);
    sandbox.run("gc test graph.ron").fails(1, &["nothing to test"]);
    sandbox.run("gc test missing.ron").fails(1, &["cannot read `missing.ron`"]);
}

#[test]
fn no_test_is_dropped_or_weakened_in_silence() {
    let sandbox = Sandbox::new("");
    let with_header = |header: &str| {
        sandbox.write("graph.ron", format!("{header}\n{DOT}"));
        sandbox.run("gc test graph.ron --device interpreter")
    };
    let right = "// run:\n// gives: {\"dot\": 32}";
    with_header(right).succeeds();
    for (header, words) in [
        (format!("{right}\n// lauches: 0"), "did you mean `launches`"),
        (right.replace("run", "Run"), "did you mean `run`"),
        (format!("// launches: 0\n{right}"), "follows no `run`"),
        (format!("{right}\n// large: false"), "large: false"),
        (right.replace("run:", "run: --memory 1B"), "no effect"),
    ] {
        with_header(&header).reports("1 failed", &[words]);
    }
    with_header(&format!("{right}\n// large")).fails(1, &["need `--large`", "nothing was tested"]);

    sandbox.write("graph.ron", DOT);
    sandbox.run("gc test graph.ron --snapshots --accept").succeeds();
    sandbox.write("graph.ron", DOT.replace("f32[", "Float["));
    sandbox.run("gc test graph.ron --snapshots").reports("1 failed", &["unknown type"]);
}

#[test]
fn a_value_is_not_taken_for_a_file_of_that_name() {
    let sandbox = sandbox();
    let graph = r#"Graph(inputs: { "s": "str", "n": "i64" }, nodes: {}, outputs: ["s", "n"])"#;
    sandbox.write("cases/3", "4");
    sandbox
        .write("cases/plain.ron", format!("// run: s=xs.csv n=3\n// gives: {{\"s\": \"xs.csv\", \"n\": 3}}\n{graph}"));
    sandbox.run("gc test cases/plain.ron --device interpreter").succeeds();
}

#[test]
fn snapshots_are_pinned_in_the_files_of_insta() {
    let (sandbox, line) = (sandbox(), "gc test cases --device interpreter --snapshots");
    sandbox.run(line).reports("1 failed", &["dot.fusion.snap.new` is new", "dot.ptx.snap.new` is new"]);
    let pending = insta::Snapshot::from_file(&sandbox.path("cases/snapshots/dot.fusion.snap.new")).unwrap();
    assert!(pending.as_text().unwrap().to_string().starts_with("kernel k0_dot"));

    sandbox.run(&format!("{line} --accept")).succeeds();
    sandbox.run(line).succeeds();
    assert_eq!(Vec::from_iter(sandbox.files("cases/snapshots").into_keys()), ["dot.fusion.snap", "dot.ptx.snap"]);

    sandbox.write("cases/dot.ron", format!("{HEADER}{}", DOT.replace("products", "terms")));
    sandbox.run(line).reports("1 failed", &["has changed", "-    nodes  products, dot", "+    nodes  terms, dot"]);
}
