//! `flotilla doctor`: checks the hub, its clusters and its apps, and says what to do about each problem.
//!
//! `facts` reads what `hub_checks` and `cluster_checks` need, so those two do no I/O. `app_checks` reads for itself,
//! because it needs rights in every namespace and must not stop the other checks if the user lacks them.

mod app_checks;
mod capacity_checks;
mod cluster_checks;
mod dns_checks;
mod facts;
mod finding;
mod gate_checks;
mod hub_checks;
mod policy_checks;
mod state_checks;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use serde::Serialize;

use self::{
    facts::FleetFacts,
    finding::{CheckLevel, Finding},
};
use crate::{client::ApiClient, view::output::OutputArg};

#[derive(clap::Args)]
pub struct DoctorArgs {
    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct DoctorChecksOutput {
    checks: Vec<Finding>,
}

/// Prints the findings, and fails if any is a failure. Warnings do not make it fail.
pub async fn run(client: &ApiClient, args: DoctorArgs) -> Result<()> {
    let facts = FleetFacts::read(client).await?;
    let mut findings = check_fleet(&facts);
    if let Some(Ok(profile)) = &facts.profile {
        findings.extend(app_checks::check_apps(client, profile, &facts).await);
    }

    let failures = findings.iter().filter(|finding| finding.level == CheckLevel::Fail).count();
    let text: String = findings.iter().map(Finding::to_text).collect();
    args.output.print_result(&DoctorChecksOutput { checks: findings }, &text)?;
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}

fn check_fleet(facts: &FleetFacts) -> Vec<Finding> {
    let checks = [
        hub_checks::check_crds,
        hub_checks::check_leader,
        hub_checks::check_certificates,
        hub_checks::check_versions,
        hub_checks::check_access,
        cluster_checks::check_clocks,
        cluster_checks::check_clusters,
    ];
    checks.iter().flat_map(|check| check(facts)).collect()
}
