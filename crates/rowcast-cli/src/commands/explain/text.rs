//! The full explanation for people.

use rowcast::explain::{ColumnOutline, Operand, Outline, Step};
use rowcast::text::{printable, shorten};

use super::{Ending, Style};
use crate::failure::Error;
use crate::render::print;

pub struct Text;

/// Lines of fields. Those with more than one field are aligned in columns.
#[derive(Default)]
pub(super) struct Lines(pub Vec<Vec<String>>);

impl Lines {
    pub fn add(&mut self, line: String) {
        self.0.push(vec![line]);
    }

    pub fn print(self) -> Result<(), Error> {
        const WIDEST: usize = 44;
        let mut widths = Vec::<usize>::new();
        for (_, padded) in self.0.iter().filter_map(|fields| fields.split_last()) {
            widths.resize(widths.len().max(padded.len()), 0);
            for (field, width) in padded.iter().zip(&mut widths) {
                *width = field.chars().count().clamp(*width, WIDEST);
            }
        }
        let line = |fields: &Vec<String>| {
            let padded = fields
                .iter()
                .zip(widths.iter().chain([&0]))
                .map(|(field, &width)| format!("{field:width$}  "));
            printable(padded.collect::<String>().trim_end()) + "\n"
        };
        print(self.0.iter().map(line).collect::<String>())
    }
}

fn add_column(lines: &mut Lines, column: &ColumnOutline) {
    let when = column.when.as_ref().map_or(String::new(), |when| format!("where {when}: "));
    lines.0.push(vec![
        format!("    {}", column.name),
        column.column_type.clone().unwrap_or_default(),
        when + &column.value,
    ]);
    for statement in &column.script {
        lines.0.push(vec![String::new(), String::new(), format!("first: {statement}")]);
    }
}

fn add_operands(lines: &mut Lines, operands: &[Operand]) {
    for (name, value) in operands {
        lines.0.push(vec![
            String::new(),
            format!("  {} is {}", shorten(name), shorten(value.as_deref().unwrap_or("absent"))),
        ]);
    }
}

impl Style for Text {
    fn plan(&mut self, outlines: &[Outline]) -> Result<(), Error> {
        for outline in outlines {
            let mut lines = Lines::default();
            lines.add(format!("Policy `{}` takes {}", outline.id, outline.takes));
            for statement in &outline.script {
                lines.add(format!("  first: {statement}"));
            }
            lines.add(format!("  a row for {}", outline.readings));
            if let Some(condition) = &outline.condition {
                lines.add(format!("  only where {condition}"));
            }
            lines.add(format!("  dbms {}, table {}", outline.dbms, outline.table));
            if let Some(source) = &outline.source {
                lines.add(format!("  source {source}"));
            }
            if let Some((key, on_conflict)) = outline.key.as_ref().zip(outline.on_conflict) {
                lines.add(format!("  key {}; on conflict, {on_conflict}", key.join(", ")));
            }
            for (index, set) in outline.sets.iter().enumerate() {
                lines.add(if outline.sets.len() > 1 {
                    format!("  columns, under parameter set {index}:")
                } else {
                    "  columns:".to_owned()
                });
                for column in set {
                    add_column(&mut lines, column);
                }
            }
            for phrase in &outline.computation {
                lines.add(format!("  {phrase}"));
            }
            lines.add(String::new());
            lines.print()?;
        }
        Ok(())
    }

