//! Turns the types, bounds and generics in rustdoc's JSON back into Rust.

use std::collections::BTreeMap;

use serde_json::Value;

use super::library::{Library, variant};
use crate::json::{items, text};

/// Rustdoc says where another crate defines an item, not where it exports it. An item that is defined under one of
/// these modules is exported from the module beside it, and any other from the root of its crate.
const EXPORTED_FROM: [(&str, &str); 26] = [
    ("clap_builder", "clap"),
    ("futures_core", "futures"),
    ("http_body", "tonic::codegen"),
    ("hyper::body", "hyper::body"),
    ("kube_client", "kube"),
    ("kube_core::object", "kube::core::object"),
    ("kube_core", "kube::core"),
    ("prometheus_client::metrics::counter", "prometheus_client::metrics::counter"),
    ("prometheus_client::metrics::gauge", "prometheus_client::metrics::gauge"),
    ("prometheus_client::registry", "prometheus_client::registry"),
    ("prost::encoding", "prost::encoding"),
    ("rustls_pki_types", "rustls::pki_types"),
    ("serde_core::de", "serde::de"),
    ("serde_core", "serde"),
    ("serde_saphyr::ser", "serde_saphyr::ser"),
    ("tokio::net", "tokio::net"),
    ("tokio::sync::watch", "tokio::sync::watch"),
    ("tokio::sync", "tokio::sync"),
    ("tonic::body", "tonic::body"),
    ("tonic::client", "tonic::client"),
    ("tonic::codec", "tonic::codec"),
    ("tonic::codegen", "tonic::codegen"),
    ("tonic::server", "tonic::server"),
    ("tonic::service", "tonic::service::interceptor"),
    ("tower::util", "tower::util"),
    ("tower_service", "tower"),
];

const PRELUDE: &str = "Box Clone Copy Default Eq Option Ord PartialEq PartialOrd Send String Sync Unpin Vec";

fn foreign_path(definition: &str) -> String {
    match Vec::from_iter(definition.split("::"))[..] {
        ["core" | "alloc", .., name] if PRELUDE.split(' ').any(|item| item == name) => name.to_owned(),
        ["std" | "core" | "alloc", module, .., name] => format!("std::{module}::{name}"),
        ["k8s_openapi", _version, ref modules @ .., _file, name] => {
            format!("k8s_openapi::{}::{name}", modules.join("::"))
        }
        [library, .., name] => {
            let listed =
                EXPORTED_FROM.iter().find(|(module, _)| definition.starts_with(&format!("{module}::")));
            format!("{}::{name}", listed.map_or(library, |(_, public)| public))
        }
        _ => definition.to_owned(),
    }
}

pub fn join(list: &Value, separator: &str, write: impl Fn(&Value) -> String) -> String {
    Vec::from_iter(items(list).iter().map(write)).join(separator)
}

/// Writes `<A, B>`, or nothing for an empty list.
pub fn angled(list: &[String]) -> String {
    if list.is_empty() { String::new() } else { format!("<{}>", list.join(", ")) }
}

#[derive(Clone, Copy)]
pub struct Syntax<'a> {
    pub library: &'a Library,
    /// The path of each public item of Flotilla, by where it is defined.
    pub public_paths: &'a BTreeMap<String, String>,
    /// What to write for `Self`.
    pub self_type: &'a str,
    /// What to write for a lifetime that is left out.
    pub elided: &'a str,
}

/// Generic parameters, from an `impl` and from a function in it.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Generics {
    pub parameters: Vec<String>,
    pub predicates: Vec<String>,
}

impl Generics {
    /// Writes a function's signature, without the leading `fn`.
    pub fn signature(&self, name: &str, inputs: &str, output: Option<&str>) -> String {
        let mut parameters = self.parameters.clone();
        parameters.sort_by_key(|parameter| !parameter.starts_with('\''));
        let output = output.map(|output| format!(" -> {output}")).unwrap_or_default();
        let clause = if self.predicates.is_empty() { "" } else { " where " };
        format!("{name}{}({inputs}){output}{clause}{}", angled(&parameters), self.predicates.join(", "))
    }
}

/// Returns the parameters that are written out, as opposed to those that `impl Trait` implies.
pub fn declared(generics: &Value) -> impl Iterator<Item = &Value> {
    items(&generics["params"]).iter().filter(|parameter| parameter["kind"]["type"]["is_synthetic"] != true)
}

/// Spells `T::Name` as `<T as Trait>::Name`, since a method may give `T` another trait that has the same name in it.
fn with_trait(ty: &Value, generics: &Value) -> Value {
    let mut ty = ty.clone();
    if let Some(path) = ty.get_mut("qualified_path").filter(|path| path["trait"]["path"] == "") {
        let predicates =
            items(&generics["where_predicates"]).iter().map(|predicate| &predicate["bound_predicate"]);
        let bounds = predicates
            .filter(|predicate| predicate["type"] == path["self_type"])
            .flat_map(|predicate| items(&predicate["bounds"]));
        let found = bounds
            .map(|bound| &bound["trait_bound"]["trait"])
            .find(|bound| bound["id"] == path["trait"]["id"]);
        if let Some(named) = found {
            path["trait"] = named.clone();
        }
    }
    ty
}

