//! The words in which each side names what it can do. A word that the other side does not know is ignored.

/// The hub's Welcome says where to dial and which CA to trust.
pub const DIRECTIONS: &str = "directions";

/// The agent can write objects of this kind.
pub fn for_kind(api_version: &str, kind: &str) -> String {
    format!("{api_version}/{kind}")
}
