//! For each kind of item, code that stops compiling when the item changes in a way that would break a user.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use serde_json::Value;

use super::{
    library::variant,
    syntax::{Generics, Syntax, angled, declared},
};
use crate::json::{items, text};

/// Users cannot name the first three. The others come and go with a type's private fields, and nothing here
/// catches a panic.
const IGNORED_TRAITS: [&str; 5] =
    ["Freeze", "StructuralPartialEq", "UnsafeUnpin", "UnwindSafe", "RefUnwindSafe"];

pub fn of_item(syntax: Syntax, path: &str, item: &Value) -> Result<Vec<String>> {
    let (kind, inner) = variant(&item["inner"]);
    let generics = syntax.generics(&Generics::default(), &inner["generics"]);
    let names = declared(&inner["generics"]).map(|parameter| text(&parameter["name"]).to_owned());
    let self_type = format!("{path}{}", angled(&Vec::from_iter(names)));
    let syntax = Syntax { self_type: &self_type, ..syntax };
    let with_value = |body: String| {
        format!("fn {} {{ {body} }}", generics.signature("f", &format!("v: &{self_type}"), None))
    };
    let mut uses = match kind {
        "module" => Vec::new(),
        "function" => vec![call(syntax, &Generics::default(), path, inner)],
        "constant" => vec![read_constant(syntax, &generics, path, inner)],
        "type_alias" => {
            vec![with_value(format!("let t = (v,); let _: (&{},) = t;", syntax.ty(&inner["type"])))]
        }
        "struct" => vec![with_value(format!("match v {{ {} }}", match_arm(syntax, path, &inner["kind"])))],
        "enum" => vec![with_value(match_variants(syntax, path, inner))],
        "trait" => implement(syntax, path, inner),
        other => bail!("cannot write a use of a {other}"),
    };
    uses.extend(use_impls(syntax, &generics, &inner["impls"]));
    Ok(uses)
}

fn read_constant(syntax: Syntax, generics: &Generics, path: &str, constant: &Value) -> String {
    format!(
        "fn {} {{ let _: {} = const {{ {path} }}; }}",
        generics.signature("f", "", None),
        syntax.ty(&constant["type"])
    )
}

/// Calls a function with arguments of the released types, and expects the released result.
fn call(syntax: Syntax, outer: &Generics, path: &str, function: &Value) -> String {
    let (header, signature) = (&function["header"], &function["sig"]);
    // A `let` infers lifetimes and unexported types, but cannot hold `impl Trait` or drop a value in a `const fn`.
    let returns = header["is_const"] == true || signature["output"].to_string().contains("\"impl_trait\"");
    let syntax = Syntax { elided: if returns { "'elided" } else { "'_" }, ..syntax };
    let mut generics = syntax.generics(outer, &function["generics"]);
    generics.parameters.extend(returns.then(|| "'elided".into()));

    let inputs = items(&signature["inputs"]).iter().enumerate();
    let (names, inputs): (Vec<_>, Vec<_>) = inputs
        .map(|(index, input)| (format!("a{index}"), format!("a{index}: {}", syntax.ty(&input[1]))))
        .unzip();
    let types = declared(&function["generics"]).map(|parameter| text(&parameter["name"]).to_owned());
    let types = angled(&Vec::from_iter(types.filter(|name| !name.starts_with('\''))));
    let separator = if types.is_empty() { "" } else { "::" };
    let wait = if header["is_async"] == true { ".await" } else { "" };
    let call = format!("{path}{separator}{types}({}){wait}", names.join(", "));

    let output = output_of(syntax, function);
    let body = if returns { call } else { format!("let _: {output} = {call};") };
    let signature = generics.signature("f", &inputs.join(", "), returns.then_some(&output));
    format!("{}fn {signature} {{ {body} }}", qualifier(function))
}

fn output_of(syntax: Syntax, function: &Value) -> String {
    Some(&function["sig"]["output"])
        .filter(|ty| !ty.is_null())
        .map_or_else(|| "()".into(), |ty| syntax.ty(ty))
}

fn qualifier(function: &Value) -> &'static str {
    match &function["header"] {
        header if header["is_async"] == true => "async ",
        header if header["is_const"] == true => "const ",
        _ => "",
    }
}

/// Takes a struct or a variant apart. Without `..` in the pattern, a new field is an error too.
fn match_arm(syntax: Syntax, path: &str, shape: &Value) -> String {
    let (kind, inner) = variant(shape);
    let ids = items(if kind == "tuple" { inner } else { &inner["fields"] });
    let (mut patterns, mut values, mut types) = (Vec::new(), String::new(), String::new());
    // The private fields of a tuple are null.
    for (index, field) in
        ids.iter().map(|id| syntax.library.item(id)).enumerate().filter(|(_, field)| field.is_object())
    {
        let name = text(&field["name"]);
        patterns.push(format!("{}: f{index}", if name == "type" { "r#type" } else { name }));
        values += &format!("f{index},");
        types += &format!("&{},", syntax.ty(&field["inner"]["struct_field"]));
    }
    let is_open = patterns.len() < ids.len() || inner["has_stripped_fields"] == true;
    let pattern = match kind {
        _ if inner.is_null() => path.to_owned(),
        "tuple" if !is_open => format!("{path}({values})"),
        _ => {
            patterns.extend((is_open || syntax.library.may_grow).then(|| "..".into()));
            format!("{path} {{ {} }}", patterns.join(", "))
        }
    };
    // References in a finished tuple are not coerced, so the types must be the very same.
    let check = if values.is_empty() {
        String::new()
    } else {
        format!(" let t = ({values}); let _: ({types}) = t; ")
    };
    format!("{pattern} => {{{check}}}")
}

