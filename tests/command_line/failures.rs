//! Each failure gives one clear error: status 2 for a wrong call, and 1 for anything else.

use std::fs;

use serde_json::json;

use crate::sandbox::{DEVICES, Sandbox};
use crate::{DOT, MISTYPED};

#[test]
fn a_wrong_call() {
    let sandbox = Sandbox::built(DOT);
    for (line, culprit) in [
        ("gc compile graph.ron", "compile"),
        ("gc build", "GRAPH.ron"),
        ("gc build graph.ron --fast", "--fast"),
        ("gc build graph.ron --target metal", "metal"),
        ("gc build graph.ron --arch sm_12", "sm_80"),
        ("gc explain graph.ron --format pdf", "pdf"),
        ("gc run graph.ron --device tpu", "tpu"),
        ("gc run graph.ron zs=[1]", "zs"),
        ("gc-run build/graph zs=[1]", "zs"),
        ("gc-run build/graph --device interpreter", "interpreter"),
        ("gc-run build/graph --save total=total.npy", "total"),
    ] {
        sandbox.run(line).fails(2, &[culprit]);
    }
}

#[test]
fn a_fault_in_the_graph() {
    let sandbox = Sandbox::new(MISTYPED);
    for verb in ["build", "check", "explain", "run"] {
        sandbox.run(&format!("gc {verb} graph.ron")).fails(1, &["graph.ron:3:36", "^^^^^^", "`values`"]);
        sandbox.run(&format!("gc {verb} absent.ron")).fails(1, &["absent.ron"]);
    }
    assert!(!sandbox.path("build").exists());
}

#[test]
fn a_default_that_fails() {
    let sandbox = Sandbox::new(r#"Graph(inputs: { "steps": "i64 = 1 / 0" }, nodes: {}, outputs: ["steps"])"#);
    sandbox.run("gc check graph.ron").fails(1, &["steps", "zero"]);
}

#[test]
fn a_damaged_artifact() {
    let sandbox = Sandbox::built(DOT);
    for name in ["plan.ron", "graph.ptx", "graph.so"] {
        let file = format!("build/graph/{name}");
        let whole = fs::read(sandbox.path(&file)).unwrap();
        let mut changed = whole.clone();
        changed[whole.len() / 2] ^= 1;
        for damaged in [&changed, &whole[..whole.len() / 2], &[]] {
            sandbox.write(&file, damaged);
            sandbox.run("gc-run build/graph").fails(1, &[name]);
        }
        fs::remove_file(sandbox.path(&file)).unwrap();
        sandbox.run("gc-run build/graph").fails(1, &[name]);
        sandbox.write(&file, whole);
    }
    sandbox.run("gc-run build/graph").prints(&["32"]);
}

#[test]
fn an_input_of_the_wrong_type_or_shape() {
    let sandbox = Sandbox::built(DOT);
    sandbox.write("text.npy", "1, 2, 3");
    sandbox.run("gc-run build/graph xs=[1,true,3]").fails(1, &["xs", "f32"]);
    sandbox.run("gc-run build/graph xs=[[1,2,3]]").fails(1, &["xs"]);
    sandbox.run("gc-run build/graph xs=[1,2]").fails(1, &["xs", "ys", "`n`"]);
    sandbox.run("gc-run build/graph xs=text.npy").fails(1, &["xs", "text.npy"]);
    sandbox.run("gc-run build/graph xs=absent.npy").fails(1, &["xs", "absent.npy"]);
}

#[test]
fn a_damaged_file_on_which_the_decoder_panics() {
    let sandbox = Sandbox::built(r#"Graph(inputs: { "t": "{x: i64}[n]" }, nodes: {}, outputs: ["t"])"#);
    sandbox.run(r#"gc-run build/graph 't=[{"x": 1}, {"x": 2}]' --save t=t.arrow"#).succeeds();
    let whole = fs::read(sandbox.path("t.arrow")).unwrap();
    // The footer ends with each batch's lengths, and the decoder panics on a negative one.
    let panics_with_flip_at = |&at: &usize| {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x80;
        sandbox.write("t.arrow", damaged);
        sandbox.run("gc-run build/graph t=t.arrow").stderr.contains("found it inconsistent")
    };
    (0..whole.len()).rev().find(panics_with_flip_at).expect("some flip makes the decoder panic");
    for program in ["gc-run build/graph", "gc run graph.ron --device interpreter"] {
        let outcome = sandbox.run(&format!("{program} t=t.arrow"));
        assert!(!outcome.fails(1, &["t.arrow", "damaged"]).stderr.contains("panicked"), "{outcome:#?}");
    }
}

#[test]
fn too_little_memory() {
    let sandbox = Sandbox::new(
        r#"Graph(inputs: { "n": "i64" }, nodes: { "huge": Generate(shape: "[n, n]", f: "|i, j| i") }, outputs: ["huge"])"#,
    );
    for device in DEVICES {
        // The second has 2^64 elements, which must not wrap to none.
        for n in [1_u64 << 22, 1 << 32] {
            sandbox.run(&format!("gc run graph.ron n={n} --device {device}")).fails(1, &["huge"]);
        }
        sandbox.run(&format!("gc run graph.ron n=4000000 --device {device}")).fails(1, &["memory"]);
    }
}

#[test]
fn a_gpu_that_is_not_there() {
    let sandbox = Sandbox::built(DOT);
    for line in ["gc-run build/graph --device gpu", "gc run graph.ron --device gpu:1"] {
        sandbox.run(line).fails(1, &["driver"]);
    }
}

#[test]
fn an_index_out_of_range_writes_nothing_and_the_next_run_works() {
    let sandbox = Sandbox::new(
        r#"Graph(
            inputs: { "table": "i64[n] = [10, 20, 30]", "at": "i64[m]" },
            nodes: { "picked": Map(over: "at", f: "|i| table[i]") },
            outputs: ["picked"],
        )"#,
    );
    for device in DEVICES {
        let run = |at: &str| sandbox.run(&format!("gc run graph.ron at={at} --device {device} --json -o {device}"));
        run("[0,77]").fails(1, &["picked", "table", "77", "3"]);
        assert!(!sandbox.path(device).join("picked.npy").exists());
        assert_eq!(run("[2,0]").json(), json!({"picked": [30, 10]}));
    }
}
