//! Sends instant queries. kube's client serves as the HTTP client: the agent has it anyway, and it follows no redirect.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow};
use flotilla_proto::{Sample, root_cause};
use http::{HeaderValue, Request, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::Timestamp;
use kube::{Client, client::Body};

use super::{
    answer::{describe_status, parse_answer},
    options::PrometheusOptions,
};
use crate::record::one_line;

/// For the whole answer, from connecting to the last byte.
const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_BODY_BYTES: usize = 64 * 1024;
/// Some proxies let a reader only GET, and most limit the length of a URL. So only a longer form is sent by POST.
const MAX_GET_FORM_BYTES: usize = 4096;
const QUERY_PATH: &str = "/api/v1/query";

pub struct PrometheusClient {
    client: Client,
    token_file: Option<PathBuf>,
    pub(super) timeout: Duration,
}

impl PrometheusClient {
    /// Checks the flags and the files that they name. Returns `None` if they name no Prometheus.
    pub fn new(options: &PrometheusOptions) -> anyhow::Result<Option<Self>> {
        let Some(config) = options.config()? else { return Ok(None) };
        if let Some(path) = &options.prometheus_token_file {
            read_token(path)
                .with_context(|| format!("cannot use --prometheus-token-file {}", path.display()))?;
        }
        let client = Client::try_from(config).map_err(|error| match &options.prometheus_ca_file {
            Some(path) => anyhow!(
                "cannot use --prometheus-ca-file {} ({}); it must hold CA certificates in PEM form",
                path.display(),
                root_cause(&error)
            ),
            None => anyhow!(
                "found no CA certificates to trust for Prometheus ({}); set --prometheus-ca-file, which is \
                 prometheus.ca in the chart",
                root_cause(&error)
            ),
        })?;
        Ok(Some(Self { client, token_file: options.prometheus_token_file.clone(), timeout: TIMEOUT }))
    }

    /// Evaluates a query at `time`, or else now.
    pub async fn query(&self, query: &str, time: Option<Timestamp>) -> Sample {
        let timed_out = |_| {
            let seconds = self.timeout.as_secs();
            Err(format!(
                "Prometheus did not answer within {seconds}s; check its load, or make the query cheaper"
            ))
        };
        let answer =
            tokio::time::timeout(self.timeout, self.send(query, time)).await.unwrap_or_else(timed_out);
        answer.unwrap_or_else(|message| Sample::Error(one_line(&message)))
    }

    async fn send(&self, query: &str, time: Option<Timestamp>) -> Result<Sample, String> {
        let response = self.client.send(self.request(query, time)?).await.map_err(|error| {
            // What follows a second colon, as for an expired certificate, may be the current time.
            let cause = root_cause(&error).split(": ").take(2).collect::<Vec<_>>().join(": ");
            format!(
                "cannot reach Prometheus ({cause}); check that it is up, and the agent's --prometheus flags"
            )
        })?;
        let status = response.status().as_u16();
        match Limited::new(response.into_body(), MAX_BODY_BYTES).collect().await {
            Ok(body) => Ok(parse_answer(status, &body.to_bytes())),
            Err(_) if status != 200 => Err(describe_status(status)),
            Err(error) if error.is::<LengthLimitError>() => Err(format!(
                "the answer is larger than {} KiB; make the query return one series, as with sum()",
                MAX_BODY_BYTES / 1024
            )),
            Err(_) => Err("the answer broke off; check Prometheus, and any proxy in front of it".into()),
        }
    }

    fn request(&self, query: &str, time: Option<Timestamp>) -> Result<Request<Body>, String> {
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.append_pair("query", query);
        if let Some(time) = time {
            form.append_pair("time", &format!("{:.3}", time.as_duration().as_secs_f64()));
        }
        let form = form.finish();
        let (mut request, body) = if form.len() <= MAX_GET_FORM_BYTES {
            (Request::get(format!("{QUERY_PATH}?{form}")), Body::empty())
        } else {
            let post =
                Request::post(QUERY_PATH).header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
            (post, Body::from(form.into_bytes()))
        };
        if let Some(path) = &self.token_file {
            let token = read_token(path)
                .map_err(|error| format!("the agent cannot use its --prometheus-token-file: {error}"))?;
            request = request.header(header::AUTHORIZATION, token);
        }
        request.body(body).map_err(|error| format!("cannot make the request: {error}"))
    }
}

/// Returns the value for the Authorization header. kube would keep a token for a minute, and would not trim it.
fn read_token(path: &Path) -> anyhow::Result<HeaderValue> {
    let text = std::fs::read_to_string(path)?;
    let value = HeaderValue::from_str(&format!("Bearer {}", text.trim())).ok();
    let mut value =
        value.filter(|_| !text.trim().is_empty()).context("it must hold one token, on one line")?;
    value.set_sensitive(true);
    Ok(value)
}
