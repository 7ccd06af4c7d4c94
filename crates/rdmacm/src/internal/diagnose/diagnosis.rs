//! The words for a failure, held without allocating.

use std::fmt::{self, Write};

pub struct Diagnosis {
    cause: Sentence,
    separator: &'static str,
    remedy: Sentence,
}

impl Diagnosis {
    pub(super) fn new(cause: impl fmt::Display, remedy: impl fmt::Display) -> Self {
        Self { cause: Sentence::of(cause), separator: "; ", remedy: Sentence::of(remedy) }
    }

    /// For a remedy that begins by explaining the cause.
    pub(super) fn with_colon(self) -> Self {
        Self { separator: ": ", ..self }
    }

    pub fn cause(&self) -> &str {
        self.cause.as_str()
    }

    pub fn remedy(&self) -> &str {
        self.remedy.as_str()
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}{}{}", self.cause(), self.separator, self.remedy())
    }
}

/// A longer text is cut.
struct Sentence {
    bytes: [u8; 512],
    length: usize,
}

impl Sentence {
    fn of(text: impl fmt::Display) -> Self {
        let mut sentence = Self { bytes: [0; _], length: 0 };
        let _ = write!(sentence, "{text}");
        sentence
    }

    fn as_str(&self) -> &str {
        let written = self.bytes.get(..self.length).unwrap_or(&self.bytes);
        written.utf8_chunks().next().map_or("", |chunk| chunk.valid())
    }
}

impl Write for Sentence {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (place, byte) in self.bytes.iter_mut().skip(self.length).zip(text.bytes()) {
            *place = byte;
            self.length += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_is_cut_between_characters() {
        let diagnosis = Diagnosis::new(format_args!("x{}", "é".repeat(400)), "retry");
        assert_eq!(diagnosis.cause(), format!("x{}", "é".repeat(255)));
        assert!(diagnosis.to_string().ends_with("é; retry"));
    }
}
