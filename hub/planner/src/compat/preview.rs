//! The released input and result of a preview.

use std::collections::BTreeMap;

use flotilla_crds::{Stage, Stored, WebApp, blocks::StringMap};
use flotilla_proto::{AppId, ClusterName};
use jiff::Timestamp;

use super::fleet::{Fleet, to_fleet_state};
pub use crate::preview::ClusterPreview as Part;
use crate::{
    StoredRevision,
    preview::{Preview, PreviewInput},
};

/// Now [`PreviewInput`].
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub id: &'a AppId,
    pub app: &'a Stored<WebApp>,
    pub revisions: &'a [StoredRevision],
    pub fleet: &'a Fleet,
    pub namespace_labels: Option<&'a StringMap>,
    pub now: Timestamp,
}

/// Now [`Preview`].
#[derive(Debug, Default)]
pub struct Outlook {
    pub revision: i64,
    pub is_return: bool,
    pub parts: BTreeMap<ClusterName, Part>,
    pub reasons: BTreeMap<ClusterName, String>,
    pub held: Vec<ClusterName>,
    pub stuck: BTreeMap<ClusterName, &'static str>,
    pub stages: Vec<(Stage, Vec<ClusterName>)>,
    pub warnings: Vec<String>,
}

impl Setting<'_> {
    fn convert<T>(&self, act: impl FnOnce(PreviewInput) -> T) -> T {
        let Self { id, app, revisions, fleet, namespace_labels, now } = *self;
        act(PreviewInput {
            id,
            app,
            revisions,
            fleet: &to_fleet_state(fleet),
            namespace_labels,
            policies: &[],
            usage_of_others: Default::default(),
            dependencies: None,
            dns_domains: None,
            now,
        })
    }

    pub fn decided(&self) -> BTreeMap<ClusterName, Part> {
        self.convert(|input| input.current())
    }

    pub fn outlook(&self) -> Result<Outlook, String> {
        let Preview {
            revision, is_return, clusters, reasons, held_removals, stuck, stages, warnings, ..
        } = self.convert(|input| input.preview())?;
        let stages = stages.into_iter().map(|plan| (plan.stage, plan.clusters)).collect();
        Ok(Outlook {
            revision,
            is_return,
            parts: clusters,
            reasons,
            held: held_removals,
            stuck,
            stages,
            warnings,
        })
    }

    pub fn review(&self) -> Result<Vec<String>, String> {
        self.convert(|input| input.review())
    }
}
