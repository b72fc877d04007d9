//! The functions of strings, and `LIKE`.

use datafusion_expr::expr::Like;

use super::conversions::is_open;
use super::{Binder, Source};
use crate::algebra::{Comparison, Expr, Kind, Op, Type};
use crate::error::{Result, refusal, unsupported};
use crate::parse::DeclaredType;

fn builtin(name: &'static str, ty: Type, arguments: impl Into<Vec<Expr>>) -> Expr {
    Expr::call(Op::Builtin(name), ty, arguments)
}

/// A cast from or to a string, if there is one.
pub(super) fn cast(value: Expr, to: Type) -> Option<Expr> {
    let exists = if to == Type::Str { value.ty != Type::Interval } else { to.is_number() || to == Type::Date };
    exists.then(|| Expr::call(Op::Cast, to, [value]))
}

/// The strings one after another, or null if any is.
fn joined(mut pieces: Vec<Expr>) -> Expr {
    let parts = |piece: Expr| match piece.kind {
        Kind::Call(Op::Builtin("concat"), parts) => parts,
        _ => vec![piece],
    };
    if pieces.len() == 1 {
        pieces.remove(0)
    } else {
        builtin("concat", Type::Str, Vec::from_iter(pieces.into_iter().flat_map(parts)))
    }
}

impl Binder<'_> {
    pub(super) fn string_function(&mut self, name: &str, arguments: &[Expr]) -> Result<Option<Expr>> {
        let what = &format!("an argument of `{name}`");
        let mut text = |value: &Expr| self.implicit(value.clone(), Type::Str, what);
        let helper = |name, arguments: &[Expr]| Expr::call(Op::Helper(name), Type::Str, arguments);
        Ok(Some(match (name, arguments) {
            ("length" | "char_length" | "character_length", [s]) => builtin("len", Type::BIGINT, [text(s)?]),
            ("starts_with", [s, start]) => builtin("starts_with", Type::Bool, [text(s)?, text(start)?]),
            ("upper", [s]) => builtin("upper", Type::Str, [text(s)?]),
            ("lower", [s]) => builtin("lower", Type::Str, [text(s)?]),
            ("||", [a, b]) if [a, b].iter().any(|it| it.ty == Type::Str || is_open(it)) => {
                joined(vec![self.written(a)?, self.written(b)?])
            }
            ("concat", [_, ..]) => {
                let piece = |value: &Expr| match value.ty {
                    Type::Bool => {
                        Ok(value.clone().choose(Expr::text("t"), Expr::text("f").only_if(value.clone().negated())))
                    }
                    _ => self.written(value),
                };
                let pieces = arguments.iter().map(piece).map(|piece| piece.map(|piece| piece.or_else(Expr::text(""))));
                joined(pieces.collect::<Result<_>>()?)
            }
            ("strpos", [s, part]) => {
                builtin("position", Type::BIGINT, [text(s)?, text(part)?]).infix("+", Expr::bigint(1))
            }
            ("trim" | "btrim", [s]) => builtin("trim", Type::Str, [text(s)?]),
            ("trim" | "btrim" | "ltrim" | "rtrim", [s, characters @ ..]) if characters.len() < 2 => {
                let (s, characters) = (text(s)?, characters.first().map_or(Ok(Expr::text(" ")), text)?);
                let s = if name == "rtrim" { s } else { helper("trim_start", &[s, characters.clone()]) };
                if name == "ltrim" { s } else { helper("trim_end", &[s, characters]) }
            }
            ("left", [s, count]) => helper("first_characters", &[text(s)?, self.integer(count.clone(), what)?]),
            ("right", [s, count]) => helper("last_characters", &[text(s)?, self.integer(count.clone(), what)?]),
            ("substring" | "substr", [s, from, count @ ..]) if count.len() < 2 && from.ty != Type::Str => {
                let (s, from) = (text(s)?, self.integer(from.clone(), what)?);
                // No string is as long as this.
                let count =
                    count.first().map_or(Ok(Expr::bigint(1 << 40)), |count| self.integer(count.clone(), what))?;
                match (from.as_exact(), count.as_exact()) {
                    (Some(from @ 1..), Some(0..)) => {
                        builtin("substring", Type::Str, [s, Expr::bigint(from as i64 - 1), count])
                    }
                    _ => helper("characters_from", &[s, from, count]),
                }
            }
            _ => return Ok(None),
        }))
    }

    /// A value of any type as text.
    fn written(&mut self, value: &Expr) -> Result<Expr> {
        self.cast(value.clone(), DeclaredType { ty: Type::Str, size: None })
    }

    pub(super) fn like(&mut self, like: &Like, source: &mut Source) -> Result<Expr> {
        let [s, pattern] = [&like.expr, &like.pattern].map(|operand| {
            self.expr(operand, source).and_then(|operand| self.implicit(operand, Type::Str, "an operand of `LIKE`"))
        });
        let (s, pattern, escape) = (s?, pattern?, like.escape_char.unwrap_or('\\'));
        if like.case_insensitive && escape.is_alphabetic() {
            return Err(unsupported("`ILIKE` with a letter as its escape character"));
        }
        let [s, pattern] = [s, pattern].map(|text| match &text.kind {
            Kind::Str(literal) if like.case_insensitive && literal.is_ascii() => Expr::text(literal.to_lowercase()),
            _ if like.case_insensitive => builtin("lower", Type::Str, [text]),
            _ => text,
        });
        let plain = builtin("like", Type::Bool, [s.clone(), pattern.clone()]);
        let escaped = Expr::call(Op::Helper("like_escaped"), Type::Bool, [s, pattern.clone(), Expr::text(escape)]);
        match &pattern.kind {
            Kind::Str(text) if text.chars().rev().take_while(|&c| c == escape).count() % 2 == 1 => {
                Err(refusal!("a pattern cannot end with its escape character"))
            }
            Kind::Str(text) => Ok(if text.contains(escape) { escaped } else { plain }),
            _ => Ok(builtin("position", Type::BIGINT, [pattern, Expr::text(escape)])
                .compare(Comparison::Lt, Expr::bigint(0))
                .choose(plain, escaped)),
        }
    }
}
