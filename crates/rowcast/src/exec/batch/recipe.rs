//! What a plan does, if it only copies values from a message into cells.

use crate::json::{Node, Span};
use crate::plan::{
    Action, CellRule, Column, InputKind, Name, Place, Plain, Policy, Program, Readings, Slot,
    Source, Star,
};

/// Where a database's, a table's or a source's name is.
#[derive(Clone, Copy)]
pub(super) enum NameAt {
    Fixed,
    /// The first, or where that is absent, the second.
    Slots(Slot, Slot),
}

impl NameAt {
    /// What tells a short name from any other in this place. No string without escapes holds a zero.
    #[inline(always)]
    pub fn word(self, message: Span<'_>, node: Node) -> Option<u128> {
        if let Self::Fixed = self {
            return Some(0);
        }
        let (length, head) = node.head(message.bytes)?;
        (length <= 16).then_some(head)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Step {
    Plain(Plain),
    Constant,
    Star,
}

pub(super) struct Recipe {
    pub policy: u32,
    /// `None` if the message is the one reading.
    pub readings: Option<Slot>,
    /// Those of the database, the table and the source.
    pub names: [NameAt; 3],
    /// One for each column.
    pub steps: Vec<Step>,
    /// The slot and the place of each plain one.
    pub slots: Vec<(Slot, u32)>,
    pub probes: Vec<u32>,
    pub has_stars: bool,
}

fn name_at(name: &Name) -> Option<NameAt> {
    match name {
        Name::Fixed(_) => Some(NameAt::Fixed),
        Name::Brought(bring) => match bring.only_path()?.place {
            Place::At(slot) => Some(NameAt::Slots(slot, slot)),
            Place::Either(first, second) => Some(NameAt::Slots(first, second)),
            _ => None,
        },
        Name::Derived(_) | Name::Missing => None,
    }
}

fn step(column: &Column, probes: &mut Vec<u32>) -> Option<Step> {
    let only = column.alternatives.first()?;
    match (column.plain, &only.action) {
        (Some(plain), Action::Cell(rule)) if rule.apply.is_none() || plain.is_epoch => {
            probes.push(plain.probe);
            Some(Step::Plain(plain))
        }
        _ if column.varies || !only.script.is_empty() || !only.is_stored => None,
        (_, Action::Cell(CellRule { source: Source::Constant(_), refinement: None, .. })) => {
            Some(Step::Constant)
        }
        (_, Action::Star(Star::Every { listed, .. })) => listed.is_empty().then_some(Step::Star),
        (_, Action::Star(Star::Listed { paths, probe })) => {
            probes.push(*probe);
            paths.iter().all(|path| matches!(path.place, Place::At(_))).then_some(Step::Star)
        }
        _ => None,
    }
}

impl Recipe {
    /// `None` unless it has one policy, with no conditions, scripts, steps or formulas.
    pub fn of(program: &Program) -> Option<Self> {
        let [entry] = &program.entries[..] else { return None };
        let policy: &Policy = &program.policies[entry.policy as usize];
        let [set] = &policy.sets[..] else { return None };
        let is_plain = matches!(program.input_kind, InputKind::Values | InputKind::Lists)
            && policy.gate.as_ref().is_none_or(|gate| gate.decodes.is_empty())
            && policy.script.is_empty()
            && policy.condition.is_none()
            && policy.lookups.is_empty()
            && set.computation.is_none();
        let readings = match &policy.readings {
            Readings::Message => None,
            Readings::At(path) if let Place::At(slot) = path.place => Some(slot),
            _ => return None,
        };
        let source = policy.source.as_ref().map_or(Some(NameAt::Fixed), name_at);
        let names = [name_at(&policy.dbms)?, name_at(&policy.table)?, source?];
        let mut probes = Vec::new();
        let steps = set.columns.iter().map(|column| step(column, &mut probes));
        let steps: Vec<_> = steps.collect::<Option<_>>()?;
        let has_stars = steps.iter().any(|step| matches!(step, Step::Star));
        let slot = |(step, column): (&Step, u32)| {
            if let Step::Plain(it) = step { Some((it.slot, column)) } else { None }
        };
        let slots = steps.iter().zip(0..).filter_map(slot).collect();
        is_plain.then_some(Self {
            policy: entry.policy,
            readings,
            names,
            steps,
            slots,
            probes,
            has_stars,
        })
    }
}
