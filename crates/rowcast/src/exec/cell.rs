//! The value of a declared column.

use bumpalo::Bump;

use super::message::Run;
use super::probe;
use crate::code::Code;
use crate::limits;
use crate::plan::{Apply, BlobRule, Bring, CellRule, Constant, Missing, Path, Source};
use crate::reject::Reject;
use crate::row::Blob;
use crate::text::shorten;
use crate::value::blob::Decoding;
use crate::value::{self, Class, DecimalMark, Fault, Raw, Timestamp, Value, blob, name};

/// The MD5 and the bytes of each long text that was decoded, by where that text is and how. Every
/// row of a message may have the same one.
pub(super) type SharedBlobs<'a> =
    foldhash::HashMap<(usize, usize, Decoding), Result<(&'a str, &'a [u8]), Fault>>;

#[inline]
pub(super) fn constant_value<'a>(
    constant: &'a Constant,
    rule: &CellRule,
    received: Timestamp,
    arena: &'a Bump,
) -> Value<'a> {
    match constant {
        Constant::Value(value) => *value,
        Constant::Text(text) => Value::Text(text),
        Constant::Now => {
            let class = rule.column_type.map_or(Class::Timestamp, |declared| declared.class);
            value::convert(Raw::Instant(received), class, arena).unwrap_or(Value::Null)
        }
    }
}

/// The cell for what is absent, null or `""`. `None` if that is a reject.
#[inline]
pub(super) fn blank_value<'a>(
    raw: Raw<'_>,
    rule: &'a CellRule,
    received: Timestamp,
    arena: &'a Bump,
) -> Option<Value<'a>> {
    let is_text = rule.column_type.is_none_or(|declared| declared.class == Class::Text);
    match (&rule.missing, raw) {
        (Missing::Default(constant), _) => Some(constant_value(constant, rule, received, arena)),
        (Missing::Reject, Raw::Absent) => None,
        (_, Raw::Text(_)) if is_text => Some(Value::Text("")),
        _ => Some(Value::Null),
    }
}

