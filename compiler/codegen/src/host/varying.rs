//! Turns constants into arguments where that saves compile time. A long chain of similar nodes gives many kernels that
//! differ only in their constants and faults. With those passed as arguments the kernels are identical, and
//! [deduplication](super::deduplication) compiles them once.

use std::collections::HashSet;
use std::{mem, ptr};

use gc_ir::{Binary, Kernel, Op, Statement};
use itertools::Itertools;

/// Fewer similar kernels than this compile quickly anyway, and each runs faster for knowing its constants.
const FEWEST_SIMILAR: usize = 8;
const MOST_ARGUMENTS: usize = 64;

/// The statements whose constant or fault is an argument.
pub struct Varying(HashSet<*const Statement>);

impl Varying {
    pub fn of(kernels: &[Kernel]) -> Self {
        let by_outline =
            kernels.iter().flat_map(Kernel::versions).map(statements).into_group_map_by(|kernel| outline(kernel));
        let mut varying = HashSet::new();
        for similar in by_outline.values().filter(|similar| similar.len() >= FEWEST_SIMILAR) {
            let differs = |&index: &usize| !similar.iter().map(|kernel| constant(kernel[index])).all_equal();
            let differing = (0..similar[0].len()).filter(differs).collect_vec();
            if differing.len() <= MOST_ARGUMENTS && !differing.iter().any(|&index| is_divisor(&similar[0], index)) {
                varying
                    .extend(similar.iter().cartesian_product(differing).map(|(kernel, at)| ptr::from_ref(kernel[at])));
            }
        }
        Self(varying)
    }

    pub fn contains(&self, statement: &Statement) -> bool {
        self.0.contains(&ptr::from_ref(statement))
    }
}

fn statements(kernel: &Kernel) -> Vec<&Statement> {
    let mut statements = Vec::new();
    kernel.function.body.visit(&mut |statement| statements.push(statement));
    statements
}

/// A kernel's structure without its constants. Kernels with the same outline are likely to become identical, and
/// nothing breaks if they do not.
fn outline(statements: &[&Statement]) -> Vec<impl Eq + std::hash::Hash + use<>> {
    let op =
        |statement: &Statement| if let Statement::Let(_, op) = statement { Some(mem::discriminant(op)) } else { None };
    statements.iter().map(|&statement| (mem::discriminant(statement), op(statement), statement.operands())).collect()
}

fn constant(statement: &Statement) -> Option<u64> {
    match *statement {
        Statement::Let(_, Op::Const(bits)) => Some(bits),
        Statement::Fail { fault, .. } => Some(fault.0.into()),
        _ => None,
    }
}

/// Whether a statement defines a divisor. It must stay a constant, since division by a constant is several times
/// faster.
fn is_divisor(kernel: &[&Statement], index: usize) -> bool {
    kernel.iter().any(|statement| {
        matches!(statement, Statement::Let(_, Op::Binary(Binary::Div | Binary::Rem, _, by)) if kernel[index].results() == [*by])
    })
}
