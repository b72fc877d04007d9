//! Matrices of each structure get the formats that suit them, and give the interpreter's products in every format.

use gc::{Fusion, Graph, Options};
use gc_plan::{Column, HostProgram, Scalar, Value};
use gc_run::{Device, DeviceChoice, Preferences, Session, SparseFormat};
use gc_tests::{layouts, noise, root};

/// `row` gives a row's columns, in any order and perhaps out of range.
fn matrix(rows: usize, cols: usize, row: impl Fn(usize) -> Vec<usize>) -> Value {
    let (mut offsets, mut all) = (vec![0], Vec::new());
    for number in 0..rows {
        let own: std::collections::BTreeSet<_> = row(number).into_iter().filter(|&col| col < cols).collect();
        all.extend(own.into_iter().map(|col| col as u64));
        offsets.push(all.len() as u64);
    }
    let values = Column::from_bits(Scalar::I32, (0..all.len()).map(|entry| noise(entry) % 19));
    Value {
        shape: vec![rows, cols],
        columns: vec![Column::from_bits(Scalar::I64, offsets), Column::from_bits(Scalar::I32, all), values],
    }
}

fn band(row: usize) -> Vec<usize> {
    [-70, -2, -1, 0, 1, 2, 70].map(|offset| row.wrapping_add_signed(offset)).into()
}

/// Dense blocks of a side, at random places.
fn blocks(row: usize, side: usize, cols: usize) -> Vec<usize> {
    (0..3).flat_map(|k| (0..side).map(move |j| noise(row / side * 3 + k) as usize % (cols / side) * side + j)).collect()
}

fn random(row: usize, count: usize, span: usize) -> Vec<usize> {
    (0..count).map(|k| noise(row << 20 | k) as usize % span).collect()
}

/// Gives the formats of the matrix itself.
fn run(
    graph: &Graph,
    program: &HostProgram,
    device: Box<dyn Device>,
    preferences: Preferences,
    inputs: &[Value],
    expected: Option<&[Value]>,
) -> Vec<SparseFormat> {
    let mut session = Session::new(graph.signature(), program, device).unwrap();
    session.prefer(preferences);
    session.bind(inputs).unwrap();
    if let Some(expected) = expected {
        session.run().unwrap();
        assert!(session.outputs().unwrap() == expected, "on {} with {preferences:?}", session.device_name());
    }
    let shares = &session.matrices().iter().find(|matrix| matrix.name == "a").unwrap().shares;
    assert_eq!(shares.iter().map(|share| share.entries).sum::<usize>(), inputs[0].columns[1].len());
    shares.iter().map(|share| share.format).collect()
}

fn semirings() -> Graph {
    Graph::check(&root().join("tests/conformance/sparse/parts/semirings.ron"), &[]).unwrap()
}

#[test]
fn every_format_gives_the_same_products() {
    let matrices = [
        matrix(331, 400, band),
        matrix(300, 297, |row| blocks(row, 2 + row / 96, 297)),
        matrix(97, 300_000, |row| random(row, row % 6 * 7, 300_000)),
        matrix(70, 20_000, |row| if row % 50 == 3 { (0..20_000 - row * 200).collect() } else { band(row) }),
        matrix(9001, 5, |row| if row % 7 == 0 { Vec::new() } else { vec![0, row % 5] }),
    ];
    let graph = semirings();
    gc::with_stack(|| {
        let emulation = graph.emulation(Fusion::On, gc::DEFAULT_ARCH).unwrap();
        let artifact =
            graph.build(&Options { ptx: gc_run::has_gpu().then_some(gc::DEFAULT_ARCH), ..Options::default() }).unwrap();
        for (seed, matrix) in (0..).zip(matrices) {
            let inputs = &mut [matrix];
            let expected = graph.interpret(inputs, &graph.signature().bind_sizes(inputs).unwrap()).unwrap();
            for preferences in layouts(emulation.program()) {
                run(
                    &graph,
                    emulation.program(),
                    Box::new(emulation.device(seed).unwrap()),
                    preferences,
                    inputs,
                    Some(&expected),
                );
                let opened = gc_run::open(&artifact, DeviceChoice::Auto).unwrap();
                run(&graph, opened.program, opened.device, preferences, inputs, Some(&expected));
            }
        }
    });
}

#[test]
fn each_part_gets_the_format_that_suits_it() {
    use SparseFormat::*;
    let graph = Graph::check(&root().join("tests/conformance/sparse/parts/integer_product.ron"), &[]).unwrap();
    let emulation = graph.emulation(Fusion::On, gc::DEFAULT_ARCH).unwrap();
    let formats = |matrix: Value, is_reused| {
        let preferences = Preferences { is_reused, ..Preferences::default() };
        run(&graph, emulation.program(), Box::new(emulation.device(0).unwrap()), preferences, &[matrix], None)
    };
    assert_eq!(formats(matrix(1024, 2000, band), false), [Csr]);
    assert_eq!(formats(matrix(1024, 2000, band), true), [Diagonals]);
    assert_eq!(formats(matrix(1024, 4000, |row| blocks(row, 4, 4000)), true), [Blocks]);
    assert_eq!(formats(matrix(1024, 4000, |row| random(row, 9, 4000)), true), [Narrow]);
    assert_eq!(formats(matrix(64, 1 << 20, |row| random(row, 9, 1 << 20)), true), [Ell]);
    assert_eq!(formats(matrix(1 << 15, 1 << 18, |row| random(row, 64, 1 << 18)), true), [Sorted]);
    let mixed = |row| match row {
        7 => (0..4000).collect(),
        ..512 => band(row),
        _ => blocks(row, 4, 4000),
    };
    assert_eq!(formats(matrix(1024, 4000, mixed), true), [Diagonals, Blocks, Pieces]);
}
