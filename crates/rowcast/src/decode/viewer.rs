//! The documents of messages that no policy has named a format for.

use super::{Decoder, Document, Format, Label, Labelled, Recorded, Verdict};
use crate::{Plan, Reject};

const ANY: &str =
    r#"{"mapping": {"id": "any", "dbms": "any", "table": "any", "schema": {"*": {"type": "*"}}}}"#;

/// Decodes each message in the format that it shows. It remembers Sparkplug births.
pub struct Viewer(Option<Decoder>);

impl Default for Viewer {
    fn default() -> Self {
        Self(Plan::compile(ANY).ok().as_ref().map(Decoder::new))
    }
}

impl Viewer {
    /// Gives `each` the documents of a message, or for a part that has none, the reason.
    pub fn view(&mut self, message: &Recorded, each: impl FnMut(Result<Document<'_>, Reject>)) {
        self.view_as(message, message.format(), each);
    }

    pub(crate) fn view_as(
        &mut self,
        message: &Recorded,
        format: Format,
        mut each: impl FnMut(Result<Document<'_>, Reject>),
    ) {
        let Some(decoder) = &mut self.0 else { return };
        let label = match format {
            _ if format == message.label.format => message.label.clone(),
            Format::Json => Format::Mqtt.into(),
            _ => Label::from(format),
        };
        decoder.decode(
            Labelled { label: &label, ..message.labelled() },
            &message.context(),
            |decoded| match decoded.verdict {
                Verdict::Document if !decoded.document.text.is_empty() => {
                    each(Ok(decoded.document))
                }
                Verdict::Rejected(reject) => each(Err(reject)),
                _ => {}
            },
        );
    }
}
