//! Looking inside loops and calls: `--output`, `--trace`, `--trap-nan`, and the round of an error.

use serde_json::json;

use crate::sandbox::Sandbox;

const NESTED: &str = r#"Graph(
    inputs: { "xs": "f32[n] = [4, 1]", "rounds": "i64 = 2", "at": "i64 = 0" },
    nodes: {
        "outer": Loop(
            state: { "ys": "xs", "i": "0" },
            while: "i < rounds",
            nodes: {
                "less": Map(over: "ys", f: "|y| {value: y - 1, root: sqrt(y)}"),
                "inner": Loop(
                    state: { "j": "0", "sum": "0f32" },
                    while: "j < 2",
                    nodes: { "term": Value("less.root[i * j * at]") },
                    next: { "j": "j + 1", "sum": "sum + term" },
                ),
                "mean": Call(graph: "std/mean.ron", inputs: { "x": "less.value" }),
                "moved": Map(over: "less.value", f: "|y| y + 0 * min(inner.sum, 1)"),
            },
            next: { "ys": "moved", "i": "i + 1" },
        ),
        "step": Call(graph: "other.ron", inputs: { "x": "xs" }),
    },
    outputs: ["outer.ys"],
)"#;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new(NESTED);
    let other = r#"Graph(inputs: { "x": "f32[n]" }, outputs: ["sum"],
        nodes: { "ys": Map(over: "x", f: "|x| 2 * x"), "sum": Fold(over: Map(over: "ys", f: "|y| -y"), f: "+") })"#;
    sandbox.write("other.ron", other);
    sandbox
}

#[test]
fn output_reaches_into_loops_and_calls() {
    let line = "gc run graph.ron --json --output outer.less.value --output outer.inner.j --output outer.inner.term \
        --output outer.mean.mean --output step.ys --output step.sum.map";
    for device in ["interpreter", "cpu", "emulator"] {
        let run = |arguments| sandbox().run(&format!("{line} --device {device} {arguments}")).json();
        let wanted = json!({
            "ys": [3.0, 0.0], "value": [3.0, 0.0], "j": 2, "term": 2.0, "mean": 1.5, "step.ys": [10.0, 4.0], "map": [-10.0, -4.0],
        });
        assert_eq!(run("xs=[5,2]"), wanted, "{device}");
        assert_eq!(run("rounds=0")["value"], json!([]));
    }
    sandbox().run("gc run graph.ron --output outer.inner.trem").fails(1, &["did you mean `outer.inner.term`"]);
}

#[test]
fn trace_prints_each_round() {
    let traced = sandbox()
        .run("gc run graph.ron --trace outer.ys --trace outer.inner.term --trace outer.mean.mean --trace step.ys");
    traced.succeeds().prints(&["ys: f32[2] = [2.0, -1.0]"]).says(&[
        "device: interpreter",
        "round 0 of `outer`, outer.ys: f32[2] = [4.0, 1.0]",
        "round 0 of `outer`, round 1 of `outer.inner`, outer.inner.term: f32 = 2.0",
        "round 1 of `outer`, outer.mean.mean: f32 = 0.5",
        "round 2 of `outer`, outer.ys: f32[2] = [2.0, -1.0]",
        "\nstep.ys: f32[2] = [8.0, 2.0]",
    ]);
    sandbox().run("gc run graph.ron --trace outer.moves").fails(1, &["did you mean `outer.moved`"]);
    sandbox().run("gc run graph.ron --trace outer.ys --device cpu").fails(2, &["interpreter"]);
}

#[test]
fn trace_shows_the_loop_that_was_written() {
    let sandbox = Sandbox::new(
        r#"Graph(inputs: { "w": "f32 = 2" }, outputs: ["l.x", "g.w"], nodes: {
            "l": Loop(state: { "x": "w", "i": "0" }, while: "i < 2", nodes: { "y": Value("x * x") }, next: { "x": "y", "i": "i + 1" }),
            "g": Grad(of: "l.x", wrt: ["w"]),
        })"#,
    );
    for more in ["", "--output l.y"] {
        let rounds = "round 0 of `l`, l.y: f32 = 4.0\nround 1 of `l`, l.y: f32 = 16.0\n";
        sandbox.run(&format!("gc run graph.ron --trace l.y {more}")).succeeds().says(&[rounds]);
    }
    sandbox.run("gc run graph.ron --trace l").fails(1, &["`l.x`"]);
}

#[test]
fn an_error_in_a_loop_names_the_round() {
    let place = "in round 1 of `outer`, round 1 of `outer.inner`, in node `outer.inner.term`: index 5";
    sandbox().run("gc run graph.ron at=5 --device interpreter").fails(1, &[place]);
    sandbox().run("gc run graph.ron at=5 --device cpu").fails(1, &["outer.inner.term", "`--device interpreter`"]);
}

#[test]
fn trap_nan_names_the_first_node_and_index() {
    sandbox().run("gc run graph.ron --trap-nan").succeeds();
    let first = "in round 2 of `outer`, in node `outer.less`: it makes a NaN at index [1]";
    sandbox().run("gc run graph.ron --trap-nan rounds=9").fails(1, &[first]);
    let sandbox = sandbox();
    sandbox.write("xs.json", r#"[1, "nan"]"#);
    sandbox
        .run("gc run graph.ron --trap-nan xs=xs.json")
        .fails(1, &["round 0", "and so has `outer.ys`, which it reads"]);
}
