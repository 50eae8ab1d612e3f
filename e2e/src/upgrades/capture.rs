//! Makes the fixtures of a release from its programs and its source.

use std::{fs, process::Stdio};

use anyhow::Result;

use super::{FleetSnapshot, apps, fixture, fleet::VersionedFleet, rust_api, snapshot, version::Version};
use crate::{checkout::cargo, sandbox::run, workspace};

/// The variable that names the folder of the released source. If it is set, the tests in `released::captured`
/// write any fixture that they lack.
pub const CAPTURE_VARIABLE: &str = "FLOTILLA_CAPTURE_FROM";

/// Writes each fixture that is missing. One that exists is never changed.
pub fn capture() -> Result<()> {
    let released = Version::released()?;
    fs::create_dir_all(fixture(""))?;
    if !fixture(rust_api::FILE).exists() {
        fs::write(fixture(rust_api::FILE), rust_api::uses_of_every_item(&released)?)?;
    }
    if !fixture(snapshot::FILE).exists() {
        let snapshot = VersionedFleet::install(&released, &released, &released)?.test(|fleet| {
            apps::start(fleet)?;
            let backup = fleet.flotilla("backup -f -")?;
            fleet.hub.stop()?;
            apps::delete_one_more(fleet)?;
            FleetSnapshot::take(fleet, backup)
        })?;
        snapshot.save()?;
    }
    let mut tests = cargo(workspace());
    tests.args(["test", "--workspace", "--test=e2e", "released::captured"]).stdout(Stdio::inherit());
    run(tests.env("FLOTILLA_BIN", &released.programs).env(CAPTURE_VARIABLE, &released.source))?;
    println!("The fixtures are in {}", fixture("").display());
    Ok(())
}
