//! Decides which policies run, and gives each imported one what it inherits.

use foldhash::{HashMap, HashSet};

use super::anylog::{self, Instance};
use super::build::Build;
use super::inline::{Subscription, Target};
use super::load::{Declared, Kind, Loaded};
use super::{edgecommons, signal};
use crate::code::Code;
use crate::limits;
use crate::plan::Entry;
use crate::syntax::tree::Node;
use crate::text::{nearest, shorten};
use crate::value::name;

/// The given policies, then those that the loader found.
struct Library {
    policies: Vec<Declared>,
    given: usize,
    by_id: HashMap<String, usize>,
}

/// A policy that is given messages, and the subscription that it runs for.
type Root<'s> = (usize, Option<&'s Subscription>);

pub(crate) fn link(build: &mut Build<'_>, loaded: Loaded) {
    let Loaded { policies, subscriptions } = loaded;
    let mut library = Library { given: policies.len(), policies, by_id: HashMap::default() };
    let mut by_precedence: Vec<_> = library.policies.iter().enumerate().collect();
    by_precedence.sort_by_key(|(_, policy)| !policy.in_script);
    for (index, policy) in by_precedence {
        library.by_id.entry(policy.id.clone()).or_insert(index);
    }
    let mut roots = match subscriptions.is_empty() || build.options.is_for_registry {
        true => library.unimported().into_iter().map(|index| (index, None)).collect(),
        false => library.subscribed(build, &subscriptions),
    };
    let used = library.load_imports(build, &roots);
    let is_unused =
        |index: &usize| !library.policies[*index].is_by_subscription && !used.contains(index);
    let unused: Vec<_> = library.unimported().into_iter().filter(is_unused).collect();
    if build.options.is_for_registry {
        // Even what has no effect must have a value to be written down.
        library.policies.iter().for_each(|policy| _ = build.unbound_in(&policy.body));
    } else if build.options.compiles_all {
        roots.extend(unused.iter().map(|&index| (index, None)));
        library.load_imports(build, &roots);
    } else {
        for policy in unused.iter().map(|&index| &library.policies[index]) {
            let message = format!(
                "no subscription names the policy `{}`, so it does not run",
                shorten(&policy.id)
            );
            build.warn(
                Code::UnusedPolicy,
                policy.head,
                message,
                "name it in a topic: `policy = ID`",
            );
        }
    }
    if used.len() > 1 && !build.options.is_for_registry && !build.options.compiles_all {
        let runs_alone =
            |policy: &&Declared| matches!(policy.kind, Kind::EdgeCommons | Kind::Signal);
        for policy in used.iter().map(|&index| &library.policies[index]).filter(runs_alone) {
            let message = "this policy reads messages in its own way, so no other can run with it";
            build.fail(Code::BadAttribute, policy.head, message, "give it a command of its own");
        }
    }
    instantiate(build, &library, &roots);
}

fn imports(policy: &Declared) -> impl Iterator<Item = &Node> {
    policy.body.get("import").map_or(&[][..], Node::members).iter().map(|member| &member.value)
}

impl Library {
    fn known(&self, id: &Node) -> Option<usize> {
        self.by_id.get(id.as_text()?).copied()
    }

    /// The policies that none imports; and of those that only import each other, the first.
    fn unimported(&self) -> Vec<usize> {
        let sweep = |order: Vec<usize>| {
            let mut is_reached = vec![false; self.policies.len()];
            let starts_anew = |&start: &usize| {
                let (is_new, mut open) = (!is_reached[start], vec![start]);
                while let Some(index) = open.pop() {
                    if !std::mem::replace(&mut is_reached[index], true) {
                        open.extend(imports(&self.policies[index]).filter_map(|id| self.known(id)));
                    }
                }
                is_new
            };
            let mut starts: Vec<_> = order.into_iter().filter(starts_anew).collect();
            starts.reverse();
            starts
        };
        // The sweep back drops each start that a later one reaches.
        sweep(sweep((0..self.given).collect()))
    }

