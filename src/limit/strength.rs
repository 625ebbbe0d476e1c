//! Whether a credential is too random to be guessed.

/// Whether what was hashed could be found by guessing, given the hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Strength {
    #[default]
    Guessable,
    Random,
}

impl Strength {
    /// A generated key is long, and keeps changing between digits, capitals and small letters. What
    /// a person makes up changes a few times, but Base64 would disguise that.
    #[inline]
    pub(super) fn of(secret: &[u8]) -> Self {
        const MIN_LENGTH: usize = 20;
        const MIN_CHANGES: usize = 6;
        /// A shorter key must change more often: ten times at the least length.
        const MIN_LENGTH_TIMES_CHANGES: usize = 192;

        let key = match secret.iter().take(16).position(|byte| *byte == b' ') {
            Some(space) if secret[..space].eq_ignore_ascii_case(b"basic") => &[],
            Some(space) => &secret[space + 1..],
            None => secret,
        };
        if key.len() < MIN_LENGTH {
            return Self::Guessable;
        }
        let needed = MIN_CHANGES.max(MIN_LENGTH_TIMES_CHANGES.div_ceil(key.len()));
        // ASCII keeps the three kinds in separate blocks of 32.
        let (mut runs, mut last) = (0, 0);
        for byte in key.iter().filter(|byte| byte.is_ascii_alphanumeric()) {
            runs += usize::from(std::mem::replace(&mut last, byte / 32) != byte / 32);
            if runs > needed {
                return Self::Random;
            }
        }
        Self::Guessable
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_generated_key_is_too_random_to_guess() {
        for (secret, expected) in [
            (
                "Bearer sk-9aa3d95b3bc440fa88ea12eaa4456161",
                Strength::Random,
            ),
            ("k7Qx2Lm9Vb4Ts8Wd3Zh6", Strength::Random),
            ("Basic YWRtaW5pc3RyYXRvcjpodW50ZXIy", Strength::Guessable),
            ("Bearer Summer-Holiday-2027!", Strength::Guessable),
            ("k7Qx2Lm9", Strength::Guessable),
        ] {
            assert_eq!(Strength::of(secret.as_bytes()), expected, "{secret}");
        }
    }
}
