//! A case: a graph under a header of runs. `docs/tools.md` describes the header.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::{Map, Value};

pub struct Case {
    pub path: PathBuf,
    pub runs: Vec<Run>,
    /// For floats, relative to the largest in their output.
    pub tolerance: f64,
}

pub struct Run {
    /// The arguments as they are written.
    pub line: String,
    /// The arguments, with the files beside the case named in full.
    pub arguments: Vec<String>,
    pub expected: Expected,
    pub most_launches: Option<u64>,
    pub most_temp_bytes: Option<u64>,
    /// Only for a GPU.
    pub large: bool,
}

pub enum Expected {
    Outputs(Map<String, Value>),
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
            arguments: words.iter().map(|word| with_full_path(word, folder)).collect(),
            expected,
            most_launches: number(directives, "launches")?,
            most_temp_bytes: number(directives, "temp_bytes")?,
            large: find(directives, "large").is_some(),
        })
    }
}

fn outputs(json: &str) -> Result<Expected, HeaderError> {
    let outputs: Map<_, _> = serde_json::from_str(json)?;
    if outputs.is_empty() { Err(HeaderError::NothingToJudge) } else { Ok(Expected::Outputs(outputs)) }
}

fn find<'a>(directives: &[Directive<'a>], wanted: &str) -> Option<&'a str> {
    directives.iter().find(|(key, _)| *key == wanted).map(|(_, value)| *value)
}

fn number<T: std::str::FromStr>(directives: &[Directive], key: &str) -> Result<Option<T>, HeaderError> {
    let parse = |text: &str| text.parse().map_err(|_| HeaderError::Malformed(format!("{key}: {text}")));
    find(directives, key).map(parse).transpose()
}

/// Tests share one process, so none can work in its case's folder.
fn with_full_path(word: &str, folder: &Path) -> String {
    let (name, value) = word.split_at(word.find('=').map_or(0, |at| at + 1));
    let file = folder.join(value);
    let is_file = file.exists() || gc_formats::is_pattern(&file) && gc_formats::Format::of(&file).is_ok();
    if !value.is_empty() && is_file { format!("{name}{}", file.display()) } else { word.to_owned() }
}
