//! Decides which Deployments become apps, and which app each other object of a namespace belongs to.

mod links;

use std::{cmp::Reverse, collections::BTreeSet};

use serde_json::Value;

use self::links::Links;
use super::{
    fields::{
        CRON_JOB, DEPLOYMENT, JOB, entries, is_app_name, is_dns_label, is_kind, items, kind_and_name,
        main_container, name, pod_labels, template, text,
    },
    notes::ImportNotes,
    references::References,
    selectors,
};

/// The most workers, the most cron jobs, and the most hooks that an app may have.
pub const MAX_PROCESSES: usize = 16;

/// The labels that name the release which installed an object, the most telling first.
const RELEASE_LABELS: [&str; 3] = ["app.kubernetes.io/instance", "release", "app.kubernetes.io/part-of"];

pub struct AppGroup {
    pub main: Value,
    pub workers: Vec<Value>,
    /// The other objects, the most closely linked first.
    pub objects: Vec<Value>,
}

/// The same as an [`AppGroup`], by positions in the namespace's list.
struct Members {
    main: usize,
    workers: Vec<usize>,
    objects: Vec<usize>,
}

struct Grouper<'a> {
    objects: &'a [Value],
    references: &'a [References],
    links: Links,
    /// Whether this is a whole running namespace, in which objects may have nothing to do with each other.
    is_running: bool,
    apps: Vec<Members>,
    /// For each object, its position in `apps`.
    owners: Vec<Option<usize>>,
}

/// Gives each object to exactly one app, or returns no app if no Deployment can start one. `running_deployment` names
/// the only app that is wanted from a running namespace.
pub fn group(
    objects: &[Value],
    references: &[References],
    running_deployment: Option<&str>,
    notes: &mut ImportNotes,
) -> Vec<AppGroup> {
    let mut grouper = Grouper {
        objects,
        references,
        links: Links::new(objects, references),
        is_running: running_deployment.is_some(),
        apps: Vec::new(),
        owners: vec![None; objects.len()],
    };
    grouper.start_apps(running_deployment);
    grouper.assign_the_rest();

    let mut apps = grouper.apps.iter().enumerate().collect::<Vec<_>>();
    apps.retain(|(_, app)| running_deployment.is_none_or(|wanted| name(&objects[app.main]) == wanted));
    apps.sort_by_key(|(_, app)| app.main);
    let copy = |positions: &[usize]| positions.iter().map(|&position| objects[position].clone()).collect();
    let to_group = |(index, app): (usize, &Members)| {
        grouper.note_shared_objects(index, notes);
        AppGroup { main: objects[app.main].clone(), workers: copy(&app.workers), objects: copy(&app.objects) }
    };
    apps.into_iter().map(to_group).collect()
}

