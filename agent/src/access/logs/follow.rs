//! Watches the pods of a namespace, and keeps a follower running for each of the app's that the query means.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{AsyncBufReadExt, StreamExt};
use kube::api::WatchParams;
use serde::Deserialize;
use tokio::{
    sync::watch,
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tonic::{Code, Status};

use super::{
    container::{ContainerFollower, ContainerView},
    source::{ContainerId, LogSource, MAX_CONTAINERS},
};
use crate::access::{
    app_reader::{AppReader, FoundPods, pod_selector},
    member_api::call,
    pod::Pod,
    selection::PodSelection,
};

/// The pods are listed again this often, which also checks again that the app may be looked into.
const RELIST_INTERVAL: Duration = Duration::from_secs(60);
const MIN_RELIST_PAUSE: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// A pod's event. Any other fails to parse, and ends the watch.
#[derive(Deserialize)]
#[serde(tag = "type", content = "object", rename_all = "UPPERCASE")]
enum PodChange {
    Added(Pod),
    Modified(Pod),
    Deleted(Pod),
}

/// Returns only if the app may no longer be looked into, or the query has been ended.
pub async fn follow(app: &AppReader, source: Arc<LogSource>, mut found: FoundPods) -> Result<(), Status> {
    let mut followers = Followers::new(source.clone(), &found.selection);
    let mut next_list = Instant::now() + MIN_RELIST_PAUSE;
    loop {
        followers.update(&found.selection).await?;
        // Whatever ends the watch, the next list makes up for it, and reports a failure that lasts.
        if let Ok(Err(_)) = timeout(RELIST_INTERVAL, watch_pods(app, &mut found, &mut followers)).await {
            sleep(RETRY_PAUSE).await;
        }
        sleep_until(next_list).await;
        let mut has_reported = false;
        found = loop {
            let began = Instant::now();
            match app.find_pods(&found.selection.filter).await {
                Ok(found) => {
                    // In a large and busy namespace, most of the time is still spent not listing.
                    next_list = Instant::now() + MIN_RELIST_PAUSE.max(began.elapsed() * 4);
                    break found;
                }
                Err(status) if status.code() != Code::Unavailable => return Err(status),
                Err(_) if has_reported => {}
                Err(status) => {
                    has_reported = true;
                    source
                        .reply
                        .notice(&format!("cannot look for new pods for now: {}", status.message()))
                        .await?;
                }
            }
            sleep(RETRY_PAUSE).await;
        };
    }
}

/// Applies changes of pods to `found`, until one has a controller that only a new list can place.
async fn watch_pods(app: &AppReader, found: &mut FoundPods, followers: &mut Followers) -> Result<(), Status> {
    let field_selector = pod_selector(&found.selection.filter)?;
    let params = WatchParams { field_selector, bookmarks: false, ..WatchParams::default() };
    let request = app.api.pods().watch(&params, &found.resource_version);
    let events =
        call(async { app.api.client.request_stream(request.map_err(kube::Error::BuildRequest)?).await });
    let mut lines = pin!(events.await?.lines());
    loop {
        let line = tokio::select! {
            line = lines.next() => line,
            Some(_) = followers.tasks.join_next() => {
                followers.update(&found.selection).await?;
                continue;
            }
        };
        let (pod, is_deleted) = match line.and_then(|line| serde_json::from_str(&line.ok()?).ok()) {
            Some(PodChange::Added(pod) | PodChange::Modified(pod)) => (pod, false),
            Some(PodChange::Deleted(pod)) => (pod, true),
            None => return Ok(()),
        };
        let known = found.selection.pods.iter().position(|known| known.metadata.uid == pod.metadata.uid);
        let is_foreign =
            pod.metadata.controller().is_none_or(|owner| found.foreign_controllers.contains(&owner.uid));
        if let Some(index) = known {
            found.selection.pods.remove(index);
        } else if is_foreign || is_deleted {
            continue;
        }
        if !is_foreign && !is_deleted {
            let Some(pod) = pod.claim(&found.owners) else { return Ok(()) };
            // A pod that did not fit in the list has been counted already.
            let omitted = found.selection.omitted;
            found.selection.extend([pod]);
            found.selection.omitted = omitted;
        }
        followers.update(&found.selection).await?;
    }
}

struct Followers {
    source: Arc<LogSource>,
    tasks: JoinSet<Result<(), Status>>,
    /// By the pod's UID. An entry outlasts its follower, so that a pod that has ended is not read again.
    views: HashMap<String, watch::Sender<ContainerView>>,
    /// The UIDs of the pods that the query found at its start.
    first_pods: HashSet<String>,
    is_first_update: bool,
    has_reported_left_out: bool,
}

impl Followers {
    fn new(source: Arc<LogSource>, selection: &PodSelection) -> Self {
        Self {
            source,
            tasks: JoinSet::new(),
            views: HashMap::new(),
            first_pods: selection.pods.iter().map(|pod| pod.metadata.uid.clone()).collect(),
            is_first_update: true,
            has_reported_left_out: false,
        }
    }

    /// Tells each follower of its container's status, and starts followers for other pods while there is room.
    async fn update(&mut self, selection: &PodSelection) -> Result<(), Status> {
        while self.tasks.try_join_next().is_some() {}
        let uids: HashSet<_> = selection.pods.iter().map(|pod| &pod.metadata.uid).collect();
        self.views.retain(|uid, _| uids.contains(uid));

        let mut unfollowed = Vec::new();
        for pod in &selection.pods {
            let Some(container) = pod.container(&selection.filter.container) else { continue };
            let view = ContainerView { instance: pod.instance(container), has_pod_ended: pod.has_ended() };
            match self.views.get(&pod.metadata.uid) {
                Some(sender) => _ = sender.send_if_modified(|known| std::mem::replace(known, view) != *known),
                None => unfollowed.push((
                    pod,
                    ContainerId { pod: pod.name().into(), container: container.into() },
                    view,
                )),
            }
        }
        // A resumed query carries on with the containers that it had.
        unfollowed.sort_by_key(|(_, id, _)| !self.source.resume.contains_key(id));

        let mut left_out = selection.omitted;
        for (pod, id, view) in unfollowed {
            let is_new_pod = !self.first_pods.contains(&pod.metadata.uid);
            // An old pod that was left out and has ended would only bring stale lines.
            if !is_new_pod && !self.is_first_update && pod.has_ended() {
                continue;
            } else if self.tasks.len() >= MAX_CONTAINERS {
                left_out += 1;
                continue;
            }
            let (sender, receiver) = watch::channel(view);
            self.views.insert(pod.metadata.uid.clone(), sender);
            self.tasks.spawn(ContainerFollower::new(self.source.clone(), id, is_new_pod).run(receiver));
        }
        self.is_first_update = false;
        if !std::mem::replace(&mut self.has_reported_left_out, left_out > 0) && left_out > 0 {
            self.source.report_left_out(left_out).await?;
        }
        Ok(())
    }
}
