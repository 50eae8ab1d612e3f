//! Chooses which of an app's clusters `pods`, `events` and `logs` ask, and says which are not asked.

use std::{collections::BTreeMap, str::FromStr};

use anyhow::{Result, ensure};
use flotilla_crds::{Operator, Requirement, Selector};
use flotilla_planner::format::{plural, short_list};
use flotilla_proto::{AppId, ClusterName, grpc::wire::SessionCluster};
use serde::Serialize;

use crate::client::session::SessionRequest;

/// The hub allows one session this many relays.
const MAX_CLUSTERS: u64 = 128;
/// In a large outage, the other clusters that cannot be asked are listed in one line.
const MAX_UNREAD_LINES: usize = 10;

#[derive(clap::Args)]
pub struct ClusterChoiceArgs {
    /// Ask only this cluster; can be repeated
    #[arg(long = "cluster", value_name = "CLUSTER", value_parser = ClusterName::from_str)]
    clusters: Vec<ClusterName>,

    /// Ask only the clusters with these labels, as in region=eu,env!=dev
    #[arg(short = 'l', long, value_parser = parse_selector)]
    selector: Option<Selector>,
}

pub fn max_clusters_parser() -> clap::builder::RangedU64ValueParser<usize> {
    (1..=MAX_CLUSTERS).into()
}

#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct UnreadCluster {
    pub cluster: String,
    pub reason: String,
}

impl UnreadCluster {
    pub fn warning(&self) -> String {
        format!("warning: {}: {}", self.cluster, self.reason)
    }
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct ClusterChoice {
    /// Worst first.
    pub asked: Vec<String>,
    pub unread: Vec<UnreadCluster>,
    /// How many could be asked, but are over the limit.
    pub left_out: usize,
}

impl ClusterChoiceArgs {
    pub fn request(&self, app: AppId) -> SessionRequest {
        SessionRequest::Read { app, clusters: self.clusters.clone(), selector: self.selector.clone() }
    }

    /// Chooses among the clusters that the hub offers. Those that cannot be asked do not count towards `limit`.
    pub fn choose(&self, app: &AppId, offered: &[SessionCluster], limit: usize) -> Result<ClusterChoice> {
        let mut choice = ClusterChoice::default();
        for SessionCluster { name, unavailable } in offered {
            if !unavailable.is_empty() {
                choice.unread.push(UnreadCluster { cluster: name.clone(), reason: unavailable.clone() });
            } else if choice.asked.len() < limit {
                choice.asked.push(name.clone());
            } else {
                choice.left_out += 1;
            }
        }
        let is_narrowed = !self.clusters.is_empty() || self.selector.is_some();
        ensure!(
            !offered.is_empty(),
            "{app} is on no cluster{}; `flotilla status {app}` shows where it runs",
            if is_narrowed { " that --cluster and -l select" } else { "" }
        );
        for named in &self.clusters {
            if !offered.iter().any(|cluster| cluster.name == named.as_str()) {
                let or_labels = if self.selector.is_some() { ", or -l does not select it" } else { "" };
                let reason = format!("{app} is not on this cluster{or_labels}");
                choice.unread.push(UnreadCluster { cluster: named.to_string(), reason });
            }
        }
        Ok(choice)
    }
}

impl ClusterChoice {
    /// Returns the lines for standard error.
    pub fn notices(&self) -> Vec<String> {
        let (named, others) = self.unread.split_at(self.unread.len().min(MAX_UNREAD_LINES));
        let mut notices: Vec<_> = named.iter().map(UnreadCluster::warning).collect();
        if !others.is_empty() {
            let names = short_list(others.iter().map(|unread| &unread.cluster));
            notices.push(format!("warning: {names} cannot be asked either"));
        }
        notices.extend((self.left_out > 0).then(|| left_out_notice(self.asked.len(), self.left_out)));
        notices
    }
}

pub fn left_out_notice(asked: usize, left_out: usize) -> String {
    format!(
        "warning: showing the worst {} and leaving out {left_out}; choose with --cluster or -l, or raise \
         --max-clusters (at most {MAX_CLUSTERS})",
        plural(asked, "cluster")
    )
}

/// Parses what `kubectl get -l` accepts. The API server checks the keys and values.
fn parse_selector(text: &str) -> Result<Selector, String> {
    let mut is_in_list = false;
    let terms = text.split(|character| {
        is_in_list = (is_in_list || character == '(') && character != ')';
        character == ',' && !is_in_list
    });
    let requirements = terms.map(|term| parse_requirement(term.trim())).collect::<Option<_>>();
    let match_expressions =
        requirements.ok_or("expected labels, as in region=eu,env!=dev or 'region in (eu,us)'")?;
    Ok(Selector { match_labels: BTreeMap::new(), match_expressions })
}

fn parse_requirement(term: &str) -> Option<Requirement> {
    let (key, operator, values) = if let Some((start, list)) = term.split_once('(') {
        let (key, operator) = match start.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "in"] => (key, Operator::In),
            [key, "notin"] => (key, Operator::NotIn),
            _ => return None,
        };
        (key, operator, list.strip_suffix(')')?.split(',').collect())
    } else if let Some((key, value)) = term.split_once("!=") {
        (key, Operator::NotIn, vec![value])
    } else if let Some((key, value)) = term.split_once("==").or_else(|| term.split_once('=')) {
        (key, Operator::In, vec![value])
    } else if let Some(key) = term.strip_prefix('!') {
        (key, Operator::DoesNotExist, vec![])
    } else {
        (term, Operator::Exists, vec![])
    };
    let is_word = |word: &str| word.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    let (key, values): (_, Vec<String>) =
        (key.trim(), values.iter().map(|value| value.trim().into()).collect());
    let is_valid = !key.is_empty() && is_word(key) && values.iter().all(|value| is_word(value));
    is_valid.then(|| Requirement { key: key.into(), operator, values })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_is_read_as_kubectl_reads_it() {
        let parsed = parse_selector("a=1, b==2,c != 3,d in (4, 5),e notin(6),x.io/f,!g").unwrap();
        assert_eq!(parsed.to_string(), "a in (1),b in (2),c notin (3),d in (4,5),e notin (6),x.io/f,!g");
        for text in ["", "a,", "=1", "a=1=2", "a in (1", "a on (1)", "a b", "!"] {
            assert!(parse_selector(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_cluster_that_is_away_is_named_and_takes_no_place() {
        let offered = [("a", "it is away"), ("b", ""), ("c", ""), ("d", "")]
            .map(|(name, reason)| SessionCluster { name: name.into(), unavailable: reason.into() });
        let args = ClusterChoiceArgs {
            clusters: ["a", "b", "c", "d", "e"].map(ClusterName::new).into(),
            selector: None,
        };
        let choice = args.choose(&AppId::new("team", "shop"), &offered, 2).unwrap();
        assert_eq!(choice.asked, ["b", "c"]);
        assert_eq!(
            choice.notices(),
            [
                "warning: a: it is away",
                "warning: e: team/shop is not on this cluster",
                &left_out_notice(2, 1)
            ]
        );
    }
}
