//! Lowers `payload`, and the formats of `decode`.

use encoding_rs::Encoding;

use super::Lowering;
use crate::code::Code;
use crate::plan::{CsvOptions, Decoding, Format, HeaderOption, Precision};
use crate::syntax::tree::{Data, Node};
use crate::text::{nearest, shorten};
use crate::value::unpack::ByteSpelling;

const SEPARATORS: [(&str, u8); 5] =
    [(",", b','), (";", b';'), ("|", b'|'), ("tab", b'\t'), ("\t", b'\t')];

fn options_of(format: Format) -> &'static [&'static str] {
    match format {
        Format::Csv => &["separator", "encoding", "header", "skip", "decimal"],
        Format::Influx => &["precision", "fallback"],
        Format::Protobuf => &["proto", "message", "names"],
        _ => &[],
    }
}

impl Lowering<'_, '_> {
    /// The place of a policy's `payload` among the program's decodings.
    pub(super) fn payload(&mut self, body: &Node) -> Option<u32> {
        let decoding = self.decoding(body.get("payload")?, "payload")?;
        let all = &mut self.build.program.decodings;
        let place = all.iter().position(|known| *known == decoding).unwrap_or(all.len());
        if place == all.len() {
            all.push(decoding);
        }
        Some(place as u32)
    }

    /// How a string that `decode` names holds its document.
    pub(super) fn wrapping(&mut self, node: &Node) -> Option<(Option<ByteSpelling>, Decoding)> {
        match node.one_or_many() {
            [word] => {
                let spellings = [("base64", Some(ByteSpelling::Base64)), ("json", None)];
                Some((self.build.word(word, "decode", &spellings)?, Decoding::default()))
            }
            [spelling, format] => {
                let spelling = self.build.word(spelling, "decode", &ByteSpelling::NAMED[..2]);
                let decoding = self.decoding(format, "decode");
                Some((Some(spelling?), decoding?))
            }
            _ => self.build.error(
                Code::BadAttribute,
                node.span,
                "this list must have two entries",
                "first base64 or hex, and then a format: [\"base64\", \"cbor\"]",
            ),
        }
    }

    fn decoding(&mut self, node: &Node, attribute: &str) -> Option<Decoding> {
        if !node.is_object() {
            let format = self.build.word(node, attribute, &Format::NAMED)?;
            return self.with_options(format, node);
        }
        let name = self.build.required(node, "format", "\"csv\"")?;
        let format = self.build.word(name, "format", &Format::NAMED)?;
        let known = options_of(format);
        // An option that had no effect would leave the payloads misread.
        for member in node.members() {
            if member.key != "format" && !known.contains(&member.key.as_str()) {
                let help = match nearest(&member.key, known) {
                    Some(name) => format!("did you mean `{name}`?"),
                    None if known.is_empty() => "remove it".to_owned(),
                    None => format!("it takes {}", known.join(", ")),
                };
                let message =
                    format!("`{}` has no option `{}`", format.name(), shorten(&member.key));
                self.build.fail(Code::BadAttribute, member.key_span, message, help);
            }
        }
        self.with_options(format, node)
    }

    fn with_options(&mut self, format: Format, node: &Node) -> Option<Decoding> {
        let mut decoding = Decoding { format, ..Decoding::default() };
        match format {
            Format::Csv => decoding.csv = self.csv_options(node),
            Format::Influx => {
                if let Some(value) = node.get("precision") {
                    decoding.precision = self.build.word(value, "precision", &Precision::NAMED);
                }
                if let Some(value) = node.get("fallback") {
                    decoding.has_fallback =
                        self.build.word(value, "fallback", &[("json", true)])?;
                }
            }
            #[cfg(feature = "protobuf")]
            Format::Protobuf => decoding.schema = Some(self.proto_schema(node)?),
            #[cfg(not(feature = "protobuf"))]
            Format::Protobuf => {
                let help = "build the rowcast crate with its `protobuf` feature";
                let message = "this build does not read protobuf";
                return self.build.error(Code::BadAttribute, node.span, message, help);
            }
            _ => {}
        }
        Some(decoding)
    }

    pub(super) fn csv_options(&mut self, node: &Node) -> CsvOptions {
        let decimal = self.decimal_mark(node);
        let build = &mut *self.build;
        let separator =
            node.get("separator").and_then(|value| build.word(value, "separator", &SEPARATORS));
        let encoding = node.get("encoding").and_then(|value| {
            let name = build.text(value, "encoding", "\"encoding\": \"windows-1252\"")?;
            Encoding::for_label_no_replacement(name.as_bytes()).or_else(|| {
                let message = format!("there is no encoding `{}`", shorten(name));
                let help = "try windows-1252, shift_jis, gbk, utf-16le or utf-16be";
                build.error(Code::BadAttribute, value.span, message, help)
            })
        });
        let header = node.get("header").and_then(|value| match &value.data {
            Data::List(names) if !names.is_empty() => {
                let name = |name| Some(build.text(name, "header", "[\"time\", \"value\"]")?.into());
                names.iter().map(name).collect::<Option<_>>().map(HeaderOption::Names)
            }
            Data::Number(_) | Data::String(_) => {
                Some(HeaderOption::Row(build.count(node, "header", 1)? as usize))
            }
            _ => build.wrong_type(
                value,
                "header",
                "a row's number or a list of names",
                "\"header\": [\"time\", \"value\"]",
            ),
        });
        let skip = build.count(node, "skip", 0).map(|rows| rows as usize);
        CsvOptions { separator, encoding, header, skip, decimal }
    }

    #[cfg(feature = "protobuf")]
    fn proto_schema(&mut self, node: &Node) -> Option<crate::decode::protobuf::Schema> {
        use crate::decode::protobuf::{Schema, Sources};

        let build = &mut *self.build;
        let (Some(file), Some(message)) = (node.get("proto"), node.get("message")) else {
            let help =
                r#"write {"format": "protobuf", "proto": "meter.proto", "message": "plant.Meter"}"#;
            let cause = "protobuf needs a `proto` file, and the name of a `message` in it";
            return build.error(Code::BadAttribute, node.opening(), cause, help);
        };
        let has_json_names = build.choice(node, "names", &[("proto", false), ("json", true)]);
        let path = build.text(file, "proto", "\"proto\": \"meter.proto\"")?;
        let name = build.text(message, "message", "\"message\": \"plant.Meter\"")?;
        let policy = build.files.get(node.span.file as usize)?.name.clone();
        let loader = build.options.loader;
        let pool =
            Sources::read(path, &|path| loader.file_beside(&policy, path)).and_then(|sources| {
                build.fetched_hashes += &sources.hash;
                sources.compile()
            });
        let pool = match pool {
            Ok(pool) => pool,
            Err((cause, help)) => return build.error(Code::BadAttribute, file.span, cause, help),
        };
        Schema::find(&pool, name, has_json_names).or_else(|| {
            let names = pool.all_messages().map(|message| message.full_name().to_owned());
            let names: Vec<_> = names.filter(|name| !name.starts_with("google.")).collect();
            let help = crate::dialect::attribute::one_of(name, names.iter().map(String::as_str));
            let cause = format!("{} has no message `{}`", shorten(path), shorten(name));
            build.error(Code::BadAttribute, message.span, cause, help)
        })
    }
}
