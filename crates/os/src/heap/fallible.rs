//! Boxes and vectors.

use std::alloc::{Layout, alloc};
use std::ptr::NonNull;

use abi::{Errno, Result};

pub fn boxed<T>(value: T) -> Result<Box<T>> {
    const { assert!(size_of::<T>() > 0) };
    // SAFETY: the layout is not empty, and it is the one that a Box of T frees.
    unsafe {
        let memory = NonNull::new(alloc(Layout::new::<T>())).ok_or(Errno::ENOMEM)?.cast::<T>();
        memory.write(value);
        Ok(Box::from_raw(memory.as_ptr()))
    }
}

pub fn push<T>(list: &mut Vec<T>, value: T) -> Result<()> {
    list.try_reserve(1)?;
    list.push(value);
    Ok(())
}

pub fn collect<T>(values: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    values.into_iter().try_for_each(|value| push(&mut list, value))?;
    Ok(list)
}
