//! A line that `mosquitto_sub -F %j` or `%J` recorded.

use super::{Document, Format, Label};
use crate::exec::Reader;
use crate::json::{Json, Kind};
use crate::text::shorten;
use crate::value::Raw;
use crate::value::unpack::ByteSpelling;
use crate::{Code, Context, Reject};

const HELP: &str = "--input-format mqtt reads what `mosquitto_sub -F %j` records: {\"topic\": …, \
                    \"tst\": …, \"payload\": …}";

/// Whether some JSON has the keys of such a line, and no others that a message of its own would have.
pub(super) fn is_line(line: &[u8]) -> bool {
    const PAYLOADS: [&str; 3] = ["payload", "payload_base64", "payload_hex"];
    const OTHERS: [&str; 9] =
        ["topic", "tst", "qos", "retain", "payloadlen", "mid", "properties", "record", "label"];
    let mut reader = Reader::default();
    let Ok((json, arena)) = reader.read(line) else { return false };
    let has = |key: &&str| json.get(key, arena).is_some();
    PAYLOADS.iter().any(has)
        && OTHERS[..2].iter().any(has)
        && json
            .members()
            .map(|(key, _)| key.text(arena))
            .all(|key| PAYLOADS.contains(&key) || OTHERS.contains(&key))
}

/// The payload in a line. Where the line has no topic or time, that of `context` stays.
pub(super) fn open<'a>(
    line: &'a [u8],
    context: &Context<'a>,
    reader: &'a mut Reader,
) -> Result<(Document<'a>, Label), Reject> {
    let (json, arena) = reader.read(line)?;
    let text_of = |value: Json<'a>| match value.kind() {
        Kind::Null => None,
        Kind::Plain | Kind::Escaped => Some(value.text(arena)),
        _ => Some(value.compact(arena)),
    };
    let [mut payload, mut base64, mut hex, mut label, mut time, mut record, mut topic] = [None; 7];
    for (key, value) in json.members() {
        *match key.text(arena) {
            "payload" => &mut payload,
            "payload_base64" => &mut base64,
            "payload_hex" => &mut hex,
            "label" => &mut label,
            "tst" => &mut time,
            "record" => &mut record,
            "topic" => &mut topic,
            _ => continue,
        } = Some(value);
    }
    let spelled =
        [("payload_base64", ByteSpelling::Base64, base64), ("payload_hex", ByteSpelling::Hex, hex)];
    let spelled = spelled
        .into_iter()
        .find_map(|(key, spelling, value)| Some((key, spelling, text_of(value?)?)));
    let text = match (spelled, payload) {
        (Some((key, spelling, text)), _) => {
            spelling.bytes(Raw::Text(text), arena).ok_or_else(|| {
                let message =
                    format!("`{key}` is \"{}\", which is not {}", shorten(text), spelling.name());
                Reject::new(
                    Code::InvalidPayload,
                    message,
                    "mend the line, or the program that recorded it",
                )
            })?
        }
        (None, Some(payload)) => text_of(payload).unwrap_or_default().as_bytes(),
        (None, None) => {
            return Err(Reject::new(Code::InvalidJson, "the record has no `payload`", HELP));
        }
    };
    let label = label.and_then(text_of).and_then(|text| text.parse::<Label>().ok());
    let label = label.filter(|label| label.format != Format::Recording);
    let mut context = *context;
    if let Some(text) = time.and_then(text_of) {
        context.received = text.parse().map_err(|_| {
            let message = format!("`tst` is \"{}\", which is not a timestamp", shorten(text));
            Reject::new(Code::BadTimestamp, message, HELP)
        })?;
        context.is_load_time = false;
    }
    context.record = record.and_then(text_of).or(context.record);
    context.topic = topic.and_then(text_of).or(context.topic);
    Ok((Document { text, context }, label.unwrap_or(Format::Mqtt.into())))
}
