//! An artifact as a folder: `plan.ron` and the code of each target.
//!
//! A build writes its files under staged names, renames the plan into place, and then renames the code. The loader
//! looks under both names, so the folder holds a whole artifact, old or new, wherever the build stops.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::plan::{HEADER, checksum};
use crate::{
    CodeFile, CpuTarget, FORMAT_VERSION, Feed, HostProgram, Plan, PlanError, Pruning, PtxTarget, Signature, StreamPart,
    StreamPlan, Version,
};

pub const PLAN_FILE: &str = "plan.ron";
const STAGED: &str = ".gc-staged-";

/// A plan with the code that it names.
#[derive(Clone, Debug, PartialEq)]
pub struct Artifact {
    plan: Plan,
    /// The contents of each code file, by its name.
    code: BTreeMap<String, Arc<[u8]>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ArtifactError {
    #[error("`{0}` is not an artifact, which is a folder with a `{PLAN_FILE}`\n  help: `gc build GRAPH.ron` makes one")]
    Missing(PathBuf),
    #[error("cannot use the artifact's plan `{path}`: {cause}\n  help: build the artifact again with `gc build`")]
    Plan { path: PathBuf, cause: PlanError },
    #[error("the artifact is damaged: `{0}` does not match its checksum\n  help: build it again with `gc build`")]
    Code(PathBuf),
    #[error("cannot read the artifact's file `{path}`: {cause}")]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write `{path}`: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot write the plan: {0}")]
    Unwritable(PlanError),
    #[error("`{0}` exists and is not part of an artifact\n  help: remove it, or choose another folder with `-o`")]
    Occupied(PathBuf),
}

impl CodeFile {
    fn new(file: String, code: &[u8]) -> Self {
        Self { file, checksum: checksum(code) }
    }

    fn staged_path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{STAGED}{:016x}", checksum(self.file.as_bytes()) ^ self.checksum))
    }

    fn load(&self, folder: &Path) -> Result<Vec<u8>, ArtifactError> {
        let read = |path: PathBuf| match read_file(&path) {
            Ok(code) if checksum(&code) == self.checksum => Ok(code),
            Ok(_) => Err(ArtifactError::Code(path)),
            Err(cause) => Err(ArtifactError::Read { path, cause }),
        };
        read(self.staged_path(folder)).or_else(|_| read(folder.join(&self.file)))
    }
}

impl Artifact {
    /// An artifact with no targets yet. `name` is the stem of its files.
    pub fn new(name: &str, signature: Signature) -> Self {
        let (ptx, cpu, stream, parts, prunings) = Default::default();
        let plan =
            Plan { version: FORMAT_VERSION, name: name.to_owned(), signature, ptx, cpu, stream, parts, prunings };
        Self { plan, code: BTreeMap::new() }
    }

    fn add_code(&mut self, extension: &str, code: &[u8]) -> CodeFile {
        let file = format!("{}.{extension}", self.plan.name);
        self.code.insert(file.clone(), code.into());
        CodeFile::new(file, code)
    }

    pub fn set_ptx(&mut self, ptx: String, arch: &str, isa: impl Into<Version>, program: HostProgram) {
        let code = self.add_code("ptx", ptx.as_bytes());
        let cubins = BTreeMap::new();
        self.plan.ptx = Some(PtxTarget { code, arch: arch.to_owned(), isa: isa.into(), cubins, program });
    }

    /// Adds the machine code of its PTX for one architecture: 90 for `sm_90`.
    pub fn add_cubin(&mut self, arch: u32, cubin: &[u8]) {
        let code = self.add_code(&format!("sm_{arch}.cubin"), cubin);
        self.plan.ptx.as_mut().expect("the PTX has been set").cubins.insert(arch, code);
    }

    pub fn set_cpu(&mut self, library: Vec<u8>, triple: &str, features: Vec<String>, program: HostProgram) {
        let code = self.add_code("so", &library);
        self.plan.cpu = Some(CpuTarget { code, triple: triple.to_owned(), features, program });
    }

