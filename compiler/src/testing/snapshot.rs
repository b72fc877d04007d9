//! Pins a graph's fusion and its PTX, in the files of `insta`: a header between two lines of `---`, and then the text.

use std::path::{Path, PathBuf};
use std::{fs, io};

use similar::TextDiff;

use super::Failure;
use crate::{Error, Fusion, Graph, Options};

const MOST_DIFF_LINES: usize = 60;

#[derive(Clone, Copy)]
pub enum Snapshot {
    Fusion,
    Ptx,
}

impl Snapshot {
    pub const ALL: [Self; 2] = [Self::Fusion, Self::Ptx];

    pub fn text(self, graph: &Graph, fusion: Fusion) -> Result<String, Error> {
        if let Self::Fusion = self {
            return Ok(graph.explain(fusion)?.to_string());
        }
        let artifact = graph.build(&Options { cpu: false, fusion, ..Options::default() })?;
        let (_, text) = artifact.ptx().expect("it was asked for");
        Ok(String::from_utf8_lossy(text).into_owned())
    }

    /// Its file, in `snapshots` beside the graph's.
    pub fn path(self, graph: &Path) -> PathBuf {
        let name = Path::new(graph.file_name().unwrap_or_default());
        graph.with_file_name("snapshots").join(name.with_extension(["fusion.snap", "ptx.snap"][self as usize]))
    }

    /// Compares a text with the stored one, and gives any difference. The new text then waits beside that for a review,
    /// unless it is `accepted` at once.
    pub fn compare(self, graph: &Path, text: &str, is_accepted: bool) -> Result<Option<String>, Failure> {
        let (path, text) = (self.path(graph), text.trim_end());
        let pending = path.with_extension("snap.new");
        let blame = |cause: io::Error| format!("cannot use `{}`: {cause}", path.display());
        let stored = path.exists().then(|| fs::read_to_string(&path)).transpose().map_err(blame)?;
        let stored = stored.map(|file| file.replace("\r\n", "\n"));
        let stored = stored.as_deref().map(|file| file.split_once("\n---\n").map_or(file, |(_, text)| text).trim_end());
        let is_same = stored == Some(text);
        if !is_same {
            let source = serde_json::to_string(&graph.to_string_lossy())?;
            let file = format!("---\nsource: {source}\n---\n{text}\n");
            gc_formats::replace_file(if is_accepted { &path } else { &pending }, file.as_bytes())?;
        }
        if is_same || is_accepted {
            return Ok(pending.exists().then(|| fs::remove_file(&pending)).transpose().map(|_| None).map_err(blame)?);
        }
        let advice = "`cargo insta review` or `gc test --snapshots --accept` accepts it";
        let Some(stored) = stored else { return Ok(Some(format!("`{}` is new; {advice}", pending.display()))) };
        let diff = TextDiff::from_lines(stored, text).unified_diff().missing_newline_hint(false).to_string();
        let mut lines = Vec::from_iter(diff.lines());
        lines.splice(MOST_DIFF_LINES.min(lines.len()).., (lines.len() > MOST_DIFF_LINES).then_some("…"));
        Ok(Some(format!("`{}` has changed; {advice}\n{}", path.display(), lines.join("\n"))))
    }
}
