use serde_json::json;

use super::{fractions, gives};
use crate::Run;

pub fn dot() -> Vec<Run> {
    let (xs, ys) = (fractions(1, 5003), fractions(2, 5003));
    let dot: f64 = xs.iter().zip(&ys).map(|(x, y)| x * y).sum();
    vec![gives(json!({}), json!({"dot": 32.0})), gives(json!({"xs": xs, "ys": ys}), json!({"dot": dot}))]
}

pub fn saxpy() -> Vec<Run> {
    let xs: Vec<_> = (0..5003).map(f64::from).collect();
    let ys: Vec<_> = xs.iter().map(|x| 1.0 + x).collect();
    let sums: Vec<_> = xs.iter().map(|x| 1.0 + x / 2.0).collect();
    vec![
        gives(json!({}), json!({"sums": [12.0, 24.0, 36.0]})),
        gives(json!({"a": -0.5, "xs": xs, "ys": ys}), json!({"sums": sums})),
    ]
}

/// A price is the discounted mean of the payoff over log-normal final prices, here by the midpoint rule.
pub fn black_scholes() -> Vec<Run> {
    let price = |spot: f64, strike: f64, years: f64, rate: f64, volatility: f64| {
        let (mut call, mut put, step) = (0.0, 0.0, 0.002);
        for z in (-4000..4000).map(|i| (f64::from(i) + 0.5) * step) {
            let last = spot * ((rate - volatility * volatility / 2.0) * years + volatility * years.sqrt() * z).exp();
            let weight = (-z * z / 2.0 - rate * years).exp() * step / std::f64::consts::TAU.sqrt();
            call += weight * (last - strike).max(0.0);
            put += weight * (strike - last).max(0.0);
        }
        json!({"call": call, "put": put})
    };
    let terms = (0..37).map(|i| (50.0 + f64::from(i * 3), 140.0 - f64::from(i * 2), 0.25 * f64::from(1 + i % 9)));
    let (options, prices): (Vec<_>, Vec<_>) = terms
        .map(|(spot, strike, years)| {
            (json!({"spot": spot, "strike": strike, "years": years}), price(spot, strike, years, 0.02, 0.35))
        })
        .unzip();
    let defaults = [price(100.0, 100.0, 1.0, 0.05, 0.2), price(100.0, 120.0, 0.5, 0.05, 0.2)];
    vec![
        gives(json!({}), json!({"prices": defaults})),
        gives(json!({"options": options, "rate": 0.02, "volatility": 0.35}), json!({"prices": prices})),
    ]
}

pub fn softmax() -> Vec<Run> {
    let shares = |row: &[f64]| -> Vec<f64> {
        let sum: f64 = row.iter().map(|x| x.exp()).sum();
        row.iter().map(|x| x.exp() / sum).collect()
    };
    let scores: Vec<_> = fractions(3, 7 * 301).iter().map(|x| 8.0 * x + 100.0).collect();
    let rows: Vec<_> = scores.chunks(301).collect();
    vec![
        gives(json!({}), json!({"shares": [shares(&[1.0, 2.0, 3.0]), [0.5, 0.5, 0.0]]})),
        gives(json!({"scores": rows}), json!({"shares": rows.iter().map(|row| shares(row)).collect::<Vec<_>>()})),
    ]
}

pub fn histogram() -> Vec<Run> {
    let mut values: Vec<_> = fractions(4, 5003).iter().map(|x| (x * x * 512.0).floor() - 100.0).collect();
    values.extend([-100.0, 412.0]);
    let count = |from: f64| values.iter().filter(|x| (from..from + 16.0).contains(x)).count();
    let mut counts: Vec<_> = (0..32).map(|bin| count(f64::from(16 * bin - 100))).collect();
    counts[31] += count(412.0);
    vec![
        gives(json!({}), json!({"counts": [3, 1, 1, 2], "least": 1.0, "greatest": 9.0})),
        gives(json!({"values": values, "bins": 32}), json!({"counts": counts, "least": -100.0, "greatest": 412.0})),
        gives(json!({"values": [7, "inf", 7]}), json!({"counts": [2, 0, 0, 0]})),
    ]
}
