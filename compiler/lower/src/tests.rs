//! The form of the core graph that fusion relies on. The conformance cases test what it computes.

use std::path::Path;

use gc_frontend::checked;
use gc_ir::{Binary, Graph, Kind, Node, NodeId, Op, Size, Statement};
use itertools::Itertools;

use crate::lower;

const INPUTS: &str = r#""xs": "f32[n]", "ys": "f32[m]", "ps": "{x: f32, id: u32}[n]", "offsets": "i32[n + 1]",
    "grid": "u8[h, w]", "k": "i64", "small": "i32""#;

/// A graph of the `INPUTS`, whose outputs are separated by spaces.
fn checked(nodes: &str, outputs: &str) -> checked::Graph {
    let outputs: Vec<_> = outputs.split(' ').collect();
    let text = format!("Graph(inputs: {{ {INPUTS} }}, nodes: {{ {nodes} }}, outputs: {outputs:?})");
    gc_frontend::check(Path::new("graph.ron"), &text, &[]).unwrap_or_else(|error| panic!("{error}"))
}

fn lowered(nodes: &str, outputs: &str) -> Graph {
    let graph = lower(&checked(nodes, outputs));
    graph.verify().unwrap();
    graph
}

fn named<'g>(graph: &'g Graph, name: &str) -> &'g Node {
    graph.nodes.iter().rfind(|node| node.name == name).unwrap_or_else(|| panic!("no `{name}` in\n{graph}"))
}

/// The names of the nodes, with those of each region in brackets. Checks are left out.
fn outline(graph: &Graph, nodes: &[NodeId]) -> String {
    let nodes = nodes.iter().map(|&node| &graph.nodes[node]).filter(|node| !is_check(node));
    let regions = |node: &Node| node.regions().iter().map(|it| format!("[{}]", outline(graph, &it.nodes))).join("");
    nodes.map(|node| node.name.clone() + &regions(node)).join(" ")
}

fn is_check(node: &Node) -> bool {
    matches!(node.kind, Kind::Require { .. })
}

/// The names of the nodes that the host checks something for.
fn checks(graph: &Graph) -> Vec<&str> {
    graph.nodes.iter().filter(|node| is_check(node)).map(|node| &*node.name).collect()
}

