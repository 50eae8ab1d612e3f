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

/// One layer, run as an unprivileged user.
pub struct Image {
    pub name: String,
    pub entrypoint: Vec<String>,
    /// By path in the image.
    pub files: BTreeMap<PathBuf, Vec<u8>>,
}

impl Image {
    /// A program at the root, and the shared libraries that it needs where it looks for them.
    pub fn of_program(name: &str, program: &Path, args: &[&str]) -> Result<Self> {
        ensure!(
            cfg!(target_os = "linux"),
            "an image needs Linux programs; on this system, use the Dockerfile"
        );
        let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        let inside = Path::new("/").join(program.file_name().context("a program has a name")?);
        let mut files = BTreeMap::from([(inside.clone(), read(program)?)]);

        // It fails on a static program, which needs none.
        let listed = Command::new("ldd").arg(program).output().context("cannot run ldd")?.stdout;
        for library in
            String::from_utf8_lossy(&listed).split_whitespace().filter(|word| word.starts_with('/'))
        {
            files.insert(library.into(), read(Path::new(library))?);
        }
        let entrypoint =
            [inside.display().to_string()].into_iter().chain(args.iter().map(|&arg| arg.into())).collect();
        Ok(Self { name: name.into(), entrypoint, files })
    }

    /// An OCI layout with Docker's manifest besides, so that ctr, docker, podman, skopeo and kind all read it.
    /// Equal content gives an equal archive.
    pub fn write(&self, path: &Path) -> Result<()> {
        let layer = archive(&self.files)?;
        let config = json!({
            "os": "linux",
            "architecture": architecture(),
            "config": {"Entrypoint": self.entrypoint, "User": "65532:65532"},
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", Digest::of(&layer))]},
        });

        let mut files = BTreeMap::new();
        let mut blob = |kind: &str, content: Vec<u8>| {
            let (digest, size) = (Digest::of(&content), content.len());
            let path = format!("blobs/sha256/{digest}");
            files.insert(PathBuf::from(&path), content);
            (
                path,
                json!({"mediaType": format!("application/vnd.oci.image.{kind}"), "digest": format!("sha256:{digest}"), "size": size}),
            )
        };
        let text = |value: Value| value.to_string().into_bytes();
        let ((layer_path, layer), (config_path, config)) =
            (blob("layer.v1.tar", layer), blob("config.v1+json", text(config)));
        let media_type = "application/vnd.oci.image.manifest.v1+json";
        let (_, mut manifest) = blob(
            "manifest.v1+json",
            text(json!({"schemaVersion": 2, "mediaType": media_type, "config": config, "layers": [layer]})),
        );
        let tag = self.name.rsplit(':').next();
        manifest["annotations"] =
            json!({"io.containerd.image.name": self.name, "org.opencontainers.image.ref.name": tag});

        files.insert("oci-layout".into(), text(json!({"imageLayoutVersion": "1.0.0"})));
        files.insert("index.json".into(), text(json!({"schemaVersion": 2, "manifests": [manifest]})));
        files.insert(
            "manifest.json".into(),
            text(json!([{"Config": config_path, "RepoTags": [self.name], "Layers": [layer_path]}])),
        );
        fs::write(path, archive(&files)?).with_context(|| format!("cannot write {}", path.display()))
    }
}

fn archive(files: &BTreeMap<PathBuf, Vec<u8>>) -> Result<Vec<u8>> {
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

/// The hub's and the agent's images, under the names that the charts use by default.
pub fn flotilla(programs: &Path) -> Result<Vec<Image>> {
    let image = |program: &str| {
        let version = run(Command::new(programs.join(program)).arg("--version"))?;
        let version = version.split_whitespace().last().unwrap_or_default();
        Image::of_program(&format!("localhost/{program}:{version}"), &programs.join(program), &[])
    };
    ["flotilla-hub", "flotilla-agent"].into_iter().map(image).collect()
}

/// `cargo dev images`.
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
