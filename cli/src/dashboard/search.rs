//! Finds the words of a search in an app, a cluster or a row. Any text that a page shows for one of them counts.

use std::ops::BitOr;

use flotilla_crds::{MemberCluster, Scheduling, Stored, WebApp, blocks::StringMap};
use kube::ResourceExt;

use crate::{
    app::WebAppExt,
    view::{
        causes::group_by_cause,
        display_state::{ClusterReadiness, DisplayState},
        images,
        person_waits::PersonWait,
    },
};

/// Some of a search's words, with one bit for each.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Found(u32);

impl Found {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}

impl BitOr for Found {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

pub struct Search {
    /// In lower case.
    words: Vec<String>,
}

impl Search {
    pub fn new(text: &str) -> Self {
        Self { words: text.split_whitespace().take(u32::BITS as usize).map(str::to_lowercase).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// Returns whether every word is found. That is so for anything while there is no search.
    pub fn is_complete(&self, found: Found) -> bool {
        found.0.count_ones() as usize == self.words.len()
    }

    fn find(&self, is_found: impl Fn(&str) -> bool) -> Found {
        Found(self.words.iter().enumerate().map(|(index, word)| u32::from(is_found(word)) << index).sum())
    }

    /// Returns the words that are part of any of the texts, ignoring case.
    pub fn in_texts(&self, texts: impl IntoIterator<Item: ToString>) -> Found {
        if self.is_empty() {
            return Found::default();
        }
        let texts = texts.into_iter().map(|text| text.to_string().to_lowercase());
        texts.map(|text| self.find(|word| text.contains(word))).fold(Found::default(), Found::bitor)
    }

    /// A word with `=` must be a whole label, so that `env=prod` does not find `env=production`.
    fn in_labels(&self, labels: &StringMap) -> Found {
        let is_whole_label = |word: &str| {
            word.split_once('=').is_some_and(|(wanted_key, wanted)| {
                let mut labels = labels.iter();
                labels.any(|(key, value)| {
                    key.eq_ignore_ascii_case(wanted_key)
                        && (wanted.is_empty() || value.eq_ignore_ascii_case(wanted))
                })
            })
        };
        self.in_texts(labels.keys().chain(labels.values())) | self.find(is_whole_label)
    }

    /// Looks in the app's name, images and labels.
    pub fn in_app(&self, app: &Stored<WebApp>) -> Found {
        let images = app.spec.iter().map(|spec| spec.image.as_str()).chain(images::summary(app));
        self.in_texts([app.id()]) | self.in_texts(images) | self.in_labels(app.labels())
    }

    /// Looks in what is said about the app as a whole, rather than about one of its copies.
    pub fn in_app_status(&self, app: &Stored<WebApp>) -> Found {
        if self.is_empty() {
            return Found::default();
        }
        let of_whole_app = group_by_cause([app], Some(&[].into())).into_iter();
        let causes = of_whole_app
            .flat_map(|cause| [cause.state.to_string(), cause.reason.into(), cause.message.into()]);
        let waits = PersonWait::of_app(app).into_iter().flat_map(|wait| [wait.what, wait.command]);
        let readiness = app.readiness();
        let reason = (!readiness.is_ready).then_some(readiness.reason);
        self.in_texts(causes.chain(waits)) | self.in_texts(reason)
    }

    /// Looks in the cluster's name and labels, and in whatever is amiss with it.
    pub fn in_cluster(&self, name: &str, member: Option<&Stored<MemberCluster>>) -> Found {
        let mut found = self.in_texts([name]);
        let Some(member) = member.filter(|_| !self.is_empty()) else { return found };
        let ClusterReadiness { state, reason, message } = ClusterReadiness::of(member);
        if state != DisplayState::READY {
            found = found | self.in_texts([state]) | self.in_texts([reason, message]);
        }
        let scheduling =
            member.spec.iter().map(|spec| spec.scheduling).filter(|mode| *mode != Scheduling::Open);
        let wait = PersonWait::of_cluster(member).map(|wait| wait.what);
        found | self.in_labels(member.labels()) | self.in_texts(scheduling) | self.in_texts(wait)
    }
}
