//! The pod spec, and the ConfigMaps that it reads.

use flotilla_crds::{
    Port,
    blocks::{RawObject, StringMap},
    without_nulls,
};
use flotilla_proto::Digest;
use k8s_openapi::api::core::v1::PodSpec;
use serde_json::{Value, json};

use super::{Parts, merge::merge_pod};

const FILES_VOLUME: &str = "flotilla-files";

/// Checks the types of the fields that this release knows. The member judges the rest.
pub(crate) fn check_pod_spec(field: &str, partial: &RawObject) -> Result<(), String> {
    serde_path_to_error::deserialize::<_, PodSpec>(json!(partial))
        .map(drop)
        .map_err(|error| format!("{field}.{}: {}", error.path(), error.inner()))
}

impl Parts<'_> {
    pub(super) fn pod(&self, registry: Option<String>) -> Result<(Vec<Value>, Value), String> {
        let spec = self.spec;
        let files = spec.files.clone().unwrap_or_default();
        check_keys(&spec.config, &files)?;
        let config = self.config_map("env", spec.config.clone());
        let mounted = (!files.is_empty()).then(|| {
            self.config_map(
                "files",
                files.iter().map(|(path, text)| (file_key(path), text.clone())).collect(),
            )
        });

        // Later sources win, and the app's own config should.
        let own_source =
            (!spec.config.is_empty()).then(|| json!({"configMapRef": {"name": config["metadata"]["name"]}}));
        let sources: Value =
            spec.env_from.iter().flatten().map(|source| json!(source)).chain(own_source).collect();
        let ports = spec.ports_or_default();
        let port = |port: &Port| json!({"name": port.name, "containerPort": port.container_port, "protocol": port.protocol});
        let probed = ports
            .iter()
            .find(|port| port.protocol.is_tcp())
            .filter(|_| spec.default_readiness_probe != Some(false));
        let readiness = spec.readiness_probe.as_ref().map(|probe| json!(probe));
        let mount = |path: &String| json!({"name": FILES_VOLUME, "mountPath": path, "subPath": file_key(path), "readOnly": true});
        let account = spec
            .service_account
            .as_ref()
            .and_then(|own| own.name.as_deref().or((own.create == Some(true)).then_some(&*self.app.name)));

        let mut pod = without_nulls(json!({
            "serviceAccountName": account,
            "imagePullSecrets": spec.image_pull_secrets,
            "volumes": mounted.as_ref().map(|files| json!([{"name": FILES_VOLUME, "configMap": {"name": files["metadata"]["name"]}}])),
            "containers": [{
                "name": "app",
                "image": spec.image,
                "imagePullPolicy": spec.image_pull_policy,
                "command": spec.command,
                "args": spec.args,
                "ports": ports.iter().map(port).collect::<Value>(),
                "env": spec.env,
                "envFrom": sources,
                "resources": spec.resources,
                "securityContext": spec.security_context,
                "readinessProbe": readiness.or(probed.map(|port| json!({"tcpSocket": {"port": port.container_port}}))),
                "livenessProbe": spec.liveness_probe,
                "startupProbe": spec.startup_probe,
                "volumeMounts": files.keys().map(mount).collect::<Value>(),
            }],
        }));
        spec.pod_spec.iter().for_each(|partial| merge_pod(&mut pod, without_nulls(json!(partial))));

        // The API server fills in this old alias, and would copy it back if only the name were taken away.
        if let Some(name) = pod.get("serviceAccountName").cloned() {
            pod["serviceAccount"] = name;
        }
        for list in ["containers", "initContainers"] {
            for container in pod.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                let image = container["image"].as_str().ok_or_else(|| {
                    format!(
                        "podSpec.{list}: {} has no image; the app's own container is named app",
                        container["name"]
                    )
                })?;
                if let Some(registry) = &registry {
                    container["image"] = json!(in_registry(self.renderer.image_to_mirror(image), registry));
                }
            }
        }
        Ok(([config].into_iter().chain(mounted).collect(), pod))
    }

    /// Named for its content, so that a change rolls the pods and old pods keep their old values.
    fn config_map(&self, purpose: &str, data: StringMap) -> Value {
        let name = format!("{}-{purpose}-{}", self.app.name, Digest::of(json!(data).to_string()).short(8));
        let mut child = self.child("v1", "ConfigMap", &name, &None, &None);
        child["data"] = json!(data);
        child
    }
}

/// The CRD checks these for the spec itself, but cannot afford to for every override.
fn check_keys(config: &StringMap, files: &StringMap) -> Result<(), String> {
    if let Some(key) = config.keys().find(|key| key.is_empty() || !key.chars().all(is_key_character)) {
        return Err(format!("the config key {key:?} may hold only letters, digits, '-', '_' and '.'"));
    }
    match files.keys().find(|path| !path.starts_with('/') || path.ends_with('/')) {
        Some(path) => Err(format!("the key {path:?} of files must be the absolute path of a file")),
        None => Ok(()),
    }
}

fn is_key_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

fn file_key(path: &str) -> String {
    let name: String =
        path.rsplit('/').take(1).flat_map(str::chars).filter(|&c| is_key_character(c)).take(100).collect();
    format!("{}-{name}", Digest::of(path).short(8))
}

/// A bare name such as `nginx` is in Docker Hub's `library`, where mirrors keep it too.
fn in_registry(image: &str, registry: &str) -> String {
    match image.split_once('/') {
        Some((host, repository)) if host.contains(['.', ':']) || host == "localhost" => {
            format!("{registry}/{repository}")
        }
        Some(_) => format!("{registry}/{image}"),
        None => format!("{registry}/library/{image}"),
    }
}
