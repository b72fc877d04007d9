//! The executor, on the CPU.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gc_plan::*;
use gc_run::{Address, Device, DeviceChoice, DeviceError, RunError, Session};

use crate::fixture::*;

/// The CPU, with a count of its allocations.
struct Counted(Box<dyn Device>, Arc<AtomicUsize>);

impl Device for Counted {
    fn name(&self) -> String {
        self.0.name()
    }
    fn allocate(&mut self, bytes: usize) -> Result<Address, DeviceError> {
        self.1.fetch_add(1, Relaxed);
        self.0.allocate(bytes).inspect(|address| assert_eq!(address % 256, 0))
    }
    fn free(&mut self, address: Address) -> Result<(), DeviceError> {
        self.0.free(address)
    }
    fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<(), DeviceError> {
        self.0.upload(to, bytes)
    }
    fn download(&mut self, parts: &mut [(Address, &mut [u8])]) -> Result<(), DeviceError> {
        self.0.download(parts)
    }
    fn fill(&mut self, to: Address, byte: u8, bytes: usize) -> Result<(), DeviceError> {
        self.0.fill(to, byte, bytes)
    }
    fn copy(&mut self, from: Address, to: Address, bytes: usize) -> Result<(), DeviceError> {
        self.0.copy(from, to, bytes)
    }
    fn launch(&mut self, kernel: KernelId, blocks: u64, arguments: &[u64]) -> Result<(), DeviceError> {
        self.0.launch(kernel, blocks, arguments)
    }
    fn resident_blocks(&self, kernel: KernelId) -> u64 {
        self.0.resident_blocks(kernel)
    }
}

fn start(artifact: &Artifact) -> (Session, Arc<AtomicUsize>) {
    let (opened, allocations) = (gc_run::open(artifact, DeviceChoice::Cpu).unwrap(), Arc::default());
    let device = Box::new(Counted(opened.device, Arc::clone(&allocations)));
    (Session::new(&artifact.plan().signature, opened.program, device).unwrap(), allocations)
}

fn bind(session: &mut Session, xs: &[i64], k: i64) {
    let xs = Value { shape: vec![xs.len()], columns: vec![Column::from_slice(Scalar::I64, xs)] };
    session.bind(&[xs, Value::scalar(Scalar::I64, k as u64)]).unwrap();
}

fn run(session: &mut Session) -> Result<Vec<i64>, String> {
    let outputs = session.run().and_then(|()| session.outputs()).map_err(|error| error.to_string())?;
    Ok(outputs[0].columns[0].as_slice().to_vec())
}

fn once(steps: Vec<Step>, xs: &[i64], k: i64) -> Result<Vec<i64>, String> {
    let artifact = artifact(steps);
    let (mut session, _) = start(&artifact);
    bind(&mut session, xs, k);
    run(&mut session)
}

#[test]
fn a_loop_takes_two_buffers_and_later_runs_take_none() {
    let artifact = artifact(doubling());
    let (mut session, allocations) = start(&artifact);
    bind(&mut session, &[3; 1024], 20);
    let before = allocations.load(Relaxed);
    for _ in 0..3 {
        assert_eq!(run(&mut session), Ok(vec![3 << 20; 1024]));
        assert_eq!((allocations.load(Relaxed) - before, session.launches(), session.temp_bytes()), (2, 20, 8 * 1024));
    }
}

#[test]
fn outputs_may_be_empty_or_be_an_input() {
    assert_eq!(once(doubling(), &[], 3), Ok(vec![]));
    assert_eq!(once(doubling(), &[4, 5], 0), Ok(vec![4, 5]));
}

#[test]
fn a_growing_buffer_leaves_little_behind_and_settles() {
    let grow = repeat(vec![add(R, 100), alloc(TEMP, R), rebind(YS, TEMP)]);
    let artifact = artifact(vec![grow]);
    let (mut session, allocations) = start(&artifact);
    bind(&mut session, &[], 1000);
    run(&mut session).unwrap();
    let first = allocations.load(Relaxed);
    assert!(first < 100 && session.temp_bytes() < 2 * 800_000, "{first} {}", session.temp_bytes());
    run(&mut session).unwrap();
    assert_eq!(allocations.load(Relaxed), first);
}

#[test]
fn own_copies_only_what_is_shared() {
    let own = || Step::Own { buffer: YS, len: Expr::Get(N) };
    let artifact = artifact(vec![rebind(YS, XS), Step::Free(XS), own(), twice(YS, YS), own(), twice(YS, YS)]);
    let (mut session, _) = start(&artifact);
    // Long enough to be copied in several pieces.
    let xs: Vec<_> = (0..600_001).collect();
    bind(&mut session, &xs, 0);
    for _ in 0..2 {
        assert!(run(&mut session).unwrap().into_iter().eq(xs.iter().map(|x| 4 * x)));
        assert_eq!(session.temp_bytes(), 0);
    }
}

#[test]
fn rebind_swaps_all_at_once() {
    let swap = |a, b| [(a, b), (b, a)];
    let pairs =
        [swap(Storage::Buffer(XS), Storage::Buffer(YS)), swap(Storage::Register(N), Storage::Register(K))].concat();
    assert_eq!(once(vec![alloc(YS, N), Step::Rebind(pairs)], &[7, 8, 9], 2), Ok(vec![7, 8]));
}

#[test]
fn a_read_decides_a_branch() {
    let steps = || {
        let (then, otherwise) = (vec![alloc(YS, N), Step::Fill { buffer: YS, byte: 0xff }], vec![rebind(YS, XS)]);
        vec![Step::Read(vec![(R, XS)]), Step::If { condition: Expr::Get(R).apply(Operator::Less, 0), then, otherwise }]
    };
    assert_eq!(once(steps(), &[-5, 2], 0), Ok(vec![-1, -1]));
    assert_eq!(once(steps(), &[5, 2], 0), Ok(vec![5, 2]));
}

