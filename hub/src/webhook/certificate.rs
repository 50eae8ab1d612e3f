//! The webhook's certificate. It is self-signed, so a rotation of the fleet's CA does not affect it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use flotilla_crds::hub::NAME;
use flotilla_daemon::{
    api,
    backoff::Backoff,
    log::describe_error,
    watch::{WatchFilter, reconcile_on_change},
    work_queue::Requeue,
};
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{ValidatingWebhook, ValidatingWebhookConfiguration},
        core::v1::Secret,
    },
};
use kube::{
    Api, Client,
    api::{Patch, PatchParams, PostParams},
    core::ObjectMeta,
};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tracing::warn;

/// The name of the Secret and of the Service.
const WEBHOOK_NAME: &str = "flotilla-hub-webhook";
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

pub(super) struct WebhookCertificate {
    pub pem: ByteString,
    pub tls: Arc<ServerConfig>,
}

/// Returns the certificate that all replicas share. The first replica creates it. Retries until it succeeds.
pub(super) async fn load_or_create(client: &Client, namespace: &str) -> WebhookCertificate {
    let secrets = Api::namespaced(client.clone(), namespace);
    let mut backoff = Backoff::new(Duration::from_millis(250), MAX_RETRY_DELAY);
    loop {
        match try_load_or_create(&secrets, namespace).await {
            Ok(certificate) => return certificate,
            Err(error) => {
                warn!(error = describe_error(&error), "cannot use the Secret {WEBHOOK_NAME}; trying again")
            }
        }
        backoff.sleep().await;
    }
}

async fn try_load_or_create(secrets: &Api<Secret>, namespace: &str) -> Result<WebhookCertificate> {
    let secret = match api::call(secrets.get_opt(WEBHOOK_NAME)).await? {
        Some(secret) => secret,
        None => create_secret(secrets, namespace).await?,
    };
    let mut data = secret.data.unwrap_or_default();
    let (pem, key_pem) = data
        .remove("tls.crt")
        .zip(data.remove("tls.key"))
        .context("it lacks tls.crt or tls.key; delete it")?;
    let tls = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(&pem.0)?],
            PrivateKeyDer::from_pem_slice(&key_pem.0)?,
        )?;
    Ok(WebhookCertificate { pem, tls: Arc::new(tls) })
}

/// Creates the Secret with a new certificate. If another replica was quicker, returns that replica's Secret.
async fn create_secret(secrets: &Api<Secret>, namespace: &str) -> Result<Secret> {
    let hosts = [format!("{WEBHOOK_NAME}.{namespace}.svc"), "127.0.0.1".into()];
    let generated = rcgen::generate_simple_self_signed(hosts)?;
    let data =
        [("tls.crt".into(), generated.cert.pem()), ("tls.key".into(), generated.signing_key.serialize_pem())];
    let secret = Secret {
        metadata: ObjectMeta { name: Some(WEBHOOK_NAME.into()), ..ObjectMeta::default() },
        type_: Some("kubernetes.io/tls".into()),
        string_data: Some(data.into()),
        ..Secret::default()
    };
    match api::call(secrets.create(&PostParams::default(), &secret)).await {
        Err(error) if api::status_code(&error) == Some(409) => {
            Ok(api::call(secrets.get(WEBHOOK_NAME)).await?)
        }
        outcome => Ok(outcome?),
    }
}

/// Adds the certificate to the `caBundle` of the webhook's configuration whenever it is missing. Never returns.
///
/// It keeps what the bundle has already, so that two replicas with different certificates cannot fight.
pub(super) async fn keep_in_ca_bundle(client: &Client, pem: ByteString) {
    let configurations = Api::<ValidatingWebhookConfiguration>::all(client.clone());
    let add_certificate = async |mut found: Vec<ValidatingWebhookConfiguration>| {
        let Some(configuration) = found.pop() else { return Requeue::No };
        let webhooks = configuration.webhooks.into_iter().flatten();
        let patches: Vec<_> = webhooks.filter_map(|webhook| ca_bundle_patch(webhook, &pem.0)).collect();
        if patches.is_empty() {
            return Requeue::No;
        }
        let version = configuration.metadata.resource_version;
        let patch = Patch::Strategic(json!({"metadata": {"resourceVersion": version}, "webhooks": patches}));
        match api::call(configurations.patch(NAME, &PatchParams::default(), &patch)).await {
            // After a conflict, the watch brings the newer version.
            Err(error) if api::status_code(&error) != Some(409) => {
                let error = api::error_message(&error);
                warn!(error, "cannot give the webhook's configuration its certificate");
                Requeue::WithBackoff
            }
            _ => Requeue::No,
        }
    };
    let (description, filter) = ("the webhook's configuration", WatchFilter::Named(NAME.into()));
    reconcile_on_change(description, configurations.clone(), filter, MAX_RETRY_DELAY, add_certificate).await;
}

/// Returns the patch that adds `pem` to one webhook's bundle, or `None` if the bundle has it.
fn ca_bundle_patch(webhook: ValidatingWebhook, pem: &[u8]) -> Option<Value> {
    let ByteString(bundle) = webhook.client_config.ca_bundle.unwrap_or_default();
    if bundle.windows(pem.len()).any(|window| window == pem) {
        return None;
    }
    Some(json!({"name": webhook.name, "clientConfig": {"caBundle": ByteString([pem, &bundle].concat())}}))
}
