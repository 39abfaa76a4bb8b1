//! What a policy's text is and does, at each keystroke.

use std::collections::BTreeMap;

use rowcast::decode::Recorded;
use rowcast::edit::{self, Change, Editor};
use rowcast::explain::Step;
use rowcast::text::{shorten_to, without_passwords};
use rowcast::{Code, Diagnostic, Mapped, Plan, Row, Session, Value as Cell};
use rowcast_io::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::documents::Document;
use super::units::Units;
use super::{Answer, capitalised, messages};
use crate::app::{App, SampleSet};

/// The page gets so many cells, and the count of all rows.
const SHOWN_CELLS: usize = 12_000;
const SHOWN_TABLES: usize = 50;
const SHOWN_CAUSES: usize = 20;
const CELL_CHARS: usize = 200;

/// A cell as text, so that the page rounds no number.
pub(super) fn shown(cell: Cell<'_>) -> Option<String> {
    match cell {
        Cell::Null => None,
        Cell::Text(text) => Some(shorten_to(text, CELL_CHARS)),
        other => Some(other.to_string()),
    }
}

pub(super) fn is_number(cell: Cell<'_>) -> bool {
    matches!(cell, Cell::Int(_) | Cell::Float(_))
}

/// A plan with only this text's policies; or why there is none.
pub(super) fn compile(
    app: &App,
    document: &Document,
    defaults: Option<&Value>,
) -> Result<Plan, Vec<Diagnostic>> {
    let own = document.file(app);
    let alone = app.host.compile(std::slice::from_ref(&own), defaults);
    let imports = |found: &Diagnostic| found.code() == Code::UnknownPolicy.as_str();
    let Some(error) = alone.as_ref().err().filter(|error| error.diagnostics().iter().any(imports))
    else {
        return alone.map_err(|error| error.diagnostics().to_vec());
    };
    // It may import from another of the project's files, which then runs only through it.
    let is_imported = |file: &&crate::PolicyFile| {
        let named = |id: &String| document.text.contains(&Value::from(id.as_str()).to_string());
        file.name != own.name && super::overview::ids_of(file).iter().any(named)
    };
    let loaded = app.project();
    let files: Vec<_> = [&own]
        .into_iter()
        .chain(loaded.project.policies.iter().filter(is_imported))
        .cloned()
        .collect();
    app.host
        .compile(&files, defaults)
        .map_err(|together| if files.len() > 1 { &together } else { error }.diagnostics().to_vec())
}

fn session_for(plan: &Plan, set: &SampleSet) -> Session {
    let mut session = plan.session();
    set.births
        .iter()
        .for_each(|birth| session.push_labelled(birth.labelled(), &birth.context(), |_| {}));
    session
}

