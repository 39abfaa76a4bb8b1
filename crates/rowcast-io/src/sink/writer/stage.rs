//! Keeps a stage's offset and open windows with the rows.

use rowcast::Stage;
use rowcast::internal::StageExt;

use super::Writer;
use crate::error::{Error, Result};
use crate::sink::state::meta;

impl Writer {
    /// Has a stage go on from the store's offset, and from the windows that a stream left open.
    pub(crate) fn resume_stage(&mut self, stage: &mut Stage, stream: Option<&str>) -> Result<()> {
        let offset = self.value(meta::OFFSET)?.and_then(|text| text.parse().ok()).unwrap_or(0);
        let windows =
            stream.map(|stream| self.value(&meta::windows(stream))).transpose()?.flatten();
        stage.resume(offset, windows.as_deref()).map_err(|error| {
            let message =
                format!("the open windows in {} cannot be read: {error}", self.folder.display());
            Error::new(message, "use the rowcast that wrote them")
        })
    }

    /// Has the next commit include a stage, which must have given all that was written.
    pub(crate) fn note_stage(&mut self, stage: &Stage, stream: Option<&str>) -> Result<()> {
        self.set_value(meta::OFFSET, Some(&stage.offset().to_string()))?;
        stream.iter().try_for_each(|stream| {
            self.set_value(&meta::windows(stream), stage.windows().as_deref())
        })
    }
}
