//! Which columns each column uses, and the order in which that lets them be computed.

use super::Lowering;
use super::expr::Site;
use crate::code::Code;
use crate::plan::{Action, Column, Expr, Source, Star};
use crate::syntax::Span;
use crate::text::{nearest, shorten};
use crate::value::clock::Side;
use crate::value::name;

/// A column's use of another, by their places in the set.
pub(super) struct Reference {
    pub from: u32,
    pub to: u32,
    pub span: Span,
}

pub(super) struct Order {
    /// Those that wait for the rest of their row, each after those that it uses.
    pub deferred: Vec<u32>,
    /// By column, whether it needs the memory of its series.
    pub needs_memory: Vec<bool>,
}

/// Whether the order of its series settles a column's repeated hour.
pub(super) fn is_ordered(column: &Column) -> bool {
    let mut clocks = column.rules().filter_map(|rule| rule.refinement.as_ref()?.clock.as_ref());
    clocks.any(|clock| clock.ambiguous == Some(Side::Order))
}

pub(super) fn formulas(column: &Column) -> impl Iterator<Item = &Expr> {
    column.alternatives.iter().filter_map(|definition| match &definition.action.rule()?.source {
        Source::Computed(formula) => Some(&formula.value),
        _ => None,
    })
}

impl Lowering<'_, '_> {
    /// The place of a declared column, or the fix.
    pub(super) fn place_of(&self, written: &str) -> Result<u32, String> {
        self.declared.get(&name::lowered(written)).copied().ok_or_else(|| {
            let mut names: Vec<_> = self.declared.keys().take(1000).collect();
            names.sort();
            match nearest(written, names) {
                Some(other) => format!("did you mean `{other}`?"),
                None => "give it an entry of its own in \"schema\"".to_owned(),
            }
        })
    }

    /// The column that a bare name stands for.
    pub(super) fn reference(&mut self, site: Site<'_>, name: &str) -> Option<u32> {
        let to = match self.place_of(name) {
            Ok(place) => place,
            Err(help) => {
                let name_shown = shorten(name);
                let usual = format!(
                    "a key of the message goes in brackets, [{name_shown}], and a text in quotes"
                );
                let help = if help.ends_with('?') { help } else { usual };
                return self.fault(
                    site,
                    name,
                    format!("no declared column is named `{name_shown}`"),
                    help,
                );
            }
        };
        let span = self.build.span_inside(site.node, name);
        self.references.extend(self.current_column.map(|from| Reference { from, to, span }));
        Some(to)
    }

    /// Marks the formulas that must wait. `None` if columns use each other in a circle.
    pub(super) fn order(&mut self, columns: &mut [Column]) -> Option<Order> {
        let references = std::mem::take(&mut self.references);
        let mut users = vec![Vec::new(); columns.len()];
        let mut waits_for = vec![0_usize; columns.len()];
        for Reference { from, to, .. } in &references {
            users[*to as usize].push(*from as usize);
            waits_for[*from as usize] += 1;
        }
        let recalls = |column| {
            formulas(column).flat_map(Expr::descendants).any(|it| matches!(it, Expr::Recall(_)))
        };
        let mut needs_memory: Vec<_> = columns.iter().map(recalls).collect();
        let mut is_deferred = needs_memory.clone();
        let mut ready: Vec<_> = (0..columns.len()).filter(|&place| waits_for[place] == 0).collect();
        let mut done = 0;
        while let Some(&place) = ready.get(done) {
            done += 1;
            let passes_memory_on = needs_memory[place] || is_ordered(&columns[place]);
            for &user in &users[place] {
                needs_memory[user] |= passes_memory_on;
                is_deferred[user] |= passes_memory_on || is_deferred[place] || place > user;
                waits_for[user] -= 1;
                ready.extend((waits_for[user] == 0).then_some(user));
            }
        }
        if ready.len() < columns.len() {
            let open: Vec<_> =
                references.iter().filter(|it| waits_for[it.to as usize] > 0).collect();
            return self.report_circle(&open, columns);
        }
        ready.retain(|&place| is_deferred[place]);
        ready.sort_by_key(|&place| needs_memory[place]);
        for &place in &ready {
            for definition in &mut columns[place].alternatives {
                let rule = match &mut definition.action {
                    Action::Cell(rule) => rule,
                    Action::Star(Star::Named { rule, .. }) => rule,
                    _ => continue,
                };
                if let Source::Computed(formula) = &mut rule.source {
                    formula.is_deferred = true;
                }
            }
        }
        Some(Order {
            deferred: ready.into_iter().map(|place| place as u32).collect(),
            needs_memory,
        })
    }

    /// `open` are the references to columns that wait, so following them comes round.
    fn report_circle<T>(&mut self, open: &[&Reference], columns: &[Column]) -> Option<T> {
        let next: foldhash::HashMap<_, _> = open.iter().rev().map(|it| (it.from, *it)).collect();
        let walk =
            |from: &Reference| std::iter::successors(next.get(&from.to), |it| next.get(&it.to));
        let inside = walk(open.first()?).nth(columns.len())?;
        let mut circle: Vec<_> =
            walk(inside).take_while(|it| it.from != inside.from).chain([inside]).collect();
        let first = (0..circle.len()).min_by_key(|&place| circle[place].from)?;
        circle.rotate_left(first);
        let name = |place: u32| format!("`{}`", shorten(&columns[place as usize].name));
        let (message, help) = match circle[..] {
            [only] => (
                format!("{} is computed from itself", name(only.from)),
                format!(
                    "a key of the message goes in brackets: [{}]; for a running total, sum a rollup",
                    shorten(&columns[only.from as usize].name)
                ),
            ),
            _ => {
                let others: Vec<_> = circle.iter().take(10).map(|it| name(it.to)).collect();
                let message = format!(
                    "{} uses {}, in a circle",
                    name(circle[0].from),
                    others.join(", which uses ")
                );
                (message, "compute one of them from the message instead".to_owned())
            }
        };
        self.build.error(Code::BadExpression, circle[0].span, message, help)
    }
}
