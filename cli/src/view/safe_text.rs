//! Makes a stream of bytes from a container safe to show, however it is cut into chunks.

use std::fmt::Write;

use super::text;

/// Keeps line breaks and tabs. It escapes other control characters, bidi overrides and invalid UTF-8.
#[derive(Default)]
pub struct SafeText {
    /// The end of the last chunk, if its meaning depends on what follows: part of a character, or a carriage return.
    held: Vec<u8>,
}

impl SafeText {
    pub fn push(&mut self, chunk: &[u8]) -> String {
        let mut bytes = std::mem::take(&mut self.held);
        bytes.extend_from_slice(chunk);
        let is_cut_short = |tail: &[u8]| str::from_utf8(tail).is_err_and(|error| error.error_len().is_none());
        let held_length = match bytes.utf8_chunks().last() {
            _ if bytes.ends_with(b"\r") => 1,
            Some(last) if is_cut_short(last.invalid()) => last.invalid().len(),
            _ => 0,
        };
        self.held = bytes.split_off(bytes.len() - held_length);
        escape(&bytes)
    }

    pub fn finish(&mut self) -> String {
        escape(&std::mem::take(&mut self.held))
    }
}

/// Escapes a whole text in the same way.
pub fn escape(bytes: &[u8]) -> String {
    let mut safe = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        let mut characters = chunk.valid().chars().peekable();
        while let Some(character) = characters.next() {
            match character {
                '\r' if characters.peek() == Some(&'\n') => {}
                '\n' | '\t' => safe.push(character),
                _ if text::is_unsafe(character) => safe.extend(character.escape_default()),
                _ => safe.push(character),
            }
        }
        for byte in chunk.invalid() {
            // Writing to a String cannot fail.
            let _ = write!(safe, "\\x{byte:02x}");
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_line_breaks_and_tabs_keep_their_effect() {
        let text = ["a\tb\r\n\x1b]0;x\x07\rc\u{202e}\u{9b}東".as_bytes(), b"\xff\n"].concat();
        assert_eq!(escape(&text), "a\tb\n\\u{1b}]0;x\\u{7}\\rc\\u{202e}\\u{9b}東\\xff\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn the_result_is_safe_and_does_not_depend_on_the_chunks(
            bytes in prop::collection::vec(prop::sample::select(&b"a\r\n\x1b\xe2\x80\xae\xc2\x9b\xf0\x9f"[..]), 0..40),
            size in 1..6_usize,
        ) {
            let mut stream = SafeText::default();
            let safe = bytes.chunks(size).map(|chunk| stream.push(chunk)).collect::<String>() + &stream.finish();
            prop_assert!(!safe.chars().any(|character| character != '\n' && text::is_unsafe(character)));
            prop_assert_eq!(safe, escape(&bytes));
        }
    }
}
