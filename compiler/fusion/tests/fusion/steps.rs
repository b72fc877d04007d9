//! The host's steps around the kernels: frees, waits for scalars, and updates in place.

use gc_ir::{ArrayId, Schedule, Step};
use itertools::Itertools;

use crate::fused;

/// The steps that launch, free, wait or may copy, in order, with those of a loop's body between `loop` and `end`.
fn outline(schedule: &Schedule, steps: &[Step]) -> Vec<String> {
    let names = |arrays: &[ArrayId]| {
        arrays.iter().map(|&array| &schedule.symbols.arrays[array].name).sorted().dedup().join(" ")
    };
    let lines = |step: &Step| match step {
        Step::Launch(kernel) => vec![format!("write {}", names(&schedule.kernels[*kernel].writes()))],
        Step::Free(array) => vec![format!("free {}", names(&[*array]))],
        Step::Own { array, .. } => vec![format!("copy if shared {}", names(&[*array]))],
        Step::Read(scalars) => vec![format!("wait for {}", names(scalars))],
        Step::Loop { body, .. } => [vec!["loop".into()], outline(schedule, body), vec!["end".into()]].concat(),
        _ => Vec::new(),
    };
    steps.iter().flat_map(lines).collect()
}

fn steps(nodes: &str, outputs: &[&str]) -> Vec<String> {
    let schedule = fused(nodes, outputs);
    outline(&schedule, &schedule.steps)
}

/// Each scan goes against the one before it, so each has a kernel.
const SCANS: &str = r#"
    "a": Scan(over: "xs", f: "+"),
    "b": Scan(over: "a", f: "+", reverse: true),
    "c": Scan(over: "b", f: "+"),
"#;

#[test]
fn an_array_is_freed_right_after_its_last_use() {
    assert_eq!(steps(SCANS, &["c"]), ["write a", "write b", "free a", "write c", "free b"]);
}

#[test]
fn an_output_is_never_freed() {
    assert_eq!(steps(SCANS, &["a", "c"]), ["write a", "write b", "write c", "free b"]);
}

#[test]
fn a_scalar_that_only_kernels_use_stays_on_the_device() {
    let nodes = r#""a": Fold(over: "xs", f: "+"), "b": Map(over: "xs", f: "|x| x / a")"#;
    assert_eq!(steps(nodes, &["b"]), ["write a", "write b"]);
}

#[test]
fn scalars_that_are_ready_together_take_one_wait() {
    let nodes = r#"
        "a": Fold(over: "indices", f: "+"),
        "b": Fold(over: "indices", f: "max", init: "0"),
        "c": Generate(shape: "[a]", f: "|i| i"),
        "d": Generate(shape: "[b]", f: "|i| i"),
    "#;
    let steps = steps(nodes, &["c", "d"]);
    assert_eq!(steps[..2], ["write a b", "wait for a b"]);
    assert_eq!(steps[2..].iter().sorted().collect_vec(), ["write c", "write d"]);
}

/// One round of a loop in which `next` scatters into the state `x`, and `seen` is the sum of `reader`.
fn round(value: &str, reader: &str) -> Vec<String> {
    let nodes = format!(
        r#""run": Loop(
            state: {{ "x": "xs", "total": "0.0f32", "round": "0" }},
            while: "round < 10",
            nodes: {{
                "next": Scatter(over: "indices", into: "x", at: "|i| i", value: "{value}", f: "+"),
                "read": {reader},
                "seen": Fold(over: "read", f: "+"),
            }},
            next: {{ "x": "next", "total": "seen", "round": "round + 1" }},
        )"#
    );
    let steps = steps(&nodes, &["run.x", "run.total"]);
    steps.into_iter().skip_while(|step| step != "loop").skip(1).take_while(|step| step != "end").collect()
}

/// Asserts that the first steps that start with each of `expected` come in that order.
#[track_caller]
fn assert_order(steps: &[String], expected: &[&str]) {
    let index = |start: &&str| steps.iter().position(|step| step.starts_with(start));
    let indices: Option<Vec<_>> = expected.iter().map(index).collect();
    assert!(indices.is_some_and(|indices| indices.is_sorted()), "{steps:?}");
}

/// Once `x` is freed, nothing shares its memory with `next`, so no copy is made.
#[test]
fn the_readers_of_a_loops_state_run_before_the_scatter_that_updates_it() {
    let steps = round("|i| 1.0", r#"Map(over: "indices", f: "|i| x[i]")"#);
    assert_order(&steps, &["write run.read", "free run.x", "copy if shared run.next", "write run.next"]);
}

#[test]
fn a_scatter_that_reads_the_state_first_stores_its_updates() {
    let steps = round("|i| x[0]", r#"Map(over: "ys", f: "|y| y")"#);
    assert_order(&steps, &["write run.next.updates", "free run.x", "copy if shared run.next", "free run.next.updates"]);
}

#[test]
fn a_reader_that_needs_both_the_old_and_the_new_state_forces_a_copy() {
    let steps = round("|i| 1.0", r#"Map(over: "indices", f: "|i| next[i] - x[i]")"#);
    assert_order(&steps, &["copy if shared run.next", "write run.next", "write run.seen", "free run.x"]);
}
