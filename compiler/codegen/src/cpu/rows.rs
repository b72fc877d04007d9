//! Cuts a range of a kernel's positions into runs that LLVM can vectorise. If the code needs indices, a run stays within
//! a row, so that only the last index changes. The interior of a row is a run of its own, with no range checks.

use gc_ir::{Bound, Kernel, Monomial, Polynomial};

use super::lockstep::Elements;
use crate::builder::{Leaves, Value};
use crate::element::body::Item;
use crate::frame::Frame;

type Range<'a> = (Value<'a>, Value<'a>);

/// An index this far from 0 is out of range for a whole row. It is held within that, so that negating it cannot
/// overflow.
const BEYOND: i64 = (1 << 62) + (1 << 21);

/// Calls `body` with the length and the elements of each run.
pub fn for_runs<'a>(
    frame: &Frame<'a, '_>,
    kernel: &Kernel,
    bounds: &[Bound],
    uniforms: &Item<'a>,
    (first, end): Range<'a>,
    body: impl Fn(Value<'a>, Elements<'_, 'a>),
) {
    let (shape, has_edges) = (&kernel.shape, !bounds.is_empty());
    let by_rows = shape.len() > 1 && (kernel.uses_indices() || has_edges);
    let run_row = |state: Leaves<'a>| {
        let (start, indices) = (state[0], frame.indices(shape, state[0]));
        let row_start = if by_rows { start - indices[shape.len() - 1] } else { frame.i64(0) };
        let stop = if by_rows { end.min(row_start + frame.size(shape[shape.len() - 1])) } else { end };
        let at = |position: Value<'a>| {
            let mut indices = indices.clone();
            indices.last_mut().into_iter().for_each(|last| *last = position - row_start);
            uniforms.at(position, &indices)
        };
        let run = |(from, to): Range<'a>, is_inside: bool| {
            body(to - from, &|offset| {
                let mut item = at(from.advance(offset));
                if is_inside {
                    item.assume(frame, bounds);
                }
                item
            });
        };
        if has_edges {
            let (from, to) = inside(frame, bounds, &at(start), stop - start);
            let (from, to) = (start + from, start + to);
            frame.repeat(&[frame.boolean(true)], |is_left| {
                run((is_left[0].select(start, to), is_left[0].select(from, stop)), false);
                frame.when(is_left[0], || run((from, to), true));
                (is_left[0], vec![frame.boolean(false)])
            });
        } else {
            run((start, stop), false);
        }
        (if by_rows { stop.lt(end) } else { frame.boolean(false) }, vec![stop])
    };
    frame.when(first.lt(end), || drop(frame.repeat(&[first], run_row)));
}

/// Which of the `len` elements of a row that start with `first` lie in the interior.
fn inside<'a>(frame: &Frame<'a, '_>, bounds: &[Bound], first: &Item<'a>, len: Value<'a>) -> Range<'a> {
    let (mut from, mut to) = (frame.i64(0), len);
    for Bound { index, extent, least, most, advances, .. } in bounds {
        let index = evaluate(frame, index, first).max(-BEYOND).min(BEYOND);
        let (lacking, room) = (frame.i64(-least) - index, evaluate(frame, extent, first) - index - *most);
        (from, to) = match advances {
            true => (from.max(lacking), to.min(room)),
            false => (from, (lacking.le(0) & room.gt(0)).select(to, 0)),
        };
    }
    (from.min(len), to.max(from).min(len))
}

fn evaluate<'a>(frame: &Frame<'a, '_>, polynomial: &Polynomial, item: &Item<'a>) -> Value<'a> {
    polynomial.terms().fold(frame.i64(0), |sum, (Monomial { vars, sizes }, coefficient)| {
        let factors = sizes.iter().map(|&size| frame.size(size)).chain(item.get_all(vars));
        sum + factors.fold(frame.i64(coefficient), |product, factor| product * factor)
    })
}
