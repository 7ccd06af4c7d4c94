//! Values under keys that it chooses, with no allocation for each.

use abi::Result;

struct Slot<V> {
    /// It changes when the value is removed, so that a stale key finds nothing.
    generation: u32,
    content: Content<V>,
}

enum Content<V> {
    Value(V),
    /// With the next free slot.
    Free(Option<u32>),
}

/// A key has its slot's generation above the slot's index, and is never `u64::MAX`.
pub struct Slab<V> {
    slots: Vec<Slot<V>>,
    first_free: Option<u32>,
    count: usize,
}

impl<V> Default for Slab<V> {
    fn default() -> Self {
        Self { slots: Vec::new(), first_free: None, count: 0 }
    }
}

impl<V> Slab<V> {
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&V> {
        match self.slots.get(key as u32 as usize)? {
            Slot { generation, content: Content::Value(value) }
                if *generation == (key >> 32) as u32 =>
            {
                Some(value)
            }
            _ => None,
        }
    }

    #[inline]
    pub fn get_mut(&mut self, key: u64) -> Option<&mut V> {
        match self.slots.get_mut(key as u32 as usize)? {
            Slot { generation, content: Content::Value(value) }
                if *generation == (key >> 32) as u32 =>
            {
                Some(value)
            }
            _ => None,
        }
    }

    /// Returns its key.
    #[inline]
    pub fn insert(&mut self, value: V) -> Result<u64> {
        let key = match self.first_free.and_then(|at| Some((at, self.slots.get_mut(at as usize)?)))
        {
            Some((at, slot)) => {
                if let Content::Free(next) =
                    std::mem::replace(&mut slot.content, Content::Value(value))
                {
                    self.first_free = next;
                }
                u64::from(slot.generation) << 32 | u64::from(at)
            }
            None => {
                self.slots.try_reserve(1)?;
                self.slots.push(Slot { generation: 0, content: Content::Value(value) });
                self.slots.len() as u64 - 1
            }
        };
        self.count += 1;
        Ok(key)
    }

    pub fn remove(&mut self, key: u64) {
        if self.get(key).is_some()
            && let Some(slot) = self.slots.get_mut(key as u32 as usize)
        {
            let content = Content::Free(self.first_free.replace(key as u32));
            *slot = Slot { generation: slot.generation.wrapping_add(1), content };
            self.count -= 1;
        }
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.slots.iter().filter_map(|slot| match &slot.content {
            Content::Value(value) => Some(value),
            Content::Free(_) => None,
        })
    }
}
