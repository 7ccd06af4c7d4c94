//! The kernel's small files. One that cannot be read is empty.

use std::fs;
use std::path::Path;

pub const DEVICES: &str = "/sys/class/infiniband";

pub fn read(file: impl AsRef<Path>) -> String {
    fs::read_to_string(file).unwrap_or_default().trim().into()
}

pub fn entries(directory: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut names: Vec<String> =
        entries.map(|it| it.file_name().to_string_lossy().into()).collect();
    names.sort();
    names
}
