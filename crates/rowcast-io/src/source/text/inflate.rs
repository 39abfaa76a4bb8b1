//! gzip members and zstd frames, one after another. The checksum of each comes at its end.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Seek};
use std::path::{Path, PathBuf};

use flate2::bufread::GzDecoder;
use tempfile::SpooledTempFile;

use super::stream::Stream;

/// How far from the length in its trailer a damaged member may end.
const LENGTH_SLACK: u32 = 256 << 10;

/// Remembers the last four bytes, which in a whole gzip file are its last member's length.
struct Raw {
    stream: Stream,
    last: u32,
}

impl Read for Raw {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        for &byte in &buffer[count.saturating_sub(4)..count] {
            self.last = self.last >> 8 | u32::from(byte) << 24;
        }
        Ok(count)
    }
}

enum Member {
    Gzip(Box<GzDecoder<BufReader<Raw>>>),
    Zstd(zstd::Decoder<'static, BufReader<Raw>>),
}

pub(super) struct Inflated {
    /// `None` after the last.
    member: Option<Member>,
    /// What it has given, as its trailer counts that.
    length: u32,
}

fn buffered(stream: Stream) -> BufReader<Raw> {
    BufReader::with_capacity(1 << 16, Raw { stream, last: 0 })
}

impl Inflated {
    pub fn gzip(raw: Stream) -> Self {
        Self { member: Some(Member::Gzip(Box::new(GzDecoder::new(buffered(raw))))), length: 0 }
    }

    pub fn zstd(raw: Stream) -> io::Result<Self> {
        let frame = zstd::Decoder::with_buffer(buffered(raw))?.single_frame();
        Ok(Self { member: Some(Member::Zstd(frame)), length: 0 })
    }

    /// With a `scratch` folder, no byte of a member is given before its end.
    pub fn into_stream(self, scratch: Option<&Path>) -> Stream {
        match scratch {
            Some(folder) => Box::new(Verified {
                inflated: self,
                scratch: folder.to_owned(),
                ready: None,
                cut: None,
            }),
            None => Box::new(self),
        }
    }

    /// Reads on in the current member.
    fn read_member(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = match &mut self.member {
            Some(Member::Gzip(member)) => member.read(buffer),
            Some(Member::Zstd(frame)) => frame.read(buffer),
            None => Ok(0),
        };
        let damaged = |cause: String| io::Error::new(ErrorKind::InvalidData, cause);
        match read {
            Ok(count) => {
                self.length = self.length.wrapping_add(count as u32);
                Ok(count)
            }
            Err(error) if error.kind() == ErrorKind::UnexpectedEof && self.has_eaten_trailer() => {
                Err(damaged("its data runs on into its checksum".to_owned()))
            }
            Err(error) if error.kind() == ErrorKind::Other => Err(damaged(error.to_string())),
            Err(error) => Err(error),
        }
    }

    /// Damage can make a whole member seem cut. Then the file ends with about the length that was read.
    fn has_eaten_trailer(&self) -> bool {
        let Some(Member::Gzip(member)) = &self.member else { return false };
        member.get_ref().get_ref().last.abs_diff(self.length) < LENGTH_SLACK.min(self.length / 2)
    }

    /// Goes on to the next member, past any padding. Tells whether there is one.
    fn next_member(&mut self) -> io::Result<bool> {
        let (mut rest, is_gzip) = match self.member.take() {
            Some(Member::Gzip(member)) => (member.into_inner(), true),
            Some(Member::Zstd(frame)) => (frame.finish(), false),
            None => return Ok(false),
        };
        while let [0 | b'\n' | b'\r', ..] = rest.fill_buf()? {
            rest.consume(1);
        }
        self.length = 0;
        self.member = match rest.buffer() {
            [] => None,
            _ if is_gzip => Some(Member::Gzip(Box::new(GzDecoder::new(rest)))),
            _ => Some(Member::Zstd(zstd::Decoder::with_buffer(rest)?.single_frame())),
        };
        Ok(self.member.is_some())
    }
}

impl Read for Inflated {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.read_member(buffer)?;
            if count > 0 || buffer.is_empty() || !self.next_member()? {
                return Ok(count);
            }
        }
    }
}

/// For a pipe, which cannot be checked first and then read again.
struct Verified {
    inflated: Inflated,
    scratch: PathBuf,
    ready: Option<SpooledTempFile>,
    /// What ended the member that is ready, which can never be verified.
    cut: Option<io::Error>,
}

impl Read for Verified {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(ready) = &mut self.ready {
                let count = ready.read(buffer)?;
                if count > 0
                    || buffer.is_empty()
                    || self.cut.is_none() && !self.inflated.next_member()?
                {
                    return Ok(count);
                }
            }
            if let Some(cut) = self.cut.take() {
                return Err(cut);
            }
            let mut member = tempfile::spooled_tempfile_in(1 << 20, &self.scratch);
            let mut reader =
                super::stream::ReadWith(|piece: &mut [u8]| self.inflated.read_member(piece));
            match io::copy(&mut reader, &mut member) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => self.cut = Some(error),
                other => _ = other?,
            }
            member.rewind()?;
            self.ready = Some(member);
        }
    }
}
