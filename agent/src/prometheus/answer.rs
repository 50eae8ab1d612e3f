//! Turns the answer to an instant query into a sample.
//!
//! The same fault gives the same message each time, so that it causes no write on the hub. A body that is not
//! Prometheus's is never quoted, because a proxy's error page may hold anything.

use flotilla_proto::{Number, Sample};
use serde_json::Value;

use crate::record::one_line;

/// Reads an HTTP status code and a body.
pub fn parse_answer(status: u16, body: &[u8]) -> Sample {
    let answer: Value = serde_json::from_slice(body).unwrap_or_default();
    let sample = match (status, answer["status"].as_str(), answer["errorType"].as_str()) {
        (200, Some("success"), _) => parse_result(&answer["data"]),
        (200 | 400 | 422 | 499.., Some("error"), Some(error_type)) => {
            Err(describe_error(error_type, answer["error"].as_str().unwrap_or_default()))
        }
        _ => Err(describe_status(status)),
    };
    sample.unwrap_or_else(|message| Sample::Error(one_line(&message)))
}

fn parse_result(data: &Value) -> Result<Sample, String> {
    let result = &data["result"];
    match (data["resultType"].as_str(), result.as_array().map(Vec::as_slice)) {
        (Some("scalar"), _) => parse_value(result),
        (Some("vector"), Some([])) => Ok(Sample::NoData),
        (Some("vector"), Some([series])) if !series["histogram"].is_null() => {
            Err("the query returned a histogram; reduce it to a number, as with histogram_quantile()".into())
        }
        (Some("vector"), Some([series])) => parse_value(&series["value"]),
        (Some("vector"), Some(series)) => Err(format!(
            "the query returned {} series; reduce them to one, as with sum() or max()",
            series.len()
        )),
        (Some("matrix"), _) => {
            Err("the query returned a matrix (a range vector); reduce it to a number, as with sum(rate())"
                .into())
        }
        (Some("string"), _) => Err("the query returned a string; make it return a number".into()),
        _ => Err(describe_status(200)),
    }
}

/// Reads `[TIME, "VALUE"]`.
fn parse_value(pair: &Value) -> Result<Sample, String> {
    let value = pair[1].as_str().and_then(|text| text.parse().ok()).ok_or_else(|| describe_status(200))?;
    Ok(Number::new(value).map_or(Sample::NoData, Sample::Value))
}

fn describe_error(error_type: &str, error: &str) -> String {
    match error_type {
        "bad_data" => format!("Prometheus refused the query: {error}"),
        // The rest of such a message lists series, in no fixed order.
        "execution" => {
            format!(
                "Prometheus cannot evaluate the query: {}",
                error.split(['{', '[']).next().unwrap_or_default()
            )
        }
        "timeout" | "canceled" => "the query timed out in Prometheus; make it cheaper".into(),
        _ => "Prometheus is unavailable or has an internal error; read its log".into(),
    }
}

pub(super) fn describe_status(status: u16) -> String {
    let advice = match status {
        200..300 => {
            return "the answer is not a Prometheus query result; check the agent's --prometheus-url".into();
        }
        300..=399 => "the agent follows no redirect, so set its --prometheus-url to the final address",
        401 | 403 => "check the agent's --prometheus-token-file and --prometheus-header",
        404 | 405 => "check the path in the agent's --prometheus-url",
        _ => "check Prometheus, and any proxy in front of it",
    };
    format!("Prometheus answered with HTTP {status}; {advice}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn result(result_type: &str, result: Value) -> Sample {
        let answer = json!({"status": "success", "data": {"resultType": result_type, "result": result}});
        parse_answer(200, answer.to_string().as_bytes())
    }

    fn series(value: &str) -> Value {
        json!({"metric": {}, "value": [1.5, value]})
    }

    #[test]
    fn one_number_is_a_value_and_nothing_or_nan_is_no_data() {
        let value = |value| Sample::Value(Number::new(value).unwrap());
        assert_eq!(result("scalar", json!([1.5, "0.25"])), value(0.25));
        assert_eq!(result("vector", json!([series("1e-3")])), value(0.001));
        assert_eq!(result("vector", json!([series("+Inf")])), value(f64::INFINITY));
        assert_eq!(result("vector", json!([series("NaN")])), Sample::NoData);
        assert_eq!(result("vector", json!([])), Sample::NoData);
    }

    #[test]
    fn any_other_answer_is_an_error_that_quotes_only_prometheus() {
        let error = |status, error_type: &str, error: &str| {
            let answer = json!({"status": "error", "errorType": error_type, "error": error});
            parse_answer(status, answer.to_string().as_bytes())
        };
        for (sample, expected) in [
            (result("vector", json!([series("1"), series("2")])), "the query returned 2 series;"),
            (result("vector", json!([{"histogram": [1, {}]}])), "the query returned a histogram;"),
            (result("matrix", json!([])), "the query returned a matrix"),
            (result("string", json!([1, "hunter2"])), "the query returned a string;"),
            (result("vector", json!([series("hunter2")])), "the answer is not a Prometheus"),
            (result("vector", Value::Null), "the answer is not a Prometheus"),
            (error(400, "bad_data", "1:5: parse\nerror"), "Prometheus refused the query: 1:5: parse error"),
            (error(422, "execution", "duplicate series {a=\"hunter2\"}"), "Prometheus cannot evaluate"),
            (error(503, "timeout", "hunter2"), "the query timed out"),
            (error(500, "internal", "hunter2"), "Prometheus is unavailable"),
            (error(401, "bad_data", "hunter2"), "Prometheus answered with HTTP 401; check the agent's"),
            (parse_answer(200, b"<html>hunter2"), "the answer is not a Prometheus"),
            (parse_answer(302, b"hunter2"), "Prometheus answered with HTTP 302; the agent follows no"),
            (parse_answer(502, b"hunter2"), "Prometheus answered with HTTP 502;"),
        ] {
            let Sample::Error(message) = sample else { panic!("{sample:?} in place of {expected}") };
            assert!(message.starts_with(expected) && !message.contains("hunter2"), "{message}");
        }
    }
}
