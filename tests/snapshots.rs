//! Pins the fusion of every program and the PTX of every skeleton. `cargo insta review` shows what has changed.

use std::path::PathBuf;
use std::process::ExitCode;

use gc::testing::Snapshot;
use gc::{Fusion, Graph};
use gc_tests::{name_of, programs, root, skeletons};
use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let explanations = programs().into_iter().map(|path| snapshot("explain", path, Snapshot::Fusion));
    let kernels = skeletons().into_iter().map(|path| snapshot("ptx", path, Snapshot::Ptx));
    libtest_mimic::run(&Arguments::from_args(), explanations.chain(kernels).collect()).exit_code()
}

fn snapshot(kind: &'static str, path: PathBuf, pinned: Snapshot) -> Trial {
    Trial::test(format!("{kind}/{}", name_of(&path)), move || {
        let text = pinned.text(&Graph::check(&path, &[])?, Fusion::On)?;
        let name = name_of(&path).replace("tests/skeletons/", "").replace("graphs/", "").replace('/', "-");
        insta::with_settings!({
            snapshot_path => root().join("snapshots").join(kind),
            input_file => &path,
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, { insta::assert_snapshot!(name, text) });
        Ok(())
    })
}
