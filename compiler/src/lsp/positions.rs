//! The protocol's ways to name a file and a place in it: URIs, and lines and UTF-16 code units.

use std::ops::Range;
use std::path::{Path, PathBuf};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use serde_json::{Value, json};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

pub fn path_of(uri: &str) -> PathBuf {
    (*percent_decode_str(uri.strip_prefix("file://").unwrap_or(uri)).decode_utf8_lossy()).into()
}

pub fn uri_of(path: &Path) -> String {
    format!("file://{}", percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED))
}

/// The byte at a position, or else the end of its line or of the text.
pub fn offset(text: &str, position: &Value) -> usize {
    let [line, mut units] = ["line", "character"].map(|part| position[part].as_u64().unwrap_or(0) as usize);
    let start: usize = text.split_inclusive('\n').take(line).map(str::len).sum();
    let before = text[start..].chars().take_while(|&character| {
        character != '\n' && units.checked_sub(character.len_utf16()).map(|left| units = left).is_some()
    });
    start + before.map(char::len_utf8).sum::<usize>()
}

pub fn range(text: &str, bytes: &Range<usize>) -> Value {
    let [start, end] = [bytes.start, bytes.end].map(|offset| {
        let before = &text[..text.floor_char_boundary(offset)];
        let in_line = before.rsplit('\n').next().unwrap_or_default();
        json!({ "line": before.matches('\n').count(), "character": in_line.encode_utf16().count() })
    });
    json!({ "start": start, "end": end })
}