    /// Adds a stream and its parts. The parts must have different names, since those name their files.
    pub fn set_stream(&mut self, stream: StreamPlan, parts: impl IntoIterator<Item = (StreamPart, Self)>) {
        self.plan.stream = Some(stream);
        for (part, artifact) in parts {
            self.plan.parts.insert(part, artifact.plan);
            self.code.extend(artifact.code);
        }
    }

    /// A part of the stream, as an artifact of its own.
    pub fn part(&self, part: StreamPart) -> Option<Self> {
        Some(Self { plan: self.plan.parts.get(&part)?.clone(), code: self.code.clone() })
    }

    /// Adds the graph that prunes a table's row groups. Its name must be its own, since that names its files.
    pub fn set_pruning(&mut self, table: usize, feeds: Vec<Feed>, artifact: Self) {
        self.plan.prunings.insert(table, Pruning { feeds, plan: artifact.plan });
        self.code.extend(artifact.code);
    }

    /// The graph that prunes a table's row groups, as an artifact of its own.
    pub fn pruning(&self, table: usize) -> Option<Self> {
        let plan = self.plan.prunings.get(&table)?.plan.clone();
        let code = plan.code_files().map(|code| (code.file.clone(), self.code[&code.file].clone())).collect();
        Some(Self { plan, code })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The PTX target and its text.
    pub fn ptx(&self) -> Option<(&PtxTarget, &[u8])> {
        self.plan.ptx.as_ref().map(|target| (target, &*self.code[&target.code.file]))
    }

    /// The machine code that a GPU of this compute capability runs: the latest of its own major version.
    pub fn cubin(&self, Version { major, minor }: Version) -> Option<&[u8]> {
        let (_, code) = self.plan.ptx.as_ref()?.cubins.range(10 * major..=10 * major + minor).next_back()?;
        Some(&self.code[&code.file])
    }

    /// The CPU target and its shared library.
    pub fn cpu(&self) -> Option<(&CpuTarget, &[u8])> {
        self.plan.cpu.as_ref().map(|target| (target, &*self.code[&target.code.file]))
    }

    /// Reads and validates the artifact in a folder.
    pub fn load(folder: &Path) -> Result<Self, ArtifactError> {
        let _lock = File::open(folder.join(".")).inspect(|folder| drop(folder.lock_shared()));
        let plan = load_plan(folder)?;
        let code = plan.code_files().map(|code| Ok((code.file.clone(), code.load(folder)?.into())));
        Ok(Self { code: code.collect::<Result<_, ArtifactError>>()?, plan })
    }

    /// Validates the contents of an artifact's three main files. What needs other files is left out: a stream, prunings
    /// and machine code.
    pub fn from_files(plan: &str, ptx: &[u8], library: &[u8]) -> Result<Self, ArtifactError> {
        let plan = Plan::from_text(plan).map_err(|cause| ArtifactError::Plan { path: PLAN_FILE.into(), cause })?;
        let mut plan = Plan { stream: None, parts: BTreeMap::new(), prunings: BTreeMap::new(), ..plan };
        plan.ptx.iter_mut().for_each(|target| target.cubins.clear());
        let ptx = plan.ptx.iter().map(|target| (&target.code, ptx));
        let code = ptx.chain(plan.cpu.iter().map(|target| (&target.code, library))).map(|(code, bytes)| {
            let is_whole = checksum(bytes) == code.checksum;
            is_whole.then(|| (code.file.clone(), bytes.into())).ok_or_else(|| ArtifactError::Code((&code.file).into()))
        });
        Ok(Self { code: code.collect::<Result<_, _>>()?, plan })
    }

    /// Writes the artifact into a folder, in place of any earlier one. Other files there stay as they are.
    pub fn save(&self, folder: &Path) -> Result<(), ArtifactError> {
        let text = self.plan.to_text().map_err(ArtifactError::Unwritable)?;
        fs::create_dir_all(folder).map_err(cannot_write(folder))?;
        // Builds into one folder take turns, where the file system has locks.
        let _lock = File::open(folder).inspect(|folder| drop(folder.lock()));
        let earlier = self.earlier_files(folder)?;

        let plan = CodeFile::new(PLAN_FILE.to_owned(), text.as_bytes());
        let mut files = vec![(&plan, text.as_bytes())];
        files.extend(self.plan.code_files().map(|code| (code, &*self.code[&code.file])));
        let new: Vec<_> =
            files.iter().map(|(file, _)| file.staged_path(folder)).filter(|path| !path.exists()).collect();
        for (file, bytes) in &files {
            stage(&file.staged_path(folder), bytes)
                .inspect_err(|_| new.iter().for_each(|path| drop(fs::remove_file(path))))
                .map_err(cannot_write(&folder.join(&file.file)))?;
        }
        for (file, _) in &files {
            let path = folder.join(&file.file);
            fs::rename(file.staged_path(folder), &path).map_err(cannot_write(&path))?;
        }

        for entry in fs::read_dir(folder).map_err(cannot_write(folder))?.flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            let replaced = earlier.contains(&name) && files.iter().all(|(file, _)| file.file != name);
            if replaced || name.starts_with(STAGED) {
                fs::remove_file(entry.path()).map_err(cannot_write(&entry.path()))?;
            }
        }
        Ok(())
    }

