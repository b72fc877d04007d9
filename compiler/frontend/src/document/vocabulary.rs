//! The words of the format, for an editor to complete. Serde lists what it expects when it meets a word that it does not
//! know, so there is no second list to keep up.

use ron::Error::{NoSuchEnumVariant, NoSuchStructField};
use serde::de::DeserializeOwned;

use super::{Aggregate, Boundary, Graph, Node, SortKey};
use crate::checked::{Builtin, JoinKind};
use crate::{scope, syntax};

type Words = &'static [&'static str];

fn expected<T: DeserializeOwned>(text: &str) -> Words {
    match ron::from_str::<T>(text).map_err(|error| error.code) {
        Err(NoSuchEnumVariant { expected, .. } | NoSuchStructField { expected, .. }) => expected,
        _ => &[],
    }
}

/// The fields of `Graph`, or of a kind of node.
pub fn fields(kind: &str) -> Words {
    match kind {
        "Graph" => expected::<Graph>("(unknown: 0)"),
        _ if choices("nodes").contains(&kind) => expected::<Node>(&format!("{kind}(unknown: 0)")),
        _ => &[],
    }
}

/// The words that may stand in a field without quotes. A node may be written in place of any array.
pub fn choices(field: &str) -> Words {
    let of_field = match field {
        "boundary" => expected::<Boundary>,
        "kind" => expected::<JoinKind>,
        "by" => expected::<SortKey>,
        "aggregates" => expected::<Aggregate>,
        "fast_math" | "associative" | "commutative" | "exclusive" | "reverse" | "transpose" => {
            return &["true", "false"];
        }
        _ => expected::<Node>,
    };
    of_field("Unknown")
}

pub fn builtins() -> impl Iterator<Item = &'static str> {
    Builtin::names().chain(scope::SPELLED_OUT)
}

pub fn types() -> impl Iterator<Item = &'static str> {
    syntax::SCALARS.iter().map(|(name, _)| *name).chain(["c64", "c128", "str", "date", "timestamp", "decimal"])
}
