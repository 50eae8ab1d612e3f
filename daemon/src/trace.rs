//! Sends spans to a collector, as OTLP over HTTP with JSON. Delivery is best effort: any span may be lost.
//!
//! A trace's id is derived from the app and its decision's stamp, which hub and agent both know, so no trace
//! context is propagated between them. An OpenTelemetry SDK would therefore only make the agent larger.

use std::{sync::Arc, time::Duration};

use flotilla_proto::{AppId, Digest, Stamp, root_cause};
use http::{Request, Uri, header::CONTENT_TYPE};
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};

#[doc(hidden)]
pub use crate::compat::trace::*;

const MAX_QUEUED_SPANS: usize = 1024;
const BATCH_INTERVAL: Duration = Duration::from_secs(1);
const EXPORT_TIMEOUT: Duration = Duration::from_secs(5);
const SPAN_KIND_INTERNAL: u8 = 1;
const STATUS_CODE_ERROR: u8 = 2;

#[derive(Debug, clap::Args)]
#[group(id = "trace")]
pub struct TraceOptions {
    /// Send traces to this OTLP/HTTP collector, such as http://collector:4318 [default: nowhere]
    #[arg(long, env = "FLOTILLA_OTLP_ENDPOINT", value_name = "URL", value_parser = traces_url)]
    otlp_endpoint: Option<Uri>,
}

fn traces_url(endpoint: &str) -> Result<Uri, &'static str> {
    let url =
        format!("{}/v1/traces", endpoint.trim_end_matches('/').trim_end_matches("/v1/traces")).parse().ok();
    url.filter(|url: &Uri| url.scheme_str() == Some("http"))
        .ok_or("give an http:// URL; for TLS, go through a collector nearby")
}

/// A span whose end time is the moment at which it is recorded.
pub struct Span<'a> {
    pub name: &'static str,
    pub app: &'a AppId,
    pub stamp: Stamp,
    pub began: Timestamp,
    pub error: Option<String>,
}

/// The name of the root span of a decision's trace.
pub const ROOT_SPAN: &str = "commit";

#[derive(Clone, Default)]
pub struct Tracer(Option<Arc<mpsc::Sender<Value>>>);

fn attributes(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, text)| json!({"key": key, "value": {"stringValue": text}})).collect()
}

impl TraceOptions {
    /// Starts exporting in the background for the rest of the process, if an endpoint is set.
    pub fn start(&self, resource: &[(&str, &str)]) -> Tracer {
        Tracer(self.otlp_endpoint.clone().map(|url| {
            let (sender, queue) = mpsc::channel(MAX_QUEUED_SPANS);
            tokio::spawn(export(url, attributes(resource), queue));
            sender.into()
        }))
    }
}

impl Tracer {
    /// Queues a span for export. The span is dropped if tracing is off or the queue is full.
    pub fn record(&self, Span { name, app, stamp, began, error }: Span) {
        let Some(permit) = self.0.as_ref().and_then(|queue| queue.try_reserve().ok()) else { return };
        let hash = Digest::of(format!("{app}/{stamp}")).to_string();
        let (trace_id, root_id) = (&hash[..32], &hash[32..48]);
        let (span_id, parent_id) = if name == ROOT_SPAN {
            (root_id.into(), "")
        } else {
            (format!("{:016x}", rand::random::<u64>() | 1), root_id)
        };
        permit.send(json!({
            "traceId": trace_id,
            "spanId": span_id,
            "parentSpanId": parent_id,
            "name": name,
            "kind": SPAN_KIND_INTERNAL,
            "startTimeUnixNano": began.as_nanosecond().to_string(),
            "endTimeUnixNano": Timestamp::now().as_nanosecond().to_string(),
            "attributes": attributes(&[("flotilla.app", &app.to_string()), ("flotilla.stamp", &stamp.to_string())]),
            "status": error.map_or(json!({}), |message| json!({"code": STATUS_CODE_ERROR, "message": message})),
        }));
    }
}

async fn export(url: Uri, resource: Value, mut queue: mpsc::Receiver<Value>) {
    let client = Client::builder(TokioExecutor::new()).build_http::<String>();
    let mut last_error = None;
    let mut spans = Vec::new();
    while queue.recv_many(&mut spans, MAX_QUEUED_SPANS).await > 0 {
        let scope = json!({"scope": {"name": "flotilla"}, "spans": std::mem::take(&mut spans)});
        let body = json!({"resourceSpans": [{"resource": {"attributes": resource}, "scopeSpans": [scope]}]});
        let send = async {
            let request =
                Request::post(&url).header(CONTENT_TYPE, "application/json").body(body.to_string())?;
            let status = timeout(EXPORT_TIMEOUT, client.request(request)).await??.status();
            anyhow::ensure!(status.is_success(), "it answered {status}");
            Ok(())
        };
        let error = send.await.err().map(|error| root_cause(&*error));
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            tracing::warn!(error, "cannot send traces; check --otlp-endpoint");
        }
        last_error = error;
        sleep(BATCH_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_endpoint_may_come_with_or_without_its_path_but_only_over_http() {
        let urls = ["http://a:4318", "http://a:4318/", "http://a:4318/v1/traces", "https://a", "a:4318"]
            .map(super::traces_url);
        assert_eq!(
            urls.map(|url| url.is_ok_and(|url| url == "http://a:4318/v1/traces")),
            [true, true, true, false, false]
        );
    }
}
