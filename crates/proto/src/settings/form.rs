//! What a setting's value may be.

use std::fmt;

use crate::peers::Rule;
use crate::tos::{Malformed, TosRules};

/// The log's levels, from the quietest.
pub const LEVELS: [&str; 4] = ["off", "warn", "info", "debug"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Level,
    Path,
    /// One of these words.
    Word(&'static [&'static str]),
    Number,
    /// A number up to this, or `off`.
    Optional(u32),
    Tos,
    Peers,
}

#[derive(Debug, PartialEq)]
pub enum Fault<'a> {
    NotOneOf(&'static [&'static str]),
    NotNumber,
    NotUpTo(u32),
    Tos(Malformed<'a>),
    Rule(&'a [u8]),
    TooManyRules,
    RelativePath,
    NotSize(&'a [u8]),
    TooLong(usize),
}

impl Form {
    pub fn check(self, value: &[u8]) -> Result<(), Fault<'_>> {
        let is = |word: &str| value.eq_ignore_ascii_case(word.as_bytes());
        let unless = |is_right: bool, fault| if is_right { Ok(()) } else { Err(fault) };
        match self {
            Self::Level => unless(level(value).is_some(), Fault::NotOneOf(&LEVELS)),
            Self::Path => Ok(()),
            Self::Word(words) => unless(words.iter().any(|word| is(word)), Fault::NotOneOf(words)),
            Self::Number => unless(number(value).is_some(), Fault::NotNumber),
            Self::Optional(most) => unless(
                is("off") || number(value).is_some_and(|it| it <= most),
                Fault::NotUpTo(most),
            ),
            Self::Tos => TosRules::parse(value).map(drop).map_err(Fault::Tos),
            Self::Peers => match Rule::entries(value).find(|it| Rule::parse(it).is_none()) {
                Some(entry) => Err(Fault::Rule(entry)),
                None => unless(Rule::entries(value).count() <= Rule::MAX, Fault::TooManyRules),
            },
        }
    }
}

impl fmt::Display for Fault<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotOneOf(words) => {
                out.write_str("it is not one of")?;
                words.iter().try_for_each(|word| write!(out, " \"{word}\""))
            }
            Self::NotNumber => out.write_str("it is not a whole number"),
            Self::NotUpTo(u32::MAX) => out.write_str("it is not a whole number, or off"),
            Self::NotUpTo(most) => write!(out, "it is not a number from 0 to {most}, or off"),
            Self::Tos(malformed) => malformed.fmt(out),
            Self::Rule(entry) => {
                write!(out, "\"{}\" is not SUBNET, SUBNET:PORT or :PORT", entry.escape_ascii())
            }
            Self::TooManyRules => write!(out, "it has more than {} rules", Rule::MAX),
            Self::RelativePath => out.write_str("the path does not begin with /"),
            Self::NotSize(line) => {
                write!(
                    out,
                    "\"{}\" is not a whole number, such as 4096 or 256K",
                    line.escape_ascii()
                )
            }
            Self::TooLong(limit) => write!(out, "it has {limit} bytes or more"),
        }
    }
}

/// Its place in [`LEVELS`].
pub fn level(value: &[u8]) -> Option<u8> {
    let names = LEVELS.into_iter().zip(0..).chain([("0", 0), ("none", 0), ("warning", 1)]);
    names.into_iter().find(|(name, _)| value.eq_ignore_ascii_case(name.as_bytes())).map(|it| it.1)
}

pub fn number(value: &[u8]) -> Option<u32> {
    str::from_utf8(value).ok()?.parse().ok()
}
