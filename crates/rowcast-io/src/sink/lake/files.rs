//! How files are written.

use rowcast::files::FileSettings;

use super::Place;

/// How files are written.
#[derive(Clone, Debug)]
pub struct Files {
    /// Where.
    pub place: Place,
    /// In which folders, formats and sizes. Here `roll_every` holds for any input.
    pub file_settings: FileSettings,
    /// Whether CSV leaves text alone that a spreadsheet would take for a formula.
    pub raw_csv: bool,
    /// How many are made at once on a disk.
    pub threads: usize,
    /// What the caller wants kept with the state, to write the same way again.
    pub choice: String,
}

impl Files {
    pub(super) fn roll_bytes(&self) -> u64 {
        self.file_settings.roll_bytes.unwrap_or(if matches!(self.place, Place::Folder(_)) {
            128 << 20
        } else {
            32 << 20
        })
    }

    /// Under a limit on files, each is committed as it fills, so chunks must be smaller than one.
    pub(crate) fn most_frames(&self) -> Option<usize> {
        let frames = if self.stops_when_full() { 1 } else { (self.roll_bytes() >> 13).max(1) };
        self.file_settings.cap.map(|_| frames as usize)
    }

    pub(crate) fn stops_when_full(&self) -> bool {
        self.file_settings.cap.is_some_and(|cap| !cap.drops_oldest)
    }
}
