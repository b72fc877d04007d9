//! Specialises a kernel that scatters whole rows to use global atomics. Adjacent elements go to adjacent positions, so
//! a warp's atomics coalesce, and that beats both bins in shared memory and a radix partition. The few points around a
//! datum coalesce too little for that.

use gc_ir::*;

/// A result up to this long is combined in shared memory, whatever the order of its positions.
const MOST_BINS: i64 = 1 << 13;
const SHORTEST_ROW: i64 = 4;

/// The kernel with its scatters sent straight to their results, if all of them move whole rows.
pub fn direct(kernel: &Kernel, sizes: &mut Sizes) -> Option<(Specialisation, usize)> {
    let &row = kernel.shape.get(1..)?.last()?;
    let accesses = Accesses::of_kernel(kernel, sizes);
    let (mut direct, mut least) = (kernel.clone(), Vec::new());
    for statement in &mut direct.function.body.statements {
        if let Statement::Sink { values, sink, .. } = statement
            && let Sink::Scatter { len, combiner: Some(combiner), low_contention, row: own_row, .. } = &mut **sink
        {
            combiner.function.operators()?;
            let stride = accesses.across(&accesses.form(accesses.if_valid(values[0])), kernel);
            matches!(stride, Stride::One | Stride::MinusOne).then_some(())?;
            (*low_contention, *own_row) = (true, Some(row));
            least.extend([(MOST_BINS, *len), (SHORTEST_ROW - 1, row)]);
        }
    }
    let conditions = least.into_iter().map(|(limit, size)| {
        let limit = sizes.constant(limit);
        sizes.apply(Operator::Less, limit, size)
    });
    let conditions: Vec<_> = conditions.collect();
    (direct.name, direct.unrolling) = (format!("{}_rows", kernel.name), Unrolling::Scalars);
    direct.description = "straight to the result".into();
    (!conditions.is_empty() && !kernel.looks_back())
        .then(|| (Specialisation { condition: sizes.all(conditions), kernel: direct }, 1))
}
