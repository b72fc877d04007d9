//! The register tiles that kernels get, as `gc explain` prints them.

use std::fs;
use std::path::PathBuf;

use gc_tests::Case;

use crate::sandbox::{Outcome, Sandbox};

/// The `tile` lines of a graph whose output is the node `out`.
fn tiles(nodes: &str) -> Vec<String> {
    let inputs = r#""a": "f32[h, w]", "a2": "f32[h, w]", "a3": "f32[h, w]", "b": "f32[w, m]",
        "three": "f32[3]", "four": "f32[4]""#;
    let sandbox = Sandbox::new(&format!(r#"Graph(inputs: {{ {inputs} }}, nodes: {{ {nodes} }}, outputs: ["out"])"#));
    let text = sandbox.run("gc explain graph.ron").succeeds().stdout.clone();
    text.lines().filter_map(|line| Some(line.trim().strip_prefix("tile")?.trim().into())).collect()
}

#[test]
fn a_transpose_gets_one_tile_however_it_is_written() {
    let transposed = tiles(r#""out": Transpose(over: "a")"#);
    assert!(transposed[0].contains("w by") && transposed[0].contains("h by"), "{transposed:?}");
    assert_ne!(transposed, tiles(r#""out": Generate(shape: "[w, h]", f: "|i, j| b[i, j / 2]")"#));
    for read in ["a[j, i]", "a[h - 1 - j, i]", "a[j, w - 1 - i]"] {
        assert_eq!(tiles(&format!(r#""out": Generate(shape: "[w, h]", f: "|i, j| {read}")"#)), transposed, "{read}");
    }
    assert_eq!(tiles(r#""out": Generate(shape: "[w * h]", f: "|t| a[t % h, t / h]")"#), transposed);
}

#[test]
fn a_product_gets_the_same_register_tiles_whether_it_is_a_fold_or_a_loop() {
    let folded = tiles(
        r#""terms": Generate(shape: "[h, m, w]", f: "|i, j, k| a[i, k] * b[k, j]"),
        "out": Fold(over: "terms", f: "+", axis: 2)"#,
    );
    let looped = tiles(
        r#""out": Generate(shape: "[h, m]", f: "|i, j| { let mut s = 0.0; for k in 0..w { s += a[i, k] * b[k, j]; } s }")"#,
    );
    assert!(
        looped[0].contains("staged") && looped[1..].iter().all(|tile| folded.contains(tile)),
        "{looped:?} {folded:?}"
    );
}

/// Runs a case's graph on the emulator, where it must launch a kernel whose name has `kernel`, and give what the CPU
/// does.
fn agrees_with_the_cpu(case: &str, arguments: &str, kernel: &str) {
    let sandbox = Sandbox::new(&fs::read_to_string(case_path(case)).unwrap());
    let on = |device| sandbox.run(&format!("gc run graph.ron {arguments} --device {device}"));
    let (emulated, expected) = (on("emulator --profile"), on("cpu"));
    let text = &emulated.succeeds().stdout;
    assert!(text.starts_with(&expected.succeeds().stdout) && text.contains(kernel), "{case}: {text}");
}

fn case_path(case: &str) -> PathBuf {
    format!("{}/conformance/{case}.ron", env!("CARGO_MANIFEST_DIR")).into()
}

/// The cases' runs that fill a staged tile are too large for the interpreter, so the conformance suite leaves them to a
/// GPU.
#[test]
fn staged_contractions_agree_with_the_cpu() {
    for name in ["product", "transposed_f64", "least_sum", "halves", "halves_transposed"] {
        let case = format!("contractions/{name}");
        let runs = Case::read(&case_path(&case)).unwrap().runs;
        for (run, kernel) in runs[1..].iter().zip(["staged_tiles", "staged_vectors"]) {
            agrees_with_the_cpu(&case, &run.arguments.join(" "), kernel);
        }
    }
}

#[test]
fn a_deep_product_is_split_among_blocks() {
    agrees_with_the_cpu("contractions/deep", "m=7 n=13 k=1100", "parts");
    agrees_with_the_cpu("contractions/deep", "m=7 n=40 k=300", "parts");
}

#[test]
fn a_product_with_few_rows_or_columns_is_tiled() {
    for sizes in ["m=3 n=131 k=77", "m=131 n=2 k=300"] {
        agrees_with_the_cpu("contractions/deep", sizes, "parts");
        agrees_with_the_cpu("contractions/narrow", sizes, "parts");
    }
}

#[test]
fn a_product_that_is_shallower_than_a_slab_is_tiled() {
    agrees_with_the_cpu("contractions/deep", "m=70 n=65 k=3", "tiles");
}

#[test]
fn scores_whose_rows_are_folded_are_not_stored() {
    agrees_with_the_cpu("contractions/attention", "b=16 m=171 n=91 k=40 d=64", "recomputed");
    agrees_with_the_cpu("contractions/attention_window", "b=8 m=389 n=200 k=32 d=64", "recomputed");
    agrees_with_the_cpu("contractions/nearest", "m=2100 n=70 k=17", "recomputed");
}

#[test]
fn chains_stay_on_the_chip() {
    agrees_with_the_cpu("chains/heat", "h=141 w=139 steps=5", "overlapped");
    agrees_with_the_cpu("chains/lattice", "h=5 w=40", "on_chip_1");
    agrees_with_the_cpu("chains/lattice", "h=2051 w=5", "on_chip_4");
}

#[test]
fn weights_need_not_fill_a_vector() {
    let weighted = |weights: &str| {
        let f = "|a| W[0] * a[-1, 0] + W[1] * a[0, 0] + W[2] * a[1, 0]".replace('W', weights);
        tiles(&format!(r#""out": Stencil(over: "a", boundary: Clamp, f: "{f}")"#))
    };
    assert!(!weighted("four").is_empty());
    assert_eq!(weighted("three"), weighted("four"));
}

#[test]
fn a_plain_map_gets_one_flat_tile() {
    assert_eq!(tiles(r#""out": Map(over: "a", f: "|x| x * x")"#), ["h * w by 2x32x4"]);
}

#[test]
fn a_costly_map_of_several_arrays_gets_more_items() {
    let mapped = |f: &str| tiles(&format!(r#""out": Map(over: ["a", "a2", "a3"], f: "|x, y, z| {f}")"#));
    assert_eq!(mapped("x * y + z"), ["h * w by 1x32x4"]);
    assert_eq!(mapped("log(x) / log(y) / log(z)"), ["h * w by 2x32x4"]);
}

#[test]
fn a_window_is_unrolled_however_its_index_is_spelt() {
    let windowed = |read: &str| {
        let f = format!("|i, j| {{ let mut s = 0.0; for k in 0..3 {{ let at = i + k; s += {read}; }} s }}");
        tiles(&format!(r#""out": Generate(shape: "[h - 2, w]", f: "{f}")"#))
    };
    assert_eq!(windowed("a[at, j]"), windowed("a[i + k, j]"));
}

#[test]
fn short_rows_and_unaligned_ones_have_their_own_kernels() {
    let launched = |nodes: &str| tiles(nodes).join("\n");
    assert!(launched(r#""out": Generate(shape: "[h, 9]", f: "|i, k| a[i, 0] * k as f32")"#).contains("stores staged"));
    let shares = r#""sums": Fold(over: "a", f: "+", axis: 1), "out": Map(over: "a", f: "|x; i, j| x / sums[i]")"#;
    assert!(launched(shares).contains("groups by 4xTx1 in one tile"));
}

#[test]
fn a_scatter_goes_straight_to_its_result_only_if_its_atomics_coalesce() {
    let is_direct = |column: &str| {
        let nodes = format!(
            r#""around": Generate(shape: "[h, 2, 2]", f: "|p, i, j| (a[p, 0] as i64 + i, a[p, 1] as i64, j)"),
            "out": Scatter(over: "around", into: "b", at: "|(y, x, j)| (y, {column})", value: "|_| 1.0f32", f: "+")"#
        );
        tiles(&nodes).iter().any(|tile| tile.ends_with("in 64 bits, straight to the result"))
    };
    let wraps = format!("{{ let c = x + j; {} c }}", "let c = if c >= m { c - m } else { c };".repeat(50));
    for column in ["x + j", "x - j", "(x + j) % m", "min(x + j, m - 1)", "if x + j < m { x + j } else { 0 }", &wraps] {
        assert!(is_direct(column), "{column}");
    }
    for column in ["x", "x + 977 * j", "(x + j) * 977 % m", "b[0, x + j] as i64"] {
        assert!(!is_direct(column), "{column}");
    }
}

#[test]
fn a_stored_map_joins_the_fold_of_its_columns() {
    let nodes = r#""slopes": Map(over: "a", f: "|x| tanh(x) * erf(x)"), "halves": Map(over: "slopes", f: "|x| x as f16"),
        "sums": Fold(over: "slopes", f: "+", axis: 0), "means": Map(over: "sums", f: "|s| s / h as f32")"#;
    let graph = format!(r#"Graph(inputs: {{ "a": "f32[h, w]" }}, nodes: {{ {nodes} }}, outputs: ["halves", "means"])"#);
    let text = Sandbox::new(&graph).run("gc explain graph.ron").succeeds().stdout.clone();
    assert_eq!(text.matches("kernel k").count(), 1, "{text}");
}

#[test]
fn a_forced_mapping_must_be_sound() {
    let sandbox = Sandbox::new(&fs::read_to_string(case_path("contractions/product")).unwrap());
    sandbox.run("gc build graph.ron --target ptx --mapping 1x1x1,1x1x1,1x1x1").succeeds();
    assert!(sandbox.run("gc build graph.ron --mapping 1x1x1,1x1x3,1x1x1").stderr.contains("a vector must be"));
}

#[test]
fn rows_are_added_in_vectors_from_sm_90_on_if_their_positions_are_aligned() {
    let sandbox = Sandbox::new(&fs::read_to_string(case_path("skeletons/scatter_rows_in_vectors")).unwrap());
    let runs = Case::read(&case_path("skeletons/scatter_rows_in_vectors")).unwrap().runs;
    let in_vectors = |run: usize, arch: &str| {
        let arguments = runs[run].arguments.join(" ");
        let on = |device: &str| sandbox.run(&format!("gc run graph.ron {arguments} --device {device}"));
        let text = on(&format!("emulator --arch {arch} --profile")).succeeds().stdout.clone();
        assert!(text.starts_with(&on("cpu").succeeds().stdout), "{arguments}: {text}");
        String::from_iter("abcd".chars().filter(|node| text.contains(&format!("_{node}_rows_vectors "))))
    };
    assert_eq!([0, 1, 2, 3].map(|run| in_vectors(run, "sm_90")), ["abd", "abd", "abd", ""]);
    assert_eq!(in_vectors(0, "sm_80"), "");

    // Only the assembler knows which version of PTX they need.
    if let Some(ptxas) = gc_tests::ptxas() {
        let line = "gc build graph.ron --target ptx --arch sm_90 --assemble sm_90";
        Outcome::of(sandbox.command(line).env("PTXAS", ptxas)).succeeds();
    }
}

#[test]
fn a_thread_has_an_item_in_each_of_a_few_equal_parts_that_share_loads() {
    let joined = tiles(r#""out": Concat(over: ["a", Map(over: "a", f: "|x| -x")], axis: 1)"#);
    assert_eq!(joined, ["h by 2x1x1, 2 by 2x1x1, w by 1x1x4", "h by 8x1x1, 2 by 2x1x1", "h by 8x1x1"]);
    let by_hand = r#""out": Generate(shape: "[h, 2 * w]", f: "|i, j| if j < w { a[i, j] } else { -a[i, j - w] }")"#;
    assert_eq!(tiles(by_hand), joined);
    assert!(tiles(r#""out": Concat(over: ["a", "a", "a"])"#)[0].starts_with("3 by 3x1x1"));
    assert!(!tiles(r#""out": Concat(over: ["a", "a2"], axis: 1)"#).concat().contains("2 by 2x1x1"));
}

#[test]
fn no_kernel_has_more_than_three_mappings_beside_its_general_one() {
    let mut most = 0;
    for path in gc_tests::files(gc_tests::root(), "bench/graphs/**/*.ron") {
        let text = Outcome::of(Sandbox::new("").command("gc explain").arg(&path)).succeeds().stdout.clone();
        for kernel in text.split("kernel k") {
            most = most.max(kernel.lines().filter(|line| line.trim().starts_with("tile ")).count());
            assert!(most <= 4, "{}: {kernel}", path.display());
        }
    }
    assert_eq!(most, 4);
}

#[test]
fn small_images_get_a_tile() {
    agrees_with_the_cpu("skeletons/stencil_of_bytes", "r=7 c=7", "mixed_wide");
}

#[test]
fn a_product_over_axes_that_lie_apart_keeps_its_staged_tiles() {
    let tiles = tiles(
        r#""x": Reshape(over: "a", shape: "[h / m, m, w / m, m]"),
        "terms": Generate(shape: "[h / m, m, m, w / m, m]", f: "|n, k, c, i, j| x[n, k, i, j] * x[n, c, i, j]"),
        "out": Fold(over: "terms", f: "+", axis: [0, 3, 4])"#,
    );
    // The kernel for the fold's parts has this tile, and so has the one for the whole fold.
    assert_eq!(tiles.iter().filter(|tile| tile.starts_with("m by 8x8x1, m by 4x16x1, staged")).count(), 2, "{tiles:?}");
}