#[test]
fn blocks_may_wait_for_earlier_ones() {
    let steps = || vec![alloc(YS, N), repeat(vec![Step::Fill { buffer: YS, byte: 0 }, chain(Expr::Get(N))])];
    assert_eq!(once(steps(), &[0; 300], 20), Ok((1..=300).collect()));
    assert_eq!(once(steps(), &[0], 1), Ok(vec![1]));
}

#[test]
fn the_run_after_a_fault_works() {
    let artifact = artifact(doubling());
    let (mut session, _) = start(&artifact);
    bind(&mut session, &[1, 2, -3], 1);
    assert_eq!(run(&mut session), Err("element 2 is -3".into()));
    assert!(matches!(session.outputs(), Err(RunError::NotRun)));
    assert_eq!(session.time(3, true).unwrap_err().to_string(), "element 2 is -3");
    session.run().unwrap();
    bind(&mut session, &[1, 2], 1);
    assert_eq!(run(&mut session), Ok(vec![2, 4]));
}

#[test]
fn a_kernels_fault_comes_before_what_it_may_have_caused() {
    let then = |step| vec![alloc(YS, N), twice(XS, YS), step];
    let fail = || Step::Fail { fault: FaultId(1), values: vec![Expr::Get(K)] };
    assert_eq!(once(then(fail()), &[1], -7), Err("k is -7".into()));
    assert_eq!(once(then(fail()), &[-1], -7), Err("element 0 is -1".into()));
    assert_eq!(once(then(alloc(TEMP, K)), &[-1], -7), Err("element 0 is -1".into()));
    let forever = Step::Loop { condition: 1.into(), body: vec![Step::Read(vec![(R, YS)])] };
    assert_eq!(once(then(forever), &[-1], 0), Err("element 0 is -1".into()));
}

#[test]
fn impossible_buffers_are_named() {
    let error = |len| once(vec![alloc(TEMP, K)], &[], len).unwrap_err();
    assert_eq!(error(-4), "`temp` has a negative size, -4");
    assert!(error(1 << 61).starts_with("out of memory: `temp` needs 2^63 bytes or more"));
    assert!(error(1 << 47).starts_with("out of memory: `temp` needs 1125899906842624 bytes (1.0 PiB), and "));
}

#[test]
fn buffers_that_fit_only_one_at_a_time_are_refused_before_they_are_written() {
    let len = (available_memory() / 8 * 2 / 3) as i64;
    assert!(once(vec![alloc(YS, K), alloc(TEMP, K)], &[], len).unwrap_err().starts_with("out of memory"));
}

#[test]
fn a_plan_that_misuses_a_buffer_is_stopped() {
    assert!(once(vec![twice(XS, YS)], &[1], 0).unwrap_err().contains("buffer `ys` while that has no memory"));
    assert!(once(vec![alloc(YS, K)], &[1, 2], 1).unwrap_err().contains("2 elements of buffer `ys`, which has 1"));
}

#[test]
fn every_run_sees_what_was_prepared_and_finishes_once() {
    let mut artifact = Artifact::new("test", signature());
    let prepare = vec![gc_plan::Preparation::Length { of: gc_plan::LeafId(0), len: R }];
    let program = HostProgram { prepare, finish: vec![add(N, -1)], ..program(vec![alloc(YS, R), twice(XS, YS)]) };
    artifact.set_cpu(KERNELS.clone(), &triple(), Vec::new(), program);
    let (mut session, _) = start(&artifact);
    bind(&mut session, &[1, 2, 3], 0);
    for _ in 0..2 {
        assert_eq!(run(&mut session), Ok(vec![2, 4]));
        assert_eq!((session.outputs().unwrap()[0].len(), session.launches()), (2, 1));
    }
}

#[test]
fn code_for_another_machine_is_refused() {
    let error = |library: &[u8], triple: &str, features: &[&str]| {
        let mut artifact = Artifact::new("test", signature());
        artifact.set_cpu(library.to_vec(), triple, features.iter().map(|&name| name.into()).collect(), program(vec![]));
        gc_run::open(&artifact, DeviceChoice::Cpu).err().unwrap().to_string()
    };
    assert!(error(&KERNELS, "sparc64-unknown-linux-gnu", &[]).contains("code is for sparc64"));
    assert!(error(b"text", &triple(), &[]).contains("library does not load"));
    // A feature that cannot be checked is refused, and all that the compiler asks for can be.
    let mut features = vec!["bmi"];
    #[cfg(target_arch = "x86_64")]
    features.extend(is_x86_feature_detected!("bmi1").then_some(["bmi1", "cmpxchg16b"]).into_iter().flatten());
    assert!(error(&KERNELS, &triple(), &features).contains("this processor lacks bmi, which"));
}

#[test]
fn the_cpu_uses_a_large_input_where_it_lies_and_leaves_it_unchanged() {
    let artifact = artifact([vec![rebind(YS, XS)], plus(7.into(), 2.into())].concat());
    let opened = gc_run::open(&artifact, DeviceChoice::Cpu).unwrap();
    let mut session = Session::new(&artifact.plan().signature, opened.program, opened.device).unwrap();
    let len = LARGE_ALLOCATION / 8 + 1;
    for x in [3i64, 4, 5] {
        let xs = Value { shape: vec![len], columns: vec![Column::from_slice(Scalar::I64, &vec![x; len])] };
        session.bind_owned(vec![xs, Value::scalar(Scalar::I64, 1)]).unwrap();
        for _ in 0..2 {
            assert!(run(&mut session) == Ok(vec![x + 7; len]));
        }
        assert_eq!(session.temp_bytes(), 0);
    }
}
