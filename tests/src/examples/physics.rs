use std::f64::consts::{PI, TAU};

use serde_json::{Value, json};

use super::{fails, gives, grid};
use crate::Run;

pub fn nbody() -> Vec<Run> {
    let body = |mass: f64, [x, y]: [f64; 2], [u, v]: [f64; 2]| json!({"mass": mass, "at": [x, y, 0.0], "velocity": [u, v, 0.0]});
    let energy = |energy: f64| json!({"before": energy, "after": energy});

    // The figure of eight is periodic.
    let (at, velocity) = ([0.97000436, -0.24308753], [0.46620369, 0.43236573]);
    let eight =
        [body(1.0, at, velocity), body(1.0, at.map(|x| -x), velocity), body(1.0, [0.0; 2], velocity.map(|v| -2.0 * v))];

    // At the right speed a regular polygon turns as one, with a kinetic energy of minus half its potential energy.
    let (count, mass, time) = (37, 0.02, 0.5);
    let share = |k: i32| f64::from(k) / f64::from(count);
    let speed = (1..count).map(|k| mass / 4.0 / (PI * share(k)).sin()).sum::<f64>().sqrt();
    let ring = |turned: f64| -> Value {
        let angles = (0..count).map(|k| (TAU * share(k) + turned).sin_cos());
        angles.map(|(sin, cos)| body(mass, [cos, sin], [-speed * sin, speed * cos])).collect()
    };
    vec![
        gives(json!({}), json!({"now": eight, "total_energy": energy(-1.28714)})),
        gives(
            json!({"bodies": ring(0.0), "time": time, "steps": 20}),
            json!({"now": ring(speed * time), "total_energy": energy(-f64::from(count) * mass * speed * speed / 2.0)}),
        ),
        fails(json!({"steps": 8}), "the energy changed"),
    ]
}

/// The start is an eigenvector of the step, so it only shrinks.
pub fn heat() -> Vec<Run> {
    let after = |side: usize, steps: i32, rate: f64| {
        let angle = PI / (side + 1) as f64;
        let height = 100.0 * (1.0 - 4.0 * rate * (1.0 - angle.cos())).powi(steps);
        let at = |i: usize, j: usize| height * (angle * (i + 1) as f64).sin() * (angle * (j + 1) as f64).sin();
        json!({"plate": grid(side, side, at), "hottest": at(side / 2, side / 2)})
    };
    vec![
        gives(json!({}), after(32, 50, 0.2)),
        gives(json!({"side": 71, "steps": 9, "rate": 0.25}), after(71, 9, 0.25)),
        fails(json!({"rate": 0.3}), "unstable"),
    ]
}
