//! Gives defaults and constants their column's type.

use bumpalo::Bump;

use super::Lowering;
use crate::code::Code;
use crate::plan::{Apply, Constant};
use crate::syntax::tree::{Data, Node};
use crate::text::shorten;
use crate::value::{self, Class, ColumnType, Raw, Value};

/// The attribute that a constant is written in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ConstantRole {
    Default,
    Value,
    Bring,
    Bound,
}

impl Lowering<'_, '_> {
    pub(super) fn constant(
        &mut self,
        node: &Node,
        column_type: Option<ColumnType>,
        apply: Option<Apply>,
        written_in: ConstantRole,
    ) -> Option<Constant> {
        if self.build.unbound_in(node) {
            return None;
        }
        let (code, noun) = match written_in {
            ConstantRole::Default => (Code::BadDefault, "default"),
            ConstantRole::Bound => (Code::BadAttribute, "bound"),
            ConstantRole::Value | ConstantRole::Bring => (Code::BadAttribute, "constant"),
        };
        let class = column_type.map(|declared| declared.class);
        let word = match node.as_str() {
            Some(text) if written_in != ConstantRole::Bring => text.trim(),
            _ => "",
        };
        let is_temporal = class.is_some_and(Class::is_temporal);
        if word.eq_ignore_ascii_case("now()") || is_temporal && word.eq_ignore_ascii_case("now") {
            if is_temporal || matches!(class, None | Some(Class::Text | Class::Null)) {
                return Some(Constant::Now);
            }
            let help = "`now()` suits timestamp, date, time and varchar columns";
            return self.build.error(
                code,
                node.span,
                format!("this {noun} is a time, and the column holds none"),
                help,
            );
        }

        let arena = Bump::new();
        let compact = node.compact();
        let raw = match &node.data {
            Data::Null => Raw::Null,
            Data::Bool(flag) => Raw::Bool(*flag),
            Data::Number(spelling) => Raw::Number(spelling),
            Data::String(text) if text == "''" && written_in == ConstantRole::Default => {
                Raw::Text("")
            }
            Data::String(text) => Raw::Text(text),
            Data::List(_) | Data::Object(_) | Data::Unbound(_) => Raw::Text(&compact),
        };
        let applied = if apply == Some(Apply::EpochToDatetime) {
            value::epoch_to_datetime(raw)
        } else {
            Ok(raw)
        };
        let converted = applied.and_then(|raw| match class {
            Some(class) => value::convert(raw, class, &arena),
            None => Ok(value::inferred(raw, &arena)),
        });
        match converted {
            Ok(value) => Some(owned(value)),
            Err(fault) => {
                let message = format!("the {noun} {} {}", shorten(&compact), fault.explain().1);
                let declared = column_type.unwrap_or(ColumnType::VARCHAR);
                let help = match written_in {
                    ConstantRole::Default | ConstantRole::Bound => {
                        format!("give a value that suits the type {declared}, or null")
                    }
                    _ => format!(
                        "give a value that suits the type {declared}; to read a key, put it in \
                         brackets"
                    ),
                };
                self.build.error(code, node.span, message, help)
            }
        }
    }
}

fn owned(value: Value<'_>) -> Constant {
    Constant::Value(match value {
        Value::Text(text) => return Constant::Text(text.to_owned()),
        Value::Null => Value::Null,
        Value::Bool(flag) => Value::Bool(flag),
        Value::Int(number) => Value::Int(number),
        Value::Float(number) => Value::Float(number),
        Value::Timestamp(instant) => Value::Timestamp(instant),
        Value::Date(date) => Value::Date(date),
        Value::Time(time) => Value::Time(time),
    })
}
