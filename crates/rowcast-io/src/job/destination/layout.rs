//! From what a destination, its policy and its last use say about files, to their settings.

use rowcast::files::{Codec, FileFormat, FileSettings, PathPart};
use serde::{Deserialize, Serialize};

use super::{Destination, Partition, StoreFormat};
use crate::sink::Role;
use crate::sink::files::Files;

/// What a destination has said about files. The catalog keeps it for jobs that say nothing.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Choice {
    format: Option<FileFormat>,
    compression: Option<Codec>,
    partition: Option<Partition>,
    pub raw_csv: bool,
    /// The destination is the `dir` of the policy's sink.
    #[serde(rename = "is_own")]
    pub is_policy_dir: bool,
}

impl Choice {
    /// With what a destination says now.
    pub fn updated(self, destination: &Destination) -> Self {
        let format = match destination.format {
            Some(StoreFormat::Files(format)) => Some(format),
            _ => self.format,
        };
        Self {
            format,
            compression: destination.compression.or(self.compression),
            partition: destination.partition.or(self.partition),
            raw_csv: destination.raw_csv || self.raw_csv,
            ..self
        }
    }

    /// The choice and the destination win over the policy.
    pub fn file_settings(
        &self,
        destination: &Destination,
        of_policy: Option<&FileSettings>,
        role: Role,
    ) -> FileSettings {
        let base = of_policy.cloned().unwrap_or_else(Files::usual_settings);
        let format = self.format.unwrap_or(base.format);
        let is_text = matches!(format, FileFormat::Csv | FileFormat::Jsonl);
        let may_pause = matches!(role, Role::Stream | Role::Service);
        FileSettings {
            format,
            // A policy's own compression is for the formats that hold it inside.
            codec: self.compression.unwrap_or(if is_text { Codec::None } else { base.codec }),
            partition: match self.partition {
                Some(Partition::Day) => PathPart::hive(false),
                Some(Partition::Hour) => PathPart::hive(true),
                Some(Partition::None) => Vec::new(),
                None => base.partition,
            },
            roll_bytes: destination.roll_size.or(base.roll_bytes),
            roll_every: destination.roll_every.or(base.roll_every.filter(|_| may_pause)),
            ..base
        }
    }
}
