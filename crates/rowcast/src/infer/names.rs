//! What a key's name suggests, and the names of drafted columns.

use crate::schema::lowered;
use foldhash::HashSet;

use super::draft::{Column, Scope};

const MOMENTS: &str = "time stamp s sec ms msec millis us usec ns nano utc local gps start end begin stop first last \
    current event sample source server device gateway message msg record log reading measurement capture rx tx \
    receive received send sent publish create creation created update updated report arrival observation";

/// `deviceName` and `Device-Name` are `device_name`.
fn snake(key: &str) -> String {
    let mut spaced = String::new();
    for (previous, c) in [' '].into_iter().chain(key.chars()).zip(key.chars()) {
        if c.is_uppercase() && previous.is_lowercase() && spaced.len() > 1 {
            spaced.push('_');
        }
        spaced.push(c);
    }
    lowered(&spaced).split('_').filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}

fn ends_in(key: &str, words: &str) -> bool {
    snake(key).rsplit('_').next().is_some_and(|last| words.split(' ').any(|word| word == last))
}

fn has_word(key: &str, words: &str) -> bool {
    snake(key).split('_').any(|word| words.split(' ').any(|known| word == known))
}

/// Whether it names a moment, and not a duration, an amount or a label.
pub(super) fn is_time(key: &str) -> bool {
    let is_of_event =
        has_word(key, "last first") && ends_in(key, "sent received seen update changed");
    // Beside most words, as in `cycle_time`, it is a duration.
    let is_moment = |word: &str| MOMENTS.split(' ').any(|known| known == word);
    let has_time = has_word(key, "time") && snake(key).split('_').all(is_moment)
        || has_word(key, "timestamp ts epoch unix date datetime")
        || ends_in(key, "tst at utc created updated modified")
        || ["t", "dt", "origin", "sent", "received", "seen"].contains(&snake(key).as_str());
    let measures = "bytes packets total count counter sum cpu user system busy idle up run running on off \
                    elapsed duration remaining spent operating";
    (has_time || is_of_event) && !has_word(key, measures) && !is_label(key)
}

/// Its digits name something, and count nothing.
pub(super) fn is_label(key: &str) -> bool {
    ends_in(
        key,
        "id uid eui serial sn imei iccid imsi code zip phone version ver rev revision release hex \
         hash fw firmware sw hw build model no number lot batch name address barcode ean gtin upc",
    )
}

pub(super) fn is_amount(key: &str) -> bool {
    has_word(key, "bytes packets total count counter size capacity free used energy wh kwh mwh")
        || ends_in(key, "value sent recv received")
}

pub(super) fn is_readings(key: &str) -> bool {
    ends_in(
        key,
        "readings metrics values measurements samples data records points datapoints entries tags",
    )
}

pub(super) fn holds_things(key: &str) -> bool {
    is_readings(key) || ends_in(key, "payload sensors devices channels machines signals nodes")
}

/// How surely a key names what a table should be for; the lower the surer.
pub(super) fn routing_rank(key: &str) -> Option<usize> {
    const KEYS: &str = "table measurement sensor device_name name device device_id sensor_id \
                        machine asset model kind type";
    KEYS.split(' ').position(|known| known == snake(key))
}

/// Whether a bring can name it: it has one kind of quotes to stand in.
pub(super) fn is_addressable(key: &str) -> bool {
    let needs_quotes = key.contains(['[', ']']) || key.starts_with(['\'', '"']);
    !(needs_quotes && key.contains('\'') && key.contains('"'))
}

/// `None` if the keys have no letter or digit.
pub(super) fn joined<'k>(keys: impl Iterator<Item = &'k str>) -> Option<String> {
    let words: Vec<_> = keys.map(snake).filter(|word| !word.is_empty()).collect();
    (!words.is_empty()).then(|| words.join("_"))
}

/// It counts things, so it has no fractions.
pub(super) fn is_count(key: &str) -> bool {
    ends_in(
        key,
        "seq sequence count cnt counter index idx port status state mode errors packets bytes",
    )
}

/// Names each column by its path. The reading's columns have the first claim.
pub(super) fn assign(columns: &mut [Column<'_>]) {
    let mut taken = HashSet::default();
    let mut order: Vec<_> = columns.iter_mut().collect();
    order.sort_by_key(|column| (column.scope, column.keys.len()));
    for column in order {
        let base = joined(column.keys.iter().copied()).unwrap_or_else(|| "column".to_owned());
        let of_message = match column.scope {
            Scope::Reading => None,
            Scope::Parent => Some(format!("parent_{base}")),
            Scope::Message => Some(format!("message_{base}")),
        };
        let mut candidates = [base.clone()]
            .into_iter()
            .chain(of_message)
            .chain((2..).map(|n| format!("{base}_{n}")));
        column.name = candidates.find(|name| taken.insert(name.to_lowercase())).unwrap_or_default();
    }
}
