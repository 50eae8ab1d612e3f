//! Downloads tools from their projects' releases, and checks each against its published checksum.

use std::{
    env::consts::OS, fs, io::Read, os::unix::fs::PermissionsExt, path::Path, sync::Arc, time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use flate2::read::GzDecoder;
use flotilla_proto::Digest;
use ureq::tls::{RootCerts, TlsConfig};

use super::{Tool, architecture};

const MAX_DOWNLOAD_BYTES: u64 = 512 * 1024 * 1024;

pub struct ReleaseSites {
    kubernetes: String,
    etcd: String,
    helm: String,
    prometheus: String,
    os: &'static str,
    proxy: Option<ureq::Proxy>,
}

/// Where one tool is published.
struct Asset {
    url: String,
    /// The URL of a file with lines of the form `HASH` or `HASH  FILE`.
    checksums: String,
}

impl ReleaseSites {
    pub fn upstream() -> Self {
        Self {
            kubernetes: "https://dl.k8s.io/release".into(),
            etcd: "https://github.com/etcd-io/etcd/releases/download".into(),
            helm: "https://get.helm.sh".into(),
            prometheus: "https://github.com/prometheus/prometheus/releases/download".into(),
            os: OS,
            proxy: ureq::Proxy::try_from_env(),
        }
    }

    pub fn install(&self, tools: &[Tool], into: &Path) -> Result<()> {
        ensure!(self.os == "linux", "Kubernetes publishes its servers only for Linux");
        for tool in tools {
            let Asset { url, checksums } = self.asset(*tool);
            eprintln!("Downloading {url}");
            let file = url.rsplit('/').next().unwrap_or_default();
            let checksums = String::from_utf8(self.get(&checksums)?)?;
            let content = self.get(&url)?;
            ensure!(
                Digest::of(&content) == checksum_of(file, &checksums)?,
                "{url} does not match its checksum"
            );

            let path = into.join(tool.name());
            fs::write(
                &path,
                if file.ends_with(".tar.gz") { unpack(&content, tool.upstream_name())? } else { content },
            )?;
            fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        }
        Ok(())
    }

    fn asset(&self, tool: Tool) -> Asset {
        let (arch, version) = (architecture(), tool.version());
        match tool {
            Tool::Etcd => {
                let release = format!("{}/v{version}", self.etcd);
                Asset {
                    url: format!("{release}/etcd-v{version}-linux-{arch}.tar.gz"),
                    checksums: format!("{release}/SHA256SUMS"),
                }
            }
            Tool::Helm | Tool::Helm3 => {
                let url = format!("{}/helm-v{version}-linux-{arch}.tar.gz", self.helm);
                Asset { checksums: format!("{url}.sha256sum"), url }
            }
            Tool::Prometheus => {
                let release = format!("{}/v{version}", self.prometheus);
                Asset {
                    url: format!("{release}/prometheus-{version}.linux-{arch}.tar.gz"),
                    checksums: format!("{release}/sha256sums.txt"),
                }
            }
            _ => {
                let url = format!("{}/v{version}/bin/linux/{arch}/{}", self.kubernetes, tool.upstream_name());
                Asset { checksums: format!("{url}.sha256"), url }
            }
        }
    }

    fn get(&self, url: &str) -> Result<Vec<u8>> {
        let tls = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
        let tls =
            tls.unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()));
        let config = ureq::Agent::config_builder().tls_config(tls.build()).proxy(self.proxy.clone());
        let config = config
            .timeout_connect(Some(Duration::from_secs(15)))
            .timeout_global(Some(Duration::from_secs(900)));
        let fetch = || {
            config
                .build()
                .new_agent()
                .get(url)
                .call()?
                .body_mut()
                .with_config()
                .limit(MAX_DOWNLOAD_BYTES)
                .read_to_vec()
        };
        fetch().with_context(|| format!("cannot download {url}"))
    }
}

fn checksum_of(file: &str, checksums: &str) -> Result<Digest> {
    let for_file = checksums.lines().find_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [hash] => Some(hash),
        [hash, name] if name.trim_start_matches('*') == file => Some(hash),
        _ => None,
    });
    Ok(for_file.with_context(|| format!("no checksum is published for {file}"))?.parse()?)
}

