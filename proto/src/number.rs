//! A floating-point number that can be compared and sorted, for readings and their bounds.

use std::{cmp::Ordering, fmt};

use serde::{Deserialize, Serialize};

/// It is never NaN, but may be infinite, as when a query divides by zero.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Number(f64);

impl Number {
    /// Returns `None` for NaN.
    pub fn new(value: f64) -> Option<Self> {
        // Adding zero turns -0 into 0, which `total_cmp` would tell apart.
        (!value.is_nan()).then_some(Self(value + 0.0))
    }

    pub fn get(self) -> f64 {
        self.0
    }
}

impl Eq for Number {}

impl Ord for Number {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Number {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl TryFrom<f64> for Number {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        Self::new(value).ok_or("expected a number")
    }
}

impl From<Number> for f64 {
    fn from(number: Number) -> Self {
        number.0
    }
}

/// Shows six significant digits.
impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rounded = format!("{:.5e}", self.0).parse().unwrap_or(self.0);
        if rounded == 0.0 || (1e-9..1e15).contains(&rounded.abs()) {
            write!(f, "{rounded}")
        } else {
            write!(f, "{rounded:e}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_shown_briefly() {
        let shown = [1.0 / 3.0, -0.0, 250.0, 1234567.0, 1e300, f64::INFINITY]
            .map(|value| Number::new(value).unwrap().to_string());
        assert_eq!(shown, ["0.333333", "0", "250", "1234570", "1e300", "inf"]);
    }
}
