//! Spells out the short forms of columns, `as in` and `if_absent`, before a policy is lowered.

use super::attribute::one_of;
use super::build::Build;
use super::load::Declared;
use crate::code::Code;
use crate::syntax::Span;
use crate::syntax::tree::{Data, Member, Node};
use crate::text::shorten;

pub(crate) const IF_ABSENT: &str = "if_absent";
pub(crate) const IF_ABSENT_VALUES: [&str; 2] = ["omit", "null"];
const BORROWING: &str = "as in ";

/// `earlier` are the policies that stand before it in its text.
pub(super) fn expand(build: &mut Build<'_>, body: &mut Node, earlier: &[Declared]) {
    let mut lenders = Vec::<&Declared>::new();
    for entry in members_of(body, "schema").into_iter().flatten() {
        match entry.value.as_str().and_then(|text| text.strip_prefix(BORROWING)) {
            Some(id) => {
                note_extension(build, entry.value.span, "as in");
                let lent = borrowed(build, entry, id.trim(), earlier);
                if let Some((lender, _)) =
                    lent.filter(|(it, _)| lenders.iter().all(|known| known.id != it.id))
                {
                    lenders.push(lender);
                }
                // One that fails stays a column, so that it adds no errors.
                entry.value = lent
                    .map_or_else(|| null_column(entry.value.span, None), |(_, node)| node.clone());
            }
            None => expand_if_absent(build, &mut entry.value),
        }
    }
    for paths in lenders.into_iter().filter_map(|lender| lender.body.member("paths")) {
        inherit_paths(build, body, paths);
    }
}

fn members_of<'n>(object: &'n mut Node, key: &str) -> Option<&'n mut Vec<Member>> {
    let Data::Object(members) = &mut object.data else { return None };
    match &mut members.iter_mut().find(|member| member.key == key)?.value.data {
        Data::Object(members) => Some(members),
        _ => None,
    }
}

fn note_extension(build: &mut Build<'_>, span: Span, what: &str) {
    build.lint(
        Code::NotPortable,
        span,
        format!("`{what}` is an extension"),
        "AnyLog itself does not know it",
    );
}

/// Whether the policies may still grow by a copy of this.
fn has_room(build: &mut Build<'_>, copied: &Node, span: Span) -> bool {
    let fits = build.count_text(copied.span.end.saturating_sub(copied.span.start) as usize);
    if !fits {
        super::anylog::too_large(build, span);
    }
    fits
}

fn borrowed<'d>(
    build: &mut Build<'_>,
    entry: &Member,
    id: &str,
    earlier: &'d [Declared],
) -> Option<(&'d Declared, &'d Node)> {
    let span = entry.value.span;
    let Some(lender) = earlier.iter().rfind(|policy| policy.id == id) else {
        let message = format!("no policy before this one in the file has the id `{}`", shorten(id));
        let help = match earlier {
            [] => {
                "put the policy that defines the column first, in one list with this one".to_owned()
            }
            _ => one_of(id, earlier.iter().take(50).map(|policy| policy.id.as_str())),
        };
        return build.error(Code::BadAttribute, span, message, help);
    };
    let Some(column) = lender.body.get("schema").and_then(|schema| schema.get(&entry.key)) else {
        let message = format!("`{}` has no column `{}`", shorten(id), shorten(&entry.key));
        return build.error(
            Code::BadAttribute,
            span,
            message,
            "a column is borrowed under its own name",
        );
    };
    has_room(build, column, span).then_some((lender, column))
}

/// A borrowed column may use the named paths of its policy. The borrower's own come first.
fn inherit_paths(build: &mut Build<'_>, body: &mut Node, paths: &Member) {
    if !has_room(build, &paths.value, paths.key_span) {
        return;
    }
    if let Some(own) = members_of(body, "paths") {
        let names: foldhash::HashSet<_> = own.iter().map(|path| path.key.clone()).collect();
        own.extend(paths.value.members().iter().filter(|path| !names.contains(&path.key)).cloned());
    } else if let Data::Object(members) = &mut body.data
        && members.iter().all(|member| member.key != paths.key)
    {
        members.push(paths.clone());
    }
}

fn null_column(span: Span, like: Option<&Node>) -> Node {
    let member = |key: &str, data| Member {
        key: key.to_owned(),
        key_span: span,
        value: Node { span, data },
    };
    let kept = |member: &&Member| ["type", "dbms", "table", "store"].contains(&member.key.as_str());
    let mut members = match like {
        Some(definition) => definition.members().iter().filter(kept).cloned().collect(),
        None => vec![member("type", Data::String("varchar".to_owned()))],
    };
    members.push(member("value", Data::Null));
    Node { span, data: Data::Object(members) }
}

fn expand_if_absent(build: &mut Build<'_>, entry: &mut Node) {
    if entry.one_or_many().iter().all(|definition| definition.member(IF_ABSENT).is_none()) {
        return;
    }
    let mut alternatives = Vec::new();
    for mut definition in entry.one_or_many().iter().cloned() {
        let fallback =
            guard(build, &mut definition).map(|span| null_column(span, Some(&definition)));
        alternatives.extend([definition].into_iter().chain(fallback));
    }
    entry.data = match <[Node; 1]>::try_from(alternatives) {
        Ok([only]) => only.data,
        Err(several) => Data::List(several),
    };
}

/// Puts the condition that its bring has a value in the place of `if_absent`. Gives that place if a NULL must follow.
fn guard(build: &mut Build<'_>, definition: &mut Node) -> Option<Span> {
    let bring =
        definition.get("bring").cloned().filter(|_| definition.member("condition").is_none());
    let Data::Object(members) = &mut definition.data else { return None };
    let Member { key_span, value, .. } =
        members.remove(members.iter().position(|it| it.key == IF_ABSENT)?);
    note_extension(build, key_span, IF_ABSENT);
    let Some(choice) = value.as_str().filter(|choice| IF_ABSENT_VALUES.contains(choice)) else {
        let help = "\"omit\" leaves the column out of the row, and \"null\" makes it NULL";
        return build.error(
            Code::BadAttribute,
            value.span,
            "`if_absent` is \"omit\" or \"null\"",
            help,
        );
    };
    let Some(bring) = bring else {
        let help = "beside a condition, add the path to that: \"condition\": \"… and [key]\"";
        return build.error(
            Code::BadAttribute,
            key_span,
            "`if_absent` takes a `bring`, and no `condition`",
            help,
        );
    };
    members.push(Member { key: "condition".to_owned(), key_span, value: bring });
    (choice == "null").then_some(value.span)
}
