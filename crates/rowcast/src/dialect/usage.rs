//! Which variables each policy uses, and which of their values a store may keep.
//!
//! A variable is bound as its text is read, and may then be copied or joined. So a policy is taken to
//! use it if its value is found in the policy.

use std::collections::{BTreeMap, BTreeSet};

use super::build::Build;
use super::load::{Declared, bound};
use crate::explain::outline;
use crate::plan::Signature;
use crate::syntax::Cast;
use crate::syntax::tree::{Data, Node};
use crate::value::name::md5_hex;

/// Attributes that test a message, and put nothing into its rows.
const TESTS: [&str; 3] = ["script", "condition", "where"];

/// What one policy of the program takes from outside its text.
#[derive(Default)]
pub(super) struct Usage {
    pub variables: BTreeMap<String, String>,
    pub imports: Vec<u32>,
}

fn is_value(node: &Node, value: &str, may_be_joined: bool) -> bool {
    let cast = |cast| bound("", Some(value), Some(cast));
    match &node.data {
        Data::String(text) => text == value || may_be_joined && text.contains(value),
        Data::Bool(flag) => matches!(cast(Cast::Bool), Data::Bool(other) if other == *flag),
        Data::Number(text) => [cast(Cast::Int), cast(Cast::Float)]
            .iter()
            .any(|number| matches!(number, Data::Number(other) if other == text)),
        _ => false,
    }
}

/// `None` if a value is nowhere in a tree. Otherwise, whether it is anywhere but in tests.
fn reaches_rows(tree: &Node, value: &str, may_be_joined: bool) -> Option<bool> {
    let mut found = None;
    let mut open = vec![(tree, false)];
    while let Some((node, is_test)) = open.pop() {
        if is_value(node, value, may_be_joined) {
            found = found.max(Some(!is_test));
        }
        for member in node.members() {
            let is_attribute = !member.value.is_object() && TESTS.contains(&member.key.as_str());
            open.push((&member.value, is_test || is_attribute));
        }
        if let Data::List(items) = &node.data {
            open.extend(items.iter().map(|item| (item, is_test)));
        }
    }
    found
}

impl Build<'_> {
    /// Notes that the current text has read a variable.
    pub(super) fn note_read(&self, name: &str, value: &str) {
        self.read_variables.borrow_mut().insert((self.source, name.to_owned()), value.to_owned());
    }

    /// The hashes of the current text's variables that are found in a tree.
    pub(super) fn variables_in(
        &mut self,
        tree: &Node,
        may_be_joined: bool,
    ) -> BTreeMap<String, String> {
        let mut hashes = BTreeMap::new();
        for ((source, name), value) in self.read_variables.get_mut() {
            let found = (*source == self.source).then(|| reaches_rows(tree, value, may_be_joined));
            let Some(reaches_rows) = found.flatten() else { continue };
            hashes.insert(name.clone(), md5_hex(value.as_bytes()));
            if reaches_rows {
                self.program.public_variables.insert(name.clone());
            }
        }
        hashes
    }

    /// That of the policy which was just lowered.
    pub(super) fn usage(&mut self, declared: &Declared, imports: Vec<u32>) -> Usage {
        let mut variables = self.variables_in(&declared.body, declared.in_script);
        variables.append(&mut self.script_variables);
        Usage { variables, imports }
    }

    /// Signs each entry. `subscribed` has the variables of each one's subscription.
    pub(super) fn sign(&mut self, usages: &[Usage], subscribed: Vec<BTreeMap<String, String>>) {
        for (entry, mut variables) in self.program.entries.iter().zip(subscribed) {
            let mut reached = BTreeSet::new();
            let mut open = vec![entry.policy];
            while let Some(index) = open.pop() {
                if reached.insert(index) {
                    variables.extend(usages[index as usize].variables.clone());
                    open.extend(&usages[index as usize].imports);
                }
            }
            let policy = &self.program.policies[entry.policy as usize];
            let destination = [&policy.dbms, &policy.table].map(outline::destination).join(".");
            self.program.signatures.push(Signature {
                key: entry.key.clone(),
                destination,
                variables,
            });
        }
    }
}
