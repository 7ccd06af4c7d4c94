//! Memory that a signal handler can take and give back: it comes from `mmap`, and needs no lock.

use std::cell::UnsafeCell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::num::NonZeroU32;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64};

use abi::{Errno, Result};

const CHUNK: usize = 4096;
const CHUNKS: usize = 4096;

/// # Safety
/// Zeroes are a value of the type.
pub unsafe trait Zeroable {}

// SAFETY: it is a number.
unsafe impl Zeroable for AtomicU32 {}
// SAFETY: likewise.
unsafe impl Zeroable for u8 {}
// SAFETY: it may hold anything.
unsafe impl<T> Zeroable for MaybeUninit<T> {}
// SAFETY: it is three numbers.
unsafe impl Zeroable for libc::pollfd {}
// SAFETY: it is two numbers, and room for a value.
unsafe impl<T> Zeroable for Cell<T> {}

/// A list of zeroed values, in pages of its own.
pub struct Mapped<T>(NonNull<[T]>);

impl<T: Zeroable> Mapped<T> {
    pub fn new(count: usize) -> Result<Self> {
        let length = count.checked_mul(size_of::<T>()).ok_or(Errno::ENOMEM)?;
        let protection = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        // SAFETY: a new anonymous mapping touches nothing else.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, protection, flags, -1, 0) };
        let start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED);
        Ok(Self(NonNull::slice_from_raw_parts(start.ok_or(Errno::ENOMEM)?, count)))
    }
}

impl<T> Deref for Mapped<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is ours.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Mapped<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the mapping is ours.
        unsafe { self.0.as_mut() }
    }
}

impl<T> Drop for Mapped<T> {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.0.as_ptr().cast(), size_of_val::<[T]>(self)) };
    }
}

/// A very long array, whose parts are mapped when they are first needed, and never unmapped.
pub struct Array<T>([AtomicPtr<T>; CHUNKS]);

impl<T: Zeroable + Sync> Array<T> {
    pub const fn new() -> Self {
        Self([const { AtomicPtr::new(ptr::null_mut()) }; CHUNKS])
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        let chunk = NonNull::new(self.0.get(index / CHUNK)?.load(Acquire))?;
        // SAFETY: a chunk has so many values, for ever.
        Some(unsafe { chunk.add(index % CHUNK).as_ref() })
    }

    pub fn get_or_map(&self, index: usize) -> Option<&T> {
        self.get(index).or_else(|| {
            let (place, chunk) = (self.0.get(index / CHUNK)?, Mapped::<T>::new(CHUNK).ok()?);
            if place
                .compare_exchange(ptr::null_mut(), chunk.0.as_ptr().cast(), AcqRel, Acquire)
                .is_ok()
            {
                std::mem::forget(chunk);
            }
            self.get(index)
        })
    }
}

struct Cell<T> {
    /// The value exists while this is not zero.
    owners: AtomicU32,
    next_free: AtomicU32,
    value: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: the bounds are those of Arc.
unsafe impl<T: Send + Sync> Sync for Cell<T> {}

/// Reference-counted values that are found by a small number, which is used again after the drop.
pub struct Slab<T> {
    cells: Array<Cell<T>>,
    highest: AtomicU32,
    /// The first free number, below a count of changes that keeps a stale swap from succeeding.
    free: AtomicU64,
}

/// An owner of a value in a [`Slab`].
pub struct Ref<T: Send + Sync + 'static> {
    slab: &'static Slab<T>,
    cell: &'static Cell<T>,
    key: NonZeroU32,
}

impl<T: Send + Sync> Slab<T> {
    pub const fn new() -> Self {
        Self { cells: Array::new(), highest: AtomicU32::new(0), free: AtomicU64::new(0) }
    }

    /// `make` is told the value's number.
    pub fn insert(&'static self, make: impl FnOnce(u32) -> T) -> Option<Ref<T>> {
        let pop = |free: u64| {
            let next = self.cells.get(NonZeroU32::new(free as u32)?.get() as usize)?;
            Some(relink(free, next.next_free.load(Relaxed)))
        };
        let key = match self.free.fetch_update(AcqRel, Acquire, pop) {
            Ok(free) => free as u32,
            Err(_) => self.highest.fetch_add(1, Relaxed).wrapping_add(1),
        };
        let (cell, key) = (self.cells.get_or_map(key as usize)?, NonZeroU32::new(key)?);
        // SAFETY: the cell is ours, and nobody reads it while it has no owner.
        unsafe { (*cell.value.get()).write(make(key.get())) };
        cell.owners.store(1, Release);
        Some(Ref { slab: self, cell, key })
    }

