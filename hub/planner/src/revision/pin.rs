//! A pin names one value of a delivered Secret by the start of its keyed hash.

use flotilla_proto::Digest;

const DIGITS: usize = 16;
/// The digits in the name of a copy on a member. A pin has only these if the hub no longer had the value to pin.
pub(crate) const SHORT_DIGITS: usize = 8;

pub(crate) fn of(hash: Digest) -> String {
    hash.short(DIGITS)
}

pub(crate) fn short(pin: &str) -> &str {
    pin.get(..SHORT_DIGITS).unwrap_or(pin)
}

pub(crate) fn is_same(a: &str, b: &str) -> bool {
    short(a) == short(b) && (a.starts_with(b) || b.starts_with(a))
}

pub(crate) fn matches(pin: &str, hash: Digest) -> bool {
    is_same(pin, &of(hash))
}
