use serde_json::json;

use super::{gives, grid, noise};
use crate::Run;

/// In `f32`, since rounding decides the counts near the set's edge.
pub fn mandelbrot() -> Vec<Run> {
    let picture = grid(45, 61, |row, column| {
        let scale = 3.2f32 / 61.0;
        let (a, b) = (-0.7 + (column as f32 - 30.0) * scale, (22.0 - row as f32) * scale);
        let orbit = std::iter::successors(Some((0.0f32, 0.0f32)), |(x, y)| Some((x * x - y * y + a, 2.0 * x * y + b)));
        let t = (orbit.take(100).take_while(|(x, y)| x * x + y * y <= 4.0).count() as f32 / 100.0).sqrt();
        let u = 1.0 - t;
        [9.0 * u * t * t * t, 15.0 * u * u * t * t, 8.5 * u * u * u * t].map(|light| (255.0 * light) as u8)
    });
    vec![gives(json!({"width": 61, "height": 45}), json!({"picture": picture}))]
}

/// A glider moves one cell down and to the right in four generations.
pub fn life() -> Vec<Run> {
    let glider = |rows: usize, columns: usize, moved: usize| {
        let cells = [(0, 1), (1, 2), (2, 0), (2, 1), (2, 2)].map(|(i, j)| ((i + moved) % rows, (j + moved) % columns));
        grid(rows, columns, |i, j| u8::from(cells.contains(&(i, j))))
    };
    vec![
        gives(json!({}), json!({"board": glider(5, 6, 1), "population": 5})),
        gives(json!({"start": glider(37, 41, 33), "generations": 44}), json!({"board": glider(37, 41, 44)})),
    ]
}

pub fn canny() -> Vec<Run> {
    let disc = grid(48, 64, |i, j| if i.abs_diff(24).pow(2) + j.abs_diff(32).pow(2) < 400 { 2 * j } else { 0 });
    let tiles =
        grid(53, 75, |i, j| noise((i + j / 3) / 11 * 99 + j / 13) as usize % 90 + noise(75 * i + j) as usize % 9);
    vec![
        gives(json!({}), json!({"edges": edges(&disc)})),
        gives(json!({"photo": tiles}), json!({"edges": edges(&tiles)})),
    ]
}

/// By whole convolutions, angles and a flood fill.
fn edges(image: &[Vec<usize>]) -> Vec<Vec<u8>> {
    let (rows, columns) = (image.len(), image[0].len());
    let near = |(i, j): (usize, usize), down: isize, right: isize| {
        (i.saturating_add_signed(down).min(rows - 1), j.saturating_add_signed(right).min(columns - 1))
    };
    let convolve = |image: &[Vec<f64>], down: &[f64], right: &[f64]| {
        let reach = down.len() as isize / 2;
        grid(rows, columns, |i, j| {
            let taps = (-reach..).zip(down).flat_map(|(y, a)| (-reach..).zip(right).map(move |(x, b)| (y, x, a * b)));
            taps.map(|(y, x, weight)| (near((i, j), y, x), weight)).map(|((i, j), weight)| weight * image[i][j]).sum()
        })
    };
    let (bell, smooth, slope) = ([1.0, 4.0, 6.0, 4.0, 1.0].map(|x| x / 16.0), [0.25, 0.5, 0.25], [-0.5, 0.0, 0.5]);
    let blurred: Vec<Vec<f64>> = convolve(&grid(rows, columns, |i, j| image[i][j] as f64), &bell, &bell);
    let (ys, xs) = (convolve(&blurred, &slope, &smooth), convolve(&blurred, &smooth, &slope));
    let size = |(i, j): (usize, usize)| xs[i][j].hypot(ys[i][j]);
    let is_ridge = |at @ (i, j): (usize, usize), least: f64| {
        let angle = (ys[i][j].atan2(xs[i][j]).to_degrees() / 45.0).round() * 45.0;
        let (down, right) = (angle.to_radians().sin().round() as isize, angle.to_radians().cos().round() as isize);
        size(at) >= least && size(at) > size(near(at, down, right)) && size(at) >= size(near(at, -down, -right))
    };

    let mut edges = grid(rows, columns, |_, _| 0);
    let mut pending: Vec<_> = grid(rows, columns, |i, j| (i, j)).concat();
    pending.retain(|&at| is_ridge(at, 12.0));
    while let Some(at @ (i, j)) = pending.pop() {
        if edges[i][j] == 0 && is_ridge(at, 4.0) {
            edges[i][j] = 255;
            pending.extend((0..9).map(|k| near(at, k / 3 - 1, k % 3 - 1)));
        }
    }
    edges
}
