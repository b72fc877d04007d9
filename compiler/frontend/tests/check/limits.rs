//! Large graphs are checked quickly, and those past a limit are refused.

use gc_frontend::{ErrorKind, limits};

use crate::{check, check_files, graph};

fn value(code: &str) -> String {
    graph("", &format!(r#""a": Value("{code}")"#))
}

fn joined(count: usize, separator: &str, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(separator)
}

#[track_caller]
fn assert_past(limit: usize, text: &str) {
    let error = check(text).map(drop).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    assert!(error.to_string().contains(&format!("the limit is {limit}")), "{error}");
    assert!(error.to_string().len() < 2000, "{error}");
}

/// `f0` is `first`, and each other function is `next` of the one before it.
fn function_chain(count: usize, first: &str, next: &str) -> String {
    let functions = joined(count, ",\n", |i| format!(r#""f{}": "{}""#, i + 1, next.replace('@', &format!("f{i}"))));
    graph(&format!("\"f0\": \"{first}\",\n{functions}"), &format!(r#""a": Value("f{count}(1)")"#))
}

#[test]
fn a_long_chain_of_nodes_in_reverse() {
    let chain = joined(10_000, ",\n", |i| format!(r#""x{i}": Map(over: "x{}", f: "|x| x + 1")"#, i + 1));
    let graph = check(&graph("", &format!(r#"{chain}, "x10000": Value("xs")"#))).unwrap();
    assert_eq!(graph.nodes.last().unwrap().name, "x0");
}

#[test]
fn chains_of_operators() {
    let sum = |terms| value(&vec!["real"; terms].join(" + "));
    check(&sum(limits::EXPRESSION_DEPTH)).unwrap();
    assert_past(limits::EXPRESSION_DEPTH, &sum(limits::EXPRESSION_DEPTH + 1));
    assert_past(limits::EXPRESSION_DEPTH, &value(&format!("1{}", " as u8".repeat(100_000))));
    check(&value(&format!("{} {{ 0 }}", "if n == 1 { 1 } else ".repeat(1_000)))).unwrap();
}

#[test]
fn nesting() {
    check(&value(&format!("{}1{}", "(".repeat(limits::NESTING), ")".repeat(limits::NESTING)))).unwrap();
    for opening in ["(", "-", "{", "{a: ", "if ", "if true { ", "abs(", "xs[", "for i in 0..1 {", "1 + {"] {
        assert_past(limits::NESTING, &value(&opening.repeat(10_000)));
    }
    assert_past(limits::NESTING, &value(&format!("{{ let {}", "(".repeat(10_000))));
    assert_past(limits::NESTING, &value(&format!("{{ let a: {}", "(".repeat(10_000))));
    assert_past(limits::NESTING, &value(&format!("{{ let a = 1; {} a }}", "let a = (a,);".repeat(300))));
}

#[test]
fn inlined_functions() {
    assert_eq!(check(&function_chain(12, "|x| x", "|x| @(x) + @(x)")).unwrap().functions.len(), 13);
    assert_past(limits::OPERATIONS, &function_chain(60, "|x| x", "|x| @(x) + @(x)"));
    assert_eq!(check(&function_chain(2_000, "|x| x", "|x| @(x)")).unwrap().functions.len(), 2_001);
    assert_past(limits::EXPRESSION_DEPTH, &function_chain(6_000, "|x| x", "|x| @(x)"));
}

#[test]
fn leaves_rank_names_and_bytes() {
    assert_past(limits::LEAVES, &value(&format!("{{ let a = 1; {} a }}", "let a = (a, a);".repeat(60))));
    assert_past(limits::RANK, &value(&"[".repeat(10_000)));
    assert_past(limits::RANK, &graph("", r#""a": Reshape(over: "xs", shape: "[1, 1, 1, 1, 1, 1, 1, 1, n]")"#));
    assert_past(limits::NAME_BYTES, &value(&"é".repeat(10_000)));
    assert_past(limits::QUOTED_NAME_BYTES, &value(&format!("ps.`{}`", " ".repeat(10_000))));
    assert_past(limits::FILE_BYTES, &" ".repeat(limits::FILE_BYTES + 1));
}

#[test]
fn nested_loops() {
    let nested = |depth| {
        let opening =
            joined(depth, "", |i| format!(r#""l{i}": Loop(state: {{}}, while: "false", next: {{}}, nodes: {{"#));
        graph("", &format!("{opening}{}", "})".repeat(depth)))
    };
    check(&nested(limits::GRAPH_NESTING)).unwrap();
    assert_past(limits::GRAPH_NESTING, &nested(limits::GRAPH_NESTING + 1));
    assert_past(limits::GRAPH_NESTING, &nested(10_000));
}

#[test]
fn graphs_that_each_call_the_next_twice() {
    let values = joined(50, ", ", |i| format!(r#""v{i}": Value("true")"#));
    let file = |level: usize| {
        let call = format!(r#"Call(graph: "{}.ron")"#, level + 1);
        let nodes = if level < 30 { format!(r#""a": {call}, "b": {call}"#) } else { values.clone() };
        (format!("{level}.ron"), format!("Graph(nodes: {{ {nodes} }}, outputs: [])"))
    };
    let files: Vec<_> = (0..=30).map(file).collect();
    let error = check_files(&files.iter().map(|(name, text)| (&**name, &**text)).collect::<Vec<_>>()).unwrap_err();
    assert!(error.contains(&format!("too many nodes: the limit is {}", limits::NODES)), "{error}");
}

#[test]
fn ifs_that_each_guard_the_next() {
    let ladder = |depth| {
        let ifs = joined(depth, ",\n", |i| format!(r#""x{i}": If(cond: "n == {i}", then: "xs", else: "x{}")"#, i + 1));
        format!(r#"Graph(inputs: {{ "xs": "f32[n]" }}, nodes: {{ {ifs}, "x{depth}": Value("xs") }}, outputs: ["x0"])"#)
    };
    check(&ladder(limits::BRANCH_NESTING)).unwrap();
    assert_past(limits::BRANCH_NESTING, &ladder(limits::BRANCH_NESTING + 1));
}
