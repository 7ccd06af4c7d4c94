//! Printing text that came from outside.

use std::fmt::Display;
use std::io::{self, BufWriter, Write};

/// It cannot end the line or steer the terminal.
pub fn printable(text: impl Display) -> String {
    let escape = |c: char| match c {
        '"' | '\'' | '\\' => c.into(),
        _ => c.escape_debug().to_string(),
    };
    text.to_string().chars().map(escape).collect()
}

/// Whether the reader of our output has gone, as `head` does.
pub fn is_closed(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|it: &io::Error| it.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints the rows in columns.
pub fn table(rows: &[Vec<String>]) -> io::Result<()> {
    let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(printable).collect()).collect();
    let width = |at| rows.iter().filter_map(|row| row.get(at)).map(String::len).max().unwrap_or(0);
    let widths: Vec<usize> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let mut out = BufWriter::new(io::stdout());
    for row in &rows {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| format!("{cell:width$}  ", width = *width.min(&200)));
        writeln!(out, "{}", cells.collect::<String>().trim_end())?;
    }
    out.flush()
}

/// Prints it on one line. JSON itself would leave some of the control characters as they are.
pub fn json(value: &serde_json::Value) -> io::Result<()> {
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
    writeln!(io::stdout(), "{}", value.to_string().chars().map(escape).collect::<String>())
}
