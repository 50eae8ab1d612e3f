//! Tests the flags and the HTTP client, against a server of the test's own on loopback.

use std::time::Duration;

use clap::Parser;
use flotilla_proto::Sample;
use jiff::Timestamp;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpListener,
};
use tokio_rustls::{
    TlsAcceptor,
    rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivatePkcs8KeyDer},
};

use super::PrometheusClient;
use crate::AgentCommand;

const NO_DATA: &str =
    "HTTP/1.0 200 OK\r\n\r\n{\"status\":\"success\",\"data\":{\"resultType\":\"vector\",\"result\":[]}}";

fn client(flags: &[&str]) -> anyhow::Result<PrometheusClient> {
    let flags = flags.iter().map(|flag| format!("--prometheus-{flag}"));
    let command = AgentCommand::parse_from(["agent".into()].into_iter().chain(flags));
    Ok(PrometheusClient::new(&command.prometheus)?.unwrap())
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// Answers one request, and returns its head.
async fn serve(listener: &TcpListener, response: &str) -> String {
    answer(listener.accept().await.unwrap().0, response).await
}

async fn answer(mut stream: impl AsyncRead + AsyncWrite + Unpin, response: &str) -> String {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(stream.read_u8().await.unwrap().into());
    }
    // The client hangs up on an answer that is too long.
    stream.write_all(response.as_bytes()).await.ok();
    stream.shutdown().await.ok();
    stream.read_to_end(&mut Vec::new()).await.ok();
    head
}

#[tokio::test]
async fn bad_flags_are_refused_with_the_fix_and_without_their_values() {
    let not_pem = concat!("ca-file=", env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (flags, expected) in [
        (&["url=user:hunter2@127.0.0.1"][..], "--prometheus-url must be http[s]://"),
        (&["url=http://user:hunter2/@127.0.0.1"], "--prometheus-url must be http[s]://"),
        (&["url=http://127.0.0.1:99999"], "--prometheus-url must be http[s]://"),
        (&["url=http://127.0.0.1/?key=hunter2"], "--prometheus-url must be http[s]://"),
        (&["url=http://127.0.0.1/api/v1/query"], "must end before /api/v1"),
        (&["header=A=hunter2"], "need --prometheus-url"),
        (&["url=http://127.0.0.1", "header=Authorization: Basic hunter2=="], "must be NAME=VALUE"),
        (&["url=http://a:hunter2@127.0.0.1", "header=Authorization=hunter2"], "give only one of"),
        (&["url=http://127.0.0.1", "token-file=/nonexistent"], "cannot use --prometheus-token-file"),
        (&["url=http://127.0.0.1", not_pem], "starts with https://"),
        (&["url=https://127.0.0.1", not_pem], "must hold CA certificates in PEM form"),
    ] {
        let message = client(flags).err().map(|error| format!("{error:#}")).unwrap_or_default();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{flags:?}: {message}");
    }
}

#[tokio::test]
async fn a_query_is_encoded_and_carries_the_headers_and_the_current_credentials() {
    let (listener, address) = listen().await;
    let with_user =
        client(&[&format!("url=http://me:a%40b+@{address}/prom/"), "header=X-Org=a=b\n\nX-Two=2"]).unwrap();
    let time = Timestamp::from_millisecond(1_800_000_000_250).ok();
    let (sample, head) = tokio::join!(with_user.query("a{b=\"&\"} + 1", time), serve(&listener, NO_DATA));
    assert_eq!(sample, Sample::NoData);
    assert!(
        head.starts_with("GET /prom/api/v1/query?query=a%7Bb%3D%22%26%22%7D+%2B+1&time=1800000000.250 "),
        "{head}"
    );
    assert!(
        ["x-org: a=b", "x-two: 2", "Basic bWU6YUBiKw=="].iter().all(|line| head.contains(line)),
        "{head}"
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "first\n").unwrap();
    let with_token =
        client(&[&format!("url=http://{address}"), &format!("token-file={}", file.path().display())])
            .unwrap();
    std::fs::write(&file, "second\n").unwrap();
    let long_query = "x".repeat(5000);
    let (_, head) = tokio::join!(with_token.query(&long_query, None), serve(&listener, NO_DATA));
    assert!(head.starts_with("POST /api/v1/query ") && head.contains("Bearer second\r\n"), "{head}");
}

#[tokio::test]
async fn a_redirect_a_huge_answer_silence_and_a_closed_port_are_errors_that_name_no_address() {
    let (listener, address) = listen().await;
    let mut client = client(&[&format!("url=http://me:hunter2@{address}")]).unwrap();
    let assert_error = |sample: Sample, expected: &str| {
        let Sample::Error(message) = sample else { panic!("{sample:?}") };
        assert!(
            message.contains(expected) && !message.contains("hunter2") && !message.contains(&address),
            "{message}"
        );
    };
    for (response, expected) in [
        ("HTTP/1.0 302 Found\r\nlocation: /elsewhere\r\n\r\n".into(), "HTTP 302"),
        ("HTTP/1.0 503 Unavailable\r\n\r\n".into(), "HTTP 503"),
        (NO_DATA.to_owned() + &" ".repeat(1 << 20), "larger than 64 KiB"),
    ] {
        assert_error(tokio::join!(client.query("q", None), serve(&listener, &response)).0, expected);
    }
    let usual_timeout = std::mem::replace(&mut client.timeout, Duration::from_millis(50));
    assert_error(client.query("q", None).await, "did not answer within");
    client.timeout = usual_timeout;
    drop(listener);
    assert_error(client.query("q", None).await, "cannot reach Prometheus (Connection refused");
}

#[tokio::test]
async fn only_a_server_that_the_ca_file_vouches_for_is_asked() {
    let (listener, address) = listen().await;
    let [server, stranger] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    for (trusted, is_accepted) in [(&server, true), (&stranger, false)] {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, trusted.cert.pem()).unwrap();
        let client =
            client(&[&format!("url=https://{address}"), &format!("ca-file={}", file.path().display())])
                .unwrap();
        let key = PrivatePkcs8KeyDer::from(server.signing_key.serialize_der()).into();
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![server.cert.der().clone()], key);
        let acceptor = TlsAcceptor::from(std::sync::Arc::new(config.unwrap()));
        let serve_tls = async {
            let stream = acceptor.accept(listener.accept().await.unwrap().0).await.ok()?;
            Some(answer(stream, NO_DATA).await)
        };
        let (sample, head) = tokio::join!(client.query("q", None), serve_tls);
        assert_eq!((sample == Sample::NoData, head.is_some()), (is_accepted, is_accepted), "{sample:?}");
        assert!(is_accepted || format!("{sample:?}").contains("invalid peer certificate"), "{sample:?}");
    }
}
