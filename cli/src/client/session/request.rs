//! Creates the LogRequest or ExecRequest that a session starts with.

use std::fmt::Debug;

use anyhow::anyhow;
use flotilla_crds::{ExecRequest, ExecRequestSpec, LogRequest, LogRequestSpec, Selector};
use flotilla_proto::{
    AppId, ClusterName, Digest,
    grpc::wire::{OpenRequest, RequestKind},
};
use k8s_openapi::NamespaceResourceScope;
use kube::{Api, Resource, ResourceExt, core::ObjectMeta};
use serde::{Serialize, de::DeserializeOwned};

use super::error::OpenError;
use crate::client::{ApiClient, post_params};

/// What a session is for.
pub enum SessionRequest {
    /// Pods, Events and logs. With no clusters and no selector, it covers all of the app's clusters.
    Read { app: AppId, clusters: Vec<ClusterName>, selector: Option<Selector> },
    /// Exactly one of `command` and `ports` is not empty.
    Exec { target: ExecTarget, command: Vec<String>, ports: Vec<u16> },
}

pub struct ExecTarget {
    pub app: AppId,
    pub cluster: ClusterName,
    pub pod: Option<String>,
}

impl ApiClient {
    /// Creates the request's object, and returns the message that redeems it.
    pub(super) async fn create_request(&self, request: &SessionRequest) -> Result<OpenRequest, OpenError> {
        let secret = Digest::of(rand::random::<[u8; 32]>()).to_string();
        let secret_hash = Digest::of(&secret);
        let (kind, app, name) = match request {
            SessionRequest::Read { app, clusters, selector } => {
                let spec = LogRequestSpec {
                    app: app.name.to_string(),
                    secret_hash,
                    clusters: clusters.clone(),
                    selector: selector.clone(),
                };
                let needs = "reading pods, Events and logs takes the role `view`";
                (RequestKind::Log, app, self.create_beside(app, LogRequest::new("", spec), needs).await?)
            }
            SessionRequest::Exec { target: ExecTarget { app, cluster, pod }, command, ports } => {
                let spec = ExecRequestSpec {
                    app: app.name.to_string(),
                    secret_hash,
                    user: self.user_name().await?,
                    cluster: cluster.clone(),
                    pod: pod.clone(),
                    command: command.clone(),
                    ports: ports.clone(),
                };
                let needs = "exec and port-forward take the role `admin`";
                (RequestKind::Exec, app, self.create_beside(app, ExecRequest::new("", spec), needs).await?)
            }
        };
        Ok(OpenRequest { kind: kind.into(), namespace: app.namespace.to_string(), name, secret })
    }

    /// Creates `object` in the app's namespace, and returns the name that it was given.
    async fn create_beside<K>(&self, app: &AppId, mut object: K, needs: &str) -> Result<String, OpenError>
    where
        K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
        K: Clone + Debug + Serialize + DeserializeOwned,
    {
        *object.meta_mut() =
            ObjectMeta { generate_name: Some(format!("{}-", app.name)), ..ObjectMeta::default() };
        let (kind, namespace) = (K::kind(&()), &app.namespace);
        let advice = |status: &kube::core::Status| match status.code {
            403 => Some(format!("{}; {needs} in the namespace {namespace}", status.message.trim())),
            // The details name a missing namespace, so a 404 without a name means that the CRD is missing.
            404 if status.details.as_ref().is_none_or(|details| details.name.is_empty()) => Some(format!(
                "the {kind} CRD is not installed at {}; check that the context is the hub's cluster, and if it is, \
                 upgrade the hub and its CRDs",
                self.server
            )),
            _ => None,
        };
        let api = Api::<K>::namespaced(self.kube(), namespace);
        let action = format!("create the {kind}");
        Ok(self.session_call(&action, api.create(&post_params(), &object), advice).await?.name_any())
    }

    async fn user_name(&self) -> Result<String, OpenError> {
        let advice = |status: &kube::core::Status| {
            (status.code == 404)
                .then(|| "exec and port-forward need Kubernetes 1.28 or later on the hub".into())
        };
        self.session_call("ask who you are", self.who_am_i(), advice).await?.ok_or_else(|| {
            OpenError::Refused(anyhow!("the API server gives you no user name; check the kubeconfig"))
        })
    }
}
