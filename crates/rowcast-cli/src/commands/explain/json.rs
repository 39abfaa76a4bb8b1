//! An explanation as one JSON object, printed a message at a time.

use rowcast::Diagnostic;
use rowcast::explain::{Operand, Outline, Step};
use serde_json::{Value, json};

use super::{Ending, Style};
use crate::failure::Error;
use crate::render::print_json;

#[derive(Default)]
pub struct Json {
    has_message: bool,
}

fn parsed(text: Option<&String>) -> Value {
    // A number beyond a float's range stays as it is spelled.
    text.map_or(Value::Null, |text| {
        serde_json::from_str(text).unwrap_or_else(|_| text.as_str().into())
    })
}

fn step(step: &Step) -> Value {
    match step {
        Step::Policy { id, element, switches } => {
            json!({"step": "policy", "id": id, "element": element, "switches": switches})
        }
        Step::Row { set, reading } => {
            json!({"step": "reading", "set": set.unwrap_or(0), "reading": reading})
        }
        Step::Ran { statement } => json!({"step": "script", "statement": statement}),
        Step::PassedOver { column, alternative, reason } => json!({
            "step": "passed-over", "column": column, "alternative": alternative, "reason": reason,
        }),
        Step::Cell { column, alternative, path, raw, acted, result, operands } => json!({
            "step": "cell", "column": column, "alternative": alternative.unwrap_or(1),
            "path": path, "found": raw.is_some(), "raw": parsed(raw.as_ref()), "acted": acted,
            "failed": result.is_none(), "result": parsed(result.as_ref()),
            "operands": operands.iter().map(operand).collect::<Value>(),
        }),
        Step::Tested { test, operands, holds } => json!({
            "step": "test", "test": test, "holds": holds, "operands": operands.iter().map(operand).collect::<Value>(),
        }),
        Step::Unremembered { reason } => json!({"step": "unremembered", "reason": reason}),
        Step::RolledUp { table, window } => {
            json!({"step": "rollup", "table": table, "window": window})
        }
        Step::Emitted { dbms, table, source, starred } => json!({
            "step": "row", "dbms": dbms, "table": table, "source": source,
            "starred": starred.iter().map(starred_cell).collect::<Value>(),
        }),
        Step::Skipped { reason } => json!({"step": "skip", "reason": reason}),
        Step::Rejected(reject) => json!({
            "step": "reject", "code": reject.code(), "message": reject.message(),
            "column": reject.field(), "help": reject.help(),
        }),
    }
}

fn operand((name, value): &Operand) -> Value {
    json!({"operand": name, "found": value.is_some(), "value": parsed(value.as_ref())})
}

fn starred_cell([column, path, value]: &[String; 3]) -> Value {
    json!({"column": column, "path": path, "result": parsed(Some(value))})
}

fn unmatched(warning: &Diagnostic) -> Value {
    json!({
        "policy": warning.policy(), "column": warning.field(),
        "message": warning.message(), "help": warning.help(),
    })
}

impl Style for Json {
    fn plan(&mut self, outlines: &[Outline]) -> Result<(), Error> {
        print_json(format!("{{\"policies\":{},\"messages\":[", json!(outlines)).as_bytes())
    }

    fn message(&mut self, file: &str, line: u64, steps: &[Step]) -> Result<(), Error> {
        let comma = if std::mem::replace(&mut self.has_message, true) { "," } else { "" };
        let message =
            json!({"file": file, "line": line, "steps": steps.iter().map(step).collect::<Value>()});
        print_json(format!("{comma}{message}").as_bytes())
    }

    fn end(&mut self, ending: &Ending) -> Result<(), Error> {
        let tables: Value =
            ending.tables.iter().map(|(dbms, sql)| json!({"dbms": dbms, "sql": sql})).collect();
        let never_found: Value = ending.never_found.iter().map(unmatched).collect();
        print_json(
            format!(
                "],\"tables\":{tables},\"never_found\":{never_found},\"unread\":{}}}\n",
                json!(ending.unread)
            )
            .as_bytes(),
        )
    }
}
