//! What `--save` and `-o` write, and what they do to the files that are already there.

use serde_json::json;

use crate::sandbox::Sandbox;

const RUN: &str = "gc run graph.ron --device interpreter";

fn two_outputs() -> Sandbox {
    Sandbox::new(r#"Graph(nodes: {"a": Value("1"), "b": Value("2")}, outputs: ["a", "b"])"#)
}

#[test]
fn two_outputs_cannot_share_a_file() {
    let sandbox = two_outputs();
    sandbox.shell("ln -s x.json link.json").succeeds();
    for flags in
        ["--save a=x.json --save b=./x.json", "--save a=x.json --save b=link.json", "-o out --save a=out/b.npy"]
    {
        sandbox.run(&format!("{RUN} {flags}")).fails(2, &["`a` and `b` would both be saved"]);
    }
    assert!(!sandbox.path("x.json").exists() && !sandbox.path("out").exists());
}

#[test]
fn a_replaced_file_keeps_its_permissions() {
    let script = format!("echo 0 > a.json; chmod 600 a.json; {RUN} --save a=a.json; stat -c %a a.json; cat a.json");
    two_outputs().shell(&script).prints(&["600\n1\n"]);
}

#[test]
fn a_link_is_followed_before_its_file_exists() {
    let script = format!("ln -s new/b.json link.json; {RUN} --save b=link.json >&2; test -L link.json; cat new/b.json");
    assert_eq!(two_outputs().shell(&script).succeeds().stdout, "2\n");
}

#[test]
fn no_output_appears_if_one_cannot() {
    let sandbox = two_outputs();
    sandbox.write("taken", "");
    sandbox.run(&format!("{RUN} --save a=a.json --save b=taken/b.json")).fails(1, &["output `b`", "taken"]);
    assert!(!sandbox.path("a.json").exists());
}

#[test]
fn a_read_only_file_is_not_replaced() {
    let sandbox = two_outputs();
    sandbox.shell("mkdir out; echo 0 | tee a.json > out/b.npy; chmod 444 a.json out/b.npy").succeeds();
    sandbox.run(&format!("{RUN} --save a=a.json")).fails(1, &["a.json", "read-only"]);
    sandbox.run(&format!("{RUN} -o out")).fails(1, &["b.npy", "read-only"]);
    assert_eq!(sandbox.shell("cat a.json out/*").succeeds().stdout, "0\n0\n");
}

#[test]
fn old_and_new_fields_do_not_mix() {
    let sandbox = Sandbox::new(r#"Graph(inputs: {"t": "{a: i64, b: i64}"}, nodes: {}, outputs: ["t"])"#);
    sandbox.write("narrow.ron", r#"Graph(nodes: {"t": Value("{a: 3}"), "u": Value("4")}, outputs: ["t", "u"])"#);
    sandbox.run(&format!(r#"{RUN} 't={{"a": 1, "b": 2}}' -o out --save t=out/t_copy.json"#)).succeeds();
    sandbox.run("gc run narrow.ron --device interpreter -o out").succeeds().says(&["t.b.npy", "renamed"]);
    assert_eq!(Vec::from_iter(sandbox.files("out").into_keys()), ["t.a.npy", "t.b.npy.old", "t_copy.json", "u.npy"]);
    sandbox.run(&format!("{RUN} --inputs out")).fails(1, &["t.b.npy"]);
}

const COPY: &str = r#"Graph(inputs: {"t": "{s: str}[n]"}, nodes: {"u": Map(over: "t", f: "|r| r")}, outputs: ["u"])"#;

#[test]
fn no_output_goes_into_a_table_that_is_read() {
    let sandbox = Sandbox::new(COPY);
    sandbox.shell("mkdir t; printf 's\\na\\n' > t/a.csv; ln -s t link").succeeds();
    for run in [RUN.to_owned(), format!("{RUN} --stream t")] {
        for flags in ["t=t -o t/out", "t=t -o t", "t=link --save u=t/u.csv", "--inputs . -o link/out"] {
            sandbox.run(&format!("{run} {flags}")).fails(1, &["would read that as part of the table"]);
        }
        assert_eq!(sandbox.run(&format!("{run} t=t -o t/_out --json")).json(), json!({"u": [{"s": "a"}]}));
    }
}

#[test]
fn one_flag_turns_the_escape_of_formulas_off() {
    let sandbox = Sandbox::new(COPY);
    sandbox.write("t.csv", "s\n=a\n\"'=b\"\n");
    for run in [RUN.to_owned(), format!("{RUN} --stream t --batch-rows 1")] {
        let saved = || sandbox.shell("gunzip < u.csv.gz").stdout;
        let escaping = sandbox.run(&format!("{run} t=t.csv --save u=u.csv.gz --json"));
        assert_eq!(escaping.says(&["from 1 quoted string", "before 2 string"]).json()["u"][1]["s"], "=b");
        assert_eq!(saved(), "s\n\"'=a\"\n\"'=b\"\n");
        let raw = sandbox.run(&format!("{run} t=t.csv --save u=u.csv.gz --no-formula-escape"));
        assert!(!raw.succeeds().stderr.contains("note"));
        assert_eq!(saved(), "s\n=a\n'=b\n");
    }
}
