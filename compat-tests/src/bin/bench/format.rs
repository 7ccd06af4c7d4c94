//! Numbers as the table shows them.

/// At least three digits, with commas between thousands.
pub fn number(value: f64) -> String {
    let whole = value.round() as u64;
    match value {
        999.5.. => format!("{},{:03}", number((whole / 1000) as f64), whole % 1000),
        _ if value >= 100.0 || value.fract() == 0.0 => whole.to_string(),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}
