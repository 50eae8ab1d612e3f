//! Which release is built, where it will be published, and where its files go.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(clap::Args)]
pub struct ReleaseOptions {
    /// The repository's web address. The files will be at URL/releases/download/vVERSION
    #[arg(long, value_parser = parse_url)]
    pub url: String,
    /// Where the images will be pushed, as HOST/OWNER
    #[arg(long, default_value = "localhost")]
    pub registry: String,
    /// Where to put the files
    #[arg(long, value_name = "FOLDER", default_value = "target/release-files")]
    pub into: PathBuf,
}

fn parse_url(text: &str) -> Result<String> {
    ensure!(
        url::Url::parse(text)?.scheme().starts_with("http"),
        "expected a URL such as https://example.com/team/flotilla"
    );
    Ok(text.trim_end_matches('/').into())
}

impl ReleaseOptions {
    pub(super) fn download_url(&self, file: &str) -> String {
        format!("{}/releases/download/v{VERSION}/{file}", self.url)
    }

    pub(super) fn write(&self, file: &str, content: impl AsRef<[u8]>) -> Result<()> {
        fs::write(self.into.join(file), content).with_context(|| format!("cannot write {file}"))
    }
}
