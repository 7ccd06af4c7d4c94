//! The results as Markdown.

use crate::format::number;
use crate::rows::Row;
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
        "| Work | Ours | {upstream} | Ours / upstream | Kernel TCP | Bare verbs | Ours is |\n\
         |---|--:|--:|--:|--:|--:|---|"
    )
}

pub fn line(row: &Row, [ours, upstream, tcp, verbs]: [Cell; 4], baseline: Cell) -> String {
    let value = |cell| if let Cell::Value(value) = cell { Some(value) } else { None };
    let ratio = value(ours).zip(value(upstream)).map(|(ours, upstream)| ours / upstream);
    let compared = match (value(ours), value(baseline), &row.baseline) {
        (Some(ours), Some(baseline), Some((name, _))) => {
            format!("{:.3} times {name}", ours / baseline)
        }
        _ => String::new(),
    };
    let ratio = ratio.map(|ratio| format!("{ratio:.3}")).unwrap_or_default();
    format!("| {} | {ours} | {upstream} | {ratio} | {tcp} | {verbs} | {compared} |", row.label)
}
