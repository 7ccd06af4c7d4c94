//! What the settings choose for programs that cannot be changed. They are read once.

use std::time::Duration;

use abi::Result;
use os::fork::PerProcess;
use os::log::{Text, warning};
use os::settings::value;
use proto::settings::*;
use proto::tos::TosRules;

static POLICY: PerProcess<Policy> = PerProcess::new();

pub struct Policy {
    pub tos: Option<TosRules>,
    pub disconnects_on_fail_over: bool,
    pub connect_timeout: Option<Duration>,
    pub link_down: Option<Duration>,
    pub retries: Retries,
}

/// What replaces a QP's attributes.
#[derive(Clone, Copy, Default)]
pub struct Retries {
    pub ack_timeout: Option<u8>,
    pub count: Option<u8>,
    pub rnr_count: Option<u8>,
}

pub fn get() -> Result<&'static Policy> {
    let time =
        |setting| optional(setting).filter(|&it| it > 0).map(|it| Duration::from_millis(it.into()));
    let byte = |setting| optional(setting).and_then(|it| it.try_into().ok());
    POLICY.get_or_make(|| {
        Ok(Policy {
            tos: value(RDMACM_TOS, parse_tos).flatten(),
            disconnects_on_fail_over: value(RDMACM_HA, parse_fail_over).unwrap_or(false),
            connect_timeout: time(RDMACM_CONNECT_TIMEOUT_MS),
            link_down: time(RDMACM_LINK_DOWN_MS),
            retries: Retries {
                ack_timeout: byte(RDMACM_ACK_TIMEOUT),
                count: byte(RDMACM_RETRY_COUNT),
                rnr_count: byte(RDMACM_RNR_RETRY_COUNT),
            },
        })
    })
}

fn optional(setting: &Setting) -> Option<u32> {
    value(setting, |text| {
        let warn =
            |why: &Fault<'_>| warning!("{}={} is ignored: {why}", setting.name(), Text(text));
        setting.form.check(text).inspect_err(warn).ok().and_then(|()| number(text))
    })?
}

fn parse_tos(value: &[u8]) -> Option<TosRules> {
    let rules = TosRules::parse(value);
    rules
        .inspect_err(|why| warning!("RDMACM_TOS is ignored: {why}; write it like 4420=104,32"))
        .ok()
}

fn parse_fail_over(value: &[u8]) -> bool {
    if RDMACM_HA.form.check(value).is_err() {
        warning!("RDMACM_HA is ignored: \"{}\" is neither disconnect nor report", Text(value));
    }
    value.eq_ignore_ascii_case(b"disconnect")
}
