//! Finds modules that import each other in a cycle, which Rust allows within a crate.
//!
//! A folder counts as one module when seen from outside, so two folders may not depend on each other either. A path
//! through a re-export counts as an import of the module that defines the item. Unit tests and `compat` are ignored.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use anyhow::{Context, Result};
use syn::{ItemMod, ItemUse, UseTree, visit::Visit};

/// The segments of a Rust path. For a module, they start below the crate's root.
type Segments = Vec<String>;
type Graph = BTreeMap<Segments, BTreeSet<Segments>>;

#[derive(Default)]
struct SourceFile {
    submodules: Vec<String>,
    /// Each name that a `use` brings into scope, with the path that it stands for.
    imports: BTreeMap<String, Segments>,
    paths: Vec<Segments>,
}

impl SourceFile {
    fn add_use(&mut self, mut path: Segments, tree: &UseTree) {
        let (item, name) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.add_use(path, &step.tree);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.add_use(path.clone(), tree));
            }
            UseTree::Glob(_) => return self.paths.push(path),
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        if item != "self" {
            path.push(item.to_string());
        }
        let name = if name == "self" { path.last().cloned().unwrap_or_default() } else { name.to_string() };
        self.imports.insert(name, path.clone());
        self.paths.push(path);
    }
}

impl Visit<'_> for SourceFile {
    fn visit_item_mod(&mut self, module: &ItemMod) {
        if module.content.is_none() && module.ident != "tests" && module.ident != "compat" {
            self.submodules.push(module.ident.to_string());
        }
    }

    fn visit_item_use(&mut self, import: &ItemUse) {
        self.add_use(Vec::new(), &import.tree);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.paths.push(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        }
        syn::visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct CrateSource(BTreeMap<Segments, SourceFile>);

impl CrateSource {
    /// Reads a module's file and those of its submodules, which are in `folder`.
    fn read(&mut self, module: Segments, file: &Path, folder: &Path) -> Result<()> {
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        let mut source = SourceFile::default();
        source
            .visit_file(&syn::parse_file(&text).with_context(|| format!("cannot parse {}", file.display()))?);
        for name in &source.submodules {
            let (flat, inner) = (folder.join(format!("{name}.rs")), folder.join(name));
            let file = if flat.exists() { flat } else { inner.join("mod.rs") };
            self.read([module.clone(), vec![name.clone()]].concat(), &file, &inner)?;
        }
        self.0.insert(module, source);
        Ok(())
    }

    /// Returns the module that defines what `path` names in `module`, or `None` if that is not part of this crate.
    fn resolve(&self, module: &[String], path: &[String], is_first_segment: bool) -> Option<Segments> {
        let source = self.0.get(module)?;
        let Some((name, rest)) = path.split_first() else { return Some(module.to_vec()) };
        let import = source.imports.get(name).filter(|import| import.first() != Some(name));
        match name.as_str() {
            "compat" => None,
            "crate" => self.resolve(&[], rest, false),
            "self" => self.resolve(module, rest, false),
            "super" => self.resolve(module.split_last()?.1, rest, false),
            _ if source.submodules.contains(name) => {
                self.resolve(&[module, std::slice::from_ref(name)].concat(), rest, false)
            }
            _ if let Some(import) = import => self.resolve(module, &[import, rest].concat(), true),
            _ => (!is_first_segment).then(|| module.to_vec()),
        }
    }

    /// An import between two folders becomes an edge between those folders, at the level where their paths part.
    fn graph(&self) -> Graph {
        let mut graph = Graph::new();
        for (from, source) in &self.0 {
            let targets = source.paths.iter().filter_map(|path| self.resolve(from, path, true));
            for to in targets.filter(|to| to != from) {
                let depth = from.iter().zip(&to).take_while(|(a, b)| a == b).count() + 1;
                let [from, to] = [from, &to].map(|module| module.iter().take(depth).cloned().collect());
                graph.entry(from).or_default().insert(to);
            }
        }
        graph
    }
}

/// Returns the edges that are left once every module that imports nothing, or that nothing imports, is removed.
fn edges_on_cycles(mut graph: Graph) -> Graph {
    loop {
        let previous = graph.clone();
        let imported: BTreeSet<_> = previous.values().flatten().collect();
        graph.retain(|module, targets| {
            targets.retain(|target| previous.contains_key(target));
            !targets.is_empty() && imported.contains(module)
        });
        if graph == previous {
            return graph;
        }
    }
}

/// Describes each import that takes part in a cycle, in the crate whose root file is `root`.
pub fn find(root: &Path) -> Result<Vec<String>> {
    let mut source = CrateSource::default();
    source.read(Vec::new(), root, root.parent().context("a crate's root is a file in a folder")?)?;
    let name = |module: &Segments| [&["crate".to_owned()], &module[..]].concat().join("::");
    let describe = |(from, targets): (Segments, BTreeSet<Segments>)| {
        format!("{} imports {}", name(&from), targets.iter().map(name).collect::<Vec<_>>().join(", "))
    };
    Ok(edges_on_cycles(source.graph()).into_iter().map(describe).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_crate_has_modules_that_import_each_other() {
        let libraries = ["agent", "crds", "daemon", "e2e", "hub", "hub/planner", "kubeconfig", "proto"];
        let roots = libraries.map(|folder| format!("{folder}/src/lib.rs"));
        for root in roots.iter().map(String::as_str).chain(["cli/src/main.rs", "e2e/tests/e2e/main.rs"]) {
            assert_eq!(find(&crate::workspace().join(root)).unwrap(), [""; 0], "in {root}");
        }
    }

    #[test]
    fn a_cycle_through_a_re_export_and_a_folder_is_found() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("a")).unwrap();
        for (file, text) in [
            ("lib.rs", "mod a; mod b; mod c; pub use b::B;"),
            ("a/mod.rs", "mod x; pub mod y;"),
            ("a/x.rs", "use crate::B;"),
            ("a/y.rs", "pub struct Y;"),
            ("b.rs", "pub struct B(crate::a::y::Y);"),
            ("c.rs", "use crate::b::B;"),
        ] {
            fs::write(folder.path().join(file), text).unwrap();
        }
        let found = find(&folder.path().join("lib.rs")).unwrap();
        assert_eq!(found, ["crate::a imports crate::b", "crate::b imports crate::a"]);
    }
}
