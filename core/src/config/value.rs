//! Reading the value of a key. An error says what would have been right.

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use crate::Address;

/// Kafka's protocol carries sizes and times as 32-bit integers.
const LARGEST: usize = i32::MAX as usize;

/// An enum whose values have names.
pub(super) trait Choice: Copy + PartialEq + 'static {
    const NAMES: &[(&str, Self)];
}

/// A typed value, which reaches the table as the text that a file would hold.
pub(super) trait ToText {
    fn to_text(&self) -> String;
}

impl<T: Choice> ToText for T {
    fn to_text(&self) -> String {
        let named = T::NAMES.iter().find(|(_, choice)| choice == self);
        named.map_or("", |(name, _)| name).to_owned()
    }
}

impl ToText for &str {
    fn to_text(&self) -> String {
        (*self).to_owned()
    }
}

impl ToText for &[&str] {
    fn to_text(&self) -> String {
        self.join(",")
    }
}

impl ToText for &Path {
    fn to_text(&self) -> String {
        self.display().to_string()
    }
}

impl ToText for usize {
    fn to_text(&self) -> String {
        self.to_string()
    }
}

/// Rounds up to whole milliseconds, because to some keys 0 means "never".
impl ToText for Duration {
    fn to_text(&self) -> String {
        let millis = self.as_nanos().div_ceil(1_000_000);
        millis.min(LARGEST as u128).to_string()
    }
}

impl Choice for bool {
    const NAMES: &[(&str, Self)] = &[("true", true), ("false", false)];
}

/// A value as an error may quote it. One that has swallowed the next line of its file, or has
/// credentials in the manner of a URL or of a connection string, is not repeated.
pub(super) fn shown(value: &str) -> String {
    if value.contains(['=', '@', '\n']) || value.len() > 200 {
        return "the value".into();
    }
    format!("{value:?}")
}

pub(super) fn text(value: &str, target: &mut String) -> Result<(), String> {
    value.clone_into(target);
    Ok(())
}

/// Empty text means "not set".
pub(super) fn optional<T>(
    text: &str,
    read: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    (!text.is_empty()).then(|| read(text)).transpose()
}

pub(super) fn number(value: &str, range: RangeInclusive<usize>) -> Result<usize, String> {
    let (min, max) = (range.start(), range.end());
    value
        .parse()
        .ok()
        .filter(|number| range.contains(number))
        .ok_or_else(|| format!("{} is not a whole number from {min} to {max}", shown(value)))
}

pub(super) fn at_least(value: &str, min: usize) -> Result<usize, String> {
    number(value, min..=LARGEST)
}

pub(super) fn millis(value: &str, min: usize) -> Result<Duration, String> {
    at_least(value, min).map(|millis| Duration::from_millis(millis as u64))
}

/// Java reads these keys as 64-bit numbers, so people also write "never" as a huge one.
pub(super) fn period_or_never(millis: &str, never: &[&str]) -> Result<Duration, String> {
    match millis.parse::<i64>() {
        _ if never.contains(&millis) => Ok(Duration::MAX),
        Ok(huge) if huge > i32::MAX.into() => Ok(Duration::MAX),
        _ => self::millis(millis, 1),
    }
}

/// A wait that may be none at all, or have no end.
pub(super) fn patience(millis: &str) -> Result<Duration, String> {
    match millis {
        "0" => Ok(Duration::ZERO),
        _ => period_or_never(millis, &[]),
    }
}

/// librdkafka takes fractions here.
pub(super) fn fractional_millis(value: &str) -> Result<Duration, String> {
    let fraction = value.parse().ok().filter(|_| value.contains('.'));
    let fraction = fraction.and_then(|millis: f64| Duration::try_from_secs_f64(millis / 1e3).ok());
    fraction.map_or_else(|| millis(value, 0), Ok)
}

pub(super) fn flag(value: &str) -> Result<bool, String> {
    // These are librdkafka's.
    let short = [("t", true), ("1", true), ("f", false), ("0", false)];
    one_of(value, &short).or_else(|_| choice(value))
}

pub(super) fn choice<T: Choice>(value: &str) -> Result<T, String> {
    one_of(value, T::NAMES)
}

pub(super) fn names<T>(choices: &[(&str, T)]) -> String {
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    names.join(", ")
}

pub(super) fn one_of<T: Clone>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case(value));
    found
        .map(|(_, choice)| choice.clone())
        .ok_or_else(|| format!("{} is not one of {}", shown(value), names(choices)))
}

/// Text that goes on the wire, where it has a 16-bit length. Empty text means "not set".
pub(super) fn name(value: &str) -> Result<Option<String>, String> {
    if value.len() > i16::MAX as usize {
        return Err(format!("is longer than {} bytes", i16::MAX));
    }
    Ok((!value.is_empty()).then(|| value.to_owned()))
}

pub(super) fn list(value: &str) -> impl Iterator<Item = &str> {
    value
        .split(',')
        .map(str::trim)
        .filter(|item| !item.is_empty())
}

/// `host`, `host:port` or `[ipv6]:port`, after an optional listener name as in `PLAINTEXT://`.
pub(super) fn address(value: &str) -> Result<Address, String> {
    let rest = value.split_once("://").map_or(value, |(_, rest)| rest);
    let (host, port) = match rest.rsplit_once(':') {
        Some((host, port)) if !rest.ends_with(']') => (host, port.parse().ok()),
        _ => (rest, Some(9092)),
    };
    let bracketed = host
        .strip_prefix('[')
        .and_then(|host| host.strip_suffix(']'));
    let host = bracketed.unwrap_or(host);
    let allowed = |c: char| c.is_alphanumeric() || "-._:%".contains(c);
    match port {
        Some(port @ 1..) if !host.is_empty() && host.chars().all(allowed) => {
            Ok(Address::new(host, port))
        }
        _ => Err(format!("{} is not host:port", shown(value))),
    }
}

/// The ISO 8601 durations that Java reads: days, hours, minutes and seconds, as in `P1DT12H`.
pub(super) fn iso_duration(value: &str) -> Result<Duration, String> {
    let read = || {
        let upper = value.to_ascii_uppercase();
        let rest = upper
            .strip_prefix('P')
            .filter(|rest| !rest.ends_with('T'))?;
        let (date, time) = rest.split_once('T').unwrap_or((rest, ""));
        let days = seconds_in(date, &[('D', 86_400.0)])?;
        let within_day = seconds_in(time, &[('H', 3_600.0), ('M', 60.0), ('S', 1.0)])?;
        Duration::try_from_secs_f64(days + within_day)
            .ok()
            .filter(|_| !rest.is_empty())
    };
    read().ok_or_else(|| {
        format!(
            "{} is not a duration such as PT30M or P1DT12H",
            shown(value)
        )
    })
}

fn seconds_in(mut text: &str, units: &[(char, f64)]) -> Option<f64> {
    let mut total = 0.0;
    for &(unit, seconds) in units {
        if let Some((count, rest)) = text.split_once(unit) {
            total += seconds * count.parse::<f64>().ok().filter(|count| *count >= 0.0)?;
            text = rest;
        }
    }
    text.is_empty().then_some(total)
}