fn unpack(archive: &[u8], name: &str) -> Result<Vec<u8>> {
    for entry in tar::Archive::new(GzDecoder::new(archive)).entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(name) {
            let mut content = Vec::new();
            entry.read_to_end(&mut content)?;
            return Ok(content);
        }
    }
    bail!("the archive holds no {name}")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use axum::http::{StatusCode, Uri};
    use flate2::{Compression, write::GzEncoder};

    use super::*;
    use crate::RUNTIME;

    /// Returns `FOLDER.tar.gz`, in which each file holds its own name, and a list of checksums that includes it.
    fn archive_and_checksums(folder: &str, names: [&str; 2]) -> (Vec<u8>, Vec<u8>) {
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for name in names {
            let mut header = tar::Header::new_gnu();
            header.set_size(name.len() as u64);
            archive.append_data(&mut header, format!("{folder}/{name}"), name.as_bytes()).unwrap();
        }
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let sums = format!("{}  other.zip\n{}  {folder}.tar.gz\n", Digest::of("other"), Digest::of(&archive));
        (archive, sums.into())
    }

    /// Starts a local server with the upstream layout. It serves `kubectl` as the content of that program,
    /// with a checksum that matches only the text "kubectl".
    fn releases(kubectl: &str) -> ReleaseSites {
        let arch = architecture();
        let (etcd, prometheus) =
            (format!("etcd-v3.6.5-linux-{arch}"), format!("prometheus-2.34.0.linux-{arch}"));
        let (etcd_archive, etcd_sums) = archive_and_checksums(&etcd, ["etcdctl", "etcd"]);
        let (prometheus_archive, prometheus_sums) =
            archive_and_checksums(&prometheus, ["prometheus.yml", "prometheus"]);
        let files = BTreeMap::from([
            (format!("/etcd/v3.6.5/{etcd}.tar.gz"), etcd_archive),
            ("/etcd/v3.6.5/SHA256SUMS".into(), etcd_sums),
            (format!("/prometheus/v2.34.0/{prometheus}.tar.gz"), prometheus_archive),
            ("/prometheus/v2.34.0/sha256sums.txt".into(), prometheus_sums),
            (format!("/k8s/v1.34.3/bin/linux/{arch}/kubectl"), kubectl.into()),
            (
                format!("/k8s/v1.34.3/bin/linux/{arch}/kubectl.sha256"),
                Digest::of("kubectl").to_string().into(),
            ),
        ]);

        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let base = format!("http://{}", listener.local_addr().unwrap());
        let serve =
            move |uri: Uri| std::future::ready(files.get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND));
        RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        ReleaseSites {
            kubernetes: format!("{base}/k8s"),
            etcd: format!("{base}/etcd"),
            helm: format!("{base}/helm"),
            prometheus: format!("{base}/prometheus"),
            os: "linux",
            proxy: None,
        }
    }

    #[test]
    fn plain_files_and_archives_become_programs() {
        let folder = tempfile::tempdir().unwrap();
        releases("kubectl").install(&[Tool::Etcd, Tool::Kubectl, Tool::Prometheus], folder.path()).unwrap();
        for name in ["etcd", "kubectl", "prometheus"] {
            let path = folder.path().join(name);
            assert_eq!(fs::read_to_string(&path).unwrap(), name);
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o755);
        }
    }

    #[test]
    fn a_file_that_differs_from_its_checksum_is_never_written() {
        let folder = tempfile::tempdir().unwrap();
        let error = releases("tampered").install(&[Tool::Kubectl], folder.path()).unwrap_err();
        assert!(error.to_string().ends_with("/kubectl does not match its checksum"), "{error}");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
    }

    #[test]
    fn a_missing_file_is_named() {
        let error =
            releases("kubectl").install(&[Tool::ApiServer], tempfile::tempdir().unwrap().path()).unwrap_err();
        assert!(format!("{error:#}").ends_with("/kube-apiserver.sha256: http status: 404"), "{error:#}");
    }
}
