//! A hash table for keys that we chose, such as addresses and descriptors.
//!
//! It stands in for std's map in state that lives until exit: that one points into the middle
//! of its block, which a program's leak checker reports as lost, with all that it holds.

use super::heap;
use abi::Result;

/// An entry lies at its key's home, or after it with no empty slot in between.
pub struct Table<V> {
    /// None, or a power of two of them, of which a quarter or more are empty.
    slots: Vec<Option<(u64, V)>>,
    count: usize,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { slots: Vec::new(), count: 0 }
    }
}

impl<V> Table<V> {
    #[inline]
    fn wrapped(&self, index: usize) -> usize {
        index & self.slots.len().wrapping_sub(1)
    }

    #[inline]
    fn home(&self, key: u64) -> usize {
        let hash = key.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        hash.unbounded_shr(u64::BITS.wrapping_sub(self.slots.len().trailing_zeros())) as usize
    }

    #[inline]
    fn key_at(&self, index: usize) -> Option<u64> {
        Some(self.slots.get(index)?.as_ref()?.0)
    }

    /// The slot that holds `key`, or the empty one where it would go.
    #[inline]
    fn index(&self, key: u64) -> usize {
        let mut index = self.home(key);
        while self.key_at(index).is_some_and(|other| other != key) {
            index = self.wrapped(index + 1);
        }
        index
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&V> {
        self.slots.get(self.index(key))?.as_ref().map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        let index = self.index(key);
        self.slots.get_mut(index)?.as_mut().map(|(_, value)| value)
    }

    /// Returns the value that it replaces.
    #[inline]
    pub fn insert(&mut self, key: u64, value: V) -> Result<Option<V>> {
        if self.count >= self.slots.len() / 4 * 3 {
            self.grow()?;
        }
        let replaced = self.place((key, value));
        self.count += usize::from(replaced.is_none());
        Ok(replaced)
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        let mut gap = self.index(key);
        let (_, value) = self.slots.get_mut(gap)?.take()?;
        self.count -= 1;
        let mut index = self.wrapped(gap + 1);
        while let Some(other) = self.key_at(index) {
            let distance = |from: usize| self.wrapped(index.wrapping_sub(from));
            if distance(self.home(other)) >= distance(gap) {
                self.slots.swap(gap, index);
                gap = index;
            }
            index = self.wrapped(index + 1);
        }
        Some(value)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.slots.iter().flatten().map(|(_, value)| value)
    }

    #[inline]
    fn place(&mut self, entry: (u64, V)) -> Option<V> {
        let index = self.index(entry.0);
        self.slots.get_mut(index)?.replace(entry).map(|(_, value)| value)
    }

    #[cold]
    fn grow(&mut self) -> Result<()> {
        let size = (self.slots.len() * 2).max(4);
        let larger = heap::collect((0..size).map(|_| None))?;
        for entry in std::mem::replace(&mut self.slots, larger).into_iter().flatten() {
            self.place(entry);
        }
        Ok(())
    }
}
