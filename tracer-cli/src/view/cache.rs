//! What requests keep for later ones.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;

/// The viewer's locks guard only caches and queues, which a request that has failed leaves usable.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The last value that was asked for, with its key.
pub struct Last<K, V>(Mutex<Option<(K, Arc<V>)>>);

impl<K, V> Default for Last<K, V> {
    fn default() -> Self {
        Last(Mutex::default())
    }
}

impl<K: PartialEq, V> Last<K, V> {
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut last = lock(&self.0);
        let value = match last.take().filter(|(known, _)| *known == key) {
            Some((_, value)) => value,
            None => Arc::new(make()?),
        };
        Ok(last.insert((key, value)).1.clone())
    }
}
