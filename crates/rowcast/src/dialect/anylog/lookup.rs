//! Lowers `lookups`, and reads their tables.

use std::sync::Arc;

use bumpalo::Bump;

use super::Lowering;
use super::path::{Origin, hop};
use crate::code::Code;
use crate::decode::CsvTable;
use crate::dialect::attribute::one_of;
use crate::json::{self, Document, Kind};
use crate::key_index::SEPARATOR;
use crate::plan::{Base, Hop, Lookup, LookupTable, Path, Place};
use crate::syntax::bring::{self, Step};
use crate::syntax::tree::{Data, Member, Node};
use crate::syntax::{Span, repair};
use crate::text::shorten;
use crate::value::Raw;
use crate::value::name::md5_hex;

const ATTRIBUTES: &[&str] =
    &["file", "rows", "key", "by", "separator", "encoding", "header", "skip", "decimal"];
const EXAMPLE: &str = r#""lookups": {"asset": {"file": "assets.csv", "key": "tag", "by": "[id]"}}"#;

/// The cause and the fix.
type Refusal = (String, String);

/// A table that is being filled.
#[derive(Default)]
struct Filling {
    table: LookupTable,
    keys: Vec<String>,
    /// That of each row that the table has: in a CSV, its line.
    numbers: Vec<usize>,
    nodes: Vec<json::Node>,
    arena: Bump,
    has_keyless_row: bool,
}

impl Filling {
    fn add(&mut self, number: usize, object: &str) -> Result<(), Refusal> {
        let noun = if self.table.header.is_empty() { "row" } else { "line" };
        self.arena.reset();
        let scanned = json::scan(object, &mut self.nodes);
        let document = Document::new(object, &self.nodes);
        if scanned.is_err() || !document.at(0).is(Kind::Object) {
            let help = r#"give a list of objects: [{"tag": "007", "line": "Press"}]"#;
            return Err((format!("its {noun} {number} is no object"), help.to_owned()));
        } else if self.table.is_full() {
            return Err((
                "it is over 1 GiB".to_owned(),
                "leave out the columns that no policy reads".to_owned(),
            ));
        }
        let part = |key: &str| Some(Raw::of(document.at(0).get(key, &self.arena)?, &self.arena));
        let parts: Vec<_> =
            self.keys.iter().map(|key| part(key).map_or("", |raw| raw.text(&self.arena))).collect();
        // As a spreadsheet's notes and subtotals have. No reading could match it.
        if parts.iter().all(|part| part.is_empty()) {
            self.has_keyless_row = true;
            return Ok(());
        }
        let key = parts.iter().map(|part| part.as_bytes()).collect::<Vec<_>>().join(&SEPARATOR);
        self.table.add(&key, object, &self.nodes).map_err(|earlier| {
            let key = shorten(&parts.join(", "));
            let cause = format!(
                "its {noun}s {} and {number} both have the key \"{key}\"",
                self.numbers[earlier]
            );
            (
                cause,
                "remove one, or tell them apart by a second column in \"key\" and \"by\""
                    .to_owned(),
            )
        })?;
        self.numbers.push(number);
        Ok(())
    }

    fn add_json(&mut self, text: &str) -> Result<(), Refusal> {
        let mut nodes = Vec::new();
        let text = repair::repair(text);
        let help = || r#"give a list of objects: [{"tag": "007", "line": "Press"}]"#.to_owned();
        if let Err(mut error) = json::scan(&text, &mut nodes) {
            let line = 1 + text.bytes().take(*error.offset()).filter(|&byte| byte == b'\n').count();
            return Err((format!("it stops being JSON in line {line}"), help()));
        }
        let document = Document::new(&text, &nodes);
        if !document.at(0).is(Kind::List) {
            return Err(("it is no list".to_owned(), help()));
        }
        let arena = Bump::new();
        document
            .at(0)
            .elements()
            .zip(1..)
            .try_for_each(|(row, number)| self.add(number, row.compact(&arena)))
    }
}

