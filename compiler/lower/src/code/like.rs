//! The built-in `like`. Text and pattern advance together, and after a mismatch the last `%` takes more of the text. No
//! earlier `%` ever has to, so no stack is needed.

use gc_ir::{Binary, Compare, Var};

use super::Coder;
use super::strings::Bytes;

impl Coder<'_, '_> {
    pub(super) fn like(&mut self, string: &[Var], pattern: &[Var]) -> Var {
        let (text, pattern) = (self.bytes(string), self.bytes(pattern));
        // `resume` is where the text and the pattern stood after the last `%`. Before any, it is the text's end.
        let round = |coder: &mut Self, [at, next, resume_at, resume_next, _]: [Var; 5]| {
            let [has_text, has_pattern] =
                [(at, text), (next, pattern)].map(|(at, bytes)| coder.ir.compare(Compare::Less, at, bytes.end));
            let (found, wanted) = (coder.byte_at(at), coder.byte_at(next));
            let [is_run, is_any] = coder.wildcards(wanted);
            let (is_run, after) = (coder.and(has_pattern, is_run), coder.offset(next, 1));
            let kind = coder.with(Binary::And, found, 0xc0);
            let (starts_character, is_same) =
                (coder.compare_with(Compare::NotEqual, kind, 0x80), coder.ir.compare(Compare::Equal, found, wanted));
            let (agrees, is_no_run) = (coder.select(is_any, starts_character, is_same), coder.not(is_run));
            let advances = coder.all(&[has_text, has_pattern, is_no_run, agrees]);

            let (has_more, is_last) =
                (coder.or(has_text, has_pattern), coder.ir.compare(Compare::Equal, after, pattern.end));
            let ends_both = coder.not(has_more);
            let matches = coder.select(is_run, is_last, ends_both);
            let (is_open, can_resume) = (coder.not(matches), coder.ir.compare(Compare::Less, resume_at, text.end));
            let (is_stuck, has_run) = (coder.not(advances), coder.or(is_run, can_resume));
            let seeks = coder.all(&[is_open, is_stuck, has_run]);

            let seek = |coder: &mut Self| {
                let later = coder.offset(resume_at, 1);
                let (start, next) = (coder.select(is_run, at, later), coder.select(is_run, after, resume_next));
                let at = coder.candidate(Bytes { start, ..text }, Bytes { start: next, ..pattern });
                vec![at, next, at, next]
            };
            let advance = |coder: &mut Self| {
                let (width, one) = (coder.width(found), coder.ir.int(1));
                let step = coder.select(is_any, width, one);
                vec![coder.add(at, step), after, resume_at, resume_next]
            };
            let state = coder.choose(seeks, seek, advance);
            (coder.or(advances, seeks), [state[0], state[1], state[2], state[3], matches])
        };
        let no = self.ir.boolean(false);
        self.iterate([text.start, pattern.start, text.end, pattern.end, no], round)[4]
    }

    /// Whether a byte is `%`, and whether it is `_`.
    fn wildcards(&mut self, byte: Var) -> [Var; 2] {
        [b'%', b'_'].map(|wildcard| self.compare_with(Compare::Equal, byte, wildcard.into()))
    }

    /// The first position in `text` that the start of a pattern, which is not empty, does not rule out.
    fn candidate(&mut self, text: Bytes, pattern: Bytes) -> Var {
        let mut matters = self.ir.boolean(true);
        let wanted = [0, 1].map(|index| {
            let position = self.offset(pattern.start, index);
            let (byte, exists) = (self.byte_at(position), self.ir.compare(Compare::Less, position, pattern.end));
            let [is_no_run, is_no_any] = self.wildcards(byte).map(|is_wildcard| self.not(is_wildcard));
            matters = self.all(&[matters, exists, is_no_run, is_no_any]);
            (byte, matters)
        });
        self.seek(text, wanted)
    }
}
