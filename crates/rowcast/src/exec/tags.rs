//! Rows gathered from the keys that match a transform policy's pattern.

use bumpalo::collections::Vec as ArenaVec;
use regex::Regex;

use super::message::{Run, Stop};
use super::skip::Skip;
use crate::json::Json;
use crate::plan::{Action, Bring, Name, Place, Policy, Source};

/// A key that matched.
pub(super) struct Tag<'a> {
    pub key: &'a str,
    pub column: &'a str,
    pub value: Json<'a>,
}

impl<'a> Run<'a, '_> {
    pub(super) fn tag_rows(
        &mut self,
        policy: &'a Policy,
        pattern: &Regex,
        column: &'a Name,
    ) -> Result<(), Stop> {
        let message = self.frame.message;
        let arena = self.frame.arena;
        self.frame.reading = Some(message);
        let mut locations = pattern.capture_locations();
        let mut rows: Vec<(&'a [&'a str], ArenaVec<'a, Tag<'a>>)> = Vec::new();
        let mut places = foldhash::HashMap::default();
        for &(key, value) in message.distinct_members(arena) {
            // The leftmost match starts at 0 if any does.
            if pattern.captures_read(&mut locations, key).is_none_or(|found| found.start() > 0) {
                continue;
            }
            let group = |n| locations.get(n).map_or("", |(start, end)| &key[start..end]);
            self.frame.groups = arena.alloc_slice_fill_with(locations.len(), group);
            self.frame.forget_lookups();
            let place = *places.entry(self.row_identity(policy)).or_insert(rows.len());
            if place == rows.len() {
                rows.push((self.frame.groups, ArenaVec::new_in(arena)));
            }
            rows[place].1.push(Tag { key, column: self.name_text(column), value });
        }
        if rows.is_empty() {
            self.skip(Skip::NoColumns);
        }
        for ((groups, tags), index) in rows.iter().zip(0..) {
            self.frame.groups = groups;
            self.row(policy, (0, index), Some(message), tags)?;
        }
        Ok(())
    }

    /// What the tags of one row agree in: the destination and the columns that come from groups.
    /// What does not convert counts as it is spelled, and fails in its own row.
    fn row_identity(&mut self, policy: &'a Policy) -> &'a [u8] {
        let mut identity = Vec::new();
        match self.route(policy) {
            Ok(route) => {
                let route = &self.state.routes.all[route as usize];
                identity
                    .extend([&route.dbms, ".", &route.table].iter().flat_map(|part| part.bytes()));
            }
            Err(reject) => identity.extend(reject.message().bytes()),
        }
        let is_grouped =
            |bring: &Bring| bring.paths().any(|path| matches!(path.place, Place::Group(_)));
        for definition in policy.sets[0].columns.iter().flat_map(|column| &column.alternatives) {
            if let Action::Cell(rule) = &definition.action
                && let Source::Bring { bring, .. } = &rule.source
                && is_grouped(bring)
            {
                // No text holds this byte.
                identity.push(0xff);
                let cell = match &rule.refinement {
                    Some(refinement) => self
                        .try_refined(rule, refinement)
                        .map_err(|problem| self.reject_for(problem)),
                    None => self.cell(rule),
                };
                match cell {
                    Ok(value) => value.write_json(&mut identity),
                    Err(reject) => identity.extend(reject.message().bytes()),
                }
            }
        }
        self.frame.arena.alloc_slice_copy(&identity)
    }
}