    /// Whether a file is the plan of an artifact, of any version.
    pub fn is_plan(path: &Path) -> bool {
        path.ends_with(PLAN_FILE) && read_file(path).is_ok_and(|text| text.starts_with(HEADER.as_bytes()))
    }

    /// The code files of the artifact that is in the folder. Fails if saving would replace anything else.
    fn earlier_files(&self, folder: &Path) -> Result<Vec<String>, ArtifactError> {
        let names = |plan: &Plan| plan.code_files().map(|code| code.file.clone()).collect();
        let path = folder.join(PLAN_FILE);
        let is_ours = |text: Vec<u8>| text.iter().zip(HEADER.bytes()).all(|(&found, expected)| found == expected);
        let earlier: Vec<String> = match load_plan(folder) {
            Ok(plan) => names(&plan),
            Err(_) if !path.exists() => Vec::new(),
            // A damaged plan cannot say which files were its own.
            Err(_) if read_file(&path).is_ok_and(is_ours) => names(&self.plan),
            Err(_) => return Err(ArtifactError::Occupied(path)),
        };
        for code in self.plan.code_files() {
            let path = folder.join(&code.file);
            if path.is_dir() || (path.exists() && !earlier.contains(&code.file) && code.load(folder).is_err()) {
                return Err(ArtifactError::Occupied(path));
            }
        }
        Ok(earlier)
    }
}

fn load_plan(folder: &Path) -> Result<Plan, ArtifactError> {
    let path = folder.join(PLAN_FILE);
    match read_file(&path) {
        Ok(text) => {
            Plan::from_text(&String::from_utf8_lossy(&text)).map_err(|cause| ArtifactError::Plan { path, cause })
        }
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Err(ArtifactError::Missing(folder.to_owned()))
        }
        Err(cause) => Err(ArtifactError::Read { path, cause }),
    }
}

/// Refuses pipes and devices, which may never end.
fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    if fs::metadata(path)?.is_file() { fs::read(path) } else { Err(io::Error::other("not a regular file")) }
}

/// Makes `path` appear whole, since an artifact whose build was killed may be relying on it.
fn stage(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let partial = path.with_extension("partial");
    let written = File::create(&partial).and_then(|mut file| file.write_all(bytes));
    written.and_then(|()| fs::rename(&partial, path)).inspect_err(|_| drop(fs::remove_file(&partial)))
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> ArtifactError {
    move |cause| ArtifactError::Write { path: path.to_owned(), cause }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_that_stops_at_any_step_leaves_a_whole_artifact() {
        let [old, new] = ["old", "new"].map(|code| {
            let mut artifact = Artifact::new("dot", Signature::default());
            artifact.set_ptx(code.into(), "sm_80", (7, 0), HostProgram::default());
            artifact
        });
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        old.save(folder).unwrap();

        let (target, code) = new.ptx().unwrap();
        stage(&target.code.staged_path(folder), code).unwrap();
        assert_eq!(Artifact::load(folder).unwrap(), old);
        fs::write(folder.join(PLAN_FILE), new.plan.to_text().unwrap()).unwrap();
        assert_eq!(Artifact::load(folder).unwrap(), new);

        old.save(folder).unwrap();
        assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
    }
}
