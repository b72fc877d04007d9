//! Keeps a spreadsheet from running a string of a `.csv` or `.tsv` as a formula, by an apostrophe before it.

/// Whether a string is written in quotes, after an apostrophe. One that already has apostrophes before its formula gets
/// another, so that reading can take exactly one off.
pub fn needs_escape(string: &str) -> bool {
    let is_number = || string.parse::<f64>().is_ok() && string.contains(|c: char| c.is_ascii_digit());
    string.trim_start_matches('\'').starts_with(['=', '+', '-', '@', '\t', '\r']) && !is_number()
}

/// The string that a quoted field stands for, if it was escaped.
pub fn unescaped(field: &str) -> Option<&str> {
    field.strip_prefix('\'').filter(|string| needs_escape(string))
}
