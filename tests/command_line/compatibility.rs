//! What earlier builds wrote is kept in `tests/compatibility/VERSION`. Its graphs and output files must go on working.

use std::fs;
use std::path::{Path, PathBuf};

use gc_tests::{files, root};
use serde_json::Value;

use crate::DOT;
use crate::sandbox::{Outcome, Sandbox};

fn kept(pattern: &str) -> Vec<PathBuf> {
    let found = files(&root().join("tests/compatibility"), pattern);
    assert!(!found.is_empty(), "nothing matches {pattern}");
    found
}

fn gives(folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(folder.join("gives.json")).unwrap()).unwrap()
}

fn run_in(folder: &Path, line: &str) -> Outcome {
    Outcome::of(Sandbox::new("").command(line).current_dir(folder).env_remove("CUDA_VISIBLE_DEVICES"))
}

#[test]
fn a_stored_artifact_runs_or_is_refused_until_it_is_built_again() {
    for artifact in kept("*/*/artifact") {
        let (folder, sandbox) = (artifact.parent().unwrap(), Sandbox::new(""));
        let copy = sandbox.path("artifact");
        fs::create_dir(&copy).unwrap();
        for file in files(&artifact, "*") {
            fs::copy(&file, copy.join(file.file_name().unwrap())).unwrap();
        }
        let run = || run_in(folder, &format!("gc-run {} --inputs . --json --device cpu", copy.display()));
        let version = folder.parent().unwrap().file_name().unwrap().to_str().unwrap();
        if version != gc_plan::FORMAT_VERSION.to_string() {
            run().fails(1, &[&format!("format version {version}"), "reads version 2", "build the artifact again"]);
        } else if cfg!(target_arch = "x86_64") {
            assert_eq!(run().json(), gives(folder));
        }
        run_in(folder, &format!("gc build graph.ron --target cpu -o {}", copy.display())).succeeds();
        assert_eq!(run().json(), gives(folder));
    }
}

#[test]
fn earlier_output_files_are_read() {
    for folder in kept("*/files") {
        let line = "gc run graph.ron --inputs folder --device interpreter --json";
        assert_eq!(run_in(&folder, line).json(), gives(&folder));
        for file in files(&folder, "saved/*") {
            let (name, file) = (file.file_prefix().unwrap().display(), file.strip_prefix(&folder).unwrap().display());
            assert_eq!(run_in(&folder, &format!("{line} {name}={file}")).json(), gives(&folder), "{file}");
        }
    }
}

#[test]
fn a_later_version_is_refused_by_name() {
    let sandbox = Sandbox::built(DOT);
    sandbox.write("build/graph/plan.ron", "(\n    version: 7,\n    all_else: Unknown,\n)\n");
    sandbox.run("gc-run build/graph").fails(1, &["format version 7", "reads version 2"]);
    sandbox.write("graph.ron", r#"Graph(nodes: { "a": Novel(over: ["b"], how: Well(1)) }, version: 7)"#);
    sandbox.run("gc check graph.ron").fails(1, &["version 7"]);
}