/// Matches every variant. Where none has fields, `as` shows their order, so that must stay too.
fn match_variants(syntax: Syntax, path: &str, definition: &Value) -> String {
    let variants = items(&definition["variants"]).iter().map(|id| syntax.library.item(id));
    let variants: Vec<_> = variants
        .map(|item| (format!("{path}::{}", text(&item["name"])), &item["inner"]["variant"]))
        .collect();
    let mut arms: Vec<_> =
        variants.iter().map(|(path, inner)| match_arm(syntax, path, &inner["kind"])).collect();
    arms.extend(syntax.library.may_grow.then(|| "_ => {}".into()));
    let mut code = format!("match v {{\n    {}\n}}", arms.join("\n    "));
    if variants.iter().all(|(_, inner)| inner["kind"] == "plain") {
        let mut next = 0;
        for (path, inner) in &variants {
            let number: i64 = text(&inner["discriminant"]["value"]).parse().unwrap_or(next);
            code += &format!("\n    const _: () = assert!({path} as i64 == {number});");
            next = number + 1;
        }
    }
    code
}

/// Implements a trait as a user would have: with all of its methods, and with only those that have no default.
fn implement(syntax: Syntax, path: &str, definition: &Value) -> Vec<String> {
    let syntax = Syntax { self_type: "Self", ..syntax };
    let with = |has_defaults: bool| {
        let (mut parameters, mut names, mut members) = (Vec::new(), Vec::new(), String::new());
        for member in items(&definition["items"]).iter().map(|id| syntax.library.item(id)) {
            let name = text(&member["name"]);
            match variant(&member["inner"]) {
                ("assoc_type", inner) => {
                    parameters.push(format!("{name}: {}", syntax.bounds(&inner["bounds"])));
                    names.push(name.to_owned());
                    members += &format!("    type {name} = {name};\n");
                }
                (_, inner) if inner["has_body"] == true && !has_defaults => {}
                (_, inner) => members += &format!("    {}\n", method(syntax, name, inner)),
            }
        }
        let (list, names) = (names.join(", "), angled(&names));
        format!(
            "struct User{names}(fn({list})); impl{} {path} for User{names} {{\n{members}}}",
            angled(&parameters)
        )
    };
    vec![with(true), with(false)]
}

fn method(syntax: Syntax, name: &str, function: &Value) -> String {
    let input = |input: &Value| {
        format!("{}: {}", if input[0] == "self" { "self" } else { "_" }, syntax.ty(&input[1]))
    };
    let inputs = Vec::from_iter(items(&function["sig"]["inputs"]).iter().map(input)).join(", ");
    let output = output_of(syntax, function);
    // The compiler needs some type for `impl Trait`, and the only traits that are returned are iterators.
    let body = if output.starts_with("impl ") { "std::iter::empty()" } else { "loop {}" };
    let signature =
        syntax.generics(&Generics::default(), &function["generics"]).signature(name, &inputs, Some(&output));
    format!("{}fn {signature} {{ {body} }}", qualifier(function))
}

/// Calls a type's inherent methods, reads its constants, and relies on each trait that it implements.
fn use_impls(syntax: Syntax, of_type: &Generics, ids: &Value) -> Vec<String> {
    let (mut uses, mut traits) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for block in items(ids).iter().map(|id| &syntax.library.item(id)["inner"]["impl"]) {
        let self_type = syntax.ty(&block["for"]);
        let syntax = Syntax { self_type: &self_type, ..syntax };
        let mut generics = syntax.generics(&Generics::default(), &block["generics"]);
        // For an auto trait, rustdoc leaves out the bounds that the type itself has.
        if block["is_synthetic"] == true {
            generics.parameters.clone_from(&of_type.parameters);
        }
        let members = items(&block["items"]).iter().map(|id| syntax.library.item(id));
        if block["trait"].is_null() {
            uses.extend(members.map(|member| {
                let path = format!("<{self_type}>::{}", text(&member["name"]));
                match variant(&member["inner"]) {
                    ("function", function) => call(syntax, &generics, &path, function),
                    (_, constant) => read_constant(syntax, &generics, &path, constant),
                }
            }));
        } else if block["blanket_impl"].is_null()
            && block["is_negative"] == false
            && !IGNORED_TRAITS.contains(&text(&block["trait"]["path"]))
        {
            let associated = members.filter_map(|member| {
                Some(format!(
                    "{} = {}",
                    text(&member["name"]),
                    syntax.ty(&member["inner"].get("assoc_type")?["type"])
                ))
            });
            let bound = Syntax { elided: "'static", ..syntax }.path(&block["trait"], associated.collect());
            traits.entry((self_type, generics)).or_default().push(bound);
        }
    }
    uses.extend(traits.into_iter().map(|((self_type, generics), bounds)| {
        let output = format!("impl {}", bounds.join(" + "));
        format!("fn {} {{ v }}", generics.signature("f", &format!("v: {self_type}"), Some(&output)))
    }));
    uses
}
