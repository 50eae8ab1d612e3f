//! A map by cluster name that is quick to go through in order.
//!
//! A reconcile looks each cluster up about 70 times, nearly always in a loop over sorted names. In a `BTreeMap`, those
//! searches took most of the planner's time. This map is a sorted vector, which first looks where its last search ended.

use std::{borrow::Borrow, cell::Cell, cmp::Ordering, fmt};

use flotilla_proto::ClusterName;

/// Its methods work like those of a `BTreeMap`. To insert or remove anywhere but at the end moves the later entries.
#[derive(Clone)]
pub(crate) struct ClusterMap<V, K = ClusterName> {
    entries: Vec<(K, V)>,
    last_position: Cell<usize>,
}

impl<V, K: Borrow<ClusterName>> ClusterMap<V, K> {
    /// Works like `binary_search`.
    #[inline]
    fn search(&self, cluster: &ClusterName) -> Result<usize, usize> {
        let compare = |index: usize| self.entries.get(index).map(|(key, _)| key.borrow().cmp(cluster));
        let last = self.last_position.get();
        let near = last + usize::from(compare(last) == Some(Ordering::Less));
        let found = match compare(near) {
            Some(Ordering::Equal) => Ok(near),
            Some(Ordering::Greater) | None if near == 0 || compare(near - 1) == Some(Ordering::Less) => {
                Err(near)
            }
            _ => self.entries.binary_search_by(|(key, _)| key.borrow().cmp(cluster)),
        };
        self.last_position.set(found.unwrap_or_else(|index| index));
        found
    }

    pub fn get_key_value(&self, cluster: &ClusterName) -> Option<(&K, &V)> {
        self.search(cluster).ok().map(|index| (&self.entries[index].0, &self.entries[index].1))
    }

    pub fn get(&self, cluster: &ClusterName) -> Option<&V> {
        self.get_key_value(cluster).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, cluster: &ClusterName) -> Option<&mut V> {
        self.search(cluster).ok().map(|index| &mut self.entries[index].1)
    }

    pub fn contains_key(&self, cluster: &ClusterName) -> bool {
        self.search(cluster).is_ok()
    }

    pub fn insert(&mut self, cluster: K, value: V) -> Option<V> {
        match self.search(cluster.borrow()) {
            Ok(index) => Some(std::mem::replace(&mut self.entries[index].1, value)),
            Err(index) => {
                self.entries.insert(index, (cluster, value));
                None
            }
        }
    }

    pub fn remove(&mut self, cluster: &ClusterName) -> Option<V> {
        self.search(cluster).ok().map(|index| self.entries.remove(index).1)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&K, &V) -> bool) {
        self.entries.retain(|(cluster, value)| keep(cluster, value));
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        self.entries.iter().map(|(cluster, value)| (cluster, value))
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&K, &mut V)> {
        self.entries.iter_mut().map(|(cluster, value)| (&*cluster, value))
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> + Clone {
        self.iter().map(|(cluster, _)| cluster)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> + Clone {
        self.iter().map(|(_, value)| value)
    }
}

impl<V, K> Default for ClusterMap<V, K> {
    fn default() -> Self {
        Self { entries: Vec::new(), last_position: Cell::new(0) }
    }
}

impl<V, K: Borrow<ClusterName>> FromIterator<(K, V)> for ClusterMap<V, K> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        if !entries.is_sorted_by(|a, b| a.0.borrow() < b.0.borrow()) {
            // Of several entries for one cluster, the last counts.
            entries.reverse();
            entries.sort_by(|a, b| a.0.borrow().cmp(b.0.borrow()));
            entries.dedup_by(|a, b| a.0.borrow() == b.0.borrow());
        }
        Self { entries, last_position: Cell::new(0) }
    }
}

impl<V, K> IntoIterator for ClusterMap<V, K> {
    type Item = (K, V);
    type IntoIter = std::vec::IntoIter<(K, V)>;

    fn into_iter(self) -> Self::IntoIter {
        self.entries.into_iter()
    }
}

impl<V: PartialEq> PartialEq for ClusterMap<V> {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl<V: Eq> Eq for ClusterMap<V> {}

impl<V: fmt::Debug> fmt::Debug for ClusterMap<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn name(number: u8) -> ClusterName {
        ClusterName::new(&format!("c{number}"))
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_answers_as_a_btree_map_does(initial in vec(0..12_u8, 0..12), steps in vec((0..12_u8, 0..5_u8), 0..60)) {
            let entries = || initial.iter().map(|&number| name(number)).zip(0..);
            let (mut map, mut expected) = (ClusterMap::from_iter(entries()), BTreeMap::from_iter(entries()));
            for (value, (number, operation)) in (100_u32..).zip(steps) {
                let cluster = name(number);
                match operation {
                    0 => prop_assert_eq!(map.insert(cluster.clone(), value), expected.insert(cluster, value)),
                    1 => prop_assert_eq!(map.remove(&cluster), expected.remove(&cluster)),
                    2 => {
                        map.retain(|other, _| *other < cluster);
                        expected.retain(|other, _| *other < cluster);
                    }
                    _ => prop_assert_eq!(map.get(&cluster), expected.get(&cluster)),
                }
                prop_assert!(map.iter().eq(&expected));
            }
        }
    }
}
