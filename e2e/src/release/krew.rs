//! The manifest from which krew installs the CLI as `kubectl flotilla`.

use std::collections::BTreeMap;

use flotilla_proto::Digest;
use serde_json::{Value, json};

use super::options::{ReleaseOptions, VERSION};

const ARCHITECTURES: [&str; 2] = ["amd64", "arm64"];

pub fn archive_name(architecture: &str) -> String {
    format!("flotilla-{VERSION}-linux-{architecture}.tar.gz")
}

/// It has a platform for each archive among the files.
pub fn manifest(options: &ReleaseOptions, files: &BTreeMap<String, Digest>) -> Value {
    let platforms = ARCHITECTURES.into_iter().filter_map(|architecture| {
        let archive = archive_name(architecture);
        Some(json!({
            "selector": {"matchLabels": {"os": "linux", "arch": architecture}},
            "uri": options.download_url(&archive),
            "sha256": files.get(&archive)?.to_string(),
            "bin": "kubectl-flotilla",
        }))
    });
    json!({
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "flotilla"},
        "spec": {
            "version": format!("v{VERSION}"),
            "homepage": options.url,
            "shortDescription": "Run web apps on a fleet of clusters",
            "description": "Joins clusters to a Flotilla hub, follows rollouts, and shows what runs where.",
            "platforms": Vec::from_iter(platforms),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_archive_in_the_folder_is_a_platform_with_its_own_checksum() {
        let options = ReleaseOptions {
            url: "https://example.com/flotilla".into(),
            registry: String::new(),
            into: "".into(),
        };
        let files =
            [(archive_name("arm64"), Digest::of("arm")), ("other".into(), Digest::of("other"))].into();
        let platform = json!({
            "selector": {"matchLabels": {"os": "linux", "arch": "arm64"}},
            "uri": format!("https://example.com/flotilla/releases/download/v{VERSION}/flotilla-{VERSION}-linux-arm64.tar.gz"),
            "sha256": Digest::of("arm").to_string(),
            "bin": "kubectl-flotilla",
        });
        assert_eq!(manifest(&options, &files)["spec"]["platforms"], json!([platform]));
    }
}
