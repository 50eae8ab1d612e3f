//! Writes container images as archives, with no container engine.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use flotilla_proto::Digest;
use serde_json::{Value, json};

use crate::{sandbox::run, tools::architecture};

/// An image with one layer, which runs as an unprivileged user.
pub struct Image {
    pub name: String,
    pub entrypoint: Vec<String>,
    /// The content of each file, by its path in the image.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Image {
    /// Builds an image with a program at its root, and the program's shared libraries at the paths that they
    /// have here.
    pub fn of_program(name: &str, program: &Path, args: &[&str]) -> Result<Self> {
        ensure!(
            cfg!(target_os = "linux"),
            "an image needs Linux programs; on this system, use the Dockerfile"
        );
        let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let path_in_image = Path::new("/").join(program.file_name().context("a program has a name")?);
        let mut files = BTreeMap::from([(path_in_image.clone(), read(program)?)]);

        // The exit status is ignored: ldd fails on a static program, which needs no libraries.
        let ldd_output = Command::new("ldd").arg(program).output().context("cannot run ldd")?.stdout;
        for library in
            String::from_utf8_lossy(&ldd_output).split_whitespace().filter(|word| word.starts_with('/'))
        {
            files.insert(library.into(), read(Path::new(library))?);
        }
        let entrypoint = [path_in_image.display().to_string()]
            .into_iter()
            .chain(args.iter().map(|&arg| arg.into()))
            .collect();
        Ok(Self { name: name.into(), entrypoint, files })
    }

    /// Writes an OCI layout that also has Docker's manifest, so that ctr, docker, podman, skopeo and kind all
    /// read it. The archive is reproducible.
    pub fn write(&self, path: &Path) -> Result<()> {
        let layer = archive(&self.files)?;
        let config = json!({
            "os": "linux",
            "architecture": architecture(),
            "config": {"Entrypoint": self.entrypoint, "User": "65532:65532"},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", Digest::of(&layer))]},
        });

        let mut files = BTreeMap::new();
        let mut add_blob = |kind: &str, content: Vec<u8>| {
            let (digest, size) = (Digest::of(&content), content.len());
            let path = format!("blobs/sha256/{digest}");
            files.insert(PathBuf::from(&path), content);
            (
                path,
                json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{digest}"), "size": size}),
            )
        };
        let to_bytes = |value: Value| value.to_string().into_bytes();
        let (layer_path, layer) = add_blob("layer.v1.tar", layer);
        let (config_path, config) = add_blob("config.v1+json", to_bytes(config));
        let media_type = "application/vnd.oci.image.manifest.v1+json";
        let (_, mut manifest) = add_blob(
            "manifest.v1+json",
            to_bytes(
                json!({"schemaVersion": 2, "mediaType": media_type, "config": config, "layers": [layer]}),
            ),
        );
        let tag = self.name.rsplit(':').next();
        manifest["annotations"] =
            json!({"io.containerd.image.name": self.name, "org.opencontainers.image.ref.name": tag});

        files.insert("oci-layout".into(), to_bytes(json!({"imageLayoutVersion": "1.0.0"})));
        files.insert("index.json".into(), to_bytes(json!({"schemaVersion": 2, "manifests": [manifest]})));
        files.insert(
            "manifest.json".into(),
            to_bytes(json!([{"Config": config_path, "RepoTags": [self.name], "Layers": [layer_path]}])),
        );
        fs::write(path, archive(&files)?).with_context(|| format!("cannot write {}", path.display()))
    }
}

pub(crate) fn archive(files: &BTreeMap<PathBuf, Vec<u8>>) -> Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len().try_into()?);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path.strip_prefix("/").unwrap_or(path), &content[..])?;
    }
    Ok(archive.into_inner()?)
}

/// Builds the hub's and the agent's images, under the names that the charts use by default.
pub fn flotilla(programs: &Path) -> Result<Vec<Image>> {
    flotilla_in("localhost", programs)
}

pub(crate) fn flotilla_in(registry: &str, programs: &Path) -> Result<Vec<Image>> {
    let image = |program: &str| {
        let version = run(Command::new(programs.join(program)).arg("--version"))?;
        let version = version.split_whitespace().last().unwrap_or_default();
        Image::of_program(&format!("{registry}/{program}:{version}"), &programs.join(program), &[])
    };
    ["flotilla-hub", "flotilla-agent"].into_iter().map(image).collect()
}

/// Implements `cargo dev images`.
pub fn build(into: &Path) -> Result<()> {
    fs::create_dir_all(into).with_context(|| format!("cannot make {}", into.display()))?;
    for image in flotilla(&crate::programs::release_folder()?)? {
        let path = into.join(format!("{}.tar", image.entrypoint[0].trim_start_matches('/')));
        image.write(&path)?;
        println!(
            "{}  {}  {:.1} MiB",
            path.display(),
            image.name,
            path.metadata()?.len() as f64 / f64::from(1 << 20)
        );
    }
    Ok(())
}
