//! What the environment sets for programs that cannot be changed. It is read once.

use abi::Result;
use os::fork::PerProcess;
use os::log::{Text, warning};
use os::settings::variable;
use proto::tos::TosRules;

static POLICY: PerProcess<Policy> = PerProcess::new();

struct Policy {
    tos: Option<TosRules>,
    disconnect_on_fail_over: bool,
}

fn policy() -> Result<&'static Policy> {
    POLICY.get_or_make(|| {
        Ok(Policy {
            tos: variable(c"RDMACM_TOS", parse_tos).flatten(),
            disconnect_on_fail_over: variable(c"RDMACM_HA", parse_fail_over).unwrap_or(false),
        })
    })
}

fn parse_tos(value: &[u8]) -> Option<TosRules> {
    let rules = TosRules::parse(value);
    rules
        .inspect_err(|why| warning!("RDMACM_TOS is ignored: {why}; write it like 4420=104,32"))
        .ok()
}

fn parse_fail_over(value: &[u8]) -> bool {
    let disconnect = value.eq_ignore_ascii_case(b"disconnect");
    if !disconnect && !value.eq_ignore_ascii_case(b"report") {
        warning!("RDMACM_HA is ignored: \"{}\" is neither disconnect nor report", Text(value));
    }
    disconnect
}

pub fn tos_for(service_port: u16) -> Result<Option<u8>> {
    Ok(policy()?.tos.as_ref().and_then(|rules| rules.for_port(service_port)))
}

pub fn disconnect_on_fail_over() -> bool {
    policy().is_ok_and(|policy| policy.disconnect_on_fail_over)
}
