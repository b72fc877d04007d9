//! A case: a graph under a header of runs. `docs/tools.md` describes the header.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::judge::Fields;

const OF_A_RUN: [&str; 5] = ["gives", "fails", "launches", "temp_bytes", "large"];

pub struct Case {
    pub path: PathBuf,
    pub runs: Vec<Run>,
    /// For floats, relative to the largest in their output.
    pub tolerance: f64,
}

pub struct Run {
    /// The arguments as they are written.
    pub line: String,
    pub arguments: Vec<String>,
    pub expected: Expected,
    pub most_launches: Option<u64>,
    pub most_temp_bytes: Option<u64>,
    /// Only on request.
    pub large: bool,
}

pub enum Expected {
    Outputs(Fields),
    /// An error with each of these words.
    Failure(Vec<String>),
}

#[derive(Debug, thiserror::Error)]
pub enum HeaderError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot read `{0}`: {1}")]
    Answers(String, io::Error),
    #[error("a `gives` is not a JSON object: {0}")]
    Json(#[from] serde_json::Error),
    #[error("cannot read `{0}`")]
    Malformed(String),
    #[error("each `run` needs one `gives` or `fails` that names something to judge")]
    NothingToJudge,
    #[error("a `run` lies outside the comments at the top of the file")]
    StrayRun,
    #[error("`// {0}:` is no part of a header; did you mean `{1}`?")]
    Misspelt(String, &'static str),
    #[error("`// {0}` is repeated, or follows no `run`")]
    Misplaced(&'static str),
}

type Directive<'a> = (&'a str, &'a str);

impl Case {
    /// A graph without a header is a case with no runs.
    pub fn read(path: &Path) -> Result<Self, HeaderError> {
        let text = fs::read_to_string(path)?;
        let (text, folder) = (text.trim_start_matches('\u{feff}'), path.parent().unwrap_or(path));
        let lines = || text.lines().map(str::trim_start).filter(|line| !line.is_empty());
        let header: Vec<Directive> = (lines().map_while(|line| line.strip_prefix("//")))
            .map(|line| line.split_once(':').unwrap_or((line, "")))
            .map(|(key, value)| (key.trim(), value.trim()))
            .collect();
        refuse_slips(&header)?;
        let runs = (header.chunk_by(|_, (key, _)| *key != "run"))
            .filter(|directives| directives[0].0 == "run")
            .map(|directives| Run::new(directives, folder))
            .collect::<Result<Vec<_>, _>>()?;
        let is_run = |line: &&str| line.strip_prefix("//").is_some_and(|rest| rest.trim_start().starts_with("run:"));
        if runs.len() != lines().filter(is_run).count() {
            return Err(HeaderError::StrayRun);
        }
        if header.iter().filter(|(key, _)| matches!(*key, "gives" | "fails")).count() != runs.len() {
            return Err(HeaderError::NothingToJudge);
        }
        Ok(Self { path: path.to_owned(), runs, tolerance: number(&header, "tolerance")?.unwrap_or(1e-5) })
    }
}

impl Run {
    fn new(directives: &[Directive], folder: &Path) -> Result<Self, HeaderError> {
        let line = directives[0].1;
        let words = shlex::split(line).ok_or_else(|| HeaderError::Malformed(line.to_owned()))?;
        let expected = match (find(directives, "gives"), find(directives, "fails")) {
            (Some(file), None) if file.ends_with(".json") => {
                outputs(&fs::read_to_string(folder.join(file)).map_err(|it| HeaderError::Answers(file.into(), it))?)?
            }
            (Some(json), None) => outputs(json)?,
            (None, Some(words)) => Expected::Failure(words.split_whitespace().map(str::to_lowercase).collect()),
            _ => return Err(HeaderError::NothingToJudge),
        };
        Ok(Self {
            line: line.to_owned(),
            arguments: words,
            expected,
            most_launches: number(directives, "launches")?,
            most_temp_bytes: number(directives, "temp_bytes")?,
            large: match find(directives, "large") {
                Some(value) if !value.is_empty() => return Err(HeaderError::Malformed(format!("large: {value}"))),
                found => found.is_some(),
            },
        })
    }
}

fn outputs(json: &str) -> Result<Expected, HeaderError> {
    let outputs: Fields = serde_json::from_str(json)?;
    if outputs.is_empty() { Err(HeaderError::NothingToJudge) } else { Ok(Expected::Outputs(outputs)) }
}

fn find<'a>(directives: &[Directive<'a>], wanted: &str) -> Option<&'a str> {
    directives.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value)
}

fn number<T: std::str::FromStr>(directives: &[Directive], key: &str) -> Result<Option<T>, HeaderError> {
    let parse = |text: &str| text.parse().map_err(|_| HeaderError::Malformed(format!("{key}: {text}")));
    find(directives, key).map(parse).transpose()
}

/// A line that is meant for the test, but would pass for a plain comment, must not go unnoticed.
fn refuse_slips(header: &[Directive]) -> Result<(), HeaderError> {
    let known = || OF_A_RUN.into_iter().chain(["run", "tolerance"]);
    for &(key, _) in header.iter().filter(|(key, _)| known().all(|own| own != *key)) {
        let plain = key.trim_start_matches(['/', '!', ' ']).to_lowercase();
        if let Some(meant) = known().find(|own| strsim::osa_distance(own, &plain) <= usize::from(*own != "run")) {
            return Err(HeaderError::Misspelt(key.to_owned(), meant));
        }
    }
    let count = |lines: &[Directive], wanted: &str| lines.iter().filter(|(key, _)| *key == wanted).count();
    let is_misplaced = |&key: &&str| {
        header.split(|(key, _)| *key == "run").enumerate().any(|(run, lines)| count(lines, key) > run.min(1))
    };
    let misplaced = OF_A_RUN.into_iter().find(is_misplaced).or((count(header, "tolerance") > 1).then_some("tolerance"));
    misplaced.map_or(Ok(()), |key| Err(HeaderError::Misplaced(key)))
}
