//! Sorts a batch's rows into the queues of their partitions, each with the shape of its columns.

use std::sync::Arc;

use foldhash::HashMap;
use rowcast::files::RecordSchema;
use rowcast::schema::{Layout, Route};

use super::batch::{Group, Records};
use super::cell::{self, Cell};
use super::queue::Queue;
use super::schema::Columns;
use super::{FileSink, Gathered, Partition, Table, folder};
use crate::model::Result;
use crate::sink::classes::{Classes, PLACEHOLDER};
use crate::sink::siblings::{Siblings, classes_of_text};

impl FileSink {
    fn table(&mut self, Group { route, layout, .. }: &Group) -> Result<usize> {
        let key = (route.dbms.clone(), route.table.clone(), layout.record_schema);
        if let Some(&index) = self.by_name.get(&key) {
            return Ok(index);
        }
        self.read_place()?;
        let files = &self.roller.files;
        let name = (files.traits().table_name)(&route.dbms, &route.table);
        // The other dialects have their own rules for types.
        let keeps_types = files.has_table_folders() && *layout.record_schema == RecordSchema::PLAIN;
        let columns =
            if keeps_types { Columns::keeping(self.types_of(&name)?) } else { Columns::default() };
        self.by_name.insert(key, self.tables.len());
        self.tables.push(Table {
            name,
            siblings: Siblings::default(),
            record_schema: layout.record_schema,
            shapes: Vec::new(),
            by_layout: HashMap::default(),
            columns,
            ratio: None,
        });
        Ok(self.tables.len() - 1)
    }

    /// The shape of a layout's rows, whose columns now have room for values of these classes.
    fn shape(&mut self, table: usize, layout: &Arc<Layout>, classes: &[Classes]) -> u32 {
        let table = &mut self.tables[table];
        let shape = *table.by_layout.entry(Arc::as_ptr(layout).addr()).or_insert_with(|| {
            self.gathered.bookkeeping_bytes +=
                layout.fields.iter().map(|field| 3 * field.name.len() + 200).sum::<usize>();
            table.shapes.push(Arc::clone(layout));
            table.shapes.len() as u32 - 1
        });
        if table.record_schema.sorted_after.is_none() {
            let classes = classes.iter().map(|classes| classes & !PLACEHOLDER);
            table.columns.absorb(shape as usize, layout, classes, &self.roller.rules);
        }
        shape
    }

    /// The table of a group, and the shape of its rows if all have one.
    fn admit(&mut self, group: &Group) -> Result<(usize, Option<u32>)> {
        let index = self.table(group)?;
        // Columns come in the order of their fields, whichever has a value first.
        self.shape(index, &group.layout, &[]);
        let Table { siblings, columns, .. } = &mut self.tables[index];
        let lookup = |layout: &Layout| columns.kinds(layout, &self.roller.rules);
        let fits = !columns.keeps_types() || siblings.fit(&group.layout, &group.classes, &lookup);
        Ok((index, fits.then(|| self.shape(index, &group.layout, &group.classes))))
    }

    /// The shape that puts each of a row's values into a column of its kind.
    #[inline(never)]
    fn shape_by_kind(&mut self, table: usize, group: &Group, values: &[Classes]) -> u32 {
        let Table { siblings, columns, .. } = &mut self.tables[table];
        let rules = &self.roller.rules;
        let layout = siblings
            .place(&group.layout, values, rules.numbers, &|layout| columns.kinds(layout, rules));
        siblings.tell(&group.route);
        self.shape(table, &layout, values)
    }

    fn partition(&mut self, table: usize, route: &Route, hour: i32) -> usize {
        let Gathered { partitions, by_period, by_folder, bookkeeping_bytes, .. } =
            &mut self.gathered;
        let period = self.period.map_or(0, |hours| hour.div_euclid(hours));
        let index = *by_period.entry((table, period)).or_insert_with(|| {
            let folder = folder::path(&self.roller.files.file_settings, route, hour);
            *bookkeeping_bytes += 2 * folder.len() + 400;
            *by_folder.entry((table, folder.clone())).or_insert_with(|| {
                partitions.push(Partition {
                    table,
                    folder,
                    queue: Queue::default(),
                    last_row: 0,
                    last_hour: hour,
                });
                partitions.len() - 1
            })
        });
        partitions[index].last_hour = hour.max(partitions[index].last_hour);
        index
    }

    /// Queues the rows of the admitted tables. Gives the partitions that it has touched.
    pub(super) fn queue(&mut self, records: &Records, admitted: &[bool]) -> Result<Vec<usize>> {
        let admit = |group: &Group| admitted[group.table].then(|| self.admit(group)).transpose();
        let shapes: Vec<_> = records.groups.iter().map(admit).collect::<Result<_>>()?;
        let dictionary = self.roller.dictionary.all();
        // For each group: its last hour, with that hour's partition.
        let mut last_hours = vec![None; shapes.len()];
        let mut touched = Vec::new();
        let mut values = Vec::new();
        let mut start = 0;
        for entry in &records.entries {
            let cells = &records.cells[std::mem::replace(&mut start, entry.end)..entry.end];
            let Some((table, shape)) = shapes[entry.group as usize] else { continue };
            let group = &records.groups[entry.group as usize];
            let shape = shape.unwrap_or_else(|| {
                values.clear();
                values.extend(cell::all(cells, &dictionary).take(group.classes.len()).map(
                    |cell| match cell {
                        Cell::Text(text, _) => classes_of_text(text),
                        _ => cell.classes(),
                    },
                ));
                self.shape_by_kind(table, group, &values)
            });
            let last_hour = &mut last_hours[entry.group as usize];
            let index = match *last_hour {
                Some((hour, index)) if hour == entry.hour => index,
                _ => *touched.push_mut(self.partition(table, &group.route, entry.hour)),
            };
            *last_hour = Some((entry.hour, index));
            let partition = &mut self.gathered.partitions[index];
            self.gathered.memory_bytes += partition.queue.push(shape, cells);
            partition.last_row = self.gathered.rows;
            self.gathered.rows += 1;
        }
        Ok(touched)
    }
}
