//! The graphs are well typed, and between them use all of the format.

use std::collections::HashMap;

use gc::{Fusion, Graph};
use gc_frontend::checked::Builtin;
use gc_random::{FIRST_DENSE_SEED, Sample};

const GRAPHS: u64 = 2000;
const LEAST_USES: usize = 3;

const WORDS: &str = "\
    Value Generate Map ZipWith Fold Scan Filter Expand Scatter Stencil ReduceByKey Sort Reshape Transpose Slice Concat If \
    Loop Call Grad Sparse Spmv GroupBy Join \
    Clamp Mirror Wrap Constant Asc Desc Count Sum Mean Min Max CountValues CountDistinct \
    Inner Left Right Full Semi Anti RightSemi RightAnti \
    functions checks init axis axes segments commutative exclusive reverse transpose mul add where step rows \
    i8 i16 i32 i64 u8 u16 u32 u64 f16 bf16 f32 f64 bool str date decimal sparse null \
    let mut if for while break continue dim is_null complex conj c64";

#[test]
fn every_node_type_and_built_in_is_used() {
    let (folder, mut uses) = (tempfile::tempdir().unwrap(), HashMap::<String, usize>::new());
    let mut refused = Vec::new();
    for seed in 0..GRAPHS {
        let sample = Sample::new(seed, &[]);
        let checked = gc::with_stack(|| gc_frontend::check_file(&sample.write(folder.path()).unwrap(), &[]));
        refused.extend(checked.err().map(|error| error.to_string()));
        for word in sample.files[0].1.split(|c: char| !c.is_alphanumeric() && c != '_') {
            *uses.entry(word.into()).or_default() += 1;
        }
    }
    assert!(refused.is_empty(), "{} graphs are refused:\n{}", refused.len(), refused.join("\n"));
    let words = WORDS.split_whitespace().chain(Builtin::names());
    let rare: Vec<_> = words.filter(|&word| uses.get(word).is_none_or(|&count| count < LEAST_USES)).collect();
    assert!(rare.is_empty(), "hardly any graph has {rare:?}");
}

#[test]
fn most_dense_graphs_get_a_register_tile() {
    let folder = tempfile::tempdir().unwrap();
    let has_tile = |&seed: &u64| {
        let graph = Graph::check(&Sample::new(seed, &[]).write(folder.path()).unwrap(), &[]).unwrap();
        graph.explain(Fusion::On).unwrap().to_string().contains(" tile ")
    };
    let tiled = (FIRST_DENSE_SEED..FIRST_DENSE_SEED + 40).filter(has_tile).count();
    assert!(tiled > 20, "only {tiled} of 40");
}
