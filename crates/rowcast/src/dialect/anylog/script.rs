//! Lowers `condition` and `script`.

use super::Lowering;
use super::path::Origin;
use crate::code::Code;
use crate::json;
use crate::plan::{Bring, Command, Comparison, Condition, Operand, Statement, Test};
use crate::syntax::script as syntax;
use crate::syntax::tree::Node;
use crate::text::{nearest, shorten};
use crate::value::DecimalMark;

/// All of the parts, if none failed. Each is lowered even so, for its errors.
fn all<T>(parts: impl Iterator<Item = Option<T>>) -> Option<Vec<T>> {
    parts.collect::<Vec<_>>().into_iter().collect()
}

impl Lowering<'_, '_> {
    pub(super) fn condition(&mut self, owner: &Node, origin: Origin) -> Option<Condition> {
        let node = owner.get("condition")?;
        let text = self.build.text(node, "condition", "\"condition\": \"[kind] == data\"")?.trim();
        if text.is_empty() {
            return None;
        }
        match syntax::parse_condition(text) {
            Ok(parsed) => {
                Some(Condition { test: self.test(node, &parsed, origin)?, text: text.to_owned() })
            }
            Err(error) => self.build.error_inside(node, Code::BadScript, error),
        }
    }

    pub(super) fn script(&mut self, owner: &Node, origin: Origin) -> Vec<Statement> {
        const EXAMPLE: &str = "\"script\": [\"if [test] then streaming data ignore event\"]";
        let mut statements = Vec::new();
        for node in owner.get("script").map_or(&[][..], Node::one_or_many) {
            let lines =
                self.build.text(node, "script", EXAMPLE).unwrap_or_default().lines().map(str::trim);
            let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
            statements.extend(lines.filter_map(|line| self.statement(node, line, origin)));
        }
        self.build.definitions += statements.len();
        statements
    }

    fn statement(&mut self, node: &Node, line: &str, origin: Origin) -> Option<Statement> {
        let parsed = match syntax::parse_statement(line) {
            Ok(parsed) => parsed,
            Err(error) => return self.build.error_inside(node, Code::BadScript, error),
        };
        let test = parsed.condition.and_then(|condition| self.test(node, &condition, origin));
        let command = match parsed.command {
            syntax::Command::Assign(name, parts) => {
                let parts = all(parts.iter().map(|part| self.operand(node, part, origin)))?;
                Command::Assign(self.build.variable(name), parts)
            }
            syntax::Command::Add { target, from, step } => Command::Add {
                target: self.build.variable(target),
                from: self.build.variable(from),
                step,
            },
            syntax::Command::Ignore(scope) => Command::Ignore(scope),
            syntax::Command::ChangePolicy(name) => Command::Switch(self.import(node, name)?),
        };
        Some(Statement { test, command, text: line.to_owned() })
    }

    fn import(&mut self, node: &Node, name: &str) -> Option<u32> {
        self.imports.get(name).copied().or_else(|| {
            let members = self.instance.declared.body.get("import").map_or(&[][..], Node::members);
            let help = match nearest(name, members.iter().take(1000).map(|member| &member.key)) {
                Some(other) => format!("did you mean `{}`?", shorten(other)),
                None => format!(
                    "add \"import\": {{\"{}\": \"POLICY ID\"}} to the policy",
                    shorten(name)
                ),
            };
            let message = format!("the policy imports nothing as `{}`", shorten(name));
            self.build.error(Code::UnknownPolicy, self.build.span_inside(node, name), message, help)
        })
    }

    fn test(
        &mut self,
        node: &Node,
        condition: &syntax::Condition<'_>,
        origin: Origin,
    ) -> Option<Test> {
        Some(match condition {
            syntax::Condition::Any(parts, mixed) => {
                if let Some(text) = mixed {
                    let message = "`and` and `or` are mixed without parentheses";
                    let help = "`and` binds tighter here, which AnyLog may not do: add parentheses";
                    self.build.warn(
                        Code::MixedAndOr,
                        self.build.span_inside(node, text),
                        message,
                        help,
                    );
                }
                Test::Any(all(parts.iter().map(|part| self.test(node, part, origin)))?)
            }
            syntax::Condition::All(parts) => {
                Test::All(all(parts.iter().map(|part| self.test(node, part, origin)))?)
            }
            syntax::Condition::Not(inner) => Test::Not(Box::new(self.test(node, inner, origin)?)),
            syntax::Condition::Group(inner) => self.test(node, inner, origin)?,
            syntax::Condition::Present(operand) => {
                Test::Present(self.operand(node, operand, origin)?)
            }
            syntax::Condition::Extended(left, word, extension) => {
                self.not_portable(self.build.span_inside(node, word), "this test");
                self.extended(node, left, extension, origin)?
            }
            syntax::Condition::Compare(left, how, right) => {
                let left = self.operand(node, left, origin);
                let right = self.operand(node, right, origin);
                Test::Compare(
                    Box::new((left?, *how, right?)),
                    self.decimal == Some(DecimalMark::Comma),
                )
            }
        })
    }

    fn extended(
        &mut self,
        node: &Node,
        left: &syntax::Operand<'_>,
        extension: &syntax::Extension<'_>,
        origin: Origin,
    ) -> Option<Test> {
        Some(match extension {
            syntax::Extension::Is(wanted) => Test::Is(self.operand(node, left, origin)?, *wanted),
            syntax::Extension::Matches(text) => {
                let pattern =
                    self.pattern(text, self.build.span_inside(node, text), Code::BadScript);
                Test::Matches(self.operand(node, left, origin)?, pattern?)
            }
            syntax::Extension::In(list) => Test::Any(all(list.iter().map(|right| {
                let sides = (
                    self.operand(node, left, origin)?,
                    Comparison::Equal,
                    self.operand(node, right, origin)?,
                );
                Some(Test::Compare(Box::new(sides), self.decimal == Some(DecimalMark::Comma)))
            }))?),
        })
    }

    fn operand(
        &mut self,
        node: &Node,
        operand: &syntax::Operand<'_>,
        origin: Origin,
    ) -> Option<Operand> {
        Some(match *operand {
            syntax::Operand::Chain(ref paths) => {
                Operand::Bring(Bring::new(vec![self.chain(node, paths, origin)?], ""))
            }
            syntax::Operand::Variable(name, cast) => {
                Operand::Variable(self.build.variable(name), cast)
            }
            syntax::Operand::Word(word, None) if word.eq_ignore_ascii_case("null") => Operand::Null,
            syntax::Operand::Word(word, None) if json::is_number(word).is_some() => {
                Operand::Number(word.to_owned())
            }
            syntax::Operand::Word(word, cast) => Operand::Text(word.to_owned(), cast),
            syntax::Operand::Quoted(text) => Operand::Text(text.to_owned(), None),
        })
    }
}
