//! Reads one WebApp, and makes requests of the hub about it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use flotilla_crds::{
    Request, Stored, WebApp, WebAppStatus,
    condition::{self, Type},
};
use flotilla_planner::words::command;
use flotilla_proto::AppId;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
};
use serde_json::{Value, json};

use crate::{
    connect::{Session, patch_params, post_params},
    hub,
    mirror::Mirror,
    output::{self, Format},
};

/// How long the hub gets to take note of an edit or a request. It covers a change of leader.
const PATIENCE: Duration = Duration::from_secs(60);

pub type App = Stored<WebApp>;

// The arguments that every command about one app takes.
#[derive(clap::Args)]
pub struct Named {
    /// The WebApp, as NAME or NAMESPACE/NAME
    #[arg(value_parser = name)]
    pub app: String,

    /// Print data rather than text
    #[arg(short, long, value_name = "FORMAT")]
    pub output: Option<Format>,
}

/// An app as the user wrote it: `NAME`, `NAMESPACE/NAME`, or kubectl's `webapp/NAME`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    pub namespace: Option<String>,
    pub name: String,
}

pub fn reference(text: &str) -> Result<Reference, String> {
    let (namespace, name) = match text.split_once('/') {
        None => (None, text),
        Some(("webapp" | "webapps" | "wa" | "webapp.flotilla.dev", name)) => (None, name),
        Some((namespace, name)) => {
            AppId::checked(namespace, name).map_err(|error| format!("{error}, as in team/shop"))?;
            (Some(namespace.into()), name)
        }
    };
    Ok(Reference { namespace, name: name.into() })
}

/// The name alone. The namespace reaches the command as if it had been given with `-n`: see [`namespace_in`].
pub fn name(text: &str) -> Result<String, String> {
    reference(text).map(|app| app.name)
}

/// The namespace in the argument `app` of whichever subcommand was given.
pub fn namespace_in(matches: &clap::ArgMatches) -> Option<String> {
    match matches.subcommand() {
        Some((_, inner)) => namespace_in(inner),
        None => reference(matches.try_get_raw("app").ok()??.next()?.to_str()?).ok()?.namespace,
    }
}

pub fn apps(session: &Session) -> Api<App> {
    Api::default_namespaced(session.client.clone())
}

pub fn id_of(app: &App) -> AppId {
    AppId::new(&app.namespace().unwrap_or_default(), &app.name_any())
}

pub fn status_of(app: &App) -> Result<&WebAppStatus> {
    app.status.as_ref().map_err(|unreadable| anyhow!("cannot read {}; upgrade flotilla", unreadable.error))
}

/// Whether the status describes the current spec.
pub fn is_observed(app: &App) -> bool {
    app.status.as_ref().is_ok_and(|status| Some(status.observed_generation) >= app.metadata.generation)
}

/// How an app is doing. A status that describes an earlier spec says nothing.
pub struct Verdict<'a> {
    pub is_ready: bool,
    pub is_stalled: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

pub fn verdict(app: &App) -> Verdict<'_> {
    let current = condition::find(app.conditions(), Type::Ready)
        .filter(|ready| ready.observed_generation == app.metadata.generation);
    let (reason, message) = current
        .map_or(("Unobserved", "the hub has not seen this spec yet"), |own| (&own.reason, &own.message));
    let holds = |kind| current.is_some() && condition::is_true(app.conditions(), kind);
    Verdict { is_ready: holds(Type::Ready), is_stalled: holds(Type::Stalled), reason, message }
}

pub async fn get(session: &Session, name: &str) -> Result<App> {
    AppId::checked(session.client.default_namespace(), name)?;
    let found = session.call("read the WebApp", apps(session).get_opt(name)).await?;
    found.ok_or_else(|| no_such(session, name))
}

pub fn no_such(session: &Session, name: &str) -> anyhow::Error {
    let namespace = session.client.default_namespace();
    anyhow!("no WebApp {name} in the namespace {namespace}; `flotilla status -A` lists them all")
}

/// The app, once the hub has seen its spec.
pub async fn observed(session: &Session, name: &str) -> Result<App> {
    let app = get(session, name).await?;
    status_of(&app)?;
    if is_observed(&app) {
        Ok(app)
    } else {
        wait(session, &id_of(&app), "the hub has not seen the spec yet", is_observed).await
    }
}

/// The same, after an edit.
pub async fn edited(session: &Session, name: &str) -> Result<App> {
    wait(session, &session.app_id(name), "the change is stored, but the hub has not seen it yet", is_observed)
        .await
}

async fn wait(session: &Session, id: &AppId, failure: &str, is_it: impl Fn(&App) -> bool) -> Result<App> {
    if hub::is_stale(session).await {
        output::note(&format!("warning: no hub holds the Lease; waiting up to {PATIENCE:?} for one"));
    }
    let name = &id.name;
    let mut mirror = Mirror::of_one(Api::namespaced(session.client.clone(), &id.namespace), name);
    let waiting = async {
        loop {
            mirror.refreshed().await;
            let app = mirror.iter().next().with_context(|| format!("{name} was deleted"))?;
            if is_it(app) {
                return Ok(app.clone());
            }
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, waiting).await;
    outcome.ok().with_context(|| format!("{failure}; check it with `flotilla doctor`"))?
}

pub async fn patch(session: &Session, app: &App, patch: &Value) -> Result<App> {
    let AppId { namespace, name } = id_of(app);
    let api = Api::namespaced(session.client.clone(), &namespace);
    session.call(&format!("change {name}"), api.patch(&name, &patch_params(), &Patch::Merge(patch))).await
}

/// For an edit that depends on the spec as it is. The hub's status writes make conflicts common.
pub async fn edit_spec(
    session: &Session,
    name: &str,
    change: impl Fn(&mut Value) -> Result<()>,
) -> Result<()> {
    let api = Api::<DynamicObject>::default_namespaced_with(
        session.client.clone(),
        &ApiResource::erase::<WebApp>(&()),
    );
    for _ in 0..20 {
        let mut object = session.call("read the WebApp", api.get(name)).await?;
        change(&mut object.data["spec"])?;
        let write = async {
            match api.replace(name, &post_params(), &object).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
                outcome => outcome.map(|_| true),
            }
        };
        if session.call(&format!("change {name}"), write).await? {
            return Ok(());
        }
    }
    anyhow::bail!("{name} keeps changing, so nothing was written; try again")
}

/// The id that the hub waits for a request to name.
pub fn awaited(app: &App, request: Request) -> Option<String> {
    app.status.as_ref().ok()?.awaiting.clone().id(request).take()
}

/// Names an id in an annotation, and waits until the status records it as handled.
pub async fn request(session: &Session, app: &App, request: Request, id: &str) -> Result<App> {
    let (name, was_awaited) = (app.name_any(), awaited(app, request).is_some());
    patch(session, app, &json!({"metadata": {"annotations": {request.annotation(): id}}})).await?;
    let is_handled = |app: &App| {
        app.status.as_ref().is_ok_and(|status| status.handled.clone().id(request).as_deref() == Some(id))
    };
    let is_overtaken = |app: &App| was_awaited && awaited(app, request).as_deref() != Some(id);
    let after =
        wait(session, &id_of(app), "the request is stored, but the hub has not handled it yet", |app| {
            is_handled(app) || is_overtaken(app)
        })
        .await?;
    anyhow::ensure!(
        is_handled(&after),
        "{name} changed before the hub saw the request, so nothing was done; look again with {}",
        command("status", &id_of(app))
    );
    Ok(after)
}