fn map(over: &str, f: &str) -> gc_ir::Function {
    named(&lowered(&format!(r#""out": Map(over: "{over}", f: "{f}")"#), "out"), "out").element.clone()
}

#[test]
fn every_conformance_case_lowers_to_a_valid_graph() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/conformance");
    let files = ["core", "arrays"].into_iter().flat_map(|folder| root.join(folder).read_dir().unwrap());
    let mut count = 0;
    for path in files.map(|file| file.unwrap().path()) {
        if let Ok(graph) = gc_frontend::check_file(&path, &[]) {
            lower(&graph).verify().unwrap_or_else(|invalid| panic!("{}: {invalid}", path.display()));
            count += 1;
        }
    }
    assert!(count > 100, "only {count} cases were found");
}

#[test]
fn what_only_passes_through_keeps_its_array() {
    let graph = lowered(
        r#""same": Value("ps"), "moved": Map(over: "same", f: "|p| {..p, x: p.x + 1.0}"),
        "whole": Slice(over: "moved"), "flat": Reshape(over: "whole", shape: "[len(whole)]"), "unused": Value("1")"#,
        "flat",
    );
    assert_eq!(outline(&graph, &graph.body), "moved");
    assert_eq!(graph.symbols.outputs[0].leaves, [named(&graph, "moved").results[0], graph.symbols.inputs[2][1]]);
}

#[test]
fn spellings_of_one_size_need_no_check_between_them() {
    let graph = lowered(
        r#""more": Value("n + 2 - 1"), "a": Generate(shape: "[more]", f: "|i| 1i32"),
        "sum": Map(over: ["a", "offsets"], f: "+"), "kept": Filter(over: "xs", keep: "|x| x > 0.0"),
        "b": Generate(shape: "[len(kept)]", f: "|i| 1f32"), "both": Map(over: ["kept", "b"], f: "+")"#,
        "sum both",
    );
    assert_eq!(checks(&graph), [""; 0]);
}

#[test]
fn extents_that_were_required_equal_become_one() {
    let graph = lowered(
        r#""a": Map(over: ["xs", "ys"], f: "+"), "b": Map(over: ["ys", "a"], f: "*"), "c": Fold(over: "ys", f: "+")"#,
        "b c",
    );
    assert_eq!(checks(&graph), ["a"]);
    assert!(["a", "b", "c"].map(|name| &named(&graph, name).shape).iter().all_equal());
}

#[test]
fn a_count_from_the_device_holds_back_only_the_node_that_needs_it() {
    let graph = lowered(
        r#""kept": Filter(over: "ys", keep: "|y| y > 0.0"), "a": Map(over: ["xs", "kept"], f: "+"),
        "b": Map(over: "xs", f: "|x| x + a[0]")"#,
        "b",
    );
    assert!(matches!(graph.symbols.sizes[named(&graph, "a").shape[0]], Size::Scalar(_)));
    assert_eq!(graph.symbols.sizes[named(&graph, "b").shape[0]], Size::Input(0));
}

#[test]
fn the_host_computes_integer_extents_and_checks_their_divisions() {
    let graph =
        lowered(r#""a": Generate(shape: "[if k > 0 { k / (small * 2) as i64 } else { k >> 1 }]", f: "|i| i")"#, "a");
    assert_eq!(outline(&graph, &graph.body), "a");
    assert_eq!(checks(&graph).len(), 3, "the divisor, the sign and the count");
}

#[test]
fn a_branch_holds_what_only_it_needs() {
    let graph = lowered(
        r#""shared": Map(over: "xs", f: "exp"), "a": Map(over: "shared", f: "sin"), "b": Map(over: "shared", f: "cos"),
        "c": Map(over: "b", f: "tan"), "inner": If(cond: "k > 1", then: "b", else: "c"),
        "outer": If(cond: "k > 0", then: "a", else: "inner")"#,
        "outer",
    );
    assert_eq!(outline(&graph, &graph.body), "shared outer[a][b inner[][c]]");
}

#[test]
fn a_node_that_only_branches_of_two_ifs_need_runs_in_each() {
    let nodes = r#""risky": Value("xs[k]"), "zero": Value("0f32"),
        "a": If(cond: "k == 0", then: "risky", else: "zero"), "b": If(cond: "k == 1", then: "risky", else: "zero")"#;
    let graph = lowered(nodes, "a b zero");
    assert_eq!(outline(&graph, &graph.body), "zero a[risky][] b[risky][]");
    let graph = lowered(nodes, "a b zero risky");
    assert_eq!(outline(&graph, &graph.body), "risky zero a[][] b[][]");
}

#[test]
fn branches_that_double_at_every_level_do_not_fit() {
    let levels = |count: usize| {
        let level = |level: usize| {
            let (below, branch) = (level - 1, format!(r#"If(cond: "k > 0", then: "s{level}", else: "xs")"#));
            format!(
                r#""s{level}": Map(over: ["a{below}", "b{below}"], f: "+"), "a{level}": {branch}, "b{level}": {branch}"#
            )
        };
        let nodes = format!(r#""a0": Value("xs"), "b0": Value("xs"), {}"#, (1..=count).map(level).join(", "));
        let text = format!(r#"Graph(inputs: {{ {INPUTS} }}, nodes: {{ {nodes} }}, outputs: ["a{count}"])"#);
        gc_frontend::check(Path::new("graph.ron"), &text, &[]).is_ok()
    };
    assert!(levels(5));
    assert!(!levels(60));
}

#[test]
fn a_loop_carries_only_what_changes() {
    let graph = lowered(
        r#""scale": Fold(over: "xs", f: "+"), "run": Loop(
            state: { "p": "ps", "left": "ys", "round": "0" },
            while: "round < k",
            nodes: {
                "moved": Map(over: "p", f: "|p| {..p, x: p.x * scale}"),
                "fewer": Filter(over: "left", keep: "|y| y > round as f32"),
            },
            next: { "p": "moved", "left": "fewer", "round": "round + 1" },
        )"#,
        "run.p run.left",
    );
    let node = graph.nodes.iter().find(|node| matches!(node.kind, Kind::Loop { .. })).unwrap();
    let Kind::Loop { init, body, again, .. } = &node.kind else { unreachable!() };
    let inputs = &graph.symbols.inputs;
    assert_eq!(init.arrays, [inputs[2][0], inputs[1][0]]);
    assert_eq!(
        init.sizes.iter().map(|&size| graph.symbols.sizes[size]).collect_vec(),
        [Size::Input(1), Size::Const(0)]
    );
    assert_eq!(graph.symbols.outputs[0].leaves[1], inputs[2][1]);
    assert_eq!(graph.symbols.sizes.scalars([*again]), inputs[5], "the host tests the loop by itself");
    assert!(!outline(&graph, &body.nodes).contains("scale"));
}

#[test]
fn nested_loops_do_not_multiply_their_guesses() {
    let (mut node, mut result) = (r#"Map(over: "s30", f: "sqrt")"#.to_owned(), "body30".to_owned());
    for depth in (1..=30).rev() {
        let outer = if depth == 1 { "xs".to_owned() } else { format!("s{}", depth - 1) };
        node = format!(
            r#"Loop(state: {{ "s{depth}": "{outer}", "r{depth}": "0" }}, while: "r{depth} < k",
            nodes: {{ "body{depth}": {node} }}, next: {{ "s{depth}": "{result}", "r{depth}": "r{depth} + 1" }})"#
        );
        result = format!("body{}.s{depth}", depth - 1);
    }
    let graph = lowered(&format!(r#""body0": {node}"#), &result);
    assert_eq!(graph.symbols.sizes[graph.symbols.outputs[0].shape[0]], Size::Input(0));
}

#[test]
fn indices_that_are_plainly_in_range_are_not_checked() {
    assert!(map("xs", "|x; i| x + ps[i].x").body.is_speculatable());
    assert!(map("xs", "|x; i| ys[i]").body.may_fail());
}

#[test]
fn only_what_is_cheap_and_cannot_fail_is_evaluated_needlessly() {
    let branches = |f| map("offsets", f).body.any(|statement| matches!(statement, Statement::If { .. }));
    assert!(!branches("|x| if x > 0 && x < 9 || x == -1 { x + 1 } else { 0 }"));
    assert!(!branches("|x| x / 3"));
    assert!(branches("|x| x > 0 && 100 / x > 2"));
    assert!(branches("|x| if x > 0 { sin(x as f64) } else { 0.0 }"));
}

#[test]
fn a_constant_literal_is_a_table() {
    let graph = lowered(r#""table": Value("[[1u8, 2], [3, 4]]")"#, "table");
    let element = &named(&graph, "table").element;
    assert!(matches!(element.definition(element.results()[0]), Some(Op::Lookup(table, _)) if **table == [1, 2, 3, 4]));
}

#[test]
fn combiners_show_their_operators() {
    let combiner = |element: &str, f: &str| {
        let nodes = format!(r#""a": Map(over: "xs", f: "|x; i| {element}"), "out": Fold(over: "a", f: "{f}")"#);
        let Kind::Fold { combiner, .. } = named(&lowered(&nodes, "out"), "out").kind.clone() else { unreachable!() };
        (combiner.function.operators(), combiner.commutative)
    };
    assert_eq!(combiner("x > 0.0", "&&"), (Some(vec![Binary::And]), true));
    assert_eq!(combiner("x > 0.0", "||"), (Some(vec![Binary::Or]), true));
    assert_eq!(combiner("(x, i)", "+"), (Some(vec![Binary::Add; 2]), true));
    assert_eq!(combiner("(x, i)", "min"), (None, true));
    assert_eq!(combiner("x", "|a, b| b"), (None, false));
}

#[test]
fn a_sort_moves_each_column_once_and_stops_at_a_slice() {
    let sort = |outputs| {
        let nodes = r#""s": Sort(over: "ps", by: [Desc(".id"), Asc("|p| -p.x")]), "top": Slice(over: "s", to: "10")"#;
        let Kind::Sort(sort) = named(&lowered(nodes, outputs), "s").kind.clone() else { unreachable!() };
        (sort.columns.len(), sort.keys.iter().map(|key| key.column).collect_vec(), sort.limit.is_some())
    };
    assert_eq!(sort("top"), (3, vec![1, 2], true));
    assert_eq!(sort("top s"), (3, vec![1, 2], false));
}

#[test]
fn scans_over_the_same_segments_share_their_mask() {
    let graph = lowered(
        r#""sums": Fold(over: "xs", f: "+", segments: "offsets"),
        "running": Scan(over: "xs", f: "+", segments: "offsets"),
        "highest": Scan(over: "xs", f: "max", segments: "offsets")"#,
        "sums running highest",
    );
    assert_eq!(outline(&graph, &graph.body), "sums running running running highest");
}

#[test]
fn checks_that_name_no_node_come_first_and_hold_back_the_rest() {
    let text = r#"Graph(inputs: { "xs": "i64[n]" }, nodes: { "sum": Fold(over: "xs", f: "+") },
        checks: { "late": "sum > 0", "early": "n > 0" }, outputs: ["xs"])"#;
    let graph = lower(&gc_frontend::check(Path::new("graph.ron"), text, &[]).unwrap());
    let steps = graph.body.iter().filter_map(|&node| match graph.nodes[node].kind {
        Kind::Require { gate, .. } => Some(if gate { "gate" } else { "check" }),
        Kind::Fold { .. } => Some("fold"),
        _ => None,
    });
    assert_eq!(steps.collect_vec(), ["gate", "fold", "check"]);
}
