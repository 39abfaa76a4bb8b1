//! Sizes and spans of time, as flags take them.

use std::time::Duration;

/// A whole number times the unit after it.
fn quantity(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let (_, factor) = units.iter().find(|(known, _)| known.eq_ignore_ascii_case(unit.trim()))?;
    digits.parse::<u64>().ok()?.checked_mul(*factor)
}

pub fn size(text: &str) -> Result<u64, &'static str> {
    let binary = [
        ("k", 1 << 10),
        ("m", 1 << 20),
        ("g", 1 << 30),
        ("kib", 1 << 10),
        ("mib", 1 << 20),
        ("gib", 1 << 30),
    ];
    let decimal = [("", 1), ("b", 1), ("kb", 1000), ("mb", 1_000_000), ("gb", 1_000_000_000)];
    let bytes = quantity(text, &binary).or_else(|| quantity(text, &decimal));
    bytes
        .filter(|&bytes| bytes > 0)
        .ok_or("give a whole number above 0 of bytes, KiB, MiB or GiB, such as 128MiB")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let units = [
        ("ms", 1),
        ("s", 1000),
        ("m", 60_000),
        ("h", 3_600_000),
        ("d", 86_400_000),
        ("w", 604_800_000),
    ];
    let millis = quantity(text, &units).filter(|&millis| millis <= i64::MAX.unsigned_abs() / 1000);
    millis
        .map(Duration::from_millis)
        .ok_or("give a whole number and ms, s, m, h, d or w, such as 30s or 7d")
}

/// A [`duration`] whose unit, if it has none, is seconds.
pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    duration(text).or_else(|help| duration(&format!("{text}s")).map_err(|_| help))
}

/// A [`duration`] for which data is kept. Elsewhere 0 often means for ever.
pub fn lifetime(text: &str) -> Result<Duration, &'static str> {
    let lifetime = duration(text)?;
    if lifetime.is_zero() {
        return Err("that would delete everything; to keep everything, leave the flag out");
    }
    Ok(lifetime)
}
