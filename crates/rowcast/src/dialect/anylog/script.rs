//! Lowers `script`.

use super::Lowering;
use super::expr::Site;
use super::path::Origin;
use crate::code::Code;
use crate::plan::{Command, Statement, Test};
use crate::syntax::expr::Grammar;
use crate::syntax::script as syntax;
use crate::syntax::tree::Node;
use crate::text::{nearest, shorten};

impl Lowering<'_, '_> {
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
        let site = Site { node, origin, grammar: Grammar::Condition };
        let test = parsed.condition.and_then(|condition| self.test(site, &condition));
        let command = match parsed.command {
            syntax::Command::Assign(name, parts) => {
                let parts = self.exprs(site, &parts)?;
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
        Some(Statement { test: test.map(Test::new), command, text: line.to_owned() })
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
}
