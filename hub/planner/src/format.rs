//! Phrases for messages, which stay short whatever the size of the fleet.

use flotilla_proto::AppId;

/// Lists the first three names and counts the rest, as in `a, b, c and 4 more`.
pub fn short_list(names: impl IntoIterator<Item: ToString>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(3).map(|name| name.to_string()).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 if first.is_empty() => "no cluster".into(),
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Returns a number with its noun, as in `1 cluster` or `2 clusters`.
pub fn plural(number: impl ToString, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Returns the `flotilla` command line that runs a subcommand on an app, in backticks.
pub fn command(subcommand: &str, app: &AppId) -> String {
    format!("`flotilla {subcommand} {} -n {}`", app.name, app.namespace)
}

/// Returns the command that approves this revision and no later one, in backticks.
pub fn promote_command(app: &AppId, revision: i64) -> String {
    format!("`flotilla rollout promote {} -n {} --revision {revision}`", app.name, app.namespace)
}

/// Returns the error for a spec or a child set that is larger than its limit.
pub(crate) fn too_large(what: &str, bytes: usize, limit: usize) -> String {
    format!(
        "{what} takes {} KiB, over the limit of {} KiB; move the bulk into the image",
        bytes.div_ceil(1024),
        limit / 1024
    )
}
