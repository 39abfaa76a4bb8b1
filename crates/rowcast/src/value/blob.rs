//! The bytes of a blob column's file.

use base64::Engine;
use base64::alphabet::STANDARD;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use bumpalo::Bump;

use super::{Fault, Raw};

/// How a value becomes a file's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Decoding {
    Text,
    Base64,
    #[cfg(feature = "image")]
    Pixels(image::ImageFormat),
}

impl Decoding {
    /// The same, but for pixels, whose format is the extension's.
    pub fn with_extension(self, extension: &str) -> Result<Self, &'static str> {
        if matches!(self, Self::Text | Self::Base64) { Ok(self) } else { Self::pixels(extension) }
    }

    /// Pixels in the format that an extension names; or how to mend the policy.
    #[cfg(feature = "image")]
    pub fn pixels(extension: &str) -> Result<Self, &'static str> {
        match extension.to_ascii_lowercase().as_str() {
            "png" => Ok(Self::Pixels(image::ImageFormat::Png)),
            "jpg" | "jpeg" => Ok(Self::Pixels(image::ImageFormat::Jpeg)),
            "bmp" => Ok(Self::Pixels(image::ImageFormat::Bmp)),
            _ => Err("give the column an \"extension\" of png, jpg, jpeg or bmp"),
        }
    }

    #[cfg(not(feature = "image"))]
    pub fn pixels(_: &str) -> Result<Self, &'static str> {
        Err("build rowcast with its `image` feature")
    }
}

/// A file extension without its leading dot, if it is 1 to 16 letters, digits and inner dots.
pub(crate) fn extension(text: &str) -> Option<&str> {
    let bare = text.strip_prefix('.').unwrap_or(text);
    let is_part = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_alphanumeric());
    (bare.len() <= 16 && bare.split('.').all(is_part)).then_some(bare)
}

pub(crate) fn decode<'a>(raw: Raw<'a>, how: Decoding, arena: &'a Bump) -> Result<&'a [u8], Fault> {
    match (how, raw) {
        (Decoding::Text, _) => Ok(raw.text(arena).as_bytes()),
        (Decoding::Base64, Raw::Text(text)) => base64(text, arena).ok_or(Fault::NotBase64),
        (Decoding::Base64, _) => Err(Fault::NotBase64),
        #[cfg(feature = "image")]
        (Decoding::Pixels(format), _) => {
            super::pixels::encode(raw, format, arena).ok_or(Fault::NotPixels)
        }
    }
}

/// Decodes either alphabet, with or without padding, white space and a `data:` prefix.
pub(crate) fn base64<'a>(text: &str, arena: &'a Bump) -> Option<&'a [u8]> {
    const CONFIG: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::RequireNone)
        .with_decode_allow_trailing_bits(true);
    const ENGINE: GeneralPurpose = GeneralPurpose::new(&STANDARD, CONFIG);

    let text = text.trim_ascii();
    let text = match text.strip_prefix("data:") {
        Some(rest) => rest.split_once(";base64,")?.1,
        None => text,
    };
    let unpadded = text.trim_end_matches(|c: char| c == '=' || c.is_ascii_whitespace());
    if unpadded.is_empty() && !text.is_empty() {
        return None;
    }
    let mut symbols = unpadded.bytes().filter(|b| !b.is_ascii_whitespace()).map(|b| match b {
        b'-' => b'+',
        b'_' => b'/',
        other => other,
    });
    // A piece at a time, so that a large blob is not held a third time.
    let bytes = arena.alloc_slice_fill_copy(unpadded.len() / 4 * 3 + 3, 0);
    let mut piece = [0; 1024];
    let mut length = 0;
    loop {
        let mut filled = 0;
        for (place, symbol) in piece.iter_mut().zip(&mut symbols) {
            *place = symbol;
            filled += 1;
        }
        if filled == 0 {
            return Some(&bytes[..length]);
        }
        length += ENGINE.decode_slice(&piece[..filled], &mut bytes[length..]).ok()?;
    }
}
