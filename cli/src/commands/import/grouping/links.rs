//! The links between the objects of a namespace: one names the other, or selects it by its labels.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::commands::import::{
    fields::{name, text},
    references::{References, produced_secret},
    selectors,
};

/// Objects are known by their position in the namespace's list.
pub struct Links {
    /// For each object, those that it is linked to in either direction.
    neighbours: Vec<BTreeSet<usize>>,
    /// For each object, those that select it.
    selected_by: Vec<Vec<usize>>,
}

impl Links {
    pub fn new(objects: &[Value], references: &[References]) -> Self {
        let mut positions = BTreeMap::new();
        for (index, object) in objects.iter().enumerate() {
            positions.insert((text(&object["kind"]), name(object)), index);
            positions.extend(produced_secret(object).map(|secret| (("Secret", secret), index)));
        }
        let mut links = Self {
            neighbours: vec![BTreeSet::new(); objects.len()],
            selected_by: vec![Vec::new(); objects.len()],
        };
        for (index, (object, references)) in objects.iter().zip(references).enumerate() {
            let named = references
                .named
                .iter()
                .filter_map(|(kind, name)| positions.get(&(kind.as_str(), name.as_str())));
            named.for_each(|&other| links.add(index, other));
            // A policy for the whole namespace is no closer to one app than to another.
            if let Some(selector) =
                selectors::subject_of(object).filter(|selector| !selector.selects_everything())
            {
                for other in (0..objects.len()).filter(|&other| selector.selects(&objects[other])) {
                    links.add(index, other);
                    links.selected_by[other].push(index);
                }
            }
        }
        links
    }

    fn add(&mut self, one: usize, other: usize) {
        self.neighbours[one].insert(other);
        self.neighbours[other].insert(one);
    }

    pub fn of(&self, index: usize) -> impl Iterator<Item = usize> {
        self.neighbours[index].iter().copied()
    }

    pub fn selectors_of(&self, index: usize) -> impl Iterator<Item = usize> {
        self.selected_by[index].iter().copied()
    }
}
