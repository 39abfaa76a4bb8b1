//! The names that [`Names`] has given to the `*` columns of one chunk.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::schema::Layout;

use super::mapped::TableNote;
use super::names::{Names, Turn};

#[derive(Default)]
pub(super) struct Columns {
    /// By a table's number and a layout's address: that layout, which keeps the address its alone, and
    /// the one that its rows take there.
    layouts: HashMap<(u32, usize), [Arc<Layout>; 2]>,
    /// By a table's number, a column's name and its key's marks.
    given: HashMap<(u32, String, String), String>,
}

impl Columns {
    /// The layout that rows of one take in a table. New claims go to the table's note.
    pub fn place(
        &mut self,
        layout: &Arc<Layout>,
        (table, note): (u32, &mut TableNote),
        names: &Names,
        turn: Option<&Turn>,
    ) -> &Arc<Layout> {
        let known = self.layouts.entry((table, Arc::as_ptr(layout).addr()));
        &known.or_insert_with(|| {
            let mut renamed = HashMap::default();
            for spelling in &layout.spellings {
                let name = &layout.fields[spelling.place].name;
                let key = (table, name.clone(), spelling.marks.clone());
                let given = self.given.entry(key).or_insert_with(|| {
                    let (given, claim) = names.column(&note.name, name, spelling, turn);
                    note.claims.extend(claim);
                    given
                });
                if given != name {
                    renamed.insert(spelling.place, given.clone());
                }
            }
            let name =
                |place, name: &str| renamed.get(&place).map_or(name, String::as_str).to_owned();
            let placed = match renamed.is_empty() {
                true => Arc::clone(layout),
                false => Arc::new(layout.renamed(name)),
            };
            [Arc::clone(layout), placed]
        })[1]
    }
}