impl Lowering<'_, '_> {
    pub(super) fn lower_lookups(&mut self, body: &Node) {
        let Some(all) = body.get("lookups") else { return };
        if !all.is_object() {
            self.build.wrong_type::<()>(all, "lookups", "an object", EXAMPLE);
        }
        for member in all.members() {
            // One that fails keeps its name, so that its paths add no errors.
            let (table, by) = self.lookup(member).unwrap_or_default();
            self.lookups.push(Lookup { name: member.key.clone(), table, by });
        }
    }

    fn lookup(&mut self, member: &Member) -> Option<(Arc<LookupTable>, Vec<crate::plan::Bring>)> {
        let node = self.build.strict_object(&member.value, &member.key, ATTRIBUTES)?;
        let key = self.build.required(node, "key", "\"tag\"");
        let by = self.build.required(node, "by", "\"[id]\"");
        let (key, by) = key.zip(by)?;
        let names =
            key.one_or_many().iter().map(|name| self.build.text(name, "key", "\"key\": \"tag\""));
        let names = names.collect::<Option<Vec<_>>>()?;
        if names.is_empty() || names.len() != by.one_or_many().len() {
            let help = "give \"by\" a bring for each column of \"key\"";
            return self.build.error(
                Code::BadAttribute,
                by.span,
                "`key` and `by` differ in length, or are empty",
                help,
            );
        }
        let lower = |node: &Node| {
            let bring = self.group(node).unwrap_or_else(|| self.bring(node, Origin::Reading))?;
            self.warn_if_constant(node, &bring);
            Some(bring)
        };
        let by = super::all(by.one_or_many().iter().map(lower));
        let identity = (member.key_span, node.compact());
        if let Some(table) = self.build.lookup_tables.get(&identity) {
            return Some((Arc::clone(table), by?));
        }
        let table = Arc::new(self.lookup_table(node, names, key.span)?);
        self.build.lookup_tables.insert(identity, Arc::clone(&table));
        Some((table, by?))
    }

    fn lookup_table(
        &mut self,
        node: &Node,
        keys: Vec<&str>,
        key_span: Span,
    ) -> Option<LookupTable> {
        let mut filling =
            Filling { keys: keys.into_iter().map(str::to_owned).collect(), ..Filling::default() };
        let (source, name, filled) = match (node.get("file"), node.get("rows")) {
            (Some(file), None) => {
                let path = self.build.text(file, "file", "\"file\": \"assets.csv\"")?;
                (file, shorten(path), self.fill_from_file(&mut filling, node, path))
            }
            (None, Some(rows @ Node { data: Data::List(_), .. }))
                if !self.build.unbound_in(rows) =>
            {
                (rows, "`rows`".to_owned(), filling.add_json(&rows.compact()))
            }
            (None, Some(rows)) => {
                return self.build.wrong_type(
                    rows,
                    "rows",
                    "a list",
                    r#"[{"tag": "007", "line": "Press"}]"#,
                );
            }
            _ => {
                let message = "a lookup takes either a `file` or `rows`";
                return self.build.error(
                    Code::BadAttribute,
                    node.opening(),
                    message,
                    format!("for example: {EXAMPLE}"),
                );
            }
        };
        if let Err((cause, help)) = filled {
            return self.build.error(
                Code::BadAttribute,
                source.opening(),
                format!("cannot look up in {name}: {cause}"),
                help,
            );
        } else if filling.has_keyless_row && filling.numbers.is_empty() {
            let message = format!("no row of {name} has this key");
            return self.build.error(
                Code::BadAttribute,
                key_span,
                message,
                "name the column that `by` is matched with",
            );
        }
        Some(filling.table)
    }

