//! Runs the graphs beside this file on a table whose columns take every width, packed and not, against the interpreter.

use gc::{Fusion, Graph, Options};
use gc_plan::{Column, HostProgram, Scalar, Value};
use gc_run::{Device, DeviceChoice, Preferences, Session};

/// How far a column's greatest element lies from its least: either side of each width's limit.
const SPANS: [u64; 8] = [0, 0xff, 0x100, 0xffff, 0x1_0000, 0xffff_ffff, 0x1_0000_0000, u64::MAX];
/// One for each span. The long ones have a large tile and a tail.
const LENGTHS: [usize; 8] = [2051, 2565, 2006, 2309, 3003, 2055, 2100, 3001];

/// Values that reach both ends of a span, which starts at the type's least value or else ends at its greatest.
fn column(scalar: Scalar, len: usize, span: u64, is_low: bool, seed: u64) -> Column {
    let all = u64::MAX >> (64 - scalar.bits());
    let (least, span) = (if scalar.is_signed() { all / 2 + 1 } else { 0 }, span.min(all));
    let base = if is_low { least } else { least.wrapping_add(all - span) };
    let distance = |index: u64| match index {
        1 => 0,
        2 => span,
        _ => {
            let random = ((index + 1) * (2 * seed + 1)).wrapping_pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            ((u128::from(random) * (u128::from(span) + 1)) >> 64) as u64
        }
    };
    Column::from_bits(scalar, (0..len as u64).map(|index| base.wrapping_add(distance(index)) & all))
}

/// In the turns from 0 to 7 each wide column has each span once.
fn table(graph: &Graph, len: usize, turn: usize) -> Value {
    let leaf = |(index, scalar): (usize, Scalar)| match scalar {
        Scalar::F32 => Column::from_bits(scalar, (0..len).map(|row| (row as f32).to_bits().into())),
        Scalar::Bool | Scalar::U8 => column(scalar, len, u64::MAX, true, index as u64),
        _ => column(scalar, len, SPANS[(turn + index) % SPANS.len()], index % 2 == turn / 4, index as u64),
    };
    let leaves = graph.signature().inputs[0].element.leaves();
    Value { shape: vec![len], columns: leaves.into_iter().enumerate().map(leaf).collect() }
}

fn graph(name: &str) -> Graph {
    Graph::check(&gc_tests::root().join(format!("tests/packing/{name}.ron")), &[]).unwrap()
}

fn bound(graph: &Graph, program: &HostProgram, device: Box<dyn Device>, table: &Value, no_pack: bool) -> Session {
    let mut session = Session::new(graph.signature(), program, device).unwrap();
    session.prefer(Preferences { no_pack, ..Preferences::default() });
    session.bind(std::slice::from_ref(table)).unwrap();
    session
}

fn agrees_with_the_interpreter(name: &str) {
    let graph = graph(name);
    let emulation = graph.emulation(Fusion::On, gc::DEFAULT_ARCH).unwrap();
    let artifact = gc_run::has_gpu().then(|| graph.build(&Options { cpu: false, ..Options::default() }).unwrap());
    let packed = LENGTHS.into_iter().enumerate().map(|(turn, len)| (turn, len, false));
    for (turn, len, no_pack) in packed.chain([(0, 0, false), (4, 1, false), (5, 7, false), (1, 3005, true)]) {
        let table = table(&graph, len, turn);
        let expected = graph.interpret(std::slice::from_ref(&table), &[len as i64]).unwrap();
        let emulator: Box<dyn Device> = Box::new(emulation.device(turn as u64).unwrap());
        let gpu = artifact.iter().map(|artifact| gc_run::open(artifact, DeviceChoice::Gpu(0)).unwrap());
        for (program, device) in gpu.map(|gpu| (gpu.program, gpu.device)).chain([(emulation.program(), emulator)]) {
            let mut session = bound(&graph, program, device, &table, no_pack);
            session.run().unwrap();
            let device = session.device_name();
            assert!(session.outputs().unwrap() == expected, "{device}: turn {turn}, {len} rows, no_pack {no_pack}");
        }
    }
}

#[test]
fn streams() {
    agrees_with_the_interpreter("streams");
}

#[test]
fn elements() {
    agrees_with_the_interpreter("elements");
}

#[test]
fn masks() {
    agrees_with_the_interpreter("masks");
}

#[test]
fn groups() {
    agrees_with_the_interpreter("groups");
}

#[test]
fn as_they_lie() {
    agrees_with_the_interpreter("as_they_lie");
}

#[test]
fn a_profile_counts_the_packed_bytes() {
    let graph = graph("masks");
    let (emulation, table) = (graph.emulation(Fusion::On, gc::DEFAULT_ARCH).unwrap(), table(&graph, 800, 6));
    let bytes_in_a_row = |no_pack| {
        let mut session = bound(&graph, emulation.program(), Box::new(emulation.device(0).unwrap()), &table, no_pack);
        session.profile().unwrap().iter().map(|kernel| kernel.bytes).sum::<u64>() / 800
    };
    assert_eq!(bytes_in_a_row(true), 1 + 1 + 2 + 4 + 4 + 8 + 8 + 4);
    assert_eq!(bytes_in_a_row(false), 1 + 1 + 1 + 1 + 2 + 2 + 4 + 4);
}
