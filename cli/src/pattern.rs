//! The data that the doctor and the self-test send.

/// Test data, in which a piece that is out of place shows.
pub fn pattern(length: usize) -> Vec<u8> {
    Vec::from_iter((0..length as u32).map(|at| (at.wrapping_mul(0x9E37_79B9) >> 24) as u8))
}
