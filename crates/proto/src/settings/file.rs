//! The text of `rdmacm.conf`, and of the files in `rsocket/`.

use std::ffi::CStr;
use std::fmt;

use super::form::{Fault, Form, number};
use super::list::Setting;

pub const FILE: &CStr = c"/etc/rdma/rdmacm.conf";
pub const FILE_LIMIT: usize = 1 << 16;
pub const SOCKET_DIRECTORY: &str = "/etc/rdma/rsocket";
pub const SOCKET_FILE_LIMIT: usize = 4096;

/// One line of the file that is not blank or a comment.
pub struct Assignment<'a> {
    /// From 1.
    pub line: usize,
    text: &'a [u8],
    setting: Option<&'static Setting>,
    value: Option<&'a [u8]>,
}

pub struct BadLine<'a> {
    assignment: &'a Assignment<'a>,
    fault: Option<Fault<'a>>,
}

impl<'a> Assignment<'a> {
    fn parse(line: usize, text: &'a [u8]) -> Self {
        let mut sides = text.splitn(2, |&byte| byte == b'=').map(<[u8]>::trim_ascii);
        let name = sides.next().unwrap_or_default();
        let name = name.strip_prefix(b"export ").map_or(name, <[u8]>::trim_ascii);
        Self { line, text, setting: Setting::named(name), value: sides.next().map(unquoted) }
    }

    pub fn check(&self) -> Result<(), BadLine<'_>> {
        let bad = |fault| BadLine { assignment: self, fault };
        match self.setting.zip(self.value).ok_or(bad(None))? {
            (_, []) => Ok(()),
            // Each process has a working directory of its own.
            (Setting { form: Form::Path, .. }, path) if !path.starts_with(b"/") => {
                Err(bad(Some(Fault::RelativePath)))
            }
            (setting, value) => setting.form.check(value).map_err(|fault| bad(Some(fault))),
        }
    }
}

impl fmt::Display for BadLine<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Assignment { line, text, value, .. } = self.assignment;
        let text = text.get(..200).unwrap_or(text).escape_ascii();
        write!(out, "{}, line {line}: \"{text}\": ", FILE.to_bytes().escape_ascii())?;
        match (&self.fault, value) {
            (Some(fault), _) => fault.fmt(out),
            (None, Some(_)) => out.write_str("no setting has that name"),
            (None, None) => out.write_str("it is not NAME=value"),
        }
    }
}

/// Without the quotes around it, or the comment after it.
fn unquoted(value: &[u8]) -> &[u8] {
    if let [quote @ (b'"' | b'\''), rest @ ..] = value
        && let mut parts = rest.splitn(2, |byte| byte == quote).map(<[u8]>::trim_ascii)
        && let (Some(inside), Some([] | [b'#', ..])) = (parts.next(), parts.next())
    {
        return inside;
    }
    let comment = value.windows(2).position(|it| matches!(it, [b' ' | b'\t', b'#']));
    let end = if value.starts_with(b"#") { 0 } else { comment.unwrap_or(value.len()) };
    value.split_at(end).0.trim_ascii()
}

/// Those that are not blank or a comment, each with its number.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let lines = text.split(|&byte| byte == b'\n');
    let lines = lines.flat_map(|line| line.trim_ascii_end().split(|&byte| byte == b'\r'));
    let lines = (1..).zip(lines.map(<[u8]>::trim_ascii));
    lines.filter(|(_, line)| !matches!(line, [] | [b'#' | b';', ..]))
}

pub fn assignments(text: &[u8]) -> impl Iterator<Item = Assignment<'_>> {
    lines(text).map(|(number, line)| Assignment::parse(number, line))
}

/// The value and the number of the last good line that sets it. Failing that, a bad value is given,
/// as it would be from the environment: a mistake in a restriction must not lift it.
pub fn value_in<'a>(text: &'a [u8], setting: &Setting) -> Option<(&'a [u8], usize)> {
    let its_own = assignments(text).filter(|it| it.setting == Some(setting));
    let usable = its_own.filter(|it| setting.form != Form::Path || it.check().is_ok());
    let last = usable.max_by_key(|it| it.check().is_ok())?;
    Some((last.value.filter(|value| !value.is_empty())?, last.line))
}

