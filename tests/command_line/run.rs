//! Runs that succeed: their inputs, their outputs and their measurements.

use serde_json::{Value, json};

use crate::DOT;
use crate::sandbox::{DEVICES, Sandbox};

#[test]
fn every_run_names_its_device() {
    let sandbox = Sandbox::new(DOT);
    for device in DEVICES {
        sandbox.run(&format!("gc run graph.ron xs=[2,2,2] --device {device}")).prints(&["dot", "30"]).says(&[device]);
    }
    assert!(!sandbox.path("build").exists());
}

#[test]
fn auto_says_why_it_took_the_cpu() {
    let sandbox = Sandbox::built(DOT);
    let (from_graph, from_artifact) = (sandbox.run("gc run graph.ron"), sandbox.run("gc-run build/graph"));
    from_artifact.prints(&["32"]).says(&["cpu", "driver"]);
    assert_eq!(from_graph.stderr, from_artifact.stderr);
}

#[test]
fn output_adds_a_node() {
    let sandbox = Sandbox::new(DOT);
    for device in DEVICES {
        let outputs = sandbox.run(&format!("gc run graph.ron --device {device} --output products --json")).json();
        assert_eq!(outputs, json!({"dot": 32.0, "products": [4.0, 10.0, 18.0]}));
    }
}

#[test]
fn what_one_run_writes_another_reads() {
    let sandbox = Sandbox::built(
        r#"Graph(
            inputs: { "grid": "u8[h, w]", "pairs": "(f16, bool)[n]", "point": "{x: f64, y: i64}", "count": "u64" },
            nodes: {},
            outputs: ["grid", "pairs", "point", "count"],
        )"#,
    );
    let values = json!({
        "grid": [[1, 2, 3], [4, 5, 255]],
        "pairs": [[0.5, true], ["-inf", false]],
        "point": {"x": 0.1, "y": i64::MIN},
        "count": u64::MAX,
    });
    let given: Vec<_> = values.as_object().unwrap().iter().map(|(name, value)| format!("'{name}={value}'")).collect();
    sandbox.run(&format!("gc-run build/graph {} -o saved --save grid=grid.json", given.join(" "))).succeeds();
    assert!(sandbox.path("saved/grid.npy").is_file() && sandbox.path("saved/pairs.0.npy").is_file());
    assert_eq!(sandbox.run("gc-run build/graph --inputs saved --json").json(), values);
    assert_eq!(sandbox.run("gc-run build/graph grid=grid.json --inputs saved --json").json(), values);
    assert_eq!(sandbox.run("gc-run build/graph count=7 --inputs saved --json").json()["count"], 7);
}

#[test]
fn bench_ends_with_a_line_of_json_that_shows_the_fusion() {
    let sandbox = Sandbox::new(DOT);
    let bench = |flags: &str| -> Value {
        let outcome = sandbox.run(&format!("gc run graph.ron --device emulator --bench {flags}"));
        serde_json::from_str(outcome.succeeds().stdout.lines().last().unwrap()).unwrap()
    };
    let (fused, unfused) = (bench("-o results"), bench("--no-fuse"));
    assert!(sandbox.path("results/dot.npy").is_file());
    assert!(fused["device"].as_str().unwrap().contains("emulator"));
    assert!(fused["prepare_ms"].is_number() && fused["temp_bytes"].is_u64());
    assert!(0.0 < fused["min_ms"].as_f64().unwrap() && fused["min_ms"].as_f64() <= fused["median_ms"].as_f64());
    assert_eq!((&fused["launches"], &unfused["launches"]), (&json!(1), &json!(2)));
}

#[test]
fn profile_names_each_kernel() {
    let outcome = Sandbox::new(DOT).run("gc run graph.ron --no-fuse --profile");
    let text = format!("{}{}", outcome.succeeds().stdout, outcome.stderr);
    assert!(text.contains("products") && text.contains("GB/s"), "{text}");
}

#[test]
fn the_users_text_stays_text() {
    let message = "no \"%s\" {0} \\ */\n.entry é;";
    let sandbox = Sandbox::new(&format!(
        r#"Graph(
            inputs: {{ "main": "i64[n]" }},
            nodes: {{ "memcpy": Map(over: "main", f: "|x| x + 1"), "WARP_SZ": Fold(over: "memcpy", f: "+") }},
            checks: {{ {message:?}: "WARP_SZ > 0" }},
            outputs: ["WARP_SZ"],
        )"#
    ));
    for device in DEVICES {
        let run =
            |input: &str| sandbox.run(&format!("gc run graph.ron main={input} --device {device} --no-fuse --json"));
        assert_eq!(run("[1,2]").json(), json!({"WARP_SZ": 5}));
        run("[-9]").fails(1, &[message]);
    }
    assert!(sandbox.run("gc explain graph.ron --format json").json().is_object());
}
