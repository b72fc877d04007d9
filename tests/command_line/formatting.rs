//! `gc fmt`.

use std::fs;

use crate::DOT;
use crate::sandbox::Sandbox;

const UNTIDY: &str = r#"// run: xs=[1]
Graph(inputs:{"xs":"i64[n]"}, // the data
  nodes:{ /* one /* two */ " */
"ys":Map(over:"xs",f:"|x| {
  let y = x; // it's x
  y
}"),

"text":Value("'two
  lines'")},outputs:["ys","text"])"#;

const TIDY: &str = r#"// run: xs=[1]
Graph(
    inputs: { "xs": "i64[n]" }, // the data
    nodes: { /* one /* two */ " */
        "ys": Map(over: "xs", f: "|x| {
          let y = x; // it's x
          y
        }"),

        "text": Value("'two
  lines'"),
    },
    outputs: ["ys", "text"],
)
"#;

#[test]
fn comments_and_literals_are_kept() {
    let sandbox = Sandbox::new(UNTIDY);
    let text = || fs::read_to_string(sandbox.path("graph.ron")).unwrap();
    sandbox.run("gc fmt --check .").reports("1 file(s)", &["+Graph(\n"]);
    assert_eq!(text(), UNTIDY);
    sandbox.shell("gc fmt - < graph.ron").succeeds().prints(&[TIDY]);
    sandbox.run("gc fmt .").succeeds();
    assert_eq!(text(), TIDY);
    sandbox.run("gc fmt --check graph.ron").succeeds();

    sandbox.write("graph.ron", format!("\u{feff}{}", TIDY.replace('\n', "\r\n")));
    sandbox.run("gc fmt --check graph.ron").succeeds();
}

#[test]
fn artifacts_and_broken_files_are_left_alone() {
    let sandbox = Sandbox::built(DOT);
    let before = sandbox.files("build/graph");
    sandbox.write("broken.ron", "Graph(a: 1 b: 2)");
    sandbox.run("gc fmt .").reports("1 file(s)", &[]).says(&["broken.ron", "1:12"]);
    sandbox.run("gc fmt build/graph/plan.ron").reports("1 file(s)", &[]).says(&["artifact"]);
    assert_eq!(sandbox.files("build/graph"), before);
    assert_eq!(fs::read_to_string(sandbox.path("broken.ron")).unwrap(), "Graph(a: 1 b: 2)");
}
