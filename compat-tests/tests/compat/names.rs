//! The names of cases, such as `main::cm::qos::priority`.

/// Whether `group` is the name, or the part of it up to a `::`.
pub fn is_within(name: &str, group: &str) -> bool {
    name.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}
