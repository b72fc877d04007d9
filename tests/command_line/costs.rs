//! What is stored and what shares a kernel, as `gc explain` tells it. A case can only bound these from above.

use serde_json::Value;

use crate::sandbox::Sandbox;

/// `slow` and `slow_rows` are costly maps of the inputs `xs` and `m`.
fn explain(nodes: &str, outputs: &str) -> Value {
    let graph = format!(
        r#"Graph(
            inputs: {{ "xs": "i64[n]", "ys": "i64[k]", "m": "i64[r, c]" }},
            functions: {{ "churn": "|x| {{ let mut y = x; for _ in 0..k {{ y = y * y + x; }} y }}" }},
            nodes: {{ "slow": Map(over: "xs", f: "churn"), "slow_rows": Map(over: "m", f: "churn"), {nodes} }},
            outputs: [{outputs}],
        )"#
    );
    Sandbox::new(&graph).run("gc explain graph.ron --format json").json()
}

fn stores_slow(nodes: &str) -> bool {
    let stored = &explain(nodes, r#""out""#)["stored"];
    stored.as_array().unwrap().iter().any(|stored| stored["array"].as_str().unwrap().starts_with("slow"))
}

fn gather(shape: &str, f: &str) -> String {
    format!(r#""out": Generate(shape: "{shape}", f: "{f}")"#)
}

#[test]
fn a_costly_array_that_is_read_once_is_not_stored() {
    for (shape, f) in [
        ("[n]", "|i| slow[(i + 7) % n]"),
        ("[n / 2]", "|i| slow[(n - 1 - 2 * i) as i32]"),
        ("[k, n / k]", "|i, j| slow[j * k + i]"),
        ("[n / 4, 4]", "|i, j| slow[4 * i + j]"),
        ("[r * c]", "|i| slow_rows[i / c, i % c]"),
    ] {
        assert!(!stores_slow(&gather(shape, f)), "{f}");
    }
}

#[test]
fn a_costly_array_that_is_read_again_is_stored() {
    for (shape, f) in [
        ("[n - k, k]", "|i, j| slow[i + j]"),
        ("[n / 4, 5]", "|i, j| slow[2 * i + j]"),
        ("[k, k]", "|i, j| slow[i * j]"),
        ("[n * k]", "|i| slow[i / k]"),
    ] {
        assert!(stores_slow(&gather(shape, f)), "{f}");
    }
    for nodes in [
        r#""next": Map(over: "slow", f: "|x| x + 1"), "out": Map(over: "slow", f: "|x; i| x + next[n - 1 - i]")"#,
        r#""peaks": Fold(over: "slow_rows", f: "max", axis: 1), "out": Map(over: "slow_rows", f: "|x; i, j| x - peaks[i]")"#,
    ] {
        assert!(stores_slow(nodes), "{nodes}");
    }
}
