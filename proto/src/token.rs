//! Join tokens: all that a new agent needs to find its hub, verify it and enrol.
//!
//! The text is `flotilla1.PAYLOAD.CHECKSUM`: JSON in base64url, then eight digits of the payload's hash. The
//! checksum tells a truncated token from a mistyped one before any connection is made.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize};

use crate::{Digest, FleetId, HubAddress};

const PREFIX: &str = "flotilla1.";
const CHECKSUM_DIGITS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinToken {
    pub hubs: Vec<HubAddress>,
    pub fleet: FleetId,
    /// The hash of the public key of the fleet's CA.
    pub pin: Digest,
    pub secret: TokenSecret,
}

impl JoinToken {
    /// Returns the text to give to an agent. This is not `Display`, so that it cannot be logged by accident.
    pub fn reveal(&self) -> String {
        let payload = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(self).to_string());
        format!("{PREFIX}{payload}.{}", Digest::of(&payload).short(CHECKSUM_DIGITS))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("the join token is empty; make one with `flotilla cluster invite NAME`")]
    Empty,
    #[error("the join token does not start with `flotilla1.`; copy all of it from `flotilla cluster invite`")]
    Foreign,
    #[error("the join token is cut off; copy all of it from `flotilla cluster invite`")]
    CutOff,
    #[error(
        "the join token is mistyped (its checksum is wrong); copy it again from `flotilla cluster invite`"
    )]
    Mistyped,
}

impl FromStr for JoinToken {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        // Terminals wrap long lines, and editors add line ends and byte-order marks.
        let text: String = text.chars().filter(|&c| !c.is_whitespace() && c != '\u{feff}').collect();
        let rest = match text.strip_prefix(PREFIX) {
            Some(rest) => rest,
            None if text.is_empty() => return Err(TokenError::Empty),
            None if PREFIX.starts_with(&text) => return Err(TokenError::CutOff),
            None => return Err(TokenError::Foreign),
        };
        let (payload, checksum) = rest.rsplit_once('.').ok_or(TokenError::CutOff)?;
        let expected = Digest::of(payload).short(CHECKSUM_DIGITS);
        if checksum != expected {
            return Err(if expected.starts_with(checksum) {
                TokenError::CutOff
            } else {
                TokenError::Mistyped
            });
        }
        let json = BASE64_URL_SAFE_NO_PAD.decode(payload).map_err(|_| TokenError::Mistyped)?;
        let token: Self = serde_json::from_slice(&json).map_err(|_| TokenError::Mistyped)?;
        if token.hubs.is_empty() { Err(TokenError::Mistyped) } else { Ok(token) }
    }
}

/// The part of a token that authenticates its holder. The hub stores only its hash.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenSecret(pub String);

impl TokenSecret {
    pub fn from_random(bytes: [u8; 24]) -> Self {
        Self(BASE64_URL_SAFE_NO_PAD.encode(bytes))
    }

    pub fn hash(&self) -> Digest {
        Digest::of(&self.0)
    }
}

impl fmt::Debug for TokenSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn token() -> JoinToken {
        JoinToken {
            hubs: vec!["hub.example.com:7443".parse().unwrap()],
            fleet: FleetId(7),
            pin: Digest::of("ca"),
            secret: TokenSecret::from_random([9; 24]),
        }
    }

    #[test]
    fn a_token_of_format_1_still_parses() {
        assert_eq!(include_str!("../fixtures/token-1.txt").parse(), Ok(token()));
    }

    #[test]
    fn padding_and_wrapping_do_not_matter() {
        let text = token().reveal();
        let (head, tail) = text.split_at(80);
        assert_eq!(format!("\u{feff}  {head}\r\n{tail} \n").parse(), Ok(token()));
    }

    #[test]
    fn a_token_truncated_anywhere_is_reported_as_cut_off() {
        let text = token().reveal();
        for length in 1..text.len() {
            assert_eq!(text[..length].parse::<JoinToken>(), Err(TokenError::CutOff), "at {length}");
        }
    }

    #[test]
    fn a_wrong_character_anywhere_in_the_payload_is_reported_as_mistyped() {
        let text = token().reveal();
        for at in PREFIX.len()..text.len() - CHECKSUM_DIGITS - 1 {
            let mut typed = text.clone();
            typed.replace_range(at..=at, if &text[at..=at] == "x" { "y" } else { "x" });
            assert_eq!(typed.parse::<JoinToken>(), Err(TokenError::Mistyped), "at {at}");
        }
    }

    #[test]
    fn debug_output_hides_the_secret() {
        assert!(!format!("{:?}", token()).contains(&token().secret.0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_other_text_is_a_token(text in "(flotilla1\\.)?\\PC{0,40}(\\.\\PC{0,9})?") {
            prop_assert!(text.parse::<JoinToken>().is_err());
        }
    }
}
