//! The graphs in `graphs/` as cases, with answers from closed forms, published values, plain loops and JAX.

mod algorithms;
mod columns;
mod images;
mod physics;
mod sparse;
mod vectors;

use serde_json::Value;

use crate::{Case, Expected, Run, files, root};

/// Panics if an example has no answers to be held to.
pub fn examples() -> Vec<Case> {
    let case = |path: std::path::PathBuf| {
        let (runs, tolerance) = match &*path.file_stem().unwrap_or_default().to_string_lossy() {
            "black_scholes" => (vectors::black_scholes(), 1e-5),
            "canny" => (images::canny(), 0.0),
            "conjugate_gradient" => (sparse::conjugate_gradient(), 1e-8),
            "dot" => (vectors::dot(), 1e-6),
            "fft" => (algorithms::fft(), 1e-5),
            name @ ("fit_heat" | "gaussian_mixture" | "logistic_regression" | "network") => (as_in_jax(name), 1e-4),
            "heat" => (physics::heat(), 1e-5),
            "histogram" => (vectors::histogram(), 0.0),
            "kmeans" => (algorithms::kmeans(), 1e-5),
            "life" => (images::life(), 0.0),
            "load_and_store" => (columns::load_and_store(), 0.0),
            "mandelbrot" => (images::mandelbrot(), 0.0),
            "nbody" => (physics::nbody(), 2e-3),
            "pack_bits" => (columns::pack_bits(), 0.0),
            "pagerank" => (sparse::pagerank(), 1e-4),
            "radix_sort" => (algorithms::radix_sort(), 0.0),
            "saxpy" => (vectors::saxpy(), 0.0),
            "shortest_paths" => (sparse::shortest_paths(), 0.0),
            "similarity" => (algorithms::similarity(), 1e-6),
            "softmax" => (vectors::softmax(), 1e-5),
            "spmv" => (sparse::spmv(), 1e-6),
            "unpack_bits" => (columns::unpack_bits(), 0.0),
            name => panic!("the example `{name}` has no test"),
        };
        Case { path, runs, tolerance }
    };
    files(root(), "graphs/*.ron").into_iter().map(case).collect()
}

/// `learning.py` wrote these answers.
fn as_in_jax(name: &str) -> Vec<Run> {
    let runs: Value = serde_json::from_str(include_str!("learning.json")).expect("it is JSON");
    vec![gives(runs[name]["inputs"].clone(), runs[name]["outputs"].clone())]
}

fn gives(inputs: Value, outputs: Value) -> Run {
    run(inputs, Expected::Outputs(serde_json::from_str(&outputs.to_string()).expect("outputs have names")))
}

fn fails(inputs: Value, words: &str) -> Run {
    run(inputs, Expected::Failure(vec![words.to_owned()]))
}

fn run(inputs: Value, expected: Expected) -> Run {
    let inputs = inputs.as_object().expect("inputs have names");
    let arguments: Vec<_> = inputs.iter().map(|(name, value)| format!("{name}={value}")).collect();
    Run { line: arguments.join(" "), arguments, expected, most_launches: None, most_temp_bytes: None, large: false }
}

/// Well-mixed bits, the same in every run.
pub fn noise(seed: usize) -> u64 {
    let mix = |x: u64| (x ^ x >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mix(mix(mix(seed as u64 + 1)))
}

/// Numbers in [0, 1) that an `f32` holds exactly.
fn fractions(seed: usize, count: usize) -> Vec<f64> {
    (0..count).map(|i| (noise(seed << 24 | i) >> 52) as f64 / 4096.0).collect()
}

fn grid<T>(rows: usize, columns: usize, f: impl Fn(usize, usize) -> T) -> Vec<Vec<T>> {
    (0..rows).map(|i| (0..columns).map(|j| f(i, j)).collect()).collect()
}
