//! The value of `RDMACM_TOS`: entries `PORT=TOS` and at most one bare default, between commas.

use std::fmt;

const MAX_PORTS: usize = 64;

#[derive(Debug, PartialEq)]
pub struct TosRules {
    by_port: [Option<(u16, u8)>; MAX_PORTS],
    default: Option<u8>,
}

#[derive(Debug, PartialEq)]
pub struct Malformed<'a> {
    entry: &'a [u8],
    reason: &'static str,
}

impl fmt::Display for Malformed<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "in \"{}\", {}", self.entry.escape_ascii(), self.reason)
    }
}

impl TosRules {
    pub fn parse(text: &[u8]) -> Result<Self, Malformed<'_>> {
        let mut rules = Self { by_port: [None; MAX_PORTS], default: None };
        let entries = text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii);
        for entry in entries.filter(|entry| !entry.is_empty()) {
            rules.add(entry).map_err(|reason| Malformed { entry, reason })?;
        }
        Ok(rules)
    }

    fn add(&mut self, entry: &[u8]) -> Result<(), &'static str> {
        let mut sides = entry.rsplitn(2, |&byte| byte == b'=');
        let tos = sides.next().and_then(number);
        let tos = tos.ok_or("the type of service is not a number from 0 to 255")?;
        let Some(port) = sides.next() else {
            return match self.default.replace(tos) {
                Some(_) => Err("there is a second default"),
                None => Ok(()),
            };
        };
        let port = number(port).filter(|&port| port != 0);
        let port = port.ok_or("the port is not a number from 1 to 65535")?;
        if self.listed(port).is_some() {
            return Err("the port is named a second time");
        }
        let free = self.by_port.iter_mut().find(|rule| rule.is_none());
        *free.ok_or("there are more than 64 ports")? = Some((port, tos));
        Ok(())
    }

    fn listed(&self, port: u16) -> Option<u8> {
        self.by_port.iter().map_while(|&rule| rule).find(|rule| rule.0 == port).map(|rule| rule.1)
    }

    pub fn for_port(&self, port: u16) -> Option<u8> {
        self.listed(port).or(self.default)
    }
}

/// Decimal, or hexadecimal after `0x`.
fn number<T: TryFrom<u32>>(text: &[u8]) -> Option<T> {
    let (digits, radix) = match text.trim_ascii() {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        digits => (digits, 10),
    };
    u32::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_takes_its_own_value_else_the_default() {
        let rules = TosRules::parse(b"4420=104,32").unwrap();
        assert_eq!([4420, 4421].map(|port| rules.for_port(port)), [Some(104), Some(32)]);
        assert_eq!(TosRules::parse(b"4420=104").unwrap().for_port(1), None);
    }

    #[test]
    fn spelling_does_not_matter() {
        for text in [" 4420 = 104 , 32 \r\n", "32,,4420=0X68,", "04420=104,\t0x20"] {
            assert_eq!(TosRules::parse(text.as_bytes()), TosRules::parse(b"4420=104,32"));
        }
    }

    #[test]
    fn one_bad_entry_spoils_the_whole() {
        for entry in ["256", "-1", "1=", "=1", "0=1", "65536=1", "1=2=3", "1;2", "7=2", "x\n"] {
            let text = format!("7=1,{entry}");
            let error = TosRules::parse(text.as_bytes()).unwrap_err();
            assert_eq!(error.entry, entry.trim().as_bytes());
        }
        assert_eq!(TosRules::parse(b"1,2").unwrap_err().reason, "there is a second default");
        let many: String = (1..=65).map(|port| format!("{port}=1,")).collect();
        assert_eq!(TosRules::parse(many.as_bytes()).unwrap_err().entry, b"65=1");
    }
}
