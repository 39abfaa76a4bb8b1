//! What an editor needs of the language: highlighting, completion, and changes that keep a text's comments
//! and layout. Places are in bytes.
//!
//! ```
//! use rowcast::edit::{Change, Editor, Field};
//!
//! let text = r#"{"mapping": {"id": "p", "dbms": "d", "table": "t", "schema": {
//!   "bar": {"type": "int"}  // from the pump
//! }}}"#;
//! let mut editor = Editor::new(text, 0);
//! editor.apply(&Change::Set { column: "bar".into(), field: Field::Type, value: "float".into() }, &[])?;
//! assert_eq!(editor.text(), text.replace("int", "float"));
//! # Ok::<(), rowcast::edit::EditError>(())
//! ```

mod changes;
mod complete;
mod form;
mod pick;
mod splice;
mod tokens;
mod tree;

pub use changes::{Change, EditError, Editor, blank_policy, with_topics};
pub use complete::{Completions, completions};
pub use form::{ColumnForm, Field, PolicyForm, Setting, forms, type_names};
pub use tokens::{Token, TokenKind, tokens};
pub use tree::{Branch, Step, trees};

/// A policy's file as text whose lines end with `\n`. `None` if it is no text.
pub fn text_of(bytes: &[u8]) -> Option<String> {
    let (text, is_whole) = crate::dialect::decoded(bytes);
    is_whole.then_some(text)
}
