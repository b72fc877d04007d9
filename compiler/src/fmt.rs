//! `gc fmt`: lays out the RON of graphs with `fmtron`. Code in strings stays as it is written, but for its indentation.

use std::collections::VecDeque;
use std::io::Write;
use std::path::{Path, PathBuf};

use fmtron::{Config, FormatError};
use gc::testing::Failure;
use similar::TextDiff;

use crate::arguments::Fmt;
use crate::tokens::{Token, tokens};
use crate::{Error, files, note, print};

const WIDTH: usize = 120;

pub fn formatted(text: &str) -> Result<String, FormatError> {
    let (mark, text) = text.split_at(text.len() - text.trim_start_matches('\u{feff}').len());
    let lay_out = |text: &str| fmtron::format_ron(text, &Config::default().with_max_width(WIDTH));
    // This finds any error, at its true place.
    lay_out(text)?;
    // A string of several lines takes the room of its first, so that a closure may start beside its node's other fields.
    let mut strings = VecDeque::new();
    let short = rewritten(text, |token, [_, own, _]| {
        strings.extend((token == Token::String).then_some(own));
        let (first, _) = own.split_once(['\r', '\n']).filter(|_| token == Token::String)?;
        Some(format!("\"{}{}", "_".repeat(first.chars().count().saturating_sub(2)), &own[own.rfind('"')?..]))
    });
    let whole = rewritten(&lay_out(&short)?, |token, [before, _, after]| match token {
        Token::Sign(b'{') if !after.starts_with(['}', ' ', '\r', '\n']) => Some("{ ".into()),
        Token::Sign(b'}') if !before.ends_with(['{', ' ', '\n']) => Some(" }".into()),
        Token::String => strings.pop_front().map(|own| match own.contains('\n') && !is_key(after) {
            // A key may be a message.
            true if breaks_only_between_words(own) => {
                indented(own, indent_of(before.rsplit('\n').next().unwrap_or("")))
            }
            _ => own.to_owned(),
        }),
        _ => None,
    });
    Ok([mark, &whole, fmtron::line_ending(text)].concat())
}

/// Replaces the tokens for which `new` gives a text. It is told what comes before each, its own text, and what follows.
fn rewritten<'t>(text: &'t str, mut new: impl FnMut(Token, [&'t str; 3]) -> Option<String>) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (token, bytes) in tokens(text).filter(|(_, bytes)| bytes.end <= text.len()) {
        if let Some(new) = new(token, [&text[..bytes.start], &text[bytes.clone()], &text[bytes.end..]]) {
            result.extend([&text[done..bytes.start], &new]);
            done = bytes.end;
        }
    }
    result + &text[done..]
}

fn is_key(after: &str) -> bool {
    tokens(after).map(|(token, _)| token).find(|&token| token != Token::Comment) == Some(Token::Sign(b':'))
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Whether each line of some code surely ends outside its string literals and its names in backticks.
fn breaks_only_between_words(code: &str) -> bool {
    let ends_outside = |mut line: &str| {
        while let Some(at) = line.find(['\'', '`']).filter(|&at| !line[..at].contains("//")) {
            let Some((_, rest)) = line[at + 1..].split_once(&line[at..at + 1]) else { return false };
            line = rest;
        }
        true
    };
    !code.contains('\\') && !code.contains("b'''") && !code.contains("b'`") && code.lines().all(ends_outside)
}

/// A closing brace comes under the start of the first line, and other lines further in.
fn indented(code: &str, first: usize) -> String {
    let later = || code.split('\n').skip(1).filter(|line| !line.trim().is_empty());
    let least = later().map(indent_of).min().unwrap_or(0);
    let closes = later().any(|line| line[least..].starts_with(['}', ')', ']', '"']));
    let margin = " ".repeat(if closes { first } else { first + 4 });
    let moved = |(number, line): (usize, &str)| match number == 0 || line.trim().is_empty() {
        true => line.to_owned(),
        false => format!("{margin}{}", &line[least..]),
    };
    Vec::from_iter(code.split('\n').enumerate().map(moved)).join("\n")
}

impl Fmt {
    pub fn run(self) -> Result<(), Error> {
        let report = |path: &Path, failure| note(format!("error: cannot format `{}`: {failure}", path.display()));
        let fails = |path: &&PathBuf| !self.format(path).map_err(|failure| report(path, failure)).unwrap_or(false);
        match files::graphs(&self.paths)?.iter().filter(fails).count() {
            0 => Ok(()),
            count => Err(Error::Failed(format!("{count} file(s) are not formatted"))),
        }
    }

    /// Gives whether the file is formatted afterwards.
    fn format(&self, path: &Path) -> Result<bool, Failure> {
        if gc_plan::Artifact::is_plan(path) {
            return Err("it is an artifact's plan, whose checksum would no longer match".into());
        }
        let old = files::read(path)?;
        let new = formatted(&old)?;
        if self.check && new != old {
            let name = path.display().to_string();
            print(TextDiff::from_lines(&old, &new).unified_diff().header(&name, &name))?;
            return Ok(false);
        }
        if files::is_standard_input(path) && !self.check {
            gc_run::command::print(|out| out.write_all(new.as_bytes()))?;
        } else if new != old {
            gc_formats::replace_file(path, new.as_bytes())?;
        }
        Ok(true)
    }
}