fn push(session: &mut Session, set: &SampleSet, sample: &Recorded, each: impl FnMut(Mapped<'_>)) {
    match set.are_rejects {
        true => session.replay(sample.labelled(), &sample.context(), None, each),
        false => session.push_labelled(sample.labelled(), &sample.context(), each),
    }
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Table {
    name: String,
    columns: Vec<Column>,
    count: usize,
    rows: Vec<ShownRow>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Column {
    name: String,
    is_number: bool,
    declared: Option<String>,
}

#[derive(Serialize)]
struct ShownRow {
    /// Its sample, and its place among the rows of that. A window has none.
    origin: Option<[usize; 2]>,
    cells: Vec<Option<String>>,
}

#[derive(Default, Serialize)]
struct Results {
    tables: Vec<Table>,
    rows: usize,
    rejected: usize,
    causes: Vec<Cause>,
    skips: BTreeMap<&'static str, u64>,
    #[serde(skip)]
    cells: usize,
}

#[derive(Serialize)]
struct Cause {
    code: &'static str,
    column: Option<String>,
    message: String,
    help: String,
    count: usize,
    sample: Option<usize>,
}

impl Results {
    fn add_row(&mut self, row: &Row<'_>, origin: Option<[usize; 2]>) {
        self.rows += 1;
        let name = format!("{}.{}", row.dbms(), row.table());
        let place = self.tables.iter().position(|table| table.name == name);
        let table = match place {
            Some(place) => &mut self.tables[place],
            None if self.tables.len() < SHOWN_TABLES => {
                self.tables.push_mut(Table { name, ..Table::default() })
            }
            None => return,
        };
        table.count += 1;
        if self.cells > SHOWN_CELLS && table.rows.len() >= 5 {
            return;
        }
        let mut cells = vec![None; table.columns.len()];
        for (usual, (field, &cell)) in row.layout().fields.iter().zip(row.values()).enumerate() {
            let is_its =
                |place: &usize| table.columns.get(*place).is_some_and(|it| it.name == field.name);
            let place =
                [usual].into_iter().chain(0..table.columns.len()).find(is_its).unwrap_or_else(
                    || {
                        let declared = field.declared.map(|it| it.to_string());
                        table.columns.push(Column {
                            name: field.name.clone(),
                            is_number: false,
                            declared,
                        });
                        cells.push(None);
                        cells.len() - 1
                    },
                );
            table.columns[place].is_number |= is_number(cell);
            cells[place] = shown(cell);
        }
        self.cells += cells.len();
        table.rows.push(ShownRow { origin, cells });
    }

    /// `rows` counts those of the sample.
    fn add(&mut self, mapped: Mapped<'_>, sample: Option<usize>, rows: &mut usize) {
        for (reason, count) in mapped.outcomes.skips().by_reason() {
            *self.skips.entry(reason.as_str()).or_default() += count;
        }
        for outcome in mapped.outcomes {
            match outcome {
                Ok(row) if mapped.is_window => self.add_row(&row, None),
                Ok(row) => {
                    self.add_row(&row, sample.map(|sample| [sample, *rows]));
                    *rows += 1;
                }
                Err(reject) => {
                    self.rejected += 1;
                    let is_same = |it: &Cause| {
                        it.code == reject.code() && it.column.as_deref() == reject.field()
                    };
                    match self.causes.iter().position(is_same) {
                        Some(place) => self.causes[place].count += 1,
                        None => {
                            self.causes.extend((self.causes.len() < SHOWN_CAUSES).then(|| Cause {
                                code: reject.code(),
                                column: reject.field().map(str::to_owned),
                                message: capitalised(reject.message()),
                                help: capitalised(reject.help()),
                                count: 1,
                                sample,
                            }))
                        }
                    }
                }
            }
        }
    }
}

/// With the warnings of what the samples lack.
fn results(plan: &Plan, set: &SampleSet) -> (Results, Vec<Diagnostic>) {
    let mut results = Results::default();
    let mut session = session_for(plan, set);
    for (index, sample) in set.samples.iter().enumerate() {
        let mut rows = 0;
        push(&mut session, set, sample, |mapped| results.add(mapped, Some(index), &mut rows));
    }
    session.finish(|mapped| results.add(mapped, None, &mut 0));
    (results, plan.never_found(session.findings()))
}

#[derive(Deserialize)]
pub(super) struct Request {
    document: Document,
    set: String,
    /// The sample in view, and the policy of the text that is being edited.
    sample: usize,
    policy: usize,
}

pub(super) fn preview(app: &App, request: Request) -> Answer {
    let text = &request.document.text;
    let units = Units::of(text);
    let set = app.samples(&request.set);
    let (results, diagnostics) = match compile(app, &request.document, None) {
        Ok(plan) => {
            let (results, lacking) = results(&plan, &set);
            let lints =
                plan.lints().iter().filter(|lint| lint.code() != Code::NotPortable.as_str());
            (Some(results), plan.warnings().iter().chain(lints).cloned().chain(lacking).collect())
        }
        Err(diagnostics) => (None, diagnostics),
    };
    let problem = |found: &Diagnostic| {
        let own = found.location().filter(|at| at.text() == text);
        json!({
            "isError": found.is_error(),
            "message": capitalised(&without_passwords(found.message())),
            "help": found.help().map(|help| capitalised(&without_passwords(help))),
            "span": own.map(|at| units.span(&at.span())),
            "line": own.map(|at| at.line()),
        })
    };
    let form = |policy: edit::PolicyForm| {
        let column = |it: edit::ColumnForm| json!({"name": it.name, "span": units.span(&it.span), "fields": it.fields});
        let columns = Value::from_iter(policy.columns.into_iter().map(column));
        json!({"id": policy.id, "span": units.span(&policy.span), "settings": policy.settings, "columns": columns})
    };
    let mut trees = Vec::new();
    if let Some(sample) = set.samples.get(request.sample) {
        messages::viewer(&set.births).view(sample, |found| {
            trees.extend(
                found
                    .ok()
                    .filter(|_| trees.is_empty())
                    .and_then(|it| edit::trees(&it.typed()).ok())
                    .unwrap_or_default(),
            )
        });
    }
    let editor = Editor::new(text.as_str(), request.policy);
    let token = |token: &edit::Token| (units.span(&token.span), token.kind);
    Ok(json!({
        "tokens": Vec::from_iter(edit::tokens(text).iter().map(token)),
        "problems": Value::from_iter(diagnostics.iter().map(problem)),
        "policies": edit::forms(text).map(|forms| Value::from_iter(forms.into_iter().map(form))),
        "picked": trees.first().map(|tree| editor.picked(tree)).unwrap_or_default(),
        "levels": editor.picked_levels(),
        "samples": set.samples.len(),
        "results": results,
    }))
}

#[derive(Deserialize)]
pub(super) struct CellPlace {
    document: Document,
    set: String,
    origin: [usize; 2],
    column: String,
}

/// Where one cell's value came from.
pub(super) fn origin(app: &App, request: CellPlace) -> Answer {
    let set = app.samples(&request.set);
    let plan = compile(app, &request.document, None)
        .map_err(|_| Error::new("the policy has an error", "mend that first"))?;
    let [sample, row] = request.origin;
    let mut session = session_for(&plan, &set);
    session.trace();
    let mut steps = Vec::new();
    for sample in set.samples.iter().take(sample.saturating_add(1)) {
        steps.clear();
        push(&mut session, &set, sample, |mapped| steps.extend_from_slice(mapped.outcomes.steps()));
    }
    // A switch drops the rows that its policy has made.
    let mut kept = Vec::new();
    let mut start = 0;
    for step in &steps {
        match step {
            Step::Policy { switches: 0, .. } => start = kept.len(),
            Step::Policy { .. } => kept.truncate(start),
            _ => {}
        }
        kept.push(step);
    }
    let end = (0..kept.len()).filter(|&place| matches!(kept[place], Step::Emitted { .. })).nth(row);
    let before = || kept[..end.map_or(0, |end| end + 1)].iter().rev();
    let policy =
        before().find_map(|step| if let Step::Policy { id, .. } = step { Some(id) } else { None });
    let found = before().take_while(|step| !matches!(step, Step::Row { .. })).find_map(|step| match step {
        Step::Emitted { starred, .. } => {
            let [_, path, value] = starred.iter().find(|[name, ..]| *name == request.column)?;
            Some(json!({"policy": policy, "column": "*", "path": path, "raw": value, "operands": []}))
        }
        Step::Cell { column, path, raw, acted, operands, .. } if *column == request.column => {
            Some(json!({"policy": policy, "column": column, "path": path, "raw": raw, "acted": acted, "operands": operands}))
        }
        _ => None,
    });
    Ok(json!({"origin": found}))
}

#[derive(Deserialize)]
pub(super) struct Caret {
    text: String,
    caret: usize,
    set: String,
}

pub(super) fn complete(app: &App, request: Caret) -> Answer {
    let units = Units::of(&request.text);
    let found = edit::completions(
        &request.text,
        units.byte(request.caret),
        &app.samples(&request.set).documents(),
    );
    Ok(json!({"span": units.span(&found.span), "words": found.words}))
}

#[derive(Deserialize)]
pub(super) struct Edit {
    text: String,
    policy: usize,
    change: Change,
    set: String,
}

pub(super) fn change(app: &App, request: Edit) -> Answer {
    let is_guessed = matches!(request.change, Change::AddValue { .. });
    let documents = if is_guessed { app.samples(&request.set).documents() } else { Vec::new() };
    let mut editor = Editor::new(request.text, request.policy);
    let column = editor
        .apply(&request.change, &documents)
        .map_err(|error| Error::new(error.to_string(), ""))?;
    Ok(json!({"text": editor.text(), "column": column}))
}
