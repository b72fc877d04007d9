//! The built-ins of strings, which count in characters.

pub fn substring(text: &str, from: i128, count: i128) -> String {
    let clamped = |number: i128| number.clamp(0, text.len() as i128) as usize;
    text.chars().skip(clamped(from)).take(clamped(count)).collect()
}

pub fn like(text: &str, pattern: &str) -> bool {
    let text: Vec<_> = text.chars().collect();
    // Whether the pattern so far matches the first k characters.
    let mut matches = vec![false; text.len() + 1];
    matches[0] = true;
    for wanted in pattern.chars() {
        if wanted == '%' {
            (0..text.len()).for_each(|k| matches[k + 1] |= matches[k]);
        } else {
            (0..text.len()).rev().for_each(|k| matches[k + 1] = matches[k] && (wanted == '_' || wanted == text[k]));
            matches[0] = false;
        }
    }
    matches[text.len()]
}
