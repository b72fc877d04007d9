//! A long chain of like nodes gives many kernels that differ only in their constants and their faults. Those are passed
//! as arguments, which makes the kernels [twins](super::twins).

use std::collections::HashSet;
use std::{mem, ptr};

use gc_ir::{Binary, Kernel, Op, Statement};
use itertools::Itertools;

/// Fewer kernels are soon compiled, and each gains from knowing its constants.
const SMALLEST_FAMILY: usize = 8;
const MOST_ARGUMENTS: usize = 64;

/// The statements whose constant or fault is an argument.
pub struct Varying(HashSet<*const Statement>);

impl Varying {
    pub fn of(kernels: &[Kernel]) -> Self {
        let families = kernels.iter().map(statements).into_group_map_by(|kernel| outline(kernel));
        let mut varying = HashSet::new();
        for family in families.values().filter(|family| family.len() >= SMALLEST_FAMILY) {
            let differs = |&place: &usize| !family.iter().map(|kernel| constant(kernel[place])).all_equal();
            let places = (0..family[0].len()).filter(differs).collect_vec();
            if places.len() <= MOST_ARGUMENTS && !places.iter().any(|&place| is_divisor(&family[0], place)) {
                varying.extend(family.iter().cartesian_product(places).map(|(kernel, at)| ptr::from_ref(kernel[at])));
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

/// Kernels with one outline are likely to be twins. Nothing breaks if they are not.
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

/// A division is several times faster by a constant.
fn is_divisor(kernel: &[&Statement], place: usize) -> bool {
    kernel.iter().any(|statement| {
        matches!(statement, Statement::Let(_, Op::Binary(Binary::Div | Binary::Rem, _, by)) if kernel[place].results() == [*by])
    })
}
