use crate::runner::Case;

pub fn cases() -> anyhow::Result<Vec<Case>> {
    Ok(Vec::new())
}
