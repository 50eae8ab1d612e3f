//! Durations as users write them: `90s`, `10m`, `1h30m`.

use std::time::Duration;

use jiff::SignedDuration;

/// Ten years. A longer one could overflow a clock.
const LONGEST: Duration = Duration::from_secs(87_600 * 3600);

pub fn parse(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<SignedDuration>().ok().and_then(|duration| Duration::try_from(duration).ok());
    parsed
        .filter(|duration| (Duration::from_secs(1)..=LONGEST).contains(duration))
        .ok_or_else(|| "expected a duration from 1s to 87600h, such as 90s, 10m or 1h30m".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_add_up() {
        assert_eq!(["90s", "10m", "1h30m"].map(|text| parse(text).unwrap().as_secs()), [90, 600, 5400]);
    }

    #[test]
    fn a_bare_zero_negative_or_endless_duration_is_refused() {
        for text in ["", "10", "0s", "-1m", "1d", "soon", "99999999999999h"] {
            assert!(parse(text).unwrap_err().starts_with("expected a duration"), "{text}");
        }
    }
}
