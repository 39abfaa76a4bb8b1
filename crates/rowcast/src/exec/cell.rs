//! The value of a declared column.

use super::message::Run;
use super::probe;
use crate::code::Code;
use crate::plan::{Apply, BlobRule, Bring, CellRule, Constant, Missing, Source};
use crate::reject::Reject;
use crate::row::Blob;
use crate::value::{self, Class, Fault, Raw, Value, blob, name};
use crate::words::shorten;

/// A blob that all rows of a message have, or why they all fail.
pub(super) struct SharedBlob<'a> {
    bring: &'a str,
    rule: &'a BlobRule,
    blob: Result<Blob<'a>, Reject>,
}

impl<'a> Run<'a, '_> {
    #[inline(always)]
    pub(super) fn cell(&mut self, rule: &'a CellRule) -> Result<Value<'a>, Reject> {
        let (bring, probe) = match &rule.source {
            Source::Constant(constant) => return Ok(self.constant(constant, rule)),
            Source::Formula(formula) => {
                let class = rule.column_type.map_or(Class::Text, |declared| declared.class);
                return Ok(self.formula(formula, class));
            }
            Source::Bring { bring, probe } => (bring, *probe),
        };
        if let Some(blob_rule) = &rule.blob
            && let Some(blob) = self.shared_blob(bring, blob_rule)
        {
            return blob.map(|blob| self.attach(blob));
        }
        let raw = self.frame.bring(bring);
        if let Some(probe) = probe {
            self.state.findings.note(
                probe,
                !matches!(raw, Raw::Absent),
                bring.paths(),
                &self.frame,
            );
        }
        if raw.is_blank() {
            return self.blank(raw, bring, rule);
        }
        let arena = self.frame.arena;
        let applied = match rule.apply {
            None => Ok(raw),
            Some(Apply::EpochToDatetime) => value::epoch_to_datetime(raw),
            Some(Apply::JsonDump) => Ok(Raw::Text(raw.text(arena))),
        };
        let applied = applied.map_err(|fault| self.unsuitable(raw, bring, fault))?;
        match (&rule.blob, rule.column_type) {
            (None, Some(column_type)) => value::convert(applied, column_type.class, arena)
                .map_err(|fault| self.unsuitable(raw, bring, fault)),
            (None, None) => Ok(value::inferred(applied, arena)),
            (Some(blob_rule), _) => self.blob(applied, bring, blob_rule),
        }
    }

    #[inline]
    fn constant(&self, constant: &'a Constant, rule: &CellRule) -> Value<'a> {
        match constant {
            Constant::Value(value) => *value,
            Constant::Text(text) => Value::Text(text),
            Constant::Now => {
                let class = rule.column_type.map_or(Class::Timestamp, |declared| declared.class);
                value::convert(Raw::Instant(self.frame.received), class, self.frame.arena)
                    .unwrap_or(Value::Null)
            }
        }
    }

    fn blank(&self, raw: Raw<'a>, bring: &Bring, rule: &'a CellRule) -> Result<Value<'a>, Reject> {
        let is_text = rule.column_type.is_none_or(|declared| declared.class == Class::Text);
        match (&rule.missing, raw) {
            (Missing::Default(constant), _) => Ok(self.constant(constant, rule)),
            (Missing::Reject, Raw::Absent) => Err(self.missing_value(bring)),
            (_, Raw::Text(_)) if is_text => Ok(Value::Text("")),
            _ => Ok(Value::Null),
        }
    }

    #[cold]
    fn missing_value(&self, bring: &Bring) -> Reject {
        const ALLOW: &str = "add \"default\": null to the column";
        let help = match probe::nearest(bring.paths(), &self.frame) {
            Some((_, suggestion)) => format!("{suggestion} If it may be absent, {ALLOW}"),
            None => format!("if it may be absent, {ALLOW}"),
        };
        Reject::new(Code::MissingValue, format!("`{}` is absent", shorten(&bring.text)), help)
    }

    #[cold]
    fn unsuitable(&self, raw: Raw<'a>, bring: &Bring, fault: Fault) -> Reject {
        let (code, reason, help) = fault.explain();
        let (path, shown) = (shorten(&bring.text), raw.shown(self.frame.arena));
        Reject::new(code, format!("`{path}` is {shown}, which {reason}"), help)
    }

    fn shared_blob(&self, bring: &Bring, rule: &BlobRule) -> Option<Result<Blob<'a>, Reject>> {
        let same = |shared: &&SharedBlob<'_>| shared.bring == bring.text && shared.rule == rule;
        let shared = self.shared_blobs.iter().find(same).filter(|_| bring.reads_only_message())?;
        Some(shared.blob.clone())
    }

    #[inline(never)]
    fn blob(
        &mut self,
        raw: Raw<'a>,
        bring: &'a Bring,
        rule: &'a BlobRule,
    ) -> Result<Value<'a>, Reject> {
        let arena = self.frame.arena;
        let decoded = blob::decode(raw, rule.decoding, arena);
        let blob = decoded.map_err(|fault| self.unsuitable(raw, bring, fault)).map(|bytes| {
            let mut name = name::md5_hex(bytes);
            name.extend(rule.extension.iter().flat_map(|extension| [".", extension]));
            Blob { name: arena.alloc_str(&name), bytes }
        });
        if bring.reads_only_message() {
            self.shared_blobs.push(SharedBlob { bring: &bring.text, rule, blob: blob.clone() });
        }
        blob.map(|blob| self.attach(blob))
    }

    fn attach(&mut self, blob: Blob<'a>) -> Value<'a> {
        self.frame.file_size = Some(blob.bytes.len());
        self.row_blobs.push(blob);
        Value::Text(blob.name)
    }
}
