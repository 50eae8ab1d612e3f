//! The capabilities that the hub and an agent announce to each other. Each side ignores those that it does
//! not know.

/// The hub's Welcome message carries the addresses to dial and the pin of the CA to trust.
pub const DIRECTIONS: &str = "directions";

/// Returns the capability of an agent that can write objects of this kind.
pub fn for_kind(api_version: &str, kind: &str) -> String {
    format!("{api_version}/{kind}")
}
