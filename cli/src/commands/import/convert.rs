//! Runs the steps of an import, from checked objects to WebApps. It does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use flotilla_crds::without_nulls;
use flotilla_planner::format::short_list;
use flotilla_proto::label;
use serde_json::{Value, json};

use super::{
    advice,
    app::{self, FittedApp, NamespaceContext},
    fields::{DEPLOYMENT, is_kind, kind_and_name, name, take_fields},
    grouping,
    input::{self, InputNamespace, PreparedJobs, RestObject},
    notes::ImportNotes,
    references::{References, produced_secret},
    secrets, selectors,
};

#[derive(Default)]
pub struct ImportOptions<'a> {
    /// The Deployment to import, if the objects are a whole running namespace.
    pub running_deployment: Option<&'a str>,
    /// The namespace of the objects that name none, unless the others show which it is.
    pub namespace: Option<String>,
    pub writes_secrets: bool,
    pub writes_rest: bool,
}

#[derive(Default)]
pub struct Imported {
    pub apps: Vec<Value>,
    pub secrets: Vec<Value>,
    pub rest: Vec<Value>,
}

struct Importer<'a> {
    options: &'a ImportOptions<'a>,
    notes: &'a mut ImportNotes,
    imported: Imported,
    rest: Vec<RestObject>,
}

pub fn import(objects: Vec<Value>, options: &ImportOptions, notes: &mut ImportNotes) -> Result<Imported> {
    let no_app_error = explain_no_app(&objects, options);
    let (namespaces, mut rest) = input::triage(objects, options.namespace.as_deref(), notes);
    if options.running_deployment.is_some() {
        rest.clear();
    }
    for RestObject { object, .. } in &mut rest {
        input::clean_rest(object);
        if is_kind(object, "Secret") {
            take_fields(object, "", &["data", "stringData"]);
        }
    }
    let mut importer = Importer { options, notes, imported: Imported::default(), rest };
    for (name, namespace) in namespaces {
        importer.import_namespace(&name, namespace)?;
    }
    if importer.imported.apps.is_empty() {
        bail!(no_app_error);
    }
    importer.finish_rest();
    advice::add(&importer.imported.apps, importer.notes);
    if !importer.imported.secrets.is_empty() {
        importer.notes.add(
            "apply the --secrets file beside the apps; delivery needs deliverSecrets in the hub's chart, and \
             acceptSecrets in each agent's"
                .into(),
        );
    }
    Ok(importer.imported)
}

fn explain_no_app(objects: &[Value], options: &ImportOptions) -> String {
    let is_wanted = |object: &&Value| options.running_deployment.is_none_or(|wanted| name(object) == wanted);
    if let Some(deployment) = objects.iter().filter(is_wanted).find(|object| is_kind(object, DEPLOYMENT)) {
        return format!(
            "no WebApp can start from {}: an app is named like its Deployment, so metadata.name must be at most 63 \
             lower-case letters, digits and inner '-', starting with a letter, and it must be no Helm test",
            kind_and_name(deployment)
        );
    }
    let start = "each WebApp starts from a Deployment, and there is no such Deployment in the input";
    let mut objects: Vec<_> = objects.iter().collect();
    objects.sort_by_key(|object| object["spec"]["template"].is_null());
    match objects.is_empty() {
        true => format!("{start}, which is empty; check the command that made it"),
        false => format!(
            "{start}, which has {}; import it together with the app that uses it",
            short_list(objects.into_iter().map(kind_and_name))
        ),
    }
}