    fn message(&mut self, file: &str, line: u64, steps: &[Step]) -> Result<(), Error> {
        let mut lines = Lines::default();
        let cell =
            |name: &str, from: String, result: String| vec![format!("    {name}"), from, result];
        for step in steps {
            match step {
                Step::Policy { id, element: 0, switches: 0 } => {
                    lines.add(format!("{file}:{line}, policy `{id}`"))
                }
                Step::Policy { id, element, switches: 0 } => {
                    lines.add(format!("{file}:{line}, element {element}, policy `{id}`"))
                }
                Step::Policy { id, .. } => {
                    lines.add(format!("  all that is dropped, and the policy `{id}` starts anew"))
                }
                _ if lines.0.is_empty() => lines.add(format!("{file}:{line}")),
                _ => {}
            }
            match step {
                Step::Policy { .. } => {}
                Step::Row { set: None, reading } => lines.add(format!("  reading {reading}")),
                Step::Row { set: Some(set), reading } => {
                    lines.add(format!("  reading {reading}, parameter set {set}"))
                }
                Step::Ran { statement } => lines.add(format!("    the script ran: {statement}")),
                Step::PassedOver { column, alternative, reason } => {
                    lines.0.push(vec![
                        format!("    {column}"),
                        format!("alternative {alternative} is passed over: {reason}"),
                    ]);
                }
                Step::Tested { test, operands, holds } => {
                    let answer =
                        holds.map_or("fails", |holds| if holds { "is true" } else { "is false" });
                    lines.add(format!("    `{test}` {answer}"));
                    add_operands(&mut lines, operands);
                }
                Step::Unremembered { reason } => {
                    lines.add(format!("    it changes no memory: {reason}"))
                }
                Step::RolledUp { table, window } => {
                    lines.add(format!("    it counts in {table}, from {window}"))
                }
                Step::Cell { column, result, operands, .. } => {
                    lines.0.push(cell(
                        column,
                        origin(step),
                        result
                            .as_ref()
                            .map_or("fails".to_owned(), |result| format!("→ {}", shorten(result))),
                    ));
                    add_operands(&mut lines, operands);
                }
                Step::Emitted { dbms, table, source, starred } => {
                    lines.0.extend(starred.iter().map(|[name, path, value]| {
                        cell(name, format!("{path}, by *"), format!("→ {}", shorten(value)))
                    }));
                    let source = source.as_ref().map_or(String::new(), |source| {
                        format!(", with the source {}", shorten(source))
                    });
                    lines.add(format!("    a row of {dbms}.{table}{source}"));
                }
                Step::Skipped { reason } => lines.add(format!("    skipped: {reason}")),
                Step::Rejected(reject) => {
                    lines.add(format!("    rejected, {}: {}", reject.code(), reject.message()));
                    lines.add(format!("    help: {}", reject.help()));
                }
            }
        }
        lines.add(String::new());
        lines.print()
    }

    fn end(&mut self, ending: &Ending) -> Result<(), Error> {
        let mut lines = Lines::default();
        for (dbms, sql) in &ending.tables {
            for line in format!("-- in {dbms}.db\n{sql};\n").split('\n') {
                lines.add(line.to_owned());
            }
        }
        add_findings(&mut lines, ending);
        lines.0.pop_if(|last| last == &[""]);
        lines.print()
    }
}

/// Where the value of a [`Step::Cell`] came from.
pub(super) fn origin(step: &Step) -> String {
    let Step::Cell { alternative, path, raw, acted, .. } = step else { return String::new() };
    let found = path
        .as_ref()
        .map(|path| format!("{path} is {}", shorten(raw.as_deref().unwrap_or("absent"))));
    let parts = [alternative.map(|n| format!("alternative {n}")), found, acted.clone()];
    parts.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

/// What the messages lacked, and what nothing read.
pub(super) fn add_findings(lines: &mut Lines, ending: &Ending) {
    for warning in &ending.never_found {
        let column = warning.field().map_or(String::new(), |name| format!("Column `{name}`: "));
        lines.add(format!(
            "{column}{}{}",
            warning.message(),
            warning.help().map_or(String::new(), |help| format!("; {help}"))
        ));
    }
    if !ending.unread.is_empty() {
        lines.add("No column reads:".to_owned());
        for path in &ending.unread {
            lines.add(format!("  {path}"));
        }
    }
}