/// The number in a file of `rsocket/`, which may have a unit such as `K`. `Ok(None)` if the file has
/// only comments.
pub fn size(text: &[u8]) -> Result<Option<u32>, Fault<'_>> {
    if text.len() >= SOCKET_FILE_LIMIT {
        return Err(Fault::TooLong(SOCKET_FILE_LIMIT));
    }
    let Some((_, line)) = lines(text).next() else { return Ok(None) };
    let (digits, rest) =
        line.split_at(line.iter().take_while(|it| it.is_ascii_digit() || **it == b'+').count());
    let word = rest.trim_ascii().split(|it| it.is_ascii_whitespace() || *it == b'#').next();
    let word = word.unwrap_or_default();
    let is_unit = |letter: u8| {
        word.split_first().is_some_and(|(first, tail)| {
            first.eq_ignore_ascii_case(&letter)
                && [&b""[..], b"b", b"ib"].iter().any(|it| tail.eq_ignore_ascii_case(it))
        })
    };
    let factor = match [(b'k', 10), (b'm', 20), (b'g', 30)].into_iter().find(|it| is_unit(it.0)) {
        Some((_, shift)) => 1 << shift,
        None if rest.first().is_none_or(|it| it.is_ascii_whitespace() || *it == b'#') => 1,
        None => return Err(Fault::NotSize(line)),
    };
    number(digits).and_then(|it| it.checked_mul(factor)).map(Some).ok_or(Fault::NotSize(line))
}

#[cfg(test)]
mod tests {
    use super::super::list::*;
    use super::*;

    fn value<'a>(text: &'a str, setting: &Setting) -> Option<&'a str> {
        value_in(text.as_bytes(), setting).map(|(value, _)| str::from_utf8(value).unwrap())
    }

    #[test]
    fn a_line_is_read_however_it_is_typed() {
        for text in [
            "RDMACM_TOS=4420=104,32",
            "\u{feff}rdmacm_tos = 4420=104,32 \r\n\r\n",
            "# RDMACM_TOS=1\n; another\n\tRdmacm_Tos\t=\t4420=104,32\t# storage\n",
            "# ours\rRDMACM_TOS=4420=104,32\r",
            "export RDMACM_TOS=\"4420=104,32\" # storage\n",
            "RDMACM_TOS=1\nRDMACM_TOS='4420=104,32'\n",
        ] {
            assert_eq!(value(text, RDMACM_TOS), Some("4420=104,32"), "{text:?}");
            assert!(assignments(text.as_bytes()).all(|it| it.check().is_ok()), "{text:?}");
        }
        assert_eq!(value("RDMACM_LOG_FILE=/a#b c # d", RDMACM_LOG_FILE), Some("/a#b c"));
        assert_eq!(value("RDMACM_LOG=info\nRDMACM_LOG= # none", RDMACM_LOG), None);
    }

    #[test]
    fn a_bad_line_is_named_and_the_rest_apply() {
        let text = "RDMACM_TOS=8\nloud\n\nRDMACM_LOGS=1\nRDMACM_TOS=\x1b\nRDMACM_RETRY_COUNT=8\n\
                    RDMACM_LOG_FILE=log\nRS_PEERS=db:1\nRS_RDMA=eager";
        let faults = assignments(text.as_bytes());
        let faults: Vec<_> = faults.filter_map(|it| Some(it.check().err()?.to_string())).collect();
        let wanted = [
            "line 2: \"loud\": it is not NAME=value",
            "line 4: \"RDMACM_LOGS=1\": no setting has that name",
            "line 5: \"RDMACM_TOS=\\x1b\": in",
            "line 6: \"RDMACM_RETRY_COUNT=8\": it is not a number from 0 to 7",
            "line 7: \"RDMACM_LOG_FILE=log\": the path",
            "line 8: \"RS_PEERS=db:1\": \"db:1\" is not",
        ];
        assert_eq!(faults.len(), wanted.len());
        faults
            .iter()
            .zip(wanted)
            .for_each(|(fault, part)| assert!(fault.contains(part), "{fault}"));
        let values = [RDMACM_TOS, RDMACM_LOG_FILE, RS_PEERS, RS_RDMA].map(|it| value(text, it));
        assert_eq!(values, [Some("8"), None, Some("db:1"), Some("eager")]);
    }

    #[test]
    fn a_size_may_have_a_unit() {
        for text in
            ["262144", "256K", "\u{feff}# bytes\r\n\r\n 256 kib\r\n", "256KB#", "262144 bytes"]
        {
            assert_eq!(size(text.as_bytes()), Ok(Some(1 << 18)), "{text:?}");
        }
        assert_eq!([size(b"1m"), size(b"# none\n")], [Ok(Some(1 << 20)), Ok(None)]);
        for text in ["K", "-1", "1.5M", "4G", "12x", "0x10"] {
            assert_eq!(size(text.as_bytes()), Err(Fault::NotSize(text.as_bytes())));
        }
    }
}
