//! `gc test`: runs the cases among some graphs, and compares their snapshots.

use std::path::Path;

use gc::testing::{Case, Failure, Snapshot};
use gc::{Device, Graph};
use gc_run::DeviceChoice;

use crate::arguments::Test;
use crate::{Error, files, note, print};

impl Test {
    pub fn run(mut self) -> Result<(), Error> {
        if self.device == Device::Machine(DeviceChoice::Auto) && !gc_run::has_gpu() {
            self.device = Device::Machine(DeviceChoice::Cpu);
        }
        let device = match self.device {
            Device::Machine(DeviceChoice::Cpu) => "cpu",
            Device::Machine(_) => "gpu",
            Device::Interpreter => "interpreter",
            Device::Emulator => "emulator",
        };
        note(format!("device: {device}"));
        // Otherwise the driver would make a context for each graph.
        let _context = if let Device::Machine(choice) = self.device { gc_run::hold_gpu(choice) } else { None };
        let (mut passed, mut failed, mut left_out) = (0, 0, 0);
        for path in files::graphs(&self.paths)? {
            match self.problems(&path, &mut left_out).unwrap_or_else(|failure| Some(vec![failure.to_string()])) {
                None => {}
                Some(problems) if problems.is_empty() => {
                    passed += 1;
                    print(format!("ok   {}", path.display()))?;
                }
                Some(problems) => {
                    failed += 1;
                    print(format!("FAIL {}\n    {}", path.display(), problems.join("\n").replace('\n', "\n    ")))?;
                }
            }
        }
        if left_out > 0 {
            note(format!("note: {left_out} run(s) need `--large`"));
        }
        match (passed, failed) {
            (0, 0) if left_out > 0 => Err(Error::Failed("nothing was tested".into())),
            (0, 0) => Err(Error::Failed("there is nothing to test: no graph there starts with `// run:`".into())),
            (_, 0) => print(format!("{passed} passed")),
            _ => Err(Error::Failed(format!("{passed} passed, and {failed} failed"))),
        }
    }

    /// `None` if the graph has nothing to test.
    fn problems(&self, path: &Path, left_out: &mut usize) -> Result<Option<Vec<String>>, Failure> {
        let mut case = Case::read(path)?;
        *left_out += case.runs.extract_if(.., |run| run.large && !self.large).count();
        let ran = (!case.runs.is_empty()).then(|| case.test(self.device, self.fuse.fusion(), self.emulator_seed));
        if !self.snapshots {
            return Ok(ran);
        }
        let graph = match gc_frontend::analyse(path, &files::read(path)?).graph {
            Ok(Some(checked)) => Graph::of(path, checked).map_err(Failure::from),
            // Only a call compiles a library or a generic graph.
            Ok(None) if !Snapshot::Fusion.path(path).exists() => return Ok(ran),
            Ok(None) => Graph::check(path, &[]).map_err(Failure::from),
            Err(error) => Err(error.into()),
        };
        // The runs have judged the error.
        if graph.is_err() && ran.is_some() {
            return Ok(ran);
        }
        let (graph, mut problems) = (graph?, ran.unwrap_or_default());
        for snapshot in Snapshot::ALL {
            problems.extend(snapshot.compare(path, &snapshot.text(&graph, self.fuse.fusion())?, self.accept)?);
        }
        Ok(Some(problems))
    }
}