impl Importer<'_> {
    fn import_namespace(&mut self, namespace: &str, input: InputNamespace) -> Result<()> {
        let running_deployment = self.options.running_deployment;
        let InputNamespace { is_explicit, objects: mut originals } = input;
        let PreparedJobs { order: hooks, notes: job_notes, left_out } = input::prepare_jobs(&mut originals);
        // Most Jobs of a running namespace have nothing to do with the app.
        for (title, reason) in left_out.into_iter().filter(|_| running_deployment.is_none()) {
            self.notes.add_loss(title, &format!("is left out: {reason}"));
        }
        let mut cleaned = originals.clone();
        let changes = input::clean_namespace(&mut cleaned, running_deployment.is_some());
        let (mut secrets, objects): (Vec<_>, Vec<_>) =
            cleaned.into_iter().partition(|object| is_kind(object, "Secret"));
        let references: Vec<_> = objects.iter().map(References::of).collect();
        let groups = grouping::group(&objects, &references, running_deployment, self.notes);

        let context = NamespaceContext {
            name: namespace,
            objects: &objects,
            references: &references,
            selectors: objects.iter().flat_map(selectors::of).collect(),
            delivered_secrets: secrets.iter().map(name).filter(|_| self.options.writes_secrets).collect(),
            hooks: &hooks,
            is_running: running_deployment.is_some(),
        };
        let convert = |group| {
            app::convert(group, &context)
                .with_context(|| format!("cannot import {}", kind_and_name(&group.main)))
        };
        let mut apps = groups.iter().map(convert).collect::<Result<Vec<_>>>()?;

        let children: Vec<_> = apps.iter().flat_map(|app| app.children.clone()).collect();
        let titles: BTreeSet<_> = children.iter().map(kind_and_name).collect();
        for (title, change) in changes {
            if running_deployment.is_none() || titles.contains(&title) {
                self.notes.append(change);
            }
        }
        for (_, notes) in job_notes.into_iter().filter(|(title, _)| titles.contains(title)) {
            self.notes.append(notes);
        }
        self.report_differences(&apps, &originals, &children);
        if running_deployment.is_some() {
            self.keep_used_secrets(&mut secrets, &children);
        }

        let in_namespace = |mut object: Value| {
            object["metadata"]["namespace"] = json!(is_explicit.then_some(namespace));
            without_nulls(object)
        };
        if self.options.writes_secrets {
            secrets::deliver(&mut secrets, &mut apps, self.notes);
        }
        let no_app = format!("is in the namespace {namespace}, which has no app");
        self.add_secrets(secrets.into_iter().map(in_namespace).collect(), apps.is_empty().then_some(&no_app));
        if apps.is_empty() {
            self.rest.extend(
                objects.iter().map(|object| RestObject {
                    object: in_namespace(object.clone()),
                    reason: no_app.clone(),
                }),
            );
        }
        for FittedApp { spec, generated, overflow, .. } in apps {
            self.rest.extend(
                overflow
                    .into_iter()
                    .map(|(object, reason)| RestObject { object: in_namespace(object), reason }),
            );
            let metadata = json!({"name": name(&generated[0])});
            let app = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": metadata, "spec": spec});
            self.imported.apps.push(in_namespace(app));
        }
        Ok(())
    }

    /// Reports whatever the rendered children have otherwise than the input.
    fn report_differences(&mut self, apps: &[FittedApp], originals: &[Value], children: &[Value]) {
        for (title, patch) in apps.iter().flat_map(|app| &app.differences) {
            let fields = short_list(app::changed_fields(patch));
            self.notes.add_loss(title.clone(), &format!("will differ from the input in {fields}"));
        }
        for title in selectors::changed_selections(originals, children) {
            self.notes
                .add_loss(title, "will not select the same pods or Services as before; check its selectors");
        }
    }

    /// Keeps those Secrets of a running namespace that the app uses, and that no operator makes for it.
    fn keep_used_secrets(&mut self, secrets: &mut Vec<Value>, children: &[Value]) {
        let references: Vec<_> = children.iter().map(References::of).collect();
        let mut used: BTreeSet<_> =
            references.iter().flat_map(|references| references.names_of_kind("Secret")).collect();
        used.retain(|name| children.iter().all(|child| produced_secret(child) != Some(name)));
        secrets.retain(|secret| used.contains(name(secret)));
        if !secrets.is_empty() {
            self.notes.add(
                "pods read a delivered Secret under a name that follows its content, so they restart once when you \
                 apply the Secrets; adoption alone does not restart them"
                    .into(),
            );
        } else if !used.is_empty() && !self.options.writes_secrets {
            let subject = format!("Secret {}", short_list(used));
            self.notes.add_loss(subject, "must be on each member; give --secrets FILE to have it delivered");
        }
    }

    fn add_secrets(&mut self, secrets: Vec<Value>, why_undelivered: Option<&String>) {
        for secret in secrets {
            if !self.options.writes_secrets {
                self.notes.add_loss(
                    kind_and_name(&secret),
                    "is left out; give --secrets FILE to have it delivered",
                );
                continue;
            }
            if let Some(reason) = why_undelivered {
                self.notes
                    .add(format!("{} {reason}, so put it on the members yourself", kind_and_name(&secret)));
            }
            self.imported.secrets.push(secret);
        }
    }

    fn finish_rest(&mut self) {
        let mut by_reason = BTreeMap::<String, Vec<String>>::new();
        for RestObject { mut object, reason } in std::mem::take(&mut self.rest) {
            let is_of_app = |app: &Value| {
                app["metadata"]["namespace"].as_str().is_none_or(|namespace| namespace == name(&object))
            };
            // An agent uses a namespace that it has not created only if that has the label.
            if is_kind(&object, "Namespace") && self.imported.apps.iter().any(is_of_app) {
                object["metadata"]["labels"][label::ALLOW] = json!("true");
            }
            if self.options.writes_rest {
                by_reason.entry(reason).or_default().push(kind_and_name(&object));
                self.imported.rest.push(object);
            } else {
                let advice = "give --rest FILE to write it out, and apply it yourself";
                self.notes.add_loss(kind_and_name(&object), &format!("is left out: it {reason}; {advice}"));
            }
        }
        for (reason, titles) in by_reason {
            self.notes
                .add(format!("apply the --rest file yourself; it has what {reason}: {}", short_list(titles)));
        }
    }
}
