//! Which nodes share a kernel, and why the others are stored.

use gc_fusion::Fusion;
use gc_ir::{Schedule, Step};
use itertools::Itertools;

use crate::{fused, schedule};

/// The nodes of each kernel, in the order of the launches.
fn kernels(schedule: &Schedule) -> Vec<String> {
    let mut kernels = Vec::new();
    for step in &schedule.steps {
        step.visit(&mut |step| {
            if let Step::Launch(kernel) = step {
                kernels.push(schedule.kernels[*kernel].nodes.iter().sorted().join(" "));
            }
        });
    }
    kernels
}

fn why_stored<'a>(schedule: &'a Schedule, name: &str) -> Option<&'a str> {
    schedule.stored.iter().find(|stored| stored.name == name).map(|stored| &stored.reason[..])
}

const CHAIN: &str = r#"
    "a": Map(over: "xs", f: "|x| x * x"),
    "b": Filter(over: "a", keep: "|x| x > 1.0"),
    "c": Fold(over: "b", f: "+"),
"#;

#[test]
fn a_map_a_filter_and_a_fold_are_one_kernel() {
    let schedule = fused(CHAIN, &["c"]);
    assert_eq!(kernels(&schedule), ["a b c"]);
    assert_eq!((why_stored(&schedule, "a"), why_stored(&schedule, "b")), (None, None));
}

#[test]
fn without_fusion_each_node_has_a_kernel() {
    let schedule = schedule(Fusion::Off, CHAIN, &["c"]);
    assert_eq!(kernels(&schedule), ["a", "b", "c"]);
    assert_eq!(why_stored(&schedule, "a"), Some("fusion is off"));
}

#[test]
fn an_output_is_stored_by_the_kernel_that_reads_it() {
    let schedule = fused(CHAIN, &["a", "c"]);
    assert_eq!(kernels(&schedule), ["a b c"]);
    assert_eq!(why_stored(&schedule, "a"), Some("it is an output"));
}

#[test]
fn unrelated_nodes_share_a_kernel_if_they_have_one_space() {
    let nodes = r#"
        "a": Fold(over: "xs", f: "+"),
        "b": Fold(over: "ys", f: "+"),
        "c": Map(over: "xs", f: "|x| -x"),
    "#;
    assert_eq!(kernels(&fused(nodes, &["a", "b", "c"])).iter().sorted().collect_vec(), ["a c", "b"]);
}

/// `a` is needed both before and after the fold `b`.
fn normalised(f: &str) -> Schedule {
    let nodes = r#""b": Fold(over: "a", f: "+"), "c": Map(over: "a", f: "|x| x / b")"#;
    fused(&format!(r#""a": Map(over: "xs", f: "{f}"), {nodes}"#), &["c"])
}

#[test]
fn a_cheap_node_is_computed_again_after_a_fold() {
    let schedule = normalised("|x| x + 1.0");
    assert_eq!(kernels(&schedule), ["a b", "a c"]);
    assert_eq!(why_stored(&schedule, "b"), Some("it is complete only when all its elements are done"));
}

#[test]
fn a_costly_node_is_stored_for_its_reader_after_a_fold() {
    let schedule = normalised("|x| sin(x) * cos(x) + tan(x)");
    assert_eq!(kernels(&schedule), ["a b", "c"]);
    assert_eq!(why_stored(&schedule, "a"), Some("it is costly, and is read in several places"));
}

#[test]
fn a_gather_inlines_a_cheap_map_but_not_a_scan() {
    let gathered = |a: &str| fused(&format!(r#""a": {a}, "b": Map(over: "indices", f: "|i| a[i]")"#), &["b"]);
    assert_eq!(kernels(&gathered(r#"Map(over: "xs", f: "|x| -x")"#)), ["a b"]);

    let schedule = gathered(r#"Scan(over: "xs", f: "+")"#);
    assert_eq!(kernels(&schedule), ["a", "b"]);
    assert_eq!(why_stored(&schedule, "a"), Some("`b` gathers its elements, and they cost more than a load"));
}

#[test]
fn two_scans_share_a_kernel_only_if_they_go_the_same_way() {
    let scans = |reverse: bool| {
        fused(&format!(r#""a": Scan(over: "xs", f: "+"), "b": Scan(over: "a", f: "+", reverse: {reverse})"#), &["b"])
    };
    assert_eq!(kernels(&scans(false)), ["a b"]);
    assert_eq!(kernels(&scans(true)), ["a", "b"]);
    assert_eq!(why_stored(&scans(true), "a"), Some("`b` cannot walk it in the same pass"));
}

#[test]
fn a_fold_of_each_row_shares_a_kernel_with_the_map_that_uses_it() {
    let nodes = r#""a": Fold(over: "rows", f: "+", axis: 1), "b": Map(over: "rows", f: "|x; i, j| x / a[i]")"#;
    assert_eq!(kernels(&fused(nodes, &["b"])), ["a b"]);
}

#[test]
fn a_leaf_that_no_later_kernel_loads_is_not_stored() {
    let nodes = r#"
        "a": Scan(over: "pairs", f: "+"),
        "pairs": Map(over: "xs", f: "|x| {used: x, unused: x * x}"),
        "b": Map(over: "indices", f: "|i| a[i].used"),
    "#;
    let schedule = fused(nodes, &["b"]);
    let written = schedule.kernels.iter().flat_map(|kernel| kernel.writes());
    assert_eq!(written.map(|array| &schedule.symbols.arrays[array].name).sorted().collect_vec(), ["a.used", "b"]);
}
