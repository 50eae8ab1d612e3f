//! The source tree that this crate was built from, and running Cargo on it.

use std::{
    env,
    path::Path,
    process::{Command, Stdio},
};

/// Returns the root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is a folder of the workspace")
}

/// Returns a Cargo command that runs in `folder`.
pub(crate) fn cargo(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO"));
    command.current_dir(folder).stderr(Stdio::inherit());
    // Cargo set these variables for this program. If they were inherited, build scripts would see a change and rerun.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|prefix| text.starts_with(prefix)) {
            command.env_remove(&name);
        }
    }
    command
}
