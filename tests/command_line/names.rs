//! Quotes, line breaks and other alphabets, wherever a name or a string may go.

use serde_json::json;

use crate::sandbox::{DEVICES, Sandbox};

const AWKWARD: &str = r#"Graph(
    inputs: { "größe": "f32[长] = [2, 1]", "t": "{名: str, node: i32}[m]" },
    nodes: {
        "é": Sort(over: "größe"),
        "è": Scan(over: "é", f: "+"),
        "shared": Sort(over: "è", by: [Desc("|x| x")]),
        "graph": Map(over: "t", f: "|r| {名: if r.node > 0 { r.名 } else { '*/ \"a\",\r\n''b'' \\' }, node: r.node}"),
    },
    checks: { "a \"b\"\n\\ {} %n é \u{0}": "größe[0] > 0.0" },
    outputs: ["shared", "graph"],
)"#;

#[test]
fn they_reach_neither_the_ptx_nor_the_linker() {
    let sandbox = Sandbox::built(AWKWARD);
    assert!(std::fs::read(sandbox.path("build/graph/graph.ptx")).unwrap().is_ascii());
    sandbox.run("gc-run build/graph t=[] größe=[0]").fails(1, &["a \"b\"\n\\ {} %n é \0"]);
    sandbox.write("t.json", json!([{"名": "", "node": 0}]).to_string());
    for device in DEVICES {
        assert_eq!(
            sandbox.run(&format!("gc run graph.ron t=t.json --json --device {device}")).json(),
            json!({"shared": [3.0, 1.0], "graph": [{"名": "*/ \"a\",\r\n'b' \\", "node": 0}]})
        );
    }
}

#[test]
fn they_break_no_explanation() {
    let sandbox = Sandbox::new(AWKWARD);
    assert!(sandbox.run("gc explain graph.ron --format json").json().to_string().contains("größe"));
    for line in sandbox.run("gc explain graph.ron --format dot").prints(&["größe"]).stdout.lines() {
        let unescaped = line.replace("\\\\", "").replace("\\\"", "");
        assert!(
            unescaped.matches('"').count() % 2 == 0 && unescaped.split('"').step_by(2).all(str::is_ascii),
            "{line}"
        );
    }
}

const QUOTED: &str = r#"Graph(
    inputs: { "p": "{`../up`: i64, `a.b`: i64, a: {b: i64}, `\"\n\u{1b}*/ é``\\`: i64, ``: i64}[h, w]" },
    nodes: { "q": Map(over: "p", f: "|r| r + r"), "sums": Fold(over: "q", f: "+", axis: 0) },
    outputs: ["q", "sums.`../up`", "sums.``"],
)"#;

#[test]
fn names_in_backticks_stay_in_their_folder_and_can_be_pasted() {
    let sandbox = Sandbox::built(QUOTED);
    assert!(std::fs::read(sandbox.path("build/graph/graph.ptx")).unwrap().is_ascii());
    let declared = QUOTED.lines().nth(1).unwrap().split_once(": \"").unwrap().1.trim_end_matches("\" },");
    sandbox.run("gc-run build/graph").fails(1, &[declared]);

    let row = |by: i64| json!({"../up": by, "a.b": 2 * by, "a": {"b": 3 * by}, "\"\n\x1b*/ é`\\": 4 * by, "": 5 * by});
    sandbox.write("p.json", json!([[row(1)]]).to_string());
    assert!(!sandbox.run("gc-run build/graph p=p.json -o out").succeeds().stdout.contains('\x1b'));
    let fields = ["%", "%22%0A%1B%2A%2F é`%5C", "%2E%2E%2Fup", "a%2Eb", "a.b"].map(|field| format!("q.{field}.npy"));
    let files: Vec<_> = sandbox.files("out").into_keys().map(|file| file.into_string().unwrap()).collect();
    assert_eq!((&files[..2], &files[2..]), (&["%.npy", "%2E%2E%2Fup.npy"].map(String::from)[..], &fields[..]));

    sandbox.write("echo.ron", format!(r#"Graph(inputs: {{ "q": "{declared}" }}, nodes: {{}}, outputs: ["q"])"#));
    assert_eq!(sandbox.run("gc run echo.ron --inputs out --json --device interpreter").json()["q"], json!([[row(2)]]));
}

#[test]
fn strings_come_back_from_every_table_format() {
    let sandbox = Sandbox::built(r#"Graph(inputs: { "t": "{名: str, node: i32}[m]" }, nodes: {}, outputs: ["t"])"#);
    let strings = ["a,\"b\"\n", " both ends ", "", "\u{feff}é\t|;", "\r", "\r\n", "NA", "\"", "\0", "名,node"];
    let table = json!(strings.map(|string| json!({"名": string, "node": 1})));
    sandbox.write("given.json", table.to_string());
    for format in ["csv", "tsv", "tbl", "json", "parquet", "arrow"] {
        sandbox.run(&format!("gc-run build/graph t=given.json --save t=t.{format}")).succeeds();
        assert_eq!(sandbox.run(&format!("gc-run build/graph t=t.{format} --json")).json()["t"], table, "{format}");
    }
}
