//! What each of the program's descriptors stands for. It takes no lock.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

use os::thread;

use crate::sys::slab::{Array, Pooled, Ref, Slot};
use crate::vfork;

pub struct Table<T> {
    slots: Array<Slot<T>>,
    end: AtomicI32,
}

impl<T: Pooled> Table<T> {
    pub const fn new() -> Self {
        Self { slots: Array::new(), end: AtomicI32::new(0) }
    }

    /// Our own threads find nothing: some have other descriptors under the same numbers.
    #[inline]
    fn filled(&self, fd: c_int) -> Option<&Slot<T>> {
        let slot = self.slots.get(fd.try_into().ok()?)?;
        (slot.key() != 0 && !thread::is_library() && !vfork::has_closed(fd)).then_some(slot)
    }

    #[inline]
    pub fn has(&self, fd: c_int) -> bool {
        self.filled(fd).is_some()
    }

    /// As [`Self::has`], for any thread that shares the program's descriptors.
    pub fn knows(&self, fd: c_int) -> bool {
        self.key_of(fd) != 0
    }

    /// The number of a descriptor's value, or 0.
    pub fn key_of(&self, fd: c_int) -> u32 {
        usize::try_from(fd).ok().and_then(|at| self.slots.get(at)).map_or(0, Slot::key)
    }

    #[inline]
    pub fn get(&self, fd: c_int) -> Option<Ref<T>> {
        self.filled(fd)?.get()
    }

    /// False if there is no memory for it.
    pub fn put(&self, fd: c_int, value: Ref<T>) -> bool {
        self.end.fetch_max(fd.saturating_add(1), Ordering::Relaxed);
        let slot = usize::try_from(fd).ok().and_then(|at| self.slots.get_or_map(at));
        slot.map(|slot| slot.replace(Some(value))).is_some()
    }

    pub fn take(&self, fd: c_int) -> Option<Ref<T>> {
        self.filled(fd)?.replace(None)
    }

    /// No descriptor from here on has an entry.
    pub fn end(&self) -> c_int {
        self.end.load(Ordering::Relaxed)
    }

    pub fn all(&self) -> impl Iterator<Item = (c_int, Ref<T>)> {
        (0..self.end()).filter_map(|fd| Some((fd, self.get(fd)?)))
    }

    pub fn descriptors_of(&self, key: u32) -> impl Iterator<Item = c_int> {
        (0..self.end()).filter(move |&fd| self.key_of(fd) == key)
    }
}
