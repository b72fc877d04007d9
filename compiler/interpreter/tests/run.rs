//! What the conformance cases leave out: the interpreter's own limits, and how little it runs.

use gc_frontend::limits::{EXPRESSION_DEPTH, NODES};
use gc_interpreter::{Error, Fault};

/// The leaves of the node `out`, all of 64 bits, in a graph with no inputs.
fn run(nodes: &str) -> Result<Vec<i64>, Error> {
    let text = format!(r#"Graph(nodes: {{ {nodes} }}, outputs: ["out"])"#);
    let graph = gc_frontend::check("test.ron".as_ref(), &text, &[]).unwrap_or_else(|error| panic!("{error}"));
    let outputs = gc_interpreter::run(&graph, &[], &[])?;
    Ok(outputs[0].columns.iter().flat_map(|column| column.as_slice()).copied().collect())
}

#[test]
fn the_longest_chain_and_the_deepest_expression_fit_the_stack() {
    let links = NODES - 2;
    let chain: String = (0..links).map(|k| format!(r#""x{}": Value("x{k} + 1"),"#, k + 1)).collect();
    let ones = EXPRESSION_DEPTH - 10;
    let nodes = format!(r#""x0": Value("0{}"), {chain} "out": Value("x{links}")"#, " + 1".repeat(ones));
    assert_eq!(run(&nodes), Ok(vec![(links + ones) as i64]));
}

#[test]
fn a_branch_that_no_round_takes_does_not_run_outside_the_loop() {
    let nodes = |rounds: i64| {
        format!(
            r#""zero": Value("0"), "one": Value("1"), "bad": Value("1 / zero"),
            "count": Loop(
                state: {{ "k": "0" }},
                while: "k < {rounds}",
                nodes: {{ "step": If(cond: "k < 3", then: "one", else: "bad") }},
                next: {{ "k": "k + step" }},
            ),
            "out": Value("count.k")"#
        )
    };
    assert_eq!(run(&nodes(3)), Ok(vec![3]));
    assert_eq!(run(&nodes(4)), Err(Error::Node { node: "bad".into(), fault: Fault::DivisionByZero }));
}

#[test]
fn an_empty_array_costs_nothing_however_wide() {
    let nodes = r#"
        "wide": Generate(shape: "[1 << 40, 1 << 40, 0]", f: "|i, j, k| i"),
        "running": Scan(over: "wide", f: "+"),
        "turned": Transpose(over: "running"),
        "out": Value("(len(turned), dim(turned, 2))")"#;
    assert_eq!(run(nodes), Ok(vec![0, 1 << 40]));
}

#[test]
fn a_huge_array_is_an_error() {
    for extent in [1 << 22, 1 << 32] {
        let nodes = format!(r#""out": Generate(shape: "[{extent}, {extent}]", f: "|i, j| i")"#);
        let fault = Fault::OutOfMemory { element: "i64".into(), shape: vec![extent; 2] };
        assert_eq!(run(&nodes), Err(Error::Node { node: "out".into(), fault }));
    }
}

#[test]
fn a_signalling_nan_keeps_its_bits_when_it_is_only_moved() {
    let nodes = r#"
        "floats": Value("[from_bits(0x7f800001u32), 1.0]"),
        "sorted": Sort(over: "floats"),
        "out": Map(over: "sorted", f: "|x| to_bits(x) as i64")"#;
    assert_eq!(run(nodes), Ok(vec![0x3f80_0000, 0x7f80_0001]));
}

#[test]
fn a_join_too_large_for_memory_is_counted_and_refused() {
    let nodes = r#"
        "rows": Generate(shape: "[1 << 18]", f: "|i| 7"),
        "out": Join(left: "rows", right: "rows", left_key: "|x| x", right_key: "|x| x", f: "|l, r| (l, r, l, r)")"#;
    let fault = Fault::OutOfMemory { element: "(i64, i64, i64, i64)".into(), shape: vec![1 << 36] };
    assert_eq!(run(nodes), Err(Error::Node { node: "out".into(), fault }));
}

#[test]
fn decimals_convert_from_their_exact_values() {
    let value = |code: &str| run(&format!(r#""zero": Value("0 as decimal(0)"), "out": Value("{code}")"#));
    // As an `f64`, 2.675 is a little less, and 0.125 is itself.
    assert_eq!(value("(2.675f64 as decimal(2), -0.125f64 as decimal(2))"), Ok(vec![0, 267, 0, -13]));
    // Through the nearest `f64`, each would become a tie and round down.
    assert_eq!(value("(zero + 16777217.00000000000000000001) as f32 as i64"), Ok(vec![16_777_218]));
    assert_eq!(value("(zero + 2049.00000000000000000001) as f16 as i64"), Ok(vec![2050]));
    assert_eq!(value("((zero - 128.9) as i8 as i64, (zero - 0.9) as u8 as i64)"), Ok(vec![-128, 0]));
    for (code, text, to) in [("(zero + 128.0) as i8", "128.0", "i8"), ("1e38f64 as decimal(1)", "1e38", "decimal(1)")] {
        let fault = Fault::Misfit { value: text.into(), to: to.into() };
        assert_eq!(value(code), Err(Error::Node { node: "out".into(), fault }));
    }
}