impl<'a> Run<'a, '_> {
    #[inline(always)]
    pub(super) fn cell(&mut self, rule: &'a CellRule) -> Result<Value<'a>, Reject> {
        let (bring, probe) = match &rule.source {
            Source::Constant(constant) => return Ok(self.constant(constant, rule)),
            Source::Computed(formula) => {
                return self
                    .computed(rule, formula, None)
                    .map_err(|problem| self.reject_for(problem));
            }
            Source::Projected(formula, fit) => {
                return Ok(self.projected(formula, fit.as_ref(), rule));
            }
            Source::Bring { bring, probe } => (bring, *probe),
        };
        let raw = self.probed(bring, probe);
        self.convert(raw, self.mark_of(bring), bring, rule)
    }

    /// Gives what was found its column's type. It has a `mark` if it is a cell of a CSV.
    #[inline(always)]
    pub(super) fn convert(
        &mut self,
        raw: Raw<'a>,
        mark: Option<DecimalMark>,
        bring: &'a Bring,
        rule: &'a CellRule,
    ) -> Result<Value<'a>, Reject> {
        if raw.is_blank() {
            return self.blank(raw, bring, rule);
        }
        let arena = self.frame.arena;
        let may_be_epoch = self.cell_mark.is_some()
            && rule.column_type.is_some_and(|it| it.class == Class::Timestamp);
        let raw = if may_be_epoch { value::pointed_epoch(raw, arena) } else { raw };
        let applied = match rule.apply {
            None => Ok(raw),
            Some(Apply::EpochToDatetime) => value::epoch_to_datetime(raw),
            Some(Apply::JsonDump) => Ok(Raw::Text(raw.text(arena))),
        };
        let applied = applied.map_err(|fault| self.unsuitable(raw, bring, fault))?;
        match (&rule.blob, rule.column_type) {
            (None, declared) if let Some(mark) = mark => {
                let class = declared.map(|declared| declared.class);
                value::convert_cell(applied, class, mark, arena)
                    .map_err(|fault| self.unsuitable(raw, bring, fault))
            }
            (None, Some(column_type)) => value::convert(applied, column_type.class, arena)
                .map_err(|fault| self.unsuitable(raw, bring, fault)),
            (None, None) => Ok(value::inferred(applied, arena)),
            (Some(blob_rule), _) => self.blob(applied, bring, blob_rule),
        }
    }

    /// The decimal mark of what a bring gives, if that is a CSV cell.
    #[inline(always)]
    pub(super) fn mark_of(&self, bring: &Bring) -> Option<DecimalMark> {
        if bring.has_lookup {
            return self.mark_among_lookups(bring);
        }
        self.cell_mark.filter(|_| bring.paths().any(Path::is_in_message) && !bring.writes_a_point())
    }

    #[inline(never)]
    fn mark_among_lookups(&self, bring: &Bring) -> Option<DecimalMark> {
        let used = || bring.paths().find(|path| !self.frame.path(path).is_blank());
        self.mark_of_path(bring.only_path().or_else(used)?).filter(|_| !bring.writes_a_point())
    }

    #[inline(always)]
    pub(super) fn mark_of_path(&self, path: &Path) -> Option<DecimalMark> {
        match path.lookup() {
            Some(lookup) => self.frame.lookups[lookup as usize].table.mark,
            None => self.cell_mark.filter(|_| path.is_in_message()),
        }
    }

    #[inline(always)]
    pub(super) fn probed(&mut self, bring: &Bring, probe: Option<u32>) -> Raw<'a> {
        let raw = self.frame.bring(bring);
        if let Some(probe) = probe {
            self.state.findings.note(
                probe,
                !matches!(raw, Raw::Absent),
                bring.paths(),
                &self.frame,
            );
        }
        raw
    }

    #[inline]
    pub(super) fn constant(&self, constant: &'a Constant, rule: &CellRule) -> Value<'a> {
        constant_value(constant, rule, self.frame.context.received, self.frame.arena)
    }

    pub(super) fn blank(
        &self,
        raw: Raw<'a>,
        bring: &Bring,
        rule: &'a CellRule,
    ) -> Result<Value<'a>, Reject> {
        let value = blank_value(raw, rule, self.frame.context.received, self.frame.arena);
        value.ok_or_else(|| self.missing_value(bring))
    }

    #[cold]
    pub(super) fn missing_value(&self, bring: &Bring) -> Reject {
        const ALLOW: &str = "add \"default\": null to the column";
        let help = match probe::nearest(bring.paths(), &self.frame) {
            Some((_, suggestion)) => format!("{suggestion} If it may be absent, {ALLOW}"),
            None if self.frame.topic.is_none() && bring.text.contains("@topic") => {
                "the message has no topic: pass --topic, or --input-format mqtt".to_owned()
            }
            None if self.frame.context.record.is_none() && bring.text.contains("@record") => {
                format!(
                    "only a Kafka record with a key or headers has that; if it may be absent, {ALLOW}"
                )
            }
            None => format!("if it may be absent, {ALLOW}"),
        };
        Reject::new(Code::MissingValue, format!("`{}` is absent", shorten(&bring.text)), help)
    }

    #[cold]
    pub(super) fn unsuitable(&self, raw: Raw<'a>, bring: &Bring, fault: Fault) -> Reject {
        let (code, reason, help) = fault.explain();
        let path = shorten(&bring.text);
        let shown = raw.shown(self.frame.arena);
        Reject::new(code, format!("`{path}` is {shown}, which {reason}"), help)
    }

    #[inline(never)]
    pub(super) fn blob(
        &mut self,
        raw: Raw<'a>,
        bring: &'a Bring,
        rule: &'a BlobRule,
    ) -> Result<Value<'a>, Reject> {
        let arena = self.frame.arena;
        let written = self.checked_name(&rule.extension)?;
        let bad_extension = |help| {
            Reject::new(
                Code::BadBlob,
                format!("\"{}\" cannot be this file's extension", shorten(written)),
                help,
            )
        };
        let extension = match written {
            "" => "",
            _ => blob::extension(written).ok_or_else(|| bad_extension("an extension is 1 to 16 letters, digits and inner dots: cut it out with \"apply\""))?,
        };
        let decoding = rule.decoding.with_extension(extension).map_err(bad_extension)?;
        let decode = || {
            blob::decode(raw, decoding, arena)
                .map(|bytes| (&*arena.alloc_str(&name::md5_hex(bytes)), bytes))
        };
        let decoded = match raw {
            Raw::Text(text) if text.len() < limits::LONG_TEXT => decode(),
            Raw::Text(text) => *self
                .shared_blobs
                .get_or_insert_default()
                .entry((text.as_ptr().addr(), text.len(), decoding))
                .or_insert_with(decode),
            Raw::Nested(json) => *self
                .shared_blobs
                .get_or_insert_default()
                .entry((json.address(), 0, decoding))
                .or_insert_with(decode),
            _ => decode(),
        };
        let (hash, bytes) = decoded.map_err(|fault| self.unsuitable(raw, bring, fault))?;
        let name = if extension.is_empty() {
            hash
        } else {
            arena.alloc_str(&format!("{hash}.{extension}"))
        };
        self.frame.file_size = Some(bytes.len());
        self.row_blobs.push(Blob { name, bytes });
        Ok(Value::Text(name))
    }
}
