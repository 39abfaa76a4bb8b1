//! Signal's built-in fields.

use foldhash::HashMap;

use super::PROTECTED;
use crate::dialect::projection::Projection;
use crate::plan::{Expr, Function, Start};

pub(super) const CANONICAL: [&str; 16] = [
    "message_id",
    "event_type",
    "event_name",
    "anonymous_id",
    "user_id",
    "ip_address",
    "user_agent",
    "page_url",
    "page_path",
    "page_referrer",
    "org_id",
    "pipeline_id",
    "event_timestamp",
    "received_at",
    "properties_json",
    "context_json",
];

pub(super) struct Fields<'n> {
    pub pipeline: Option<&'n str>,
    pub org: Option<&'n str>,
    pub vendor_names: HashMap<String, String>,
    pub is_canonical: bool,
}

/// The value at the first of these paths of the event that has one.
fn first(projection: &mut Projection<'_, '_>, paths: &[&str]) -> Expr {
    Expr::first(paths.iter().map(|path| projection.read(Start::Message, path)).collect())
}

pub(super) fn source_name(projection: &mut Projection<'_, '_>) -> Expr {
    Expr::first(vec![
        first(projection, &["event"]).through(Function::Filled),
        first(projection, &["type"]),
    ])
}

pub(super) fn message_id(projection: &mut Projection<'_, '_>) -> Expr {
    let digest = Expr::path(projection.path(Start::Message, "")).through(Function::Md5);
    Expr::first(vec![
        first(projection, &["messageId", "message_id"]).through(Function::Filled),
        digest,
    ])
}

fn received(projection: &mut Projection<'_, '_>) -> Expr {
    let [camel, snake] = ["receivedAt", "received_at"]
        .map(|key| first(projection, &[key]).through(Function::Instant));
    Expr::first(vec![camel, snake, Expr::Received])
}

pub(super) fn event_time(projection: &mut Projection<'_, '_>) -> Expr {
    Expr::first(vec![
        first(projection, &["timestamp"]).through(Function::Instant),
        received(projection),
    ])
}

impl Fields<'_> {
    /// A built-in field, and where it comes from in words.
    fn built_in(
        &self,
        projection: &mut Projection<'_, '_>,
        name: &str,
    ) -> Option<(Expr, &'static str)> {
        let setting = |text: Option<&str>| {
            Expr::first(Vec::from_iter(text.map(|text| Expr::text(text.to_owned()))))
        };
        let mut at = |paths: &[&'static str]| (first(projection, paths), paths[0]);
        let (value, text) = match name {
            "event_type" => at(&["type"]),
            "anonymous_id" => at(&["anonymousId", "anonymous_id"]),
            "user_id" => at(&["userId", "user_id"]),
            "ip_address" => at(&["context.ip"]),
            "user_agent" => at(&["context.userAgent", "context.user_agent"]),
            "page_url" => at(&["context.page.url"]),
            "page_path" => at(&["context.page.path"]),
            "page_referrer" => at(&["context.page.referrer"]),
            "context_json" => (at(&["context"]).0.through(Function::Json), "context as JSON"),
            "properties_json" => {
                (projection.read(Start::Reading, "").through(Function::Json), "the output as JSON")
            }
            "message_id" => (message_id(projection), "messageId, else the event's MD5"),
            "event_name" if !self.is_canonical && !self.vendor_names.is_empty() => (
                source_name(projection).through(Function::Lookup(self.vendor_names.clone())),
                "the vendor's name, else event, else type",
            ),
            "event_name" | "source_event_name" => (source_name(projection), "event, else type"),
            "org_id" => (setting(self.org), "the setting"),
            "pipeline_id" => (setting(self.pipeline), "the setting"),
            "received_at" => (received(projection), "receivedAt, else the receive time"),
            "event_timestamp" => (event_time(projection), "timestamp, else received_at"),
            _ => return None,
        };
        Some((value.through(Function::Text), text))
    }

    fn outranked(&self, projection: &mut Projection<'_, '_>, name: &str, built_in: Expr) -> Expr {
        if self.is_canonical || PROTECTED.contains(&name) {
            return built_in;
        }
        Expr::first(vec![projection.read(Start::Reading, name), built_in])
    }

    /// What a declared column's source gives.
    pub fn value(&self, projection: &mut Projection<'_, '_>, source: &str) -> Expr {
        match self.built_in(projection, source) {
            Some((built_in, _)) => self.outranked(projection, source, built_in),
            None => projection.read(Start::Reading, source),
        }
    }

    /// Adds a built-in field as a text column.
    pub fn add(&self, projection: &mut Projection<'_, '_>, name: &str) {
        if let Some((built_in, text)) = self.built_in(projection, name) {
            let value = self.outranked(projection, name, built_in);
            projection.add(name, "varchar", value, text);
        }
    }
}
