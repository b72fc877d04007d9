//! Runs that would never end, and graphs at and past the limits.

use serde_json::json;

use crate::DOT;
use crate::sandbox::{DEVICES, Sandbox};

/// An odd `step` ends both loops. An even one never reaches 1.
const HOST_LOOP: &str = r#"Graph(
    inputs: { "step": "u8" },
    nodes: { "walk": Loop(state: { "at": "0u8" }, while: "at != 1", nodes: {}, next: { "at": "at + step" }) },
    outputs: ["walk.at"],
)"#;
const KERNEL_LOOP: &str = r#"Graph(
    inputs: { "step": "u8" },
    nodes: { "at": Generate(shape: "[64]", f: "|i| { let mut at = 2 * i as u8; while at != 1 { at += step; } at }") },
    outputs: ["at"],
)"#;

#[test]
fn a_timeout_ends_a_loop_that_would_not() {
    for graph in [HOST_LOOP, KERNEL_LOOP] {
        let sandbox = Sandbox::built(graph);
        let calls = DEVICES.map(|device| format!("gc run graph.ron --device {device}"));
        for call in calls.iter().map(String::as_str).chain(["gc-run build/graph"]) {
            sandbox.run(&format!("{call} step=2 --timeout 0.2 --json -o out")).fails(1, &["timed out after 0.2 s"]);
            assert!(!sandbox.path("out").exists());
            sandbox.run(&format!("{call} step=3 --timeout 1e30")).prints(&["at", "1"]);
        }
    }
}

#[test]
fn a_timeout_is_a_time() {
    let sandbox = Sandbox::new(DOT);
    for wrong in ["0", "-1", "nan", "soon"] {
        sandbox.run(&format!("gc run graph.ron --timeout={wrong}")).fails(2, &["seconds"]);
    }
}

const FOUR_GB: &str = "-v 4000000";

fn joined(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(", ")
}

/// Repeats `link`, in which `@` is the array before, `#` the array that it makes, and `$` its number.
fn chain(count: usize, link: &str) -> Sandbox {
    let link = |i: usize| {
        link.replace('@', &format!("x{i}")).replace('#', &format!("x{}", i + 1)).replace('$', &i.to_string())
    };
    let nodes = joined(count, link);
    Sandbox::new(&format!(r#"Graph(inputs: {{ "x0": "i64[n]" }}, nodes: {{ {nodes} }}, outputs: ["x{count}"])"#))
}

fn text_of(sandbox: &Sandbox, file: &str) -> String {
    std::fs::read_to_string(sandbox.path(file)).unwrap()
}

#[test]
fn a_graph_past_a_limit_is_refused_in_little_memory() {
    let value = |code: &str| format!(r#"Graph(nodes: {{ "a": Value("{code}") }}, outputs: ["a"])"#);
    let functions = joined(60, |i| format!(r#""f{}": "|x| f{i}(x) + f{i}(x)""#, i + 1));
    for graph in [
        value(&format!("{}1{}", "(".repeat(200_000), ")".repeat(200_000))),
        value(&vec!["1"; 300_000].join(" + ")),
        value("f60(1)").replace("nodes", &format!(r#"functions: {{ "f0": "|x| x", {functions} }}, nodes"#)),
        value("k").replace("nodes", r#"inputs: { "k": "i64 = { while true { } 1 }" }, nodes"#),
    ] {
        Sandbox::new(&graph).run_within(FOUR_GB, "gc build graph.ron").fails(1, &["the limit is"]);
    }
    let brackets = format!("Graph(nodes: {}", "{[(".repeat(200_000));
    Sandbox::new(&brackets).run_within(FOUR_GB, "gc build graph.ron").fails(1, &["graph.ron:1:"]);
}

#[test]
fn a_long_chain_is_cut_into_kernels() {
    let sandbox = chain(1100, r##""#": Map(over: "@", f: "|x| x + $")"##);
    sandbox.run_within(FOUR_GB, "gc build graph.ron").succeeds();
    sandbox.run("gc-run build/graph --describe").prints(&["2 kernels"]);
    assert_eq!(sandbox.run("gc-run build/graph x0=[1] --json").json(), json!({"x1100": [1 + 1099 * 1100 / 2]}));
}

#[test]
fn kernels_that_differ_in_constants_and_faults_are_compiled_once() {
    let sandbox = chain(30, r##""#": Map(over: "@", f: "|x| x + 10$ + x0[(x == 2000) as i64]")"##);
    sandbox.run("gc build graph.ron --no-fuse").succeeds();
    // The first node reads one array and the others two, and each has a version without its range check.
    assert!(text_of(&sandbox, "build/graph/graph.ptx").matches(".entry").count() <= 4);
    let added: i64 = (0..30).map(|i| format!("10{i}").parse::<i64>().unwrap()).sum();
    for device in ["cpu", "emulator"] {
        let run =
            |first: i64| sandbox.run(&format!("gc run graph.ron x0=[{first}] --no-fuse --device {device} --json"));
        assert_eq!(run(0).json(), json!({"x30": [added]}));
        // The second node gets 950 + 100 + 950, and reads past the end.
        run(950).fails(1, &["`x2`", "out of range"]);
    }
}

#[test]
fn a_kernel_with_many_arrays_takes_a_later_ptx() {
    let inputs = joined(600, |i| format!(r#""k{i}": "i64 = {i}""#));
    let sum = joined(600, |i| format!("k{i}")).replace(',', " ^ i +");
    let sandbox = Sandbox::new(&format!(
        r#"Graph(inputs: {{ {inputs} }}, nodes: {{ "a": Generate(shape: "[2]", f: "|i| {sum}") }}, outputs: ["a"])"#
    ));
    sandbox.run("gc build graph.ron --target ptx").succeeds();
    sandbox.run("gc-run build/graph --describe").prints(&["PTX ISA 8.1"]);
    let [emulated, interpreted] = ["emulator", "interpreter"]
        .map(|device| sandbox.run(&format!("gc run graph.ron --json --device {device}")).json());
    assert_eq!(emulated, interpreted);
}

#[test]
fn hundreds_of_math_functions_stay_calls() {
    let sandbox = chain(300, r##""#": Map(over: "@", f: "|x| (sin(x as f32) * 1000.0) as i64 + $")"##);
    sandbox.run("gc build graph.ron --target ptx").succeeds();
    assert!(text_of(&sandbox, "build/graph/graph.ptx").matches("call.uni").count() >= 300);
    let [emulated, compiled] = ["emulator", "cpu"]
        .map(|device| sandbox.run(&format!("gc run graph.ron x0=[1] --json --device {device}")).json());
    assert_eq!(emulated, compiled);
}

#[test]
fn a_count_of_elements_never_wraps() {
    let nearly_too_many = (1_u64 << 62) - 1;
    for node in [
        r#"Concat(over: ["all", "all", "all", "all", "few"])"#,
        r#"Expand(over: "few", count: "|x| n", f: "|x, k| k")"#,
        r#"Reshape(over: "few", shape: "[n + 3, 4]")"#,
    ] {
        let sandbox = Sandbox::new(&format!(
            r#"Graph(
                inputs: {{ "n": "i64" }},
                nodes: {{
                    "all": Generate(shape: "[n]", f: "|i| i"), "few": Generate(shape: "[8]", f: "|i| i"),
                    "wide": {node}, "count": Value("len(wide)"),
                }},
                outputs: ["count"],
            )"#
        ));
        sandbox.run(&format!("gc run graph.ron n={nearly_too_many}")).fails(1, &["wide"]);
    }
}
