//! The records of format 1, as format 2 has them.

use std::collections::BTreeMap;

use rowcast::schema::md5_hex;
use rowcast::text::{is_secret_name, without_passwords};
use serde_json::Value;

use super::{PolicyRecord, StoredLoad};

/// Takes the values of variables out of a plan's identity, as `Plan::identity` now does. Gives that, and
/// the format of files that followed it.
fn hashed_identity(text: &str) -> Option<(Value, &str)> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<Value>();
    let mut identity = values.next()?.ok()?;
    for value in identity.get_mut(3)?.as_object_mut()?.values_mut() {
        *value = md5_hex(value.as_str()?.as_bytes()).into();
    }
    Some((identity, &text[values.byte_offset()..]))
}

/// The key of a program's open windows, which has its plan's identity in it. `None` for any other key.
pub(crate) fn windows_key(key: &str) -> Option<String> {
    let (identity, _) = hashed_identity(key.strip_prefix("windows of ")?)?;
    Some(format!("windows of {identity}"))
}

impl StoredLoad {
    pub fn upgrade(&mut self) {
        let old = std::mem::take(&mut self.identity);
        let Some((identity, file_format)) = hashed_identity(&old) else { return };
        let hashes: BTreeMap<String, String> =
            serde_json::from_value(identity[3].clone()).unwrap_or_default();
        let settings =
            hashes.into_iter().map(|(name, hash)| (format!("--var {name}"), hash)).collect();
        let keys = identity[0].as_array().into_iter().flatten().filter_map(Value::as_str);
        let record = PolicyRecord { destination: None, settings };
        self.record.policies = keys.map(|key| (key.to_owned(), record.clone())).collect();
        self.record.destination_flags =
            Some([1, 2].map(|place| identity[place].as_str().map(str::to_owned)));
        file_format.clone_into(&mut self.record.file_format);
    }
}

/// A reject's flags without the values of variables that are named like secrets, or are URLs with one. Which of the others
/// went into rows was not recorded, and a replay needs those. `None` if there are none.
pub(crate) fn flags_without_secrets(text: &str) -> Option<String> {
    let mut flags: Value = serde_json::from_str(text).ok()?;
    let variables = flags.get_mut("vars")?.as_object_mut()?;
    let is_secret = |(name, value): &(&String, &Value)| {
        is_secret_name(name) || value.as_str().is_some_and(|text| without_passwords(text) != text)
    };
    let secrets: Vec<_> =
        variables.iter().filter(is_secret).map(|(name, _)| name.clone()).collect();
    variables.retain(|name, _| !secrets.contains(name));
    flags["hashed"] = Some(secrets).filter(|secrets| !secrets.is_empty())?.into();
    Some(flags.to_string())
}
