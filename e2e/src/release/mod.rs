//! `cargo dev release`: writes all the files of a release into one folder.
//!
//! It builds the programs for this machine's architecture. The archives of other architectures that are in the folder
//! already join the krew manifest and the checksums.

mod charts;
mod krew;
mod olm;
mod options;
mod sbom;

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use flotilla_proto::Digest;

pub use self::options::{ReleaseOptions, VERSION};
use crate::{image, programs, tools::architecture, workspace};

const CHECKSUMS: &str = "SHA256SUMS";

pub fn build(options: &ReleaseOptions) -> Result<()> {
    fs::create_dir_all(&options.into).with_context(|| format!("cannot make {}", options.into.display()))?;
    let programs =
        programs::release_folder_with_chart(&options.download_url(&charts::file_name("flotilla-agent")))?;
    let cli_files =
        [programs.join("flotilla"), programs.join("kubectl-flotilla"), workspace().join("LICENSE")];
    let mut files = BTreeMap::new();
    for path in cli_files {
        files.insert(path.file_name().unwrap_or_default().into(), read(&path)?);
    }
    options.write(&krew::archive_name(architecture()), tar_gz(&files)?)?;
    for image in image::flotilla_in(&options.registry, &programs)? {
        let program = image.entrypoint[0].trim_start_matches('/');
        image.write(&options.into.join(format!("{program}-image-{VERSION}-{}.tar", architecture())))?;
    }

    let hub_objects = charts::write_packages_and_manifests(options)?;
    options.write(
        &format!("flotilla-olm-bundle-{VERSION}.tar.gz"),
        tar_gz(&olm::bundle(&hub_objects, &options.url)?)?,
    )?;
    options.write("flotilla-olm-policies.yaml", charts::to_yaml(olm::left_out(&hub_objects))?)?;
    options.write(&format!("flotilla-{VERSION}.cdx.json"), format!("{:#}\n", sbom::document()?))?;
    options.write(
        "flotilla-krew.yaml",
        serde_saphyr::to_string(&krew::manifest(options, &digests(&options.into)?))?,
    )?;

    let sums: String =
        digests(&options.into)?.iter().map(|(file, digest)| format!("{digest}  {file}\n")).collect();
    print!("{sums}");
    options.write(CHECKSUMS, sums)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn tar_gz(files: &BTreeMap<PathBuf, Vec<u8>>) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&image::archive(files)?)?;
    Ok(encoder.finish()?)
}

/// Returns the digest of each file but the checksums, by its name.
fn digests(folder: &Path) -> Result<BTreeMap<String, Digest>> {
    let mut digests = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        digests.insert(entry.file_name().display().to_string(), Digest::of(read(&entry.path())?));
    }
    digests.remove(CHECKSUMS);
    Ok(digests)
}
