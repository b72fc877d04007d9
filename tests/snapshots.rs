//! Pins the fusion of every program and the PTX of every skeleton. `cargo insta review` shows what has changed.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use gc::{Fusion, Graph, Options};
use gc_tests::{name_of, programs, root, skeletons};
use libtest_mimic::{Arguments, Trial};

fn main() -> ExitCode {
    let explanations = programs().into_iter().map(|path| snapshot("explain", path, explanation));
    let kernels = skeletons().into_iter().map(|path| snapshot("ptx", path, ptx));
    libtest_mimic::run(&Arguments::from_args(), explanations.chain(kernels).collect()).exit_code()
}

fn snapshot(kind: &'static str, path: PathBuf, text_of: fn(&Path) -> Result<String, gc::Error>) -> Trial {
    Trial::test(format!("{kind}/{}", name_of(&path)), move || {
        let text = text_of(&path)?;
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

fn explanation(path: &Path) -> Result<String, gc::Error> {
    Ok(Graph::check(path, &[])?.explain(Fusion::On)?.to_string())
}

fn ptx(path: &Path) -> Result<String, gc::Error> {
    let artifact = gc::build(path, &Options { cpu: false, ..Options::default() })?;
    let (_, text) = artifact.ptx().expect("it was asked for");
    Ok(String::from_utf8_lossy(text).into_owned())
}
