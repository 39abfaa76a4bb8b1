//! A short explanation: a line for each column, with the first value that the messages gave it.

use foldhash::HashMap;
use rowcast::explain::{ColumnOutline, Operand, Outline, Step};
use rowcast::text::shorten;

use super::text::{Lines, add_findings, origin};
use super::{Ending, Style};
use crate::failure::Error;

const WIDEST_SOURCE: usize = 64;
const SHOWN_REJECTS: usize = 3;
const SHOWN_OPERANDS: usize = 6;
const SHOWN_STARRED: usize = 12;

#[derive(Default)]
pub struct Brief {
    policies: Vec<Policy>,
    rejects: Vec<[String; 2]>,
    /// The first row that each test has left out, after the test.
    skips: Vec<(String, String)>,
}

struct Policy {
    id: String,
    heading: String,
    columns: Vec<Column>,
    /// The place of each column, by its name.
    places: HashMap<String, usize>,
    starred: usize,
}

struct Column {
    name: String,
    column_type: String,
    source: String,
    value: Option<String>,
    operands: String,
}

fn cut(text: &str) -> String {
    match text.char_indices().nth(WIDEST_SOURCE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn listed(operands: &[Operand]) -> String {
    let one = |(name, value): &Operand| {
        format!("{} is {}", shorten(name), shorten(value.as_deref().unwrap_or("absent")))
    };
    Vec::from_iter(operands.iter().take(SHOWN_OPERANDS).map(one)).join(", ")
}

impl Policy {
    fn of(outline: &Outline) -> Self {
        let mut policy = Self {
            id: outline.id.clone(),
            heading: format!("Policy `{}` only chooses another", outline.id),
            columns: Vec::new(),
            places: HashMap::default(),
            starred: 0,
        };
        let mut alternatives = Vec::<Vec<&ColumnOutline>>::new();
        for column in outline.sets.iter().flatten().filter(|column| column.is_stored) {
            let place = *policy.places.entry(column.name.clone()).or_insert(alternatives.len());
            if place == alternatives.len() {
                alternatives.push(Vec::new());
            }
            let is_same = |other: &&ColumnOutline| {
                (&other.value, &other.column_type) == (&column.value, &column.column_type)
            };
            if !alternatives[place].iter().any(is_same) {
                alternatives[place].push(column);
            }
        }
        for all in alternatives {
            let more =
                if all.len() > 1 { format!(" (or {} more)", all.len() - 1) } else { String::new() };
            let mut types = Vec::from_iter(all.iter().filter_map(|it| it.column_type.as_deref()));
            types.sort_unstable();
            types.dedup();
            policy.columns.push(Column {
                name: all[0].name.clone(),
                column_type: types.join(" or "),
                source: cut(&all[0].value) + &more,
                value: None,
                operands: String::new(),
            });
        }
        if !policy.columns.is_empty() {
            let Outline { id, dbms, table, readings, .. } = outline;
            policy.heading = format!(
                "Policy `{id}`: dbms {}, table {}, a row for {}",
                cut(dbms),
                cut(table),
                cut(readings)
            );
            if outline.takes != "every message" {
                policy.heading += &format!("\n  takes {}", cut(&outline.takes));
            }
            if let Some((key, on_conflict)) = outline.key.as_ref().zip(outline.on_conflict) {
                policy.heading +=
                    &format!("\n  key {}; on conflict, {on_conflict}", key.join(", "));
            }
            for phrase in &outline.computation {
                policy.heading += &format!("\n  {phrase}");
            }
        }
        policy
    }

    /// Keeps a column's first value that is not NULL, and where that came from.
    fn note(&mut self, name: &str, source: impl FnOnce() -> String, value: &str, operands: &str) {
        if !self.places.contains_key(name) && self.starred < SHOWN_STARRED {
            self.starred += 1;
            self.places.insert(name.to_owned(), self.columns.len());
            self.columns.push(Column {
                name: name.to_owned(),
                column_type: "*".to_owned(),
                source: String::new(),
                value: None,
                operands: String::new(),
            });
        }
        if let Some(column) = self.places.get(name).map(|&place| &mut self.columns[place])
            && column.value.as_deref().is_none_or(|first| first == "null" && value != "null")
        {
            column.source = cut(&source());
            column.value = Some(value.to_owned());
            operands.clone_into(&mut column.operands);
        }
    }
}

impl Style for Brief {
    fn plan(&mut self, outlines: &[Outline]) -> Result<(), Error> {
        for outline in outlines {
            // An imported policy has an outline for each importer.
            if self.policies.iter().all(|policy| policy.id != outline.id) {
                self.policies.push(Policy::of(outline));
            }
        }
        Ok(())
    }

    fn message(&mut self, file: &str, line: u64, steps: &[Step]) -> Result<(), Error> {
        let mut current = None;
        for step in steps {
            match (step, current.map(|place: usize| &mut self.policies[place])) {
                (Step::Policy { id, .. }, _) => {
                    current = self.policies.iter().position(|it| it.id == *id)
                }
                (Step::Cell { column, result: Some(value), operands, .. }, Some(policy)) => {
                    policy.note(column, || origin(step), value, &listed(operands))
                }
                (Step::Tested { test, operands, holds: Some(false) }, _)
                    if self.skips.len() < SHOWN_REJECTS
                        && self.skips.iter().all(|(known, _)| known != test) =>
                {
                    let reason = match test.as_str() {
                        "on_change" => "it is unchanged".to_owned(),
                        _ => format!("`{}` is false", cut(test)),
                    };
                    let line = format!(
                        "{file}:{line} has a row that is skipped: {reason}; {}",
                        listed(operands)
                    );
                    self.skips.push((test.clone(), line.trim_end_matches([';', ' ']).to_owned()));
                }
                (Step::Emitted { starred, .. }, Some(policy)) => {
                    for [name, path, value] in starred {
                        policy.note(name, || path.clone(), value, "");
                    }
                }
                (Step::Rejected(reject), _) if self.rejects.len() < SHOWN_REJECTS => {
                    self.rejects.push([
                        format!(
                            "{file}:{line} is rejected, {}: {}",
                            reject.code(),
                            reject.message()
                        ),
                        format!("  help: {}", reject.help()),
                    ])
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn end(&mut self, ending: &Ending) -> Result<(), Error> {
        for Policy { heading, columns, .. } in std::mem::take(&mut self.policies) {
            let mut lines = Lines::default();
            heading.lines().for_each(|line| lines.add(line.to_owned()));
            for Column { name, column_type, source, value, operands } in columns {
                let value = value.map(|value| format!("→ {}", shorten(&value)));
                lines.0.push(
                    [format!("  {name}"), column_type, source].into_iter().chain(value).collect(),
                );
                lines.0.extend(
                    (!operands.is_empty())
                        .then(|| vec![String::new(), String::new(), format!("  {operands}")]),
                );
            }
            lines.add(String::new());
            lines.print()?;
        }
        let mut lines = Lines::default();
        for (_, sql) in &ending.tables {
            lines.add(
                sql.replace("( /* rowcast */\n  ", "(")
                    .replace("\n)", ")")
                    .replace(",\n  ", ", ")
                    .replace('\n', " ")
                    + ";",
            );
        }
        for line in
            self.skips.drain(..).map(|(_, line)| line).chain(self.rejects.drain(..).flatten())
        {
            lines.add(line);
        }
        add_findings(&mut lines, ending);
        lines.add(
            "--full shows every condition and alternative, and each step for each message."
                .to_owned(),
        );
        lines.print()
    }
}
