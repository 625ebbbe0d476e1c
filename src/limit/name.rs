//! Text that names a scope or a model, cut to a size that can be copied.

use std::{fmt, mem};

use super::Strength;

const MOST_BYTES: usize = 46;
const CUT: char = '…';
/// Of a name that may be a key, no more characters than this are shown.
const SHOWN_OF_A_KEY: usize = 4;

/// It is safe to show: it has no control character, and nothing that looks like a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Name {
    bytes: [u8; MOST_BYTES],
    length: u8,
    is_whole: bool,
}

impl Name {
    pub(crate) const EMPTY: Self = Self {
        bytes: [0; MOST_BYTES],
        length: 0,
        is_whole: true,
    };

    /// Text that is known to be no secret.
    pub(crate) fn of(text: &[u8]) -> Self {
        let mut name = Self::EMPTY;
        name.push(text);
        name
    }

    /// Text that may be a credential.
    pub(crate) fn masking(part: &[u8]) -> Self {
        let scheme = part.split(|byte| *byte == b' ').next().unwrap_or_default();
        let is_scheme = |it: &&str| scheme.eq_ignore_ascii_case(it.as_bytes());
        let is_header =
            scheme.len() < part.len() && ["basic", "bearer", "token"].iter().any(is_scheme);
        let shown = match Strength::of(part) {
            _ if is_header => &[],
            Strength::Random => &part[..SHOWN_OF_A_KEY],
            Strength::Guessable => part,
        };
        let mut name = Self::of(shown);
        if shown.len() < part.len() {
            name.cut();
        }
        name
    }

    fn push(&mut self, text: &[u8]) {
        for letter in String::from_utf8_lossy(text).chars() {
            let letter = if letter.is_control() { ' ' } else { letter };
            let fits = usize::from(self.length) + letter.len_utf8() + CUT.len_utf8() <= MOST_BYTES;
            match self.is_whole && fits {
                true => self.put(letter),
                false => return self.cut(),
            }
        }
    }

    /// Marks it as only the start of what it names.
    pub(super) fn cut(&mut self) {
        if mem::take(&mut self.is_whole) {
            self.put(CUT);
        }
    }

    fn put(&mut self, letter: char) {
        self.length += letter
            .encode_utf8(&mut self.bytes[self.length.into()..])
            .len() as u8;
    }

    pub(crate) fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length.into()]).unwrap_or_default()
    }

    /// Its text, less the mark that it was cut.
    pub(crate) fn start(&self) -> &str {
        self.as_str().trim_end_matches(CUT)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Whether it shows all that it was made from.
    pub(crate) fn is_whole(&self) -> bool {
        self.is_whole
    }
}

// It has yet to be compared with the request's credentials.
impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Name").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_plain_short_text_with_no_key_in_it() {
        let long = "é".repeat(40);
        for (text, shown, is_whole) in [
            ("acme eu-west-1", "acme eu-west-1", true),
            ("a\nb", "a b", true),
            ("sk-k7Qx2Lm9Vb4Ts8Wd3Zh6", "sk-k…", false),
            ("Basic aGk6cHc=", "…", false),
            (&long, &format!("{}…", "é".repeat(21)), false),
        ] {
            let name = Name::masking(text.as_bytes());
            assert_eq!((name.as_str(), name.is_whole()), (shown, is_whole));
        }
    }
}
