//! Parses Kubernetes quantities, such as `500m` and `16Gi`.
//!
//! Neither k8s-openapi nor kube parses them. The `kube_quantity` crate (0.9) does, but it reads text with no digits,
//! such as `Gi`, as zero, and it would add `nom` and `rust_decimal` to the agent to replace one short function.

/// Returns the quantity in its base unit, such as cores or bytes, or `None` if the text is not a quantity.
pub fn parse(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let (base, exponent): (f64, i32) = match &text[number.len()..] {
        "n" => (1000.0, -3),
        "u" => (1000.0, -2),
        "m" => (1000.0, -1),
        "" => (1000.0, 0),
        "k" => (1000.0, 1),
        "M" => (1000.0, 2),
        "G" => (1000.0, 3),
        "T" => (1000.0, 4),
        "P" => (1000.0, 5),
        "E" => (1000.0, 6),
        "Ki" => (1024.0, 1),
        "Mi" => (1024.0, 2),
        "Gi" => (1024.0, 3),
        "Ti" => (1024.0, 4),
        "Pi" => (1024.0, 5),
        "Ei" => (1024.0, 6),
        _ => return None,
    };
    Some(number.parse::<f64>().ok()? * base.powi(exponent))
}

/// Works like [`parse`] on a field of an object, which may also hold a bare number.
pub fn from_json(field: &serde_json::Value) -> Option<f64> {
    field.as_f64().or_else(|| parse(field.as_str()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_parsed_in_every_notation() {
        let parsed = ["4", "3500m", "16Gi", "2G", "1e3", "7Zi", ""].map(parse);
        assert_eq!(parsed, [Some(4.0), Some(3.5), Some(17_179_869_184.0), Some(2e9), Some(1e3), None, None]);
        assert_eq!(parse("Gi"), None);
    }
}
