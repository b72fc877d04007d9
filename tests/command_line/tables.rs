//! Finding a table's type, and the arguments that say where and how to read it.

use std::fs;

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn a_printed_schema_reads_its_file_from_standard_input() {
    let sandbox = Sandbox::new("");
    sandbox.write("t.csv", b"Order ID;Stra\xdfe;Sold\n1;-;2024-03-01 1:30 PM\n2;K\xf6;2024-03-01 12:00+02\n");
    sandbox.run("gc schema t.csv").fails(1, &["t.csv", "line 1", "--encoding"]);
    let script = r#"
        type=$(gc schema t.csv --null - --encoding latin1)
        echo "Graph(inputs: {\"t\": \"$type\"}, nodes: {}, outputs: [\"t\"])" > graph.ron
        gzip < t.csv | gc run graph.ron t=- --null - --encoding t=latin1 --device interpreter --json"#;
    let rows = json!([
        {"Order ID": 1, "Straße": null, "Sold": "2024-03-01T13:30:00Z"},
        {"Order ID": 2, "Straße": "Kö", "Sold": "2024-03-01T10:00:00Z"},
    ]);
    assert_eq!(sandbox.shell(script).json(), json!({ "t": rows }));
}

#[test]
fn partitions_that_the_filter_rules_out_are_not_opened() {
    let sandbox = Sandbox::new(
        r#"Graph(
            inputs: { "t": "{year: i32, units: i64}[n]", "since": "i32" },
            nodes: { "late": Filter(over: "t", keep: "|r| r.year >= since"), "sum": Fold(over: "late.units", f: "+") },
            outputs: ["sum"],
        )"#,
    );
    for (year, file, text) in [(2022, "0.parquet", "damaged"), (2023, "0.csv", "units\n5"), (2024, "0", "units\n7")] {
        fs::create_dir_all(sandbox.path(format!("t/year={year}"))).unwrap();
        sandbox.write(&format!("t/year={year}/{file}"), text);
    }
    sandbox.run("gc build graph.ron --target cpu --stream t").succeeds();
    for table in ["t", "t/year=*/0*"] {
        let outcome = sandbox.run(&format!("gc-run build/graph t={table} since=2023 --json"));
        assert_eq!(outcome.says(&["rules out 1 of 3 files"]).json(), json!({"sum": 12}));
    }
    assert_eq!(sandbox.run("gc-run build/graph t=t since=2025 --json").json(), json!({"sum": 0}));
    sandbox.run("gc-run build/graph t=t since=2022").fails(1, &["year=2022", "damaged"]);
}

#[test]
fn a_whole_run_skips_row_groups_unless_more_than_filters_see_the_rows() {
    let graph = |keep: &str, more: &str| {
        format!(
            r#"Graph(inputs: {{"t": "{{x: i64}}[n]", "below": "i64"}},
                nodes: {{"kept": Filter(over: "t", keep: "{keep}"), "all": Value("len(kept) + {more}")}}, outputs: ["all"])"#
        )
    };
    let sandbox =
        Sandbox::new(r#"Graph(nodes: {"t": Generate(shape: "[300000]", f: "|i| {x: 299999 - i}")}, outputs: ["t"])"#);
    sandbox.run("gc run graph.ron --device cpu --save t=t.parquet").succeeds();
    for (keep, more, all, skips) in [
        ("|r| r.x < below", "0", 10, true),
        ("|r| r.x < below", "n", 300_010, false),
        ("|r| r.x < below", "t[0].x", 300_009, false),
        ("|r; i| r.x < below && i > 299995", "0", 4, false),
        ("|r| r.x < below && t[0].x > 200000", "0", 10, false),
    ] {
        sandbox.write("graph.ron", graph(keep, more));
        let outcome = sandbox.run("gc run graph.ron t=t.parquet below=10 --device cpu --json");
        assert_eq!(outcome.json()["all"], all, "{keep}, {more}");
        assert_eq!(outcome.stderr.contains("rules out 2 of 3 row groups of `t`"), skips, "{outcome:?}");
    }
}

#[test]
fn a_stream_skips_row_groups_of_its_other_tables() {
    let sandbox =
        Sandbox::new(r#"Graph(nodes: {"t": Generate(shape: "[300000]", f: "|i| {x: 299999 - i}")}, outputs: ["t"])"#);
    sandbox.run("gc run graph.ron --device cpu --save t=t.parquet").succeeds();
    sandbox.write(
        "graph.ron",
        r#"Graph(inputs: {"xs": "i64[m]", "t": "{x: i64}[n]"}, outputs: ["sum"], nodes: {
            "kept": Filter(over: "t", keep: "|r| r.x < 10"),
            "sum": Fold(over: Join(left: "xs", right: "kept", left_key: "|x| x", right_key: ".x", kind: Semi), f: "+"),
        })"#,
    );
    sandbox.run("gc build graph.ron --target cpu --stream xs").succeeds();
    let outcome = sandbox.run("gc-run build/graph xs=[3,50,9,299999] t=t.parquet --batch-rows 2 --json");
    assert_eq!(outcome.says(&["rules out 2 of 3 row groups of `t`"]).json(), json!({"sum": 12}));
}

#[test]
fn a_test_against_many_strings_makes_no_more_code_for_each() {
    let literals = Vec::from_iter((0..1000).map(|n| format!("'w{n}'"))).join(", ");
    let sandbox = Sandbox::new(&format!(
        r#"Graph(inputs: {{"t": "{{word: str, x: i64}}[n]"}}, outputs: ["sum"], nodes: {{
            "kept": Filter(over: "t", keep: "|r| r.word in ({literals}) && r.x > 0"), "sum": Fold(over: "kept.x", f: "+"),
        }})"#
    ));
    sandbox.run("gc build graph.ron --target ptx").succeeds();
    let files = sandbox.files("build/graph");
    assert!(files.keys().any(|name| name == "graph.prune0.ptx"), "`x` still rules row groups out");
    assert!(files.values().map(Vec::len).sum::<usize>() < 500_000);
}