    #[inline]
    pub fn get(&'static self, key: u32) -> Option<Ref<T>> {
        let (key, cell) = (NonZeroU32::new(key)?, self.cells.get(key as usize)?);
        cell.owners.fetch_update(Acquire, Relaxed, |count| (count > 0).then(|| count + 1)).ok()?;
        Some(Ref { slab: self, cell, key })
    }

    pub fn all(&'static self) -> impl Iterator<Item = Ref<T>> {
        (1..=self.highest.load(Relaxed)).filter_map(|key| self.get(key))
    }
}

fn relink(free: u64, first: u32) -> u64 {
    (free | u64::from(u32::MAX)).wrapping_add(1) | u64::from(first)
}

impl<T: Send + Sync> Ref<T> {
    #[inline]
    pub fn key(&self) -> u32 {
        self.key.get()
    }
}

impl<T: Send + Sync> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the value exists while it has an owner.
        unsafe { (*self.cell.value.get()).assume_init_ref() }
    }
}

impl<T: Send + Sync> Clone for Ref<T> {
    fn clone(&self) -> Self {
        self.cell.owners.fetch_add(1, Relaxed);
        Self { ..*self }
    }
}

impl<T: Send + Sync> Drop for Ref<T> {
    #[inline]
    fn drop(&mut self) {
        if self.cell.owners.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: this was the last owner.
            unsafe { (*self.cell.value.get()).assume_init_drop() };
            let _ = self.slab.free.fetch_update(AcqRel, Acquire, |free| {
                self.cell.next_free.store(free as u32, Relaxed);
                Some(relink(free, self.key.get()))
            });
        }
    }
}

/// An `Option<Ref<T>>` that any thread can read and replace. All zeroes is an empty one.
pub struct Slot<T>(AtomicU32, std::marker::PhantomData<fn() -> T>);

/// A type that has one slab.
pub trait Pooled: Send + Sync + Sized + 'static {
    fn slab() -> &'static Slab<Self>;
}

// SAFETY: it is a number.
unsafe impl<T> Zeroable for Slot<T> {}

impl<T> Default for Slot<T> {
    fn default() -> Self {
        Self(AtomicU32::new(0), std::marker::PhantomData)
    }
}

impl<T: Pooled> Slot<T> {
    #[inline]
    pub fn key(&self) -> u32 {
        self.0.load(Acquire)
    }

    #[inline]
    pub fn get(&self) -> Option<Ref<T>> {
        let key = self.key();
        // The number may have passed to another value meanwhile.
        T::slab().get(key).filter(|_| self.key() == key)
    }

    pub fn replace(&self, value: Option<Ref<T>>) -> Option<Ref<T>> {
        let value = value.filter(|value| ptr::eq(value.slab, T::slab()));
        let key = self.0.swap(value.map_or(0, |value| ManuallyDrop::new(value).key()), AcqRel);
        let (key, cell) = (NonZeroU32::new(key)?, T::slab().cells.get(key as usize)?);
        // The slot was an owner.
        Some(Ref { slab: T::slab(), cell, key })
    }
}

/// A value that is made on first use, and never dropped. Threads that race each make one, so nobody
/// waits for a thread that a signal has interrupted or a fork has left behind.
pub struct Once<T>(AtomicPtr<T>);

impl<T: Send + Sync> Once<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    #[inline]
    pub fn get_or_make(&self, make: impl FnOnce() -> T) -> Option<&T> {
        if self.0.load(Acquire).is_null() {
            self.make(make);
        }
        // SAFETY: what is stored here is whole, and is never freed.
        unsafe { self.0.load(Acquire).as_ref() }
    }

    #[cold]
    #[inline(never)]
    fn make(&self, make: impl FnOnce() -> T) {
        let Ok(mut room) = Errno::preserving(|| Mapped::<MaybeUninit<T>>::new(1)) else { return };
        let Some(value) = room.first_mut().map(|room| ptr::from_mut(room.write(make()))) else {
            return;
        };
        if self.0.compare_exchange(ptr::null_mut(), value, AcqRel, Acquire).is_ok() {
            std::mem::forget(room);
        }
    }
}
