//! A reshape costs no copy and no kernel.

use gc_ir::Step;

use crate::fused;

#[test]
fn a_reshape_that_is_an_output_is_its_source_and_is_still_checked() {
    let schedule = fused(r#""a": Reshape(over: "xs", shape: "[m, k]")"#, &["a"]);
    let symbols = &schedule.symbols;
    assert!(schedule.kernels.is_empty());
    assert_eq!((&symbols.outputs[0].leaves, symbols.outputs[0].shape.len()), (&symbols.inputs[0], 2));
    let refuses = |step: &Step| match step {
        Step::Require { fault, .. } => format!("{:?}", symbols.faults[fault.0 as usize]).contains("cannot reshape"),
        _ => false,
    };
    assert!(schedule.steps.iter().any(refuses));
}

#[test]
fn a_map_of_a_reshape_joins_the_kernel_that_folds_the_rows() {
    let nodes = r#"
        "sums": Fold(over: "rows", f: "+", axis: 1),
        "shares": Map(over: "rows", f: "|x; i, j| x / sums[i]"),
        "halves": Reshape(over: "shares", shape: "[2 * n, 50]"),
        "scaled": Map(over: "halves", f: "|x; i, j| x * ys[j]"),
    "#;
    assert_eq!(fused(nodes, &["scaled"]).kernels.len(), 1);
}
