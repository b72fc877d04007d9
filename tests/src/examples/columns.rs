use serde_json::{Value, json};

use super::{fails, gives, noise};
use crate::Run;

pub fn load_and_store() -> Vec<Run> {
    let sample = json!([{"id": 1, "name": "a"}, {"id": 2, "name": "b"}, {"id": 3, "name": "c"}]);
    let rows = json!({"rows": [{"id": -7, "name": ""}, {"id": 0, "name": "né|e"}]});
    vec![gives(json!({}), json!({"rows": sample})), gives(rows.clone(), rows)]
}

const SAMPLE: [i64; 6] = [1000, 1003, 1004, 1008, 1007, 1010];

/// Columns whose frames have every width, from 0 to 64.
fn columns() -> [Vec<i64>; 4] {
    let widening = (0..65 * 64 + 9).map(|i| noise(i).unbounded_shr(64 - (i as u32 / 64).min(64)) as i64);
    let sums = widening.scan(-5, |sum: &mut i64, step| Some(std::mem::replace(sum, sum.wrapping_add(step))));
    [Vec::new(), vec![-3], vec![i64::MAX, i64::MIN, 0, i64::MAX], sums.collect()]
}

/// Writes one bit at a time.
fn packed(values: &[i64]) -> Value {
    let mut deltas: Vec<_> = (0..values.len()).map(|i| values[i].wrapping_sub(values[i.saturating_sub(1)])).collect();
    deltas.resize(values.len().next_multiple_of(64), deltas.last().copied().unwrap_or(0));
    let (mut bases, mut widths, mut bits) = (Vec::new(), Vec::new(), Vec::new());
    for frame in deltas.chunks(64) {
        let base = *frame.iter().min().expect("a frame is not empty");
        let codes: Vec<_> = frame.iter().map(|delta| delta.abs_diff(base)).collect();
        let width = (0..64).find(|width| codes.iter().all(|code| code >> width == 0)).unwrap_or(64);
        bits.extend(codes.iter().flat_map(|code| (0..width).map(move |bit| code >> bit & 1)));
        bases.push(base);
        widths.push(width);
    }
    let words: Vec<u64> = bits.chunks(64).map(|bits| (0..64).map(|bit| bits[bit] << bit).sum()).collect();
    json!({"count": values.len(), "first": values.first().unwrap_or(&0), "bases": bases, "widths": widths, "words": words})
}

pub fn pack_bits() -> Vec<Run> {
    let runs = columns().map(|values| gives(json!({"values": values}), packed(&values)));
    runs.into_iter().chain([gives(json!({}), packed(&SAMPLE))]).collect()
}

pub fn unpack_bits() -> Vec<Run> {
    let runs = columns().map(|values| gives(packed(&values), json!({"values": values})));
    let others = [
        gives(json!({}), json!({"values": SAMPLE})),
        fails(json!({"count": 65}), "a frame for every"),
        fails(json!({"words": []}), "words"),
    ];
    runs.into_iter().chain(others).collect()
}