    fn subscribed<'s>(
        &mut self,
        build: &mut Build<'_>,
        subscriptions: &'s [Subscription],
    ) -> Vec<Root<'s>> {
        let (mut roots, mut seen) = (Vec::new(), HashSet::default());
        for subscription in
            subscriptions.iter().filter(|subscription| seen.insert(&subscription.identity))
        {
            match &subscription.target {
                Target::Named(ids) => {
                    roots.extend(
                        ids.iter()
                            .filter_map(|id| Some((self.find(build, id)?, Some(subscription)))),
                    );
                }
                Target::Own(policy) => {
                    roots.push((self.policies.len(), Some(subscription)));
                    self.policies.push(policy.clone());
                }
            }
        }
        roots
    }

    /// Finds all that the roots import, and gives every policy that takes part.
    fn load_imports(&mut self, build: &mut Build<'_>, roots: &[Root<'_>]) -> HashSet<usize> {
        let (mut used, mut open) =
            (HashSet::default(), roots.iter().map(|root| root.0).collect::<Vec<_>>());
        while let Some(index) = open.pop() {
            if used.insert(index) {
                let ids: Vec<_> = imports(&self.policies[index]).cloned().collect();
                open.extend(ids.iter().filter_map(|id| self.find(build, id)));
            }
        }
        used
    }

    fn find(&mut self, build: &mut Build<'_>, node: &Node) -> Option<usize> {
        let id = node
            .as_text()
            .or_else(|| build.wrong_type(node, "policy", "a policy's id", "\"scale-v2\""))?;
        if let Some(index) = self.known(node) {
            return Some(index);
        }
        let mut fetched = Loaded::default();
        let message = match build.options.loader.policy(id) {
            Ok(found) => {
                found.iter().for_each(|(name, bytes)| fetched.read(build, name, bytes));
                format!("no policy has the id `{}`", shorten(id))
            }
            Err(error) => format!("cannot read the policy `{}`: {error}", shorten(id)),
        };
        for policy in fetched.policies {
            self.by_id.entry(policy.id.clone()).or_insert(self.policies.len());
            self.policies.push(policy);
        }
        self.known(node).or_else(|| {
            let help = match nearest(id, self.policies.iter().take(1000).map(|policy| &policy.id)) {
                Some(other) => format!("did you mean `{}`?", shorten(other)),
                None => "give its file with --policy, or register it with `rowcast policy add`"
                    .to_owned(),
            };
            build.error(Code::UnknownPolicy, node.span, message, help)
        })
    }
}

/// The instances to lower, each once. An instance's index is that of its policy in the program.
#[derive(Default)]
struct Instances<'d> {
    all: Vec<Instance<'d>>,
    indexes: HashMap<(*const Declared, [Option<*const Node>; 4], bool), u32>,
}

impl<'d> Instances<'d> {
    fn index(&mut self, instance: Instance<'d>) -> u32 {
        let inherited = [instance.dbms, instance.table, instance.source, instance.readings];
        let key = (
            std::ptr::from_ref(instance.declared),
            inherited.map(|node| node.map(std::ptr::from_ref)),
            instance.is_fallback,
        );
        *self.indexes.entry(key).or_insert_with(|| {
            self.all.push(instance);
            self.all.len() as u32 - 1
        })
    }
}

fn instantiate(build: &mut Build<'_>, library: &Library, roots: &[Root<'_>]) {
    let given = &library.policies[..library.given];
    let imported: HashSet<_> = (given.iter().enumerate())
        .flat_map(|(importer, policy)| {
            imports(policy).map(move |id| library.known(id).filter(|&i| i != importer))
        })
        .collect();
    let mut instances = Instances::default();
    let mut texts = String::new();
    let (mut earlier, mut keys) = (HashMap::<_, Vec<u32>>::default(), HashMap::default());
    for (&(index, subscription), entry) in roots.iter().zip(0..) {
        let declared = &library.policies[index];
        let mut instance = Instance::of(declared, None);
        instance.needs_destination =
            !imported.contains(&Some(index)) && !build.options.is_for_registry;
        if let Some(Subscription { options, target: Target::Named(_), .. }) = subscription {
            instance.dbms = options.get("dbms").or(instance.dbms);
            instance.table = options.get("table").or(instance.table);
        }
        texts.extend(
            subscription.iter().flat_map(|subscription| subscription.identity.iter().cloned()),
        );
        let count = keys.entry(&declared.id).and_modify(|count| *count += 1).or_insert(1);
        let rivals = earlier.entry(index).or_default();
        build.definitions += rivals.len();
        if build.definitions > limits::DEFINITIONS {
            return anylog::too_large(build, declared.head);
        }
        build.program.entries.push(Entry {
            policy: instances.index(instance),
            key: if *count == 1 { declared.id.clone() } else { format!("{}#{count}", declared.id) },
            filter: subscription.map(|subscription| subscription.filter.clone()),
            rivals: rivals.clone(),
        });
        rivals.push(entry);
    }
    while let Some(&instance) = instances.all.get(build.program.policies.len()) {
        let members = instance.declared.body.get("import").map_or(&[][..], Node::members);
        let targets = members.iter().map(|member| {
            let imported = library.known(&member.value).map(|index| &library.policies[index]);
            let index =
                imported.map(|declared| instances.index(Instance::of(declared, Some(&instance))));
            // An id that was not found is reported already.
            (member.key.as_str(), index.unwrap_or_default())
        });
        let (targets, declared) = (targets.collect(), instance.declared);
        let policy = match declared.kind {
            Kind::Signal => signal::lower(build, declared),
            Kind::EdgeCommons if instance.is_fallback => {
                edgecommons::lower_unmapped(build, declared)
            }
            Kind::EdgeCommons => edgecommons::lower(build, declared, || {
                instances.index(Instance { is_fallback: true, ..instance })
            }),
            _ => anylog::lower(build, instance, &targets),
        };
        build.program.policies.push(policy);
        texts += &name::md5_hex(instance.declared.body.compact().as_bytes());
        build.definitions += 1 + members.len();
        if build.definitions > limits::DEFINITIONS {
            return anylog::too_large(build, instance.declared.head);
        }
    }
    build.program.fingerprint = name::md5_hex(texts.as_bytes());
}
