//! `flotilla rollout skip`: passes one hook or check for the spec's revision.

use anyhow::{Result, anyhow, ensure};
use flotilla_crds::{HookState, Hooks, Request, SkippedGate, Stored, WebApp};
use kube::ResourceExt;

use super::control::{awaited_id, print_rollout, warn_of_hooks_that_may_run};
use crate::{
    app::WebAppExt,
    client::ApiClient,
    commands::app_arg::AppArg,
    view::{output::OutputArg, text},
};

#[derive(clap::Args)]
pub struct SkipArgs {
    #[command(flatten)]
    app: AppArg,

    /// The hook to pass, by its name in spec.hooks
    #[arg(long, value_name = "NAME", required_unless_present = "check", conflicts_with = "check")]
    hook: Option<String>,

    /// The check to pass, by its name in spec.rollout.checks
    #[arg(long, value_name = "NAME")]
    check: Option<String>,

    #[command(flatten)]
    output: OutputArg,
}

pub async fn run(client: &ApiClient, args: SkipArgs) -> Result<()> {
    let gate = match args.hook {
        Some(hook) => SkippedGate::Hook(hook),
        None => SkippedGate::Check(args.check.unwrap_or_default()),
    };
    let app = client.get_observed_app(&args.app.name).await?;
    ensure_in_spec(&app, &gate)?;
    let request_id = awaited_id(&app, Request::Skip, "no hook or check that is still to be passed")?;
    if let SkippedGate::Hook(hook) = &gate {
        warn_of_hooks_that_may_run(&app, "skipping it does not stop its Job", |row| {
            row.name == *hook && matches!(row.state, HookState::Unknown | HookState::Running)
        });
    }
    let value = gate.annotation_value(&request_id);
    let app = client.send_request_with_value(&app, Request::Skip, &request_id, &value).await?;
    print_rollout(args.output, &format!("Skipped {gate} of"), &app)
}

fn ensure_in_spec(app: &Stored<WebApp>, gate: &SkippedGate) -> Result<()> {
    let spec = app.spec.as_ref().map_err(|error| anyhow!("cannot read {error}"))?;
    let hooks: Vec<_> = spec.hooks.iter().flat_map(Hooks::iter).map(|(_, hook)| hook.name.as_str()).collect();
    let checks: Vec<_> = app.check_names().into_iter().collect();
    let (noun, wanted, names) = match gate {
        SkippedGate::Hook(name) => ("hook", name, &hooks),
        SkippedGate::Check(name) => ("check", name, &checks),
    };
    ensure!(
        names.contains(&wanted.as_str()),
        "{} has no {noun} named {wanted}; its hooks: {}; its checks: {}",
        app.name_any(),
        text::list_all(&hooks),
        text::list_all(&checks)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_that_the_spec_lacks_is_refused_with_those_that_it_has() {
        let spec =
            json!({"image": "a", "hooks": {"before": [{"name": "migrate"}], "after": [{"name": "smoke"}]}});
        let app = serde_json::from_value(json!({"metadata": {"name": "shop"}, "spec": spec})).unwrap();
        assert!(ensure_in_spec(&app, &SkippedGate::Hook("smoke".into())).is_ok());
        assert_eq!(
            ensure_in_spec(&app, &SkippedGate::Check("smoke".into())).unwrap_err().to_string(),
            "shop has no check named smoke; its hooks: migrate, smoke; its checks: none"
        );
    }
}
