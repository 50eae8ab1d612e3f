//! A URL's query string, which holds the search and the page of each long list, and what a search word matches.

use std::collections::BTreeMap;

use axum::http::Uri;
use flotilla_crds::{MemberCluster, Stored, WebApp, blocks::StringMap};
use kube::ResourceExt;

use crate::{
    app::WebAppExt,
    view::causes::{cron_job_reason, dns_problem},
};

/// The query parameter that holds the search. `assets/live.js` sets it too.
pub const SEARCH_PARAMETER: &str = "q";
const MAX_SEARCH_WORDS: usize = 8;

#[derive(Default)]
pub struct PageQuery {
    parameters: BTreeMap<String, String>,
}

impl PageQuery {
    pub fn of(uri: &Uri) -> Self {
        let query = uri.query().unwrap_or_default();
        Self { parameters: form_urlencoded::parse(query.as_bytes()).into_owned().collect() }
    }

    pub fn search_text(&self) -> &str {
        self.parameters.get(SEARCH_PARAMETER).map_or("", String::as_str)
    }

    /// Returns the words of the search, in lower case. The functions below expect such a word.
    pub fn search_words(&self) -> Vec<String> {
        self.search_text().split_whitespace().take(MAX_SEARCH_WORDS).map(str::to_lowercase).collect()
    }

    /// Returns the index of the first item to show from the list with this name.
    pub fn offset(&self, list_name: &str) -> usize {
        self.parameters.get(list_name).and_then(|offset| offset.parse().ok()).unwrap_or(0)
    }

    /// Returns a relative link to the same page, with one parameter changed.
    pub fn link_with(&self, key: &str, value: impl ToString) -> String {
        let mut parameters = self.parameters.clone();
        parameters.insert(key.into(), value.to_string());
        format!("?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(parameters).finish())
    }
}

/// Returns whether the word is part of any of the texts, ignoring case.
pub fn matches_any<'a>(word: &str, texts: impl IntoIterator<Item = &'a str>) -> bool {
    texts.into_iter().any(|text| text.to_lowercase().contains(word))
}

/// Returns whether the word is part of the app's name, its image or one of its reasons, or is one of its labels.
pub fn matches_app(word: &str, app: &Stored<WebApp>) -> bool {
    let id = app.id().to_string();
    let image = app.spec.iter().map(|spec| spec.image.as_str());
    let problem_reasons =
        app.status.iter().flat_map(|status| &status.problems).map(|problem| problem.reason.as_str());
    let job_reasons = app.unscheduled_cron_jobs().map(|job| -> &str { cron_job_reason(job) });
    let texts =
        [&id, app.readiness().reason].into_iter().chain(image).chain(problem_reasons).chain(job_reasons);
    matches_any(word, texts.chain(dns_problem(app).map(|(reason, _)| reason)))
        || matches_label(word, app.labels())
}

/// Returns whether the word is part of the cluster's name, or is one of its labels.
pub fn matches_cluster(word: &str, name: &str, member: Option<&Stored<MemberCluster>>) -> bool {
    name.contains(word) || member.is_some_and(|member| matches_label(word, member.labels()))
}

/// Returns whether the word is `key=value` for one of the labels, ignoring case.
fn matches_label(word: &str, labels: &StringMap) -> bool {
    let Some((wanted_key, wanted_value)) = word.split_once('=') else { return false };
    labels
        .iter()
        .any(|(key, value)| key.eq_ignore_ascii_case(wanted_key) && value.eq_ignore_ascii_case(wanted_value))
}
