//! Protocol Buffers, by a `.proto` file.

mod sources;

use prost_reflect::{
    DescriptorPool, DynamicMessage, Kind, MapKey, MessageDescriptor, ReflectMessage, Value,
};

pub(crate) use sources::Sources;

use super::wire::{Message, Wire};
use super::writer::{Flaw, Result, Writer};
use crate::limits;

/// About what a decoded value takes, with the room that its list leaves spare.
const VALUE_BYTES: usize = 128;

/// A type of message, and how its keys are spelled.
#[derive(Clone, Debug)]
pub(crate) struct Schema {
    message: MessageDescriptor,
    has_json_names: bool,
}

/// Two policies that name one file have a pool each.
impl PartialEq for Schema {
    fn eq(&self, other: &Self) -> bool {
        let [pool, other_pool] = [self, other].map(|it| it.message.parent_pool());
        self.has_json_names == other.has_json_names
            && self.message.full_name() == other.message.full_name()
            && pool.file_descriptor_protos().eq(other_pool.file_descriptor_protos())
    }
}

impl Schema {
    /// The package may be left out of a name that only one message has.
    pub fn find(pool: &DescriptorPool, name: &str, has_json_names: bool) -> Option<Self> {
        let mut bare = pool.all_messages().filter(|message| message.name() == name);
        let only = bare.next().filter(|_| bare.next().is_none());
        Some(Self { message: pool.get_message_by_name(name).or(only)?, has_json_names })
    }

    pub(super) fn write(&self, bytes: &[u8], out: &mut Writer) -> Result {
        let most = 2 * out.limit / VALUE_BYTES;
        if bytes.len() > most && count_values(Message::new(bytes), &self.message, 0)? > most {
            return Err(Flaw::too_large(0, out.limit));
        }
        let help = "check the policy's \"proto\" and \"message\"; in a file, each message has its length in front";
        let message = DynamicMessage::decode(self.message.clone(), bytes).map_err(|error| {
            // The crate gives no place, but broken framing has one.
            let framing = count_values(Message::new(bytes), &self.message, 0).err();
            framing.unwrap_or_else(|| Flaw::new(0, error.to_string())).with_help(help)
        })?;
        // Another type of message would pass for one whose values are all 0.
        if message.unknown_fields().next().is_some() && message.fields().next().is_none() {
            let cause = format!("none of its fields is one of `{}`", self.message.full_name());
            return Err(Flaw::new(0, cause).with_help(help));
        }
        self.message(&message, out)
    }

    fn message(&self, message: &DynamicMessage, out: &mut Writer) -> Result {
        let descriptor = message.descriptor();
        if descriptor.package_name() == "google.protobuf"
            && let Some(written) = self.well_known(message, descriptor.name(), out)
        {
            return written;
        }
        out.raw("{");
        for field in descriptor.fields() {
            if !field.supports_presence() || message.has_field(&field) {
                out.key(if self.has_json_names { field.json_name() } else { field.name() }, 0)?;
                self.value(&message.get_field(&field), &field.kind(), out)?;
            }
        }
        out.raw("}");
        out.check(0, 0)
    }

    /// The types that stand for a time, or for the one value that they hold.
    fn well_known(&self, message: &DynamicMessage, name: &str, out: &mut Writer) -> Option<Result> {
        let field = match name {
            "Timestamp" => {
                let seconds = message.get_field_by_number(1)?.as_i64()?;
                let nanos = message.get_field_by_number(2)?.as_i32()?;
                return Some(out.time(i128::from(seconds) * 1_000_000_000 + i128::from(nanos), 0));
            }
            "Value" => message.fields().map(|(field, _)| field).find(|field| field.number() > 1),
            _ if name == "Struct" || name.ends_with("Value") && name != "EnumValue" => {
                message.descriptor().get_field(1)
            }
            _ => return None,
        };
        let Some(field) = field else {
            out.raw("null");
            return Some(Ok(()));
        };
        Some(self.value(&message.get_field(&field), &field.kind(), out))
    }

    fn value(&self, value: &Value, kind: &Kind, out: &mut Writer) -> Result {
        match value {
            Value::Bool(flag) => out.flag(*flag),
            Value::I32(number) => out.integer(*number),
            Value::I64(number) => out.integer(*number),
            Value::U32(number) => out.integer(*number),
            Value::U64(number) => out.integer(*number),
            Value::F32(number) => out.float(*number),
            Value::F64(number) => out.float(*number),
            Value::String(text) => out.string(text, 0)?,
            Value::Bytes(bytes) => out.base64(bytes, 0)?,
            Value::EnumNumber(number) => {
                match kind.as_enum().and_then(|it| it.get_value(*number)) {
                    Some(known) => out.string(known.name(), 0)?,
                    None => out.integer(*number),
                }
            }
            Value::Message(message) => self.message(message, out)?,
            Value::List(elements) => {
                out.raw("[");
                for element in elements {
                    out.comma();
                    self.value(element, kind, out)?;
                }
                out.raw("]");
            }
            Value::Map(entries) => {
                let inner = kind.as_message().map(|entry| entry.map_entry_value_field().kind());
                let mut entries = Vec::from_iter(entries);
                entries.sort_by_key(|(key, _)| *key);
                out.raw("{");
                for (key, value) in entries {
                    out.key(&key_text(key), 0)?;
                    self.value(value, inner.as_ref().unwrap_or(kind), out)?;
                }
                out.raw("}");
            }
        }
        out.check(0, 0)
    }
}

fn key_text(key: &MapKey) -> String {
    match key {
        MapKey::Bool(flag) => flag.to_string(),
        MapKey::I32(number) => number.to_string(),
        MapKey::I64(number) => number.to_string(),
        MapKey::U32(number) => number.to_string(),
        MapKey::U64(number) => number.to_string(),
        MapKey::String(text) => text.clone(),
    }
}

/// At least as many as decoding would make.
fn count_values(mut bytes: Message<'_>, of: &MessageDescriptor, depth: usize) -> Result<usize> {
    if depth > limits::DEPTH {
        return Err(Flaw::too_deep(bytes.at));
    }
    let mut count = 0;
    while let Some((number, value)) = bytes.field()? {
        let kind = u32::try_from(number).ok().and_then(|it| of.get_field(it)).map(|it| it.kind());
        count += match (value, kind) {
            // Its first field makes room for a dozen.
            (Wire::Bytes(inner), Some(Kind::Message(of))) => {
                6 + count_values(inner, &of, depth + 1)?
            }
            (Wire::Bytes(_), None | Some(Kind::String | Kind::Bytes)) => 1,
            (Wire::Bytes(packed), Some(Kind::Double)) => packed.bytes.len() / 8,
            (Wire::Bytes(packed), Some(Kind::Float)) => packed.bytes.len() / 4,
            (Wire::Bytes(packed), _) => packed.bytes.len(),
            _ => 1,
        };
    }
    Ok(count)
}
