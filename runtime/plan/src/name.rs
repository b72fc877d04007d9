//! Spells the names of fields and outputs, which may be any text, for the places where they end up.

use std::borrow::Cow;

pub fn starts_identifier(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

pub fn continues_identifier(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

pub fn is_identifier(name: &str) -> bool {
    name != "_" && name.starts_with(starts_identifier) && name.chars().all(continues_identifier)
}

/// As it is written inside a string of a graph's file: in backticks unless it is an identifier, and with RON's escapes.
/// So it can be pasted, and has no control character.
pub fn quoted(name: &str) -> Cow<'_, str> {
    if is_identifier(name) {
        return name.into();
    }
    let escape = |c: char| match c {
        '`' => "``".to_owned(),
        _ if matches!(c, '"' | '\\') || c.is_control() => c.escape_debug().to_string(),
        _ => c.to_string(),
    };
    format!("`{}`", String::from_iter(name.chars().map(escape))).into()
}

/// As a part of a file's name. Dots, which separate the parts, and what some file system forbids are percent-encoded,
/// so that different names give different files of one folder. The empty name is `%`.
pub fn in_file_name(name: &str) -> Cow<'_, str> {
    let encode = |c: char| match c.is_control() || r#"%./\:*?"<>|"#.contains(c) {
        true => c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
        false => c.to_string(),
    };
    if name.is_empty() { "%".into() } else { String::from_iter(name.chars().map(encode)).into() }
}

/// What follows `name` and a dot in a path, if that starts with them, or `Some(None)` if the path is only the name.
/// The path may have the name as it is, or in backticks.
pub fn strip<'a>(path: &'a str, name: &str) -> Option<Option<&'a str>> {
    [name, &format!("`{}`", name.replace('`', "``"))].into_iter().find_map(|spelled| {
        let rest = path.strip_prefix(spelled)?;
        if rest.is_empty() { Some(None) } else { rest.strip_prefix('.').map(Some) }
    })
}
