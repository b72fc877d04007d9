use serde_json::{Value, json};

use super::{fails, fractions, gives, noise};
use crate::Run;

type Entry = (usize, usize, f64);

fn matrix(rows: usize, cols: usize, entries: &[Entry]) -> Value {
    json!({"shape": [rows, cols], "entries": entries})
}

/// Distinct entries from 1 to 9. Rows have up to 6, and some have none.
fn scattered(rows: usize, cols: usize) -> Vec<Entry> {
    let row = |i: usize| (0..noise(i) as usize % 7).map(move |k| (i, (i * i + 17 * k + 1) % cols));
    (0..rows).flat_map(row).map(|(i, j)| (i, j, (1 + noise(i * cols + j) % 9) as f64)).collect()
}

fn product(rows: usize, entries: &[Entry], x: &[f64]) -> Vec<f64> {
    let mut y = vec![0.0; rows];
    entries.iter().for_each(|&(i, j, value)| y[i] += value * x[j]);
    y
}

pub fn spmv() -> Vec<Run> {
    let (entries, x) = (scattered(301, 211), fractions(7, 211));
    let small = matrix(2, 3, &[(0, 0, 2.0), (0, 2, 1.0), (1, 1, -1.0)]);
    vec![
        gives(json!({"matrix": small, "x": [1, 10, 100]}), json!({"y": [102.0, -10.0]})),
        gives(json!({"matrix": matrix(301, 211, &entries), "x": x}), json!({"y": product(301, &entries, &x)})),
    ]
}

/// The right-hand side is made from the solution.
pub fn conjugate_gradient() -> Vec<Run> {
    let (side, n) = (9, 81);
    let steps = |i: usize, j: usize| (i / side).abs_diff(j / side) + (i % side).abs_diff(j % side);
    let laplacian: Vec<_> = (0..n * n)
        .map(|cell| (cell / n, cell % n))
        .filter_map(|(i, j)| [5.0, -1.0].get(steps(i, j)).map(|&value| (i, j, value)))
        .collect();
    let x = fractions(8, n);
    let small = matrix(2, 2, &[(0, 0, 4.0), (0, 1, 1.0), (1, 0, 1.0), (1, 1, 3.0)]);
    vec![
        gives(json!({"a": small, "b": [6, 7]}), json!({"x": [1.0, 2.0], "rounds": 2})),
        gives(json!({"a": small, "b": [0, 0]}), json!({"x": [0.0, 0.0], "rounds": 0})),
        gives(json!({"a": matrix(n, n, &laplacian), "b": product(n, &laplacian, &x)}), json!({"x": x})),
    ]
}

/// The ranks are in proportion to the visits of walks that start once at each page and end at a dead end or a jump.
pub fn pagerank() -> Vec<Run> {
    let ranks = |n: usize, links: &[Entry]| {
        let outgoing = product(n, links, &vec![1.0; n]);
        let moves: Vec<_> =
            links.iter().map(|&(from, to, weight)| (to, from, 0.85 * weight / outgoing[from])).collect();
        let visits =
            (0..300).fold(vec![0.0; n], |visits, _| product(n, &moves, &visits).iter().map(|v| v + 1.0).collect());
        let total: f64 = visits.iter().sum();
        let rank: Vec<_> = visits.iter().map(|v| v / total).collect();
        gives(json!({"links": matrix(n, n, links)}), json!({"rank": rank}))
    };
    vec![
        ranks(3, &[(0, 1, 1.0), (0, 2, 1.0), (1, 2, 1.0)]),
        ranks(101, &scattered(101, 101)),
        fails(json!({"links": matrix(1, 1, &[]), "damping": 2}), "damping must be"),
    ]
}

pub fn shortest_paths() -> Vec<Run> {
    let by_dijkstra = |n: usize, edges: &[Entry], source: usize| {
        let (mut distance, mut open) = (vec![f64::INFINITY; n], Vec::from_iter(0..n));
        distance[source] = 0.0;
        while let Some(nearest) = open.iter().copied().min_by(|&a, &b| distance[a].total_cmp(&distance[b])) {
            open.retain(|&vertex| vertex != nearest);
            for &(_, to, length) in edges.iter().filter(|edge| edge.0 == nearest) {
                distance[to] = distance[to].min(distance[nearest] + length);
            }
        }
        let distance: Value = distance.iter().map(|d| if d.is_finite() { json!(d) } else { json!("inf") }).collect();
        gives(json!({"edges": matrix(n, n, edges), "source": source}), json!({"distance": distance}))
    };
    vec![
        by_dijkstra(4, &[(0, 1, 7.0), (0, 2, 2.0), (2, 1, 3.0), (3, 0, 1.0)], 0),
        by_dijkstra(211, &scattered(211, 211), 5),
        fails(json!({"edges": matrix(2, 2, &[(0, 1, 1.0), (1, 0, -2.0)])}), "negative length"),
        fails(json!({"edges": matrix(2, 2, &[]), "source": 2}), "must be a vertex"),
    ]
}