impl Grouper<'_> {
    /// Makes each Deployment an app, or a worker of one. Those that serve traffic get to be apps first.
    fn start_apps(&mut self, running_deployment: Option<&str>) {
        let objects = self.objects;
        let mut deployments: Vec<_> =
            (0..objects.len()).filter(|&index| is_kind(&objects[index], DEPLOYMENT)).collect();
        deployments.sort_by_cached_key(|&index| {
            let deployment = &objects[index];
            let has_ports = items(&main_container(deployment)["ports"]).next().is_some();
            let is_routed = self.services_of(index).any(|service| {
                self.links.of(service).any(|other| objects[other]["spec"]["rules"].is_array())
            });
            let is_wanted = Some(name(deployment)) == running_deployment;
            let is_served = self.services_of(index).next().is_some();
            (Reverse((is_wanted, is_routed, is_served, has_ports)), name(deployment).len())
        });
        for index in deployments {
            let has_room = |app: &Members| app.workers.len() < MAX_PROCESSES;
            if let Some(app) =
                self.apps.iter().position(|app| has_room(app) && self.is_worker_of(index, app.main))
            {
                self.apps[app].workers.push(index);
                self.owners[index] = Some(app);
            } else if is_app_name(name(&objects[index])) {
                self.owners[index] = Some(self.apps.len());
                self.apps.push(Members { main: index, workers: Vec::new(), objects: Vec::new() });
            }
        }
    }

    fn services_of(&self, workload: usize) -> impl Iterator<Item = usize> {
        self.links.selectors_of(workload).filter(|&other| is_kind(&self.objects[other], "Service"))
    }

    fn is_worker_of(&self, index: usize, main: usize) -> bool {
        let (deployment, main) = (&self.objects[index], &self.objects[main]);
        // Without a release, a Service of its own shows that a Deployment is an app.
        let may_be_worker = release(deployment).is_some() || self.services_of(index).next().is_none();
        may_be_worker
            && is_dns_label(name(deployment))
            && shares_image(deployment, main)
            && self.is_related(deployment, main)
    }

    /// Returns whether two objects were installed together. Files are given together on purpose.
    fn is_related(&self, object: &Value, main: &Value) -> bool {
        let has_same = |key: &str| {
            pod_labels(object)[key].is_string() && pod_labels(object)[key] == pod_labels(main)[key]
        };
        let looks_related = name(object).starts_with(&format!("{}-", name(main)))
            || has_same("app")
            || has_same("app.kubernetes.io/name");
        release(object) == release(main) && (release(main).is_some() || !self.is_running || looks_related)
    }

    fn assign_the_rest(&mut self) {
        let (objects, mut seeds) = (self.objects, Vec::new());
        // A cron job or a hook runs an app's code, whatever else it is linked to. In a running namespace, the other workloads
        // are placed first too, so that a link to a stranger's workload does not pull that in.
        for (index, object) in objects.iter().enumerate() {
            let is_placed_first = is_kind(object, CRON_JOB)
                || is_kind(object, JOB)
                || (self.is_running && template(object).is_some());
            if self.owners[index].is_none() && is_placed_first {
                match self.closest_app(index, 0..self.apps.len()) {
                    Some(app) => self.assign(index, app),
                    None if self.is_running => {
                        self.owners[index] = Some(self.apps.len());
                        self.apps.push(Members { main: index, workers: Vec::new(), objects: Vec::new() });
                    }
                    None => {}
                }
            }
            seeds.extend(self.owners[index].map(|_| index));
        }
        self.follow_links(seeds);

        // Workloads go first, so that their Services and settings follow them.
        let mut unlinked: Vec<_> = (0..objects.len()).collect();
        unlinked.sort_by_key(|&index| template(&objects[index]).is_none());
        for index in unlinked {
            if self.owners[index].is_none()
                && let Some(app) = self.closest_app(index, 0..self.apps.len())
            {
                self.assign(index, app);
                self.follow_links(vec![index]);
            }
        }
    }

    /// Spreads each app along its links one step at a time, so that an object goes to the app that is nearest to it.
    fn follow_links(&mut self, mut frontier: Vec<usize>) {
        while !frontier.is_empty() {
            let neighbours = frontier.iter().flat_map(|&index| self.links.of(index));
            let reached: BTreeSet<_> = neighbours.filter(|&index| self.owners[index].is_none()).collect();
            let choose = |&index: &usize| {
                let apps: BTreeSet<_> = self.links.of(index).filter_map(|other| self.owners[other]).collect();
                // The app that is wanted from a running namespace is the first, and gets all that it shares.
                let closest = self.closest_app(index, apps.iter().copied()).filter(|_| !self.is_running);
                Some((index, closest.or(apps.first().copied())?))
            };
            for (index, app) in reached.iter().filter_map(choose).collect::<Vec<_>>() {
                self.assign(index, app);
            }
            frontier = reached.into_iter().collect();
        }
    }

    /// Returns the app that an object has the most in common with.
    fn closest_app(&self, index: usize, candidates: impl Iterator<Item = usize>) -> Option<usize> {
        let object = &self.objects[index];
        let main_of = |app: usize| &self.objects[self.apps[app].main];
        let closeness = |&app: &usize| {
            let main = main_of(app);
            let labels = entries(&object["metadata"]["labels"]);
            let common_prefix = name(object).bytes().zip(name(main).bytes()).take_while(|(a, b)| a == b);
            (
                release(object) == release(main),
                shares_image(object, main),
                self.references[self.apps[app].main].words.contains(name(object)),
                labels.filter(|(key, value)| main["metadata"]["labels"][key] == **value).count(),
                common_prefix.count(),
                Reverse(name(main).len()),
                Reverse(app),
            )
        };
        let may_join = |&app: &usize| {
            let main = main_of(app);
            !self.is_running
                || (self.is_related(object, main) && (release(main).is_some() || shares_image(object, main)))
        };
        candidates.filter(may_join).max_by_key(closeness)
    }

    fn assign(&mut self, index: usize, app: usize) {
        self.owners[index] = Some(app);
        self.apps[app].objects.push(index);
    }

    /// Notes each object of an app that another app needs too.
    fn note_shared_objects(&self, app: usize, notes: &mut ImportNotes) {
        for &index in &self.apps[app].objects {
            let object = &self.objects[index];
            let selects_all_pods =
                selectors::subject_of(object).is_some_and(|selector| selector.selects_everything());
            let linked: BTreeSet<_> = self.links.of(index).collect();
            let needs_object = |&other: &usize| match template(&self.objects[other]) {
                Some(_) => selects_all_pods || linked.contains(&other),
                None => self.references[other].names(text(&object["kind"]), name(object)),
            };
            let of_other_apps = self.apps.iter().enumerate().filter(|(other_app, _)| *other_app != app);
            let in_other_apps = of_other_apps
                .flat_map(|(_, other)| [&other.main].into_iter().chain(&other.workers).chain(&other.objects));
            let users: Vec<_> = in_other_apps.copied().filter(needs_object).collect();
            if !users.is_empty() && template(object).is_none() {
                notes.add(format!(
                    "{} goes with the app {}, and also serves {}; place that app wherever they run",
                    kind_and_name(object),
                    name(&self.objects[self.apps[app].main]),
                    flotilla_planner::format::short_list(
                        users.iter().map(|&user| kind_and_name(&self.objects[user]))
                    ),
                ));
            }
        }
    }
}

fn release(object: &Value) -> Option<&str> {
    let label = |key: &str| object["metadata"]["labels"][key].as_str().or(pod_labels(object)[key].as_str());
    RELEASE_LABELS.into_iter().find_map(label)
}

fn shares_image(workload: &Value, main: &Value) -> bool {
    main_container(workload)["image"] == main_container(main)["image"]
}