impl Syntax<'_> {
    /// Writes a type. One that is not supported comes out as code that does not compile.
    pub fn ty(&self, ty: &Value) -> String {
        match variant(ty) {
            ("resolved_path", path) => self.path(path, Vec::new()),
            ("generic", name) if name == "Self" => self.self_type.to_owned(),
            ("generic" | "primitive", name) => text(name).to_owned(),
            ("tuple", parts) => format!("({})", join(parts, " ", |part| self.ty(part) + ",")),
            ("slice", item) => format!("[{}]", self.ty(item)),
            ("array", array) => format!("[{}; {}]", self.ty(&array["type"]), text(&array["len"])),
            ("impl_trait", bounds) => format!("impl {}", self.bounds(bounds)),
            ("dyn_trait", object) => {
                let lifetime =
                    object["lifetime"].as_str().map(|name| format!(" + {name}")).unwrap_or_default();
                format!("(dyn {}{lifetime})", join(&object["traits"], " + ", |bound| self.trait_bound(bound)))
            }
            ("borrowed_ref", to) => {
                let mutable = if to["is_mutable"] == true { "mut " } else { "" };
                format!("&{} {mutable}{}", self.lifetime(&to["lifetime"]), self.ty(&to["type"]))
                    .replace("&'_ ", "&")
            }
            ("qualified_path", path) => {
                let (owner, name) = (self.ty(&path["self_type"]), text(&path["name"]));
                match text(&path["trait"]["path"]) {
                    "" => format!("{owner}::{name}"),
                    _ => format!("<{owner} as {}>::{name}", self.path(&path["trait"], Vec::new())),
                }
            }
            (other, _) => format!("compile_error!(\"cannot write a type of the kind {other}\")"),
        }
    }

    fn lifetime<'a>(&'a self, name: &'a Value) -> &'a str {
        name.as_str().filter(|&name| name != "'_").unwrap_or(self.elided)
    }

    /// Writes a type or a trait with its generic arguments, followed by those in `more`.
    pub fn path(&self, path: &Value, more: Vec<String>) -> String {
        let definition = self.library.definition(&path["id"]);
        let name = match self.public_paths.get(&definition) {
            Some(public) => public.clone(),
            // A public type that is not exported has no name that a user could write.
            None if definition.starts_with("flotilla_") => return "_".into(),
            None => foreign_path(&definition),
        };
        if let Some(call) = path["args"].get("parenthesized") {
            // Lifetimes that are elided in a closure's signature are independent of the function's.
            let inner = Syntax { elided: "'_", ..*self };
            let output =
                Some(&call["output"]).filter(|ty| !ty.is_null()).map(|ty| format!(" -> {}", inner.ty(ty)));
            return format!(
                "{name}({}){}",
                join(&call["inputs"], ", ", |ty| inner.ty(ty)),
                output.unwrap_or_default()
            );
        }
        let given = &path["args"]["angle_bracketed"];
        let arguments = items(&given["args"]).iter().map(|argument| match variant(argument) {
            ("lifetime", name) => self.lifetime(name).to_owned(),
            ("const", value) => text(&value["expr"]).to_owned(),
            (_, ty) => self.ty(ty),
        });
        let constraints =
            items(&given["constraints"]).iter().map(|constraint| match variant(&constraint["binding"]) {
                ("equality", term) => format!("{} = {}", text(&constraint["name"]), self.ty(&term["type"])),
                (_, bounds) => format!("{}: {}", text(&constraint["name"]), self.bounds(bounds)),
            });
        name + &angled(&Vec::from_iter(arguments.chain(constraints).chain(more)))
    }

    fn trait_bound(&self, bound: &Value) -> String {
        let lifetimes = join(&bound["generic_params"], ", ", |parameter| text(&parameter["name"]).to_owned());
        let binder = if lifetimes.is_empty() { lifetimes } else { format!("for<{lifetimes}> ") };
        let maybe = if bound["modifier"] == "maybe" { "?" } else { "" };
        format!("{binder}{maybe}{}", self.path(&bound["trait"], Vec::new()))
    }

    pub fn bounds(&self, bounds: &Value) -> String {
        join(bounds, " + ", |bound| match variant(bound) {
            ("trait_bound", bound) => self.trait_bound(bound),
            ("use", captured) => {
                format!("use<{}>", join(captured, ", ", |one| text(variant(one).1).to_owned()))
            }
            (_, lifetime) => self.lifetime(lifetime).to_owned(),
        })
    }

    /// Adds an item's generics to those of what surrounds it.
    pub fn generics(&self, outer: &Generics, inner: &Value) -> Generics {
        let lifetimes = |list: &Value| join(list, " + ", |name| text(name).to_owned());
        let bounded =
            |name: &str, bounds: String| format!("{name}: {bounds}").trim_end_matches([':', ' ']).to_owned();
        let mut all = outer.clone();
        all.parameters.extend(declared(inner).map(|parameter| {
            let name = text(&parameter["name"]);
            match variant(&parameter["kind"]) {
                ("lifetime", kind) => bounded(name, lifetimes(&kind["outlives"])),
                ("const", kind) => format!("const {name}: {}", self.ty(&kind["type"])),
                (_, kind) => bounded(name, self.bounds(&kind["bounds"])),
            }
        }));
        all.predicates.extend(items(&inner["where_predicates"]).iter().map(|predicate| {
            match variant(predicate) {
                ("lifetime_predicate", bound) => {
                    format!("{}: {}", text(&bound["lifetime"]), lifetimes(&bound["outlives"]))
                }
                (_, bound) => format!(
                    "{}: {}",
                    self.ty(&with_trait(&bound["type"], inner)),
                    self.bounds(&bound["bounds"])
                ),
            }
        }));
        all
    }
}
