//! One outcome for each item of a call.

use std::collections::{BTreeMap, btree_map};
use std::ops::Deref;

use crate::client::Value;
use crate::{Error, Result};

/// What became of each item of an admin call. It derefs to a map, sorted by item.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "some items may have failed: call all(), or look at each"]
pub struct Results<K, V = ()>(BTreeMap<K, Result<V>>);

impl<K: Ord, V> Results<K, V> {
    /// The value of every item.
    ///
    /// # Errors
    ///
    /// That of the first item that failed. The others may have succeeded.
    pub fn all(self) -> Result<BTreeMap<K, V>> {
        let items = self.0.into_iter();
        items.map(|(item, result)| Ok((item, result?))).collect()
    }
}

impl<K, V> Deref for Results<K, V> {
    type Target = BTreeMap<K, Result<V>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V> IntoIterator for Results<K, V> {
    type Item = (K, Result<V>);
    type IntoIter = btree_map::IntoIter<K, Result<V>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, K, V> IntoIterator for &'a Results<K, V> {
    type Item = (&'a K, &'a Result<V>);
    type IntoIter = btree_map::Iter<'a, K, Result<V>>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

/// A call's [`Results`], in which `cause` fails the items that are `open`. If no item has an outcome
/// of its own, it fails the call.
pub(super) fn conclude<K: Ord + Send + 'static, V: Send + 'static>(
    mut done: BTreeMap<K, Result<V>>,
    open: impl IntoIterator<Item = K>,
    cause: Option<Error>,
) -> Result<Value> {
    match cause {
        Some(cause) if done.is_empty() => return Err(cause),
        Some(cause) => done.extend(open.into_iter().map(|item| (item, Err(cause.clone())))),
        None => {}
    }
    Ok(Box::new(Results(done)))
}
