//! The results as Markdown.

use crate::format::number;
use crate::rows::{Row, Target};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    Empty,
    Value(f64),
    Skipped,
    Hung,
    Crashed,
    Failed,
}

impl Cell {
    pub fn is_fault(self) -> bool {
        matches!(self, Self::Hung | Self::Crashed | Self::Failed)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Empty => Ok(()),
            Self::Value(value) => formatter.write_str(&number(*value)),
            other => formatter.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

pub fn heading(upstream: &str) -> String {
    format!(
        "| Work | Ours | {upstream} | Ours / upstream | Target | Kernel TCP | Bare verbs |\n\
         |---|--:|--:|--:|---|--:|--:|"
    )
}

pub fn line(row: &Row, [ours, upstream, tcp, verbs]: [Cell; 4], baseline: Cell) -> String {
    let value = |cell| if let Cell::Value(value) = cell { Some(value) } else { None };
    let ratio = value(ours).zip(value(upstream)).map(|(ours, upstream)| ours / upstream);
    let verdict = |figure: Option<f64>, limit| {
        figure.map_or("", |figure| if figure <= limit { ", met" } else { ", **missed**" })
    };
    let target = match row.target {
        Some(Target::Ratio(limit)) => format!("{limit:.2}{}", verdict(ratio, limit)),
        Some(Target::AtMost(limit)) => format!("at most {limit}{}", verdict(value(ours), limit)),
        Some(Target::OfBaseline(limit)) => {
            let ratio = value(ours).zip(value(baseline)).map(|(ours, baseline)| ours / baseline);
            let name = row.baseline.as_ref().map_or("", |(name, _)| name);
            let shown = ratio.map(|ratio| format!(": {ratio:.3}")).unwrap_or_default();
            format!("{limit:.2} times {name}{shown}{}", verdict(ratio, limit))
        }
        None => String::new(),
    };
    let ratio = ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default();
    format!("| {} | {ours} | {upstream} | {ratio} | {target} | {tcp} | {verbs} |", row.label)
}
