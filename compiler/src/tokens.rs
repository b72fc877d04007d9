//! Finds the strings, comments and punctuation of RON, which may be unfinished.

use std::ops::Range;

#[derive(Clone, Copy, PartialEq)]
pub enum Token {
    /// A bracket, a colon or a comma.
    Sign(u8),
    String,
    Comment,
}

/// Each token with its bytes. Those of one that the text ends in go on to `usize::MAX`.
pub fn tokens(text: &str) -> impl Iterator<Item = (Token, Range<usize>)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + text.get(end..)?.find(['"', '/', '(', '[', '{', ')', ']', '}', ':', ','])?;
        let (before, after) = (&text[end..start], &text[start + 1..]);
        let (token, rest) = match (text.as_bytes()[start], after.bytes().next()) {
            (b'/', Some(b'/')) => (Token::Comment, after.split_once('\n').map(|(_, rest)| rest)),
            (b'/', Some(b'*')) => (Token::Comment, after_comment(&after[1..])),
            (b'"', _) => (Token::String, after_string(before, after)),
            (sign, _) => (Token::Sign(sign), Some(after)),
        };
        end = rest.map_or(usize::MAX, |rest| text.len() - rest.len());
        Some((token, start..end))
    })
}

pub fn last_word(text: &str) -> &str {
    &text[text.trim_end_matches(|character: char| character.is_alphanumeric() || character == '_').len()..]
}

/// Block comments nest.
fn after_comment(mut text: &str) -> Option<&str> {
    let mut depth = 1;
    while depth > 0 {
        let at = text.as_bytes().windows(2).position(|pair| pair == b"/*" || pair == b"*/")?;
        depth += if text[at..].starts_with('/') { 1 } else { -1 };
        text = &text[at + 2..];
    }
    Some(text)
}

/// What follows the string whose opening quote lies between `before` and `text`.
fn after_string<'t>(before: &str, text: &'t str) -> Option<&'t str> {
    let prefix = before.trim_end_matches('#');
    if last_word(prefix) == "r" {
        return text.split_once(&format!("\"{}", &before[prefix.len()..])).map(|(_, rest)| rest);
    }
    let mut is_escaped = false;
    let is_end = |character| {
        let was_escaped = is_escaped;
        is_escaped = !was_escaped && character == '\\';
        !was_escaped && character == '"'
    };
    text.split_once(is_end).map(|(_, rest)| rest)
}
