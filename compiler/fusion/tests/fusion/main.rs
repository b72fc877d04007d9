//! Tests of fusion's decisions, on small graphs that are checked and lowered from RON.

mod bounds;
mod kernels;
mod loads;
mod reshapes;
mod steps;

use std::path::Path;

use gc_fusion::Fusion;
use gc_ir::Schedule;

/// The verified schedule of a graph with these `nodes` and `outputs`. Inputs that it does not name cost nothing.
fn schedule(fusion: Fusion, nodes: &str, outputs: &[&str]) -> Schedule {
    let inputs = r#""xs": "f32[n]", "ys": "f32[m]", "indices": "i64[k]", "rows": "f32[n, 100]",
        "images": "f32[batch, channels, height, width]""#;
    let text = format!("Graph(inputs: {{ {inputs} }}, nodes: {{ {nodes} }}, outputs: {outputs:?})");
    let checked = gc_frontend::check(Path::new("test.ron"), &text, &[]).unwrap_or_else(|error| panic!("{error}"));
    let schedule = gc_fusion::fuse(&gc_lower::lower(&checked), fusion);
    schedule.verify().unwrap();
    schedule
}

fn fused(nodes: &str, outputs: &[&str]) -> Schedule {
    schedule(Fusion::On, nodes, outputs)
}
