use std::{env, fmt};

/// The error of a case that could not be tried. It is reported as ignored, never as passed.
#[derive(Debug)]
pub struct Skip(pub String);

pub(crate) fn is_ci() -> bool {
    env::var_os("CI").is_some_and(|value| !value.is_empty())
}

impl Skip {
    /// The case does not apply here.
    pub fn because(reason: impl Into<String>) -> anyhow::Error {
        Self(reason.into()).into()
    }

    /// Something that CI must have is missing: there, this is a failure.
    pub fn unless_ci(reason: impl Into<String>) -> anyhow::Error {
        if is_ci() {
            anyhow::anyhow!("CI may not skip this: {}", reason.into())
        } else {
            Self::because(reason)
        }
    }
}

impl fmt::Display for Skip {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}
