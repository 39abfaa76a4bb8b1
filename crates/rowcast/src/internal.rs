//! What `rowcast-io` needs until it maps through a `Session`.
#![allow(missing_docs)]

pub use crate::exec::Reader;
pub use crate::json::{Json, Kind};
pub use crate::syntax::repair::respelled;
use crate::{Context, Findings, Mapper, OnErrorCount, Outcomes, Stage, Timestamp};
pub use simdutf8::basic::from_utf8;

pub trait StageExt {
    fn offset(&self) -> u64;
    fn next_end(&self) -> Option<Timestamp>;
    fn windows(&self) -> Option<String>;
    fn resume(&mut self, offset: u64, windows: Option<&str>) -> serde_json::Result<()>;
    fn pass<'c>(&mut self, context: Context<'c>) -> Context<'c>;
}
impl StageExt for Stage {
    fn next_end(&self) -> Option<Timestamp> {
        self.first_end()
    }
    fn offset(&self) -> u64 {
        self.offset
    }
    fn windows(&self) -> Option<String> {
        self.saved()
    }
    fn resume(&mut self, offset: u64, windows: Option<&str>) -> serde_json::Result<()> {
        self.offset = offset;
        self.restore(windows)
    }
    fn pass<'c>(&mut self, context: Context<'c>) -> Context<'c> {
        self.numbered(context)
    }
}
pub trait MapperExt {
    fn map_payload<'a>(
        &'a mut self,
        message: crate::decode::Payload<'a>,
        context: &Context<'a>,
    ) -> Outcomes<'a>;
    fn take_on_error_counts(&mut self) -> Vec<OnErrorCount>;
    fn into_findings(self) -> Findings;
}
impl MapperExt for Mapper {
    #[inline(always)]
    fn map_payload<'a>(
        &'a mut self,
        message: crate::decode::Payload<'a>,
        context: &Context<'a>,
    ) -> Outcomes<'a> {
        self.run(Some(message), context)
    }
    fn take_on_error_counts(&mut self) -> Vec<OnErrorCount> {
        self.state.findings.take_on_error_counts(&self.program)
    }
    fn into_findings(self) -> Findings {
        self.state.findings
    }
}
impl crate::Plan {
    pub fn on_error_counts(&self, findings: &Findings) -> Vec<OnErrorCount> {
        findings.clone().take_on_error_counts(&self.program)
    }
}
