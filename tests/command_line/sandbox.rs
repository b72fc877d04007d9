//! A folder to run the programs in, and what they did there.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

/// Every device that a machine without a GPU has.
pub const DEVICES: [&str; 3] = ["interpreter", "cpu", "emulator"];

/// The folder of `gc`, `gc-run` and the libraries. Cargo builds no other package's programs for a test, so this does.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let test = env::current_exe().unwrap();
    let folder = test.ancestors().nth(2).expect("tests are in target/PROFILE/deps");
    let profile = folder.file_name().filter(|name| *name != "debug").unwrap_or("dev".as_ref());
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(gc_tests::root()).args(["build", "--quiet", "--workspace", "--profile"]).arg(profile);
    // What cargo tells a test of its package would make build scripts run again.
    for (name, _) in env::vars_os() {
        if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
            cargo.env_remove(name);
        }
    }
    assert!(cargo.arg("--target-dir").arg(folder.parent().unwrap()).status().unwrap().success());
    folder.to_owned()
});

pub struct Sandbox(TempDir);

impl Sandbox {
    /// A folder that holds this graph as `graph.ron`.
    pub fn new(graph: &str) -> Self {
        let sandbox = Self(TempDir::new().unwrap());
        sandbox.write("graph.ron", graph);
        sandbox
    }

    /// The same, with the graph's artifact in `build/graph`.
    pub fn built(graph: &str) -> Self {
        let sandbox = Self::new(graph);
        sandbox.run("gc build graph.ron").succeeds();
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    /// The bytes of each file in a folder.
    pub fn files(&self, folder: &str) -> BTreeMap<OsString, Vec<u8>> {
        let entries = fs::read_dir(self.path(folder)).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
    }

    /// A command line, split as a shell would. It sees no GPU, so that it does the same on every machine.
    pub fn command(&self, line: &str) -> Command {
        self.command_of(&program_and_arguments(line))
    }

    fn command_of(&self, words: &[OsString]) -> Command {
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).current_dir(&self.0).env("CUDA_VISIBLE_DEVICES", "");
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        Outcome::of(&mut self.command(line))
    }

    /// Runs a script of bash, which stops at the first failure.
    pub fn shell(&self, script: &str) -> Outcome {
        let path = env::var_os("PATH").unwrap();
        let path = env::join_paths([PROGRAMS.clone()].into_iter().chain(env::split_paths(&path))).unwrap();
        Outcome::of(self.command_of(&["bash", "-ec", script].map(OsString::from)).env("PATH", path))
    }

    /// Runs a command line under a limit of the shell's `ulimit`, such as `-f 8`.
    pub fn run_within(&self, limit: &str, line: &str) -> Outcome {
        let shell = ["sh", "-c", &format!(r#"ulimit {limit} && exec "$0" "$@""#)].map(OsString::from);
        Outcome::of(&mut self.command_of(&[&shell[..], &program_and_arguments(line)].concat()))
    }
}

fn program_and_arguments(line: &str) -> Vec<OsString> {
    let words = shlex::split(line).unwrap();
    [program(&words[0]).into()].into_iter().chain(words[1..].iter().map(OsString::from)).collect()
}

pub fn program(name: &str) -> PathBuf {
    PROGRAMS.join(name)
}

#[derive(Debug)]
pub struct Outcome {
    #[expect(dead_code, reason = "a failed test prints it")]
    line: String,
    status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let (stdout, stderr) = (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        Self { line: format!("{command:?}"), status: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        assert_eq!(self.status, Some(0), "{self:#?}");
        self
    }

    /// Succeeds, with each of these on standard output.
    #[track_caller]
    pub fn prints(&self, texts: &[&str]) -> &Self {
        texts.iter().for_each(|text| assert!(self.stdout.contains(text), "no `{text}` in {self:#?}"));
        self.succeeds()
    }

    /// Has each of these on standard error.
    #[track_caller]
    pub fn says(&self, texts: &[&str]) -> &Self {
        texts.iter().for_each(|text| assert!(self.stderr.contains(text), "no `{text}` in {self:#?}"));
        self
    }

    /// Exits with this status and one error, which holds each of these.
    #[track_caller]
    pub fn fails(&self, status: i32, texts: &[&str]) -> &Self {
        assert_eq!(self.status, Some(status), "{self:#?}");
        assert_eq!(self.stderr.lines().filter(|line| line.starts_with("error")).count(), 1, "{self:#?}");
        assert!(self.stdout.is_empty() && !self.stderr.contains("CUDA_ERROR"), "{self:#?}");
        self.says(texts)
    }

    /// Exits with status 1 and this summary, after a report that holds each of these.
    #[track_caller]
    pub fn reports(&self, summary: &str, texts: &[&str]) -> &Self {
        assert_eq!(self.status, Some(1), "{self:#?}");
        assert!(texts.iter().all(|text| self.stdout.contains(text)), "{self:#?}");
        self.says(&[summary])
    }

    /// Succeeds, with one JSON value on standard output.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.succeeds().stdout).unwrap_or_else(|error| panic!("{error} in {self:#?}"))
    }
}
