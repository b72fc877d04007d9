//! Which reads become contiguous loads.

use gc_ir::{Op, Statement};

use crate::fused;

/// The loads of a graph's kernel in order: each contiguous one's shift, with `?` if it may be out of bounds.
fn loads(nodes: &str) -> Vec<String> {
    let schedule = fused(nodes, &["out"]);
    let describe = |op: &Op| match *op {
        Op::ContiguousLoad { shift, may_be_out_of_bounds, .. } => {
            Some(format!("{shift}{}", if may_be_out_of_bounds { "?" } else { "" }))
        }
        Op::Load(_, Some(_)) => Some("gather".into()),
        _ => None,
    };
    schedule.kernels[0].versions()[0].function.body.ops().into_iter().filter_map(describe).collect()
}

#[test]
fn a_read_is_contiguous_if_it_steps_with_its_space() {
    let generated = |f: &str| loads(&format!(r#""out": Generate(shape: "[n / 2]", f: "|i| {f}")"#));
    assert_eq!(generated("xs[i] + xs[i + n / 2]"), ["0", "0"]);
    assert_eq!(generated("xs[2 * i] + xs[n - 1 - i] + rows[i, 0]"), ["gather"; 3]);
}

#[test]
fn only_a_neighbour_is_taken_out_of_its_branch() {
    assert_eq!(loads(r#""out": Stencil(over: "xs", boundary: Constant("0"), f: "|a| a[-1] + a[2]")"#), ["-1?", "2?"]);
    assert_eq!(loads(r#""out": Concat(over: ["xs", "ys"])"#), ["gather"; 2]);
}

#[test]
fn a_fold_along_rows_loads_them_contiguously_and_by_the_position_alone() {
    let nodes = r#""cube": Reshape(over: "rows", shape: "[n, 4, 25]"), "out": Fold(over: "cube", f: "+", axis: 2)"#;
    assert_eq!(loads(nodes), ["0"]);
    let kernel = &fused(nodes, &["out"]).kernels[0];
    assert!(!kernel.uses_indices());
    assert!(kernel.function.body.any(|own| matches!(own, Statement::Inner(inner) if inner.contiguous)));
    assert_eq!(loads(r#""out": Fold(over: "rows", f: "+", axis: 0)"#), ["gather"]);
}

#[test]
fn a_fold_over_axes_that_lie_apart_walks_rows_with_one_division() {
    let schedule = fused(r#""out": Fold(over: "images", f: "+", axis: [0, 2, 3])"#, &["out"]);
    let body = &schedule.kernels[0].function.body;
    assert!(body.any(|own| matches!(own, Statement::Inner(inner) if inner.contiguous)));
    assert_eq!(body.ops().iter().filter(|op| matches!(op, Op::Quotient(..))).count(), 1);
}
