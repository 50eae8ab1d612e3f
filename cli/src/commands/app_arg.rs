//! The positional argument that names an app: `NAME`, `NAMESPACE/NAME`, or `webapp/NAME` as kubectl prints it.

use flotilla_proto::AppId;

/// The clap id that the argument must have for [`find_namespace`] to see it. A field named `app` gets it by default.
const ARG_ID: &str = "app";

#[derive(clap::Args)]
pub struct AppArg {
    /// The WebApp, as NAME or NAMESPACE/NAME
    #[arg(id = ARG_ID, value_name = "APP", value_parser = parse_name)]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppReference {
    pub namespace: Option<String>,
    pub name: String,
}

pub fn parse_reference(text: &str) -> Result<AppReference, String> {
    let (namespace, name) = match text.split_once('/') {
        None => (None, text),
        Some(("webapp" | "webapps" | "wa" | "webapp.flotilla.dev", name)) => (None, name),
        Some((namespace, name)) => {
            AppId::checked(namespace, name).map_err(|error| format!("{error}, as in team/shop"))?;
            (Some(namespace.into()), name)
        }
    };
    Ok(AppReference { namespace, name: name.into() })
}

/// Parses the argument, and returns only the name. The namespace reaches the command as if it were given with `-n`.
pub fn parse_name(text: &str) -> Result<String, String> {
    parse_reference(text).map(|app| app.name)
}

/// Returns the namespace in the innermost subcommand's app argument, if it was given as `NAMESPACE/NAME`.
pub fn find_namespace(matches: &clap::ArgMatches) -> Option<String> {
    if let Some((_, subcommand_matches)) = matches.subcommand() {
        return find_namespace(subcommand_matches);
    }
    let mut raw_values = matches.try_get_raw(ARG_ID).ok()??;
    parse_reference(raw_values.next()?.to_str()?).ok()?.namespace
}