    fn fill_from_file(
        &mut self,
        filling: &mut Filling,
        node: &Node,
        path: &str,
    ) -> Result<(), Refusal> {
        let policy = self.build.files.get(node.span.file as usize).map_or("", |file| &file.name);
        let refusal = |cause: String, help: &str| (cause, help.to_owned());
        let bytes = self.build.options.loader.file_beside(policy, path);
        let bytes = bytes.map_err(|error| refusal(error.to_string(), "make it readable"))?;
        let bytes = bytes.ok_or_else(|| {
            refusal("there is no such file".to_owned(), "its path starts at the policy's folder")
        })?;
        self.build.fetched_hashes += &md5_hex(&bytes);
        let mut options = self.csv_options(node);
        let (text, _, is_damaged) = options.encoding.unwrap_or(encoding_rs::UTF_8).decode(&bytes);
        if is_damaged {
            let help =
                r#"save it as CSV in UTF-8, or name its encoding: "encoding": "windows-1252""#;
            return Err(refusal("it is no text in UTF-8".to_owned(), help));
        } else if text.trim_start().starts_with(['[', '{'])
            || path.to_lowercase().ends_with(".json")
        {
            return filling.add_json(&text);
        }
        options.encoding = None;
        let of_reject = |reject: crate::Reject| {
            let help = match reject.help().contains("\"decimal\"") {
                true => "add \"decimal\": \",\" or \".\" to the lookup",
                false => {
                    "mend the file; a lookup also takes \"separator\", \"header\" and \"skip\""
                }
            };
            refusal(reject.message().to_owned(), help)
        };
        let csv = CsvTable::open(text.as_bytes(), &options, &filling.keys).map_err(of_reject)?;
        let csv = csv.ok_or_else(|| refusal("it is empty".to_owned(), "give it a header"))?;
        filling.table = LookupTable::with_header(csv.header(), csv.mark());
        let header = &filling.table.header;
        for key in &mut filling.keys {
            let Some(place) = filling.table.column(key) else {
                let help = one_of(key, header.iter().take(50).map(String::as_str));
                return Err((format!("it has no column `{}`", shorten(key)), help));
            };
            key.clone_from(&header[place]);
        }
        let mut added = Ok(());
        let each = |line, row: &str| {
            added = filling.add(line, row);
            added.as_ref().ok().copied()
        };
        csv.each_row(each).map_err(of_reject)?;
        added
    }

    /// `@lookup[asset][line]`
    pub(super) fn lookup_path(&mut self, node: &Node, path: &bring::Path<'_>) -> Option<Path> {
        let span = self.build.span_inside(node, path.text);
        let name = match path.steps.first() {
            Some((_, Step::Key(name) | Step::Digits(name))) => *name,
            _ => "",
        };
        let Some(index) = self.lookups.iter().position(|lookup| lookup.name == name) else {
            let help = match self.lookups.is_empty() {
                true => format!("declare it first: {EXAMPLE}"),
                false => one_of(name, self.lookups.iter().map(|lookup| lookup.name.as_str())),
            };
            return self.build.error(
                Code::BadBring,
                span,
                format!("there is no lookup `{}`", shorten(name)),
                help,
            );
        };
        let mut hops: Vec<_> = path.steps[1..].iter().map(|&(_, step)| hop(step)).collect();
        if hops.iter().any(Hop::is_walk) {
            return self.build.error(
                Code::BadBring,
                span,
                "a lookup gives one row, which cannot be walked",
                "name a column: @lookup[asset][line]",
            );
        }
        self.needs_walk |=
            hops.iter().any(|hop| matches!(hop, Hop::ReadingKey | Hop::ReadingIndex));
        let keys = [name.to_owned()].into_iter().chain(hops.iter().map(Hop::pattern)).collect();
        let table = &self.lookups[index].table;
        if let Some(Hop::Key(key, _)) = hops.first().filter(|_| !table.header.is_empty()) {
            match table.column(key) {
                Some(place) => hops[0] = Hop::Cell(place as u32),
                None => {
                    let message =
                        format!("the lookup `{}` has no column `{}`", shorten(name), shorten(key));
                    let help = one_of(key, table.header.iter().take(50).map(String::as_str));
                    self.build.warn(Code::NeverFound, span, message, help);
                }
            }
        }
        Some(Path {
            hops,
            ..Path::new(Place::Followed(Base::Lookup(index as u32)), path.text, keys)
        })
    }
}
