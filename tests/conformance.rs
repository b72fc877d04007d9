//! Runs every case on every device, fused and not. `conformance/README.md` describes the suite.
//! The examples are cases too, with their runs in `src/examples/`.
//!
//! `GC_CASES` names a folder of further cases, and `GC_EMULATOR_SEED` picks another order for the emulator's threads.

use std::env;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use gc::testing::blame;
use gc::{Device, Fusion, Graph, Options};
use gc_run::streaming::Streaming;
use gc_run::{DeviceChoice, Preferences};
use gc_tests::{Case, Cuts, examples, files, programs, root, run_streamed, skeletons, splits};
use libtest_mimic::{Arguments, Failed, Trial};

fn main() -> ExitCode {
    let mut devices = vec![("interpreter".to_owned(), Device::Interpreter, Fusion::On)];
    for (mode, fusion) in [("fused", Fusion::On), ("unfused", Fusion::Off)] {
        devices.push((format!("cpu/{mode}"), Device::Machine(DeviceChoice::Cpu), fusion));
        devices.push((format!("emulator/{mode}"), Device::Emulator, fusion));
        if gc_run::has_gpu() {
            devices.push((format!("gpu/{mode}"), Device::Machine(DeviceChoice::Gpu(0)), fusion));
        }
    }
    let mut paths = [files(root(), "tests/conformance/**/*.ron"), programs(), skeletons()].concat();
    let own_cases = paths.len();
    if let Some(folder) = env::var_os("GC_CASES") {
        let further = files(&root().join(&folder), "**/*.ron");
        assert!(!further.is_empty(), "GC_CASES names {folder:?}, which holds no graph");
        paths.extend(further);
    }

    let read = |path: &PathBuf| Case::read(path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let seed = env::var("GC_EMULATOR_SEED").map_or(0, |seed| seed.parse().expect("a seed is a number"));
    let mut trials = Vec::new();
    for (number, mut case) in paths.iter().map(read).chain(examples()).enumerate() {
        let is_further = (own_cases..paths.len()).contains(&number);
        // Building is most of the time, so these devices take only some cases unless the ignored tests are asked for.
        let rests = |device: &str| match device {
            "cpu/unfused" => number % 8 != 0,
            "emulator/unfused" => number % 8 != 4,
            "emulator/fused" => is_further && number % 4 != 1,
            _ => false,
        };
        case.runs.retain(|run| !run.large);
        let case: &Case = Box::leak(Box::new(case));
        let must_stream = case.path.starts_with(root().join("tests/conformance/streams"));
        let streams = must_stream || Graph::check(&case.path, &[]).is_ok_and(|graph| !splits(&graph).is_empty());
        for &(ref name, device, fusion) in devices.iter().filter(|_| !case.runs.is_empty()) {
            let whole = move || gc::with_stack(|| verdict("", case.test(device, fusion, seed)));
            let whole = Trial::test(format!("{name}/{}", short_name(&case.path)), whole);
            trials.push(whole.with_ignored_flag(rests(name)));
            if streams {
                // The split is the same for all devices, so the interpreter covers it quickly.
                let is_usual = matches!(device, Device::Interpreter)
                    || (must_stream && name.ends_with("/fused") && device != Device::Emulator);
                let streamed = move || gc::with_stack(|| test_streamed(case, device, fusion));
                trials.push(
                    Trial::test(format!("streamed/{name}/{}", short_name(&case.path)), streamed)
                        .with_ignored_flag(!is_usual),
                );
            }
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn short_name(path: &Path) -> String {
    gc_tests::name_of(path).replace("tests/conformance/", "")
}

fn verdict(heading: &str, problems: Vec<String>) -> Result<(), Failed> {
    if problems.is_empty() { Ok(()) } else { Err(format!("{heading}{}", problems.join("\n")).into()) }
}

/// Streams each input that can be, in batches of all kinds.
fn test_streamed(case: &Case, device: Device, fusion: Fusion) -> Result<(), Failed> {
    let graph = Graph::check(&case.path, &[])?;
    let splits = splits(&graph);
    if splits.is_empty() {
        return Err("no input streams".into());
    }
    for (input, split) in splits {
        let mut streaming = match device {
            Device::Interpreter => split.interpreted(u64::MAX)?,
            Device::Emulator => split.emulated(fusion, gc::DEFAULT_ARCH, 0, u64::MAX)?,
            Device::Machine(choice) => {
                let options = Options { stream: Some(input.clone()), fusion, ..Options::for_device(choice) };
                let artifact = graph.build(&options)?;
                artifact.plan().validate()?;
                Streaming::open(&artifact, &split.stream, choice, None, Preferences::default())?.0
            }
        };
        for cuts in Cuts::ALL {
            let run = |inputs: &_, _: &_| blame(run_streamed(&mut streaming, inputs, cuts));
            verdict(&format!("`{input}` in {cuts:?}:\n"), case.judge_function(graph.signature(), run))?;
        }
    }
    Ok(())
}
