//! A hash table for keys that we chose, such as addresses and descriptors.
//!
//! It stands in for std's map in state that lives until exit: that one points into the middle
//! of its block, which a program's leak checker reports as lost, with all that it holds.

use super::heap;
use abi::Result;

struct Node<V> {
    key: u64,
    value: V,
    next: Chain<V>,
}

type Chain<V> = Option<Box<Node<V>>>;

pub struct Table<V> {
    /// None, or a power of two of them.
    buckets: Vec<Chain<V>>,
    count: usize,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { buckets: Vec::new(), count: 0 }
    }
}

impl<V> Table<V> {
    fn bucket(&self, key: u64) -> usize {
        (key.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32) as usize
            & self.buckets.len().wrapping_sub(1)
    }

    /// The link that holds `key`, or the empty one where it would go.
    fn link(&mut self, key: u64) -> Option<&mut Chain<V>> {
        let bucket = self.bucket(key);
        let mut link = self.buckets.get_mut(bucket)?;
        while link.as_ref().is_some_and(|node| node.key != key) {
            link = &mut link.as_mut()?.next;
        }
        Some(link)
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&V> {
        nodes(self.buckets.get(self.bucket(key))?)
            .find(|node| node.key == key)
            .map(|node| &node.value)
    }

    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        self.link(key)?.as_mut().map(|node| &mut node.value)
    }

    /// Returns the value that it replaces.
    pub fn insert(&mut self, key: u64, value: V) -> Result<Option<V>> {
        if self.count >= self.buckets.len() {
            self.grow()?;
        }
        let node = heap::boxed(Node { key, value, next: None })?;
        let replaced = self.remove(key);
        self.prepend(node);
        self.count += 1;
        Ok(replaced)
    }

    pub fn remove(&mut self, key: u64) -> Option<V> {
        let link = self.link(key)?;
        let node = link.take()?;
        *link = node.next;
        self.count -= 1;
        Some(node.value)
    }

    pub fn count(&self) -> usize {
        self.count
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.buckets.iter().flat_map(nodes).map(|node| &node.value)
    }

    fn prepend(&mut self, mut node: Box<Node<V>>) {
        let bucket = self.bucket(node.key);
        if let Some(chain) = self.buckets.get_mut(bucket) {
            node.next = chain.take();
            *chain = Some(node);
        }
    }

    fn grow(&mut self) -> Result<()> {
        let size = (self.buckets.len() * 2).max(16);
        let larger = heap::collect((0..size).map(|_| None))?;
        for mut chain in std::mem::replace(&mut self.buckets, larger) {
            while let Some(mut node) = chain {
                chain = node.next.take();
                self.prepend(node);
            }
        }
        Ok(())
    }
}

fn nodes<V>(chain: &Chain<V>) -> impl Iterator<Item = &Node<V>> {
    std::iter::successors(chain.as_deref(), |node| node.next.as_deref())
}
