//! What may be typed at the cursor. The text is seldom valid just then, so this looks only at the brackets, strings and
//! comments before it.

use std::collections::BTreeMap;

use gc_frontend::checked::Element;
use gc_frontend::{Symbol, SymbolKind, vocabulary};
use gc_plan::name::quoted;
use serde_json::{Value, json};

use crate::tokens::{Token, last_word, tokens};

/// The protocol's `CompletionItemKind`.
#[derive(Clone, Copy)]
enum Kind {
    Function = 3,
    Constructor = 4,
    Field = 5,
    Variable = 6,
    Type = 25,
}

/// A label, its kind, and its type if it has one.
type Item<'a> = (String, Kind, Option<&'a str>);

/// A bracket that is open at the cursor.
struct Bracket<'t> {
    /// The name before a round bracket, such as `Map`.
    name: Option<&'t str>,
    /// The field of that whose value is being written.
    field: Option<&'t str>,
}

enum Context<'t> {
    Comment,
    String,
    Structure(Vec<Bracket<'t>>),
}

fn context(text: &str) -> Context<'_> {
    let mut open = Vec::<Bracket>::new();
    for (token, bytes) in tokens(text) {
        let word = || last_word(text[..bytes.start].trim_end());
        match (token, open.last_mut()) {
            (Token::String, _) if bytes.end > text.len() => return Context::String,
            (Token::Comment, _) if bytes.end > text.len() => return Context::Comment,
            (Token::Sign(b'('), _) => open.push(Bracket { name: Some(word()), field: None }),
            (Token::Sign(b'[' | b'{'), _) => open.push(Bracket { name: None, field: None }),
            (Token::Sign(b')' | b']' | b'}'), _) => _ = open.pop(),
            (Token::Sign(b':'), Some(Bracket { name: Some(_), field })) => *field = Some(word()),
            (Token::Sign(b','), Some(Bracket { field, .. })) => *field = None,
            _ => {}
        }
    }
    Context::Structure(open)
}

fn words<'a>(words: impl IntoIterator<Item = &'a str>, kind: Kind) -> Vec<Item<'a>> {
    words.into_iter().map(|word| (word.to_owned(), kind, None)).collect()
}

/// The names of the records' fields in a type, at any depth.
fn fields_within<'a>(element: &Element) -> Vec<Item<'a>> {
    let names = if let Element::Record(fields) = element { &fields[..] } else { &[] };
    let inner = element.has_fields().then(|| element.fields()).into_iter().flatten().flat_map(fields_within);
    names.iter().map(|(name, _)| (quoted(name).to_string(), Kind::Field, None)).chain(inner).collect()
}

/// What may follow a dot after a symbol.
fn parts(symbol: &Symbol) -> Vec<Item<'_>> {
    match &symbol.kind {
        SymbolKind::Value { element, .. } => fields_within(element),
        SymbolKind::Results(results) => {
            results.iter().map(|(name, ty)| (name.clone(), Kind::Field, Some(&**ty))).collect()
        }
        _ => Vec::new(),
    }
}

fn in_string<'a>(before: &str, symbols: &'a [Symbol]) -> Vec<Item<'a>> {
    let before = &before[..before.len() - last_word(before).len()];
    if let Some(owner) = before.strip_suffix('.').filter(|before| !before.ends_with('.')).map(last_word) {
        // A closure's parameter is no symbol, and may be a row of any table.
        let is_value = |symbol: &&Symbol| matches!(symbol.kind, SymbolKind::Value { .. });
        let own = symbols.iter().find(|symbol| symbol.name == owner).map(parts).filter(|parts| !parts.is_empty());
        return own.unwrap_or_else(|| symbols.iter().filter(is_value).flat_map(parts).collect());
    }
    let names = symbols.iter().map(|Symbol { name, kind, .. }| match kind {
        SymbolKind::Value { written, .. } => (name.clone(), Kind::Variable, Some(&**written)),
        SymbolKind::Function => (name.clone(), Kind::Function, None),
        _ => (name.clone(), Kind::Variable, None),
    });
    let fixed = [words(vocabulary::types(), Kind::Type), words(vocabulary::builtins(), Kind::Function)];
    fixed.into_iter().flatten().chain(names).collect()
}

/// The items for the end of a text.
pub fn at(before: &str, symbols: &[Symbol]) -> Vec<Value> {
    let items = match context(before) {
        Context::Comment => Vec::new(),
        Context::String => in_string(before, symbols),
        Context::Structure(open) => match open.iter().rfind(|bracket| bracket.name.is_some()) {
            Some(Bracket { field: Some(field), .. }) => {
                words(vocabulary::choices(field).iter().copied(), Kind::Constructor)
            }
            Some(Bracket { name: Some(kind), .. }) => words(vocabulary::fields(kind).iter().copied(), Kind::Field),
            _ => words(["Graph"], Kind::Constructor),
        },
    };
    let distinct: BTreeMap<_, _> = items.into_iter().map(|(label, kind, detail)| (label, (kind, detail))).collect();
    let item = |(label, (kind, detail)): (_, (Kind, Option<&str>))| match detail {
        Some(detail) => json!({ "label": label, "kind": kind as u8, "detail": detail }),
        None => json!({ "label": label, "kind": kind as u8 }),
    };
    distinct.into_iter().map(item).collect()
}
