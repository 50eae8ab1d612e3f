//! A URL's query string, which holds the search and the page of each long list.

use std::collections::BTreeMap;

use axum::http::Uri;

use super::search::Search;

/// The query parameter that holds the search. `assets/live.js` sets it too.
pub const SEARCH_PARAMETER: &str = "q";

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

    pub fn search(&self) -> Search {
        Search::new(self.search_text())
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
