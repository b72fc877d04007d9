//! Which combining functions run in order and which in parallel, and what the interpreter's float sums keep.
//! The results of those that run in order are in `conformance/in_order`.

use gc::Graph;
use gc_plan::{Column, Scalar, Value};
use gc_tests::{Cuts, files, json, name_of, root, run_streamed};

fn graph(inputs: &str, nodes: &str) -> Graph {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("graph.ron");
    std::fs::write(&path, format!(r#"Graph(inputs: {{ {inputs} }}, nodes: {{ {nodes} }}, outputs: ["out"])"#)).unwrap();
    Graph::check(&path, &[]).unwrap_or_else(|error| panic!("{error}"))
}

fn reasons(graph: &Graph) -> Vec<String> {
    graph.in_order().into_iter().map(|node| format!("{}: {}", node.node, node.reason)).collect()
}

/// A fold with `f` of what `term` makes of each element of an input of this type.
fn fold(ty: &str, term: &str, f: &str) -> Graph {
    let nodes = format!(r#""terms": Map(over: "xs", f: "|x; i| {term}"), "out": Fold(over: "terms", f: "{f}")"#);
    graph(&format!(r#""xs": "{ty}[n]", "k": "{ty}""#), &nodes)
}

fn scatter(ty: &str, term: &str, f: &str, more: &str) -> Graph {
    let start = format!(r#""start": Map(over: "xs", f: "|x; i| {term}")"#);
    let out =
        format!(r#"Scatter(over: "xs", into: "start", at: "|x; i| ks[i]", value: "|x; i| {term}", f: "{f}"{more})"#);
    graph(&format!(r#""xs": "{ty}[n]", "ks": "i32[n]""#), &format!(r#"{start}, "out": {out}"#))
}

#[test]
fn the_examples_the_benchmarks_and_the_other_cases_stay_parallel() {
    let paths = ["graphs", "bench", "tests"].map(|folder| files(root(), &format!("{folder}/**/*.ron"))).concat();
    let graphs: Vec<_> = paths.iter().filter_map(|path| Some((name_of(path), Graph::check(path, &[]).ok()?))).collect();
    assert!(graphs.iter().any(|(name, _)| name.ends_with("/top_three")));
    let misjudged = graphs.iter().filter(|(name, graph)| {
        let is_meant_to = name.contains("/in_order") || name.ends_with("/sequential");
        graph.in_order().is_empty() == is_meant_to
    });
    assert_eq!(misjudged.map(|(name, graph)| format!("{name}: {:?}", reasons(graph))).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn everyday_accumulators_run_in_order() {
    let any_number = [
        "-",
        "|a, b| (a + b) / 2",
        "|s, x| s + x * x",
        "|s, x| s + abs(x) * 2",
        "|n, x| n + 1",
        "|n, x| if x > 10000 { n + 1 } else { n }",
        "|n, x| if x > k { n + 1 } else { n }",
        "|n, x| if x == 4711 { n + 1 } else { n }",
        "|s, x| min(s + x, 30000)",
        "|s, x| max(s + x, 0)",
        "|s, x| clamp(s + x, -20000, 20000)",
        "|s, x| if s > 5000 { x } else { s + x }",
        "|s, x| if x == 0 { 0 } else { s + x }",
        "|s, x| max(s - 1, x)",
    ];
    let mut cases: Vec<_> =
        ["i16", "i32", "i64", "f16", "f32", "f64"].iter().flat_map(|&ty| any_number.map(|f| (ty, "x", f))).collect();
    cases.extend([
        ("f16", "x", "|s, x| 0.9 * s + x"),
        ("f32", "x", "|s, x| 0.9999 * s + x"),
        ("f64", "x", "|s, x| 0.999999999 * s + x"),
        ("f32", "x", "|s, x| s + 0.001 * (x - s)"),
        ("f64", "x", "|s, x| min(s + x, 1e12)"),
        ("f32", "x", "|s, x| max(s, abs(x) - 1e-3)"),
        ("f32", "(x, 1)", "|(s, n), (x, _)| (s + x, n + 1)"),
        ("i32", "x", "|a, b| clamp(a as i64 + b as i64, i32::MIN as i64, i32::MAX as i64) as i32"),
        ("i64", "i % 3 - 1", "|s, x| clamp(s + x, -1000000, 1000000)"),
        ("i64", "(x > 5000000) as i64", "|s, x| s * 2 + x"),
        ("u64", "x", "|h, x| (h ^ x) * 0x100000001b3"),
        ("u8", "x", "|a, b| a / 2 + b / 2"),
        ("bool", "x", "|a, b| !a || b"),
        ("decimal(2)", "x", "-"),
        ("f64", "x", "|s, x| if is_nan(x) { s } else { s + x }"),
        ("f64", "x", "|s, x| if is_inf(x) { s } else { s + x }"),
        ("f64", "x", "|s, x| if x > s * 1.0001 { x } else { s }"),
        ("f32", "x", "|s, x| if (x - s) / s > 1e-3 { x } else { s }"),
        ("str", "x", "|s, x| if len(x) > len(s) + 5 { x } else { s }"),
        ("f32", "x", "|s, x| if x == x { s * x } else { s }"),
        ("i64", "x", "|start, x| if x - start > 30 * 60 * 1_000_000 { x } else { start }"),
        ("i64", "x", "|start, x| if x - start > 1 << 40 { x } else { start }"),
        ("timestamp", "x", "|start, t| if t - start > 30 * 60 * 1_000_000 { t } else { start }"),
        ("timestamp", "x", "|start, t| if date(t) == date(start) { start } else { t }"),
        ("f32?", "x", "|s, x| (s * 0.5 + x) ?? s"),
        ("str", "x", "|a, b| if a == b { 'same' } else { b }"),
    ]);
    cases.retain(|&(ty, term, f)| fold(ty, term, f).in_order().is_empty());
    assert_eq!(cases, []);
}

#[test]
fn rounding_and_cancellation_are_no_counterexample() {
    let functions = [
        ("x", "|a, b| a + b + 1"),
        ("x", "|a, b| a + b - a * b"),
        ("x", "|a, b| (a + 1000) + (b - 1000)"),
        ("x", "|a, b| a * b / (a + b)"),
        ("x", "|a, b| (a + b) / (1 + a * b)"),
        ("x", "|a, b| 1 / (1 / a + 1 / b)"),
        ("x", "hypot"),
        ("x", "|a, b| sqrt(a * a + b * b)"),
        ("x", "|a, b| log(exp(a) + exp(b))"),
        ("x", "|a, b| max(a, b) + log1p(exp(-abs(a - b)))"),
        ("log(x)", "|a, b| if a < b { a } else { b }"),
        ("(x, i)", "|a, b| if b.0 > a.0 { b } else { a }"),
        ("x", "|a, b| if is_inf(max(a, b)) { max(a, b) } else { max(a, b) + log1p(exp(-abs(a - b))) }"),
        ("x", "|a, b| if is_nan(b) { a } else { b }"),
        ("x", "|a, b| if is_nan(a) { b } else if is_nan(b) { a } else { a + b }"),
        ("(x, i)", "|a, b| if b.0 > a.0 || is_nan(a.0) && !is_nan(b.0) { b } else { a }"),
        ("(k, x)", "|(a, b), (c, d)| (a * c, b * c + d)"),
        ("(cos(x), sin(x))", "|(a, b), (c, d)| (a * c - b * d, a * d + b * c)"),
        ("(x, x * 0 + 1)", "|(m, s), (n, t)| { let top = max(m, n); (top, s * exp(m - top) + t * exp(n - top)) }"),
        (
            "(x * 0.1, x * 0.1, i)",
            "|a, b| if a.0 + b.1 > a.1 { (a.0 + b.0, a.0 + b.1, b.2) } else { (a.0 + b.0, a.1, a.2) }",
        ),
        ("(x, x, x, x)", "|a, b| (a.0 + b.0, max(a.1, a.0 + b.1), max(b.2, b.0 + a.2), max(max(a.3, b.3), a.2 + b.1))"),
        (
            "(x * 0 + 1, x, x * 0)",
            "|(n, m, s), (k, l, t)| { let d = l - m; (n + k, m + d * k / (n + k), s + t + d * d * n * k / (n + k)) }",
        ),
    ];
    let found =
        ["f16", "f32", "f64"].iter().flat_map(|ty| functions.map(|(term, f)| (ty, f, reasons(&fold(ty, term, f)))));
    assert_eq!(found.filter(|(.., reasons)| !reasons.is_empty()).collect::<Vec<_>>(), []);
}

#[test]
fn only_values_that_can_reach_a_function_count() {
    let capped = "|s, x| min(s + x, 1000)";
    assert_eq!(reasons(&fold("i64", "abs(x)", capped)), [""; 0]);
    assert_eq!(reasons(&fold("i64", "x", capped)).len(), 1);
    let filtered =
        format!(r#""kept": Filter(over: "xs", keep: "|x| x >= 0"), "out": Scan(over: "kept", f: "{capped}")"#);
    assert_eq!(reasons(&graph(r#""xs": "i64[n]""#, &filtered)), [""; 0]);
    // A failure is no counterexample.
    assert_eq!(reasons(&fold("i64", "(i, i)", "|(a, b), (c, d)| (a, d / (b + 1 == c) as i64)")), [""; 0]);
}

#[test]
fn a_function_that_random_inputs_hardly_reach_is_tried_too() {
    let inputs = r#""t": "{name: str, x: i64}[n]", "offsets": "i64[k + 1]", "m": "i64""#;
    for producer in [
        r#""xs": Filter(over: "t.x", keep: "|x| x * x % 1000003 == 765432")"#,
        r#""rows": Filter(over: "t", keep: "|r| like(r.name, 'x_y%z_') && len(r.name) == 40"), "xs": Value("rows.x")"#,
        r#""xs": Fold(over: "t.x", f: "+", segments: "offsets")"#,
        r#""xs": Generate(shape: "[1000000000000]", f: "|i| i / 1000000")"#,
        r#""all": Generate(shape: "[250]", f: "|i| i"),
           "pairs": Join(left: "all", right: "all", left_key: "|x| 0", right_key: "|x| 0", f: "+"),
           "xs": Join(left: "pairs", right: "pairs", left_key: "|x| 0", right_key: "|x| 0", where: "<", f: "+")"#,
        r#""xs": Generate(shape: "[m - 123456789]", f: "|i| i")"#,
        r#""xs": Expand(over: "t.x", count: "|x| 1000000000000", f: "|x, j| x + j")"#,
        r#""xs": Map(over: "t.x", f: "|x| { let mut y = x; while y != 1 << 60 { y += 1; } y + x }")"#,
        r#""l": Loop(state: { "s": "t.x" }, while: "true", nodes: { "d": Concat(over: ["s", "s", "s"]) }, next: { "s": "d" }),
           "xs": Value("l.s")"#,
    ] {
        let found = reasons(&graph(inputs, &format!(r#"{producer}, "out": Fold(over: "xs", f: "|s, x| s + x * x")"#)));
        assert_eq!(found.len(), 1, "{producer}");
    }
}

#[test]
fn a_scatter_must_commute_too_unless_it_says_that_it_may_run_in_parallel() {
    for (term, f, law) in [
        ("x", "|a, b| b", "does not commute"),
        ("(x, i)", "|a, b| if b.0 > a.0 { b } else { a }", "does not commute"),
        ("x", "|a, b| (a + b) / 2", "is not associative"),
    ] {
        assert!(reasons(&scatter("f32", term, f, "")).concat().contains(law), "{f}");
        assert_eq!(reasons(&scatter("f32", term, f, ", associative: true")), [""; 0]);
    }
    assert_eq!(reasons(&scatter("f32", "(x, i)", "|a, b| if b > a { b } else { a }", "")), [""; 0]);
}

#[test]
fn every_node_can_be_declared_associative() {
    for node in [
        r#"Fold(over: "xs", f: "-""#,
        r#"Scan(over: "xs", f: "-""#,
        r#"ReduceByKey(keys: "xs", values: "xs", f: "-""#,
        r#"Spmv(matrix: "a", vector: "xs", add: "-""#,
    ] {
        let count = |more| {
            graph(r#""xs": "f32[n]", "a": "sparse f32[m, n]""#, &format!(r#""out": {node}{more})"#)).in_order().len()
        };
        assert_eq!([count(""), count(", associative: true")], [1, 0], "{node}");
    }
}

/// An `f16` stops at 2,048 if ones are added to it, and so does a carry that is rounded after batches of odd lengths.
#[test]
fn the_interpreter_and_streams_keep_float_sums_wide() {
    const ROWS: usize = 40 * 101;
    let ones = Value { shape: vec![ROWS], columns: vec![Column::from_bits(Scalar::F16, [0x3c00; ROWS])] };
    for (term, f, total) in [
        ("x", "+", "s"),
        ("x", "|a, b| b + a", "s"),
        ("(x, x as f32)", "+", "s.0"),
        ("{most: x, sum: x}", "|a, b| {most: max(a.most, b.most), sum: a.sum + b.sum}", "s.sum"),
        ("(if x > 0 { x } else { null }, 1)", "|(a, n), (b, m)| (a + b, n + m)", "s.0 ?? 0"),
    ] {
        let nodes = format!(
            r#""terms": Map(over: "xs", f: "|x| {term}"),
            "keys": Map(over: "xs", f: "|x| 0"),
            "zero": Generate(shape: "[1]", f: "|i| {{ let x = 1e-7f16; {term} }}"),
            "scanned": Scan(over: "terms", f: "{f}"),
            "sums": Map(over: "scanned", f: "|s| {total}"),
            "last": Fold(over: "sums", f: "max"),
            "folded": Fold(over: "terms", f: "{f}"),
            "scattered": Scatter(over: "terms", into: "zero", at: "|x| 0", f: "{f}"),
            "runs": ReduceByKey(keys: "keys", values: "terms", f: "{f}"),
            "out": Value("[last, {{ let s = folded; {total} }}, {{ let s = scattered[0]; {total} }}, {{ let s = runs[0].value; {total} }}]")"#
        );
        let (graph, inputs) = (graph(r#""xs": "f16[n]""#, &nodes), std::slice::from_ref(&ones));
        let mut streaming = graph.split("xs").unwrap().interpreted(u64::MAX).unwrap();
        let streamed = Cuts::ALL.map(|cuts| run_streamed(&mut streaming, inputs, cuts).unwrap());
        for outputs in streamed.into_iter().chain([graph.interpret(inputs, &[ROWS as i64]).unwrap()]) {
            let outputs: serde_json::Value = json(graph.signature(), &outputs).unwrap().parse().unwrap();
            let sums = &outputs["out"];
            assert_eq!([0, 1, 2, 3].map(|at| sums[at].as_f64()), [Some(ROWS as f64); 4], "{term}, {f}");
        }
    }
}
