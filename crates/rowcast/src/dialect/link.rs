//! Decides which policies run, and gives each imported one what it inherits.

use foldhash::{HashMap, HashSet};

use super::anylog::{self, Instance};
use super::build::Build;
use super::inline::{Subscription, Target};
use super::load::{Declared, Kind, Loaded};
use super::{edgecommons, signal};
use crate::code::Code;
use crate::limits;
use crate::plan::{Entry, Gate, Policy, TopicFilter};
use crate::source::SourceSettings;
use crate::syntax::tree::Node;
use crate::text::{nearest, shorten};
use crate::value::name;

/// The given policies, then those that the loader found.
struct Library<'c> {
    policies: Vec<Declared>,
    /// The settings of each policy's text.
    settings: Vec<&'c SourceSettings>,
    given: usize,
    given_by_id: HashMap<String, usize>,
    /// Settings are bound as a text is read, so an id is first looked for among those with the same.
    by_settings_and_id: HashMap<(&'c SourceSettings, String), usize>,
}

/// A policy that is given messages, and the subscription that it runs for.
type Root<'s> = (usize, Option<&'s Subscription>);

/// Lowers the policies that take part, and gives for each the compiler's text that it is from.
pub(crate) fn link(build: &mut Build<'_>, loaded: Loaded) -> Vec<usize> {
    let Loaded { policies, subscriptions } = loaded;
    let policies = distinct(build, policies);
    let mut library = Library::new(build, policies);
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
    instantiate(build, &library, &roots)
}

/// Keeps one of each policy that is given twice, and refuses two that differ but have one id.
fn distinct(build: &mut Build<'_>, policies: Vec<Declared>) -> Vec<Declared> {
    let options = build.options;
    let mut kept = Vec::<Declared>::new();
    // A script's own policy goes before a given one, for its subscriptions.
    let mut first_by_id = HashMap::<(String, bool), usize>::default();
    let mut seen = HashSet::default();
    for policy in policies {
        let source = build.source_of(policy.head);
        let settings = options.settings_of(source);
        let id = (policy.id.clone(), policy.is_by_subscription);
        let hash = name::md5_hex(policy.body.compact().as_bytes());
        if !policy.id.is_empty() && !seen.insert((id.clone(), hash, settings)) {
            continue;
        }
        let first = kept.get(*first_by_id.entry(id).or_insert(kept.len()));
        if let Some(first) = first.filter(|_| !policy.id.is_empty()) {
            // One text may be given again with other settings, and its variables then differ.
            let other = build.source_of(first.head);
            let text = |source: usize| options.sources.get(source).map(|source| &source.text);
            if options.settings_of(other) == settings
                || text(other) != text(source) && first.body.compact() != policy.body.compact()
            {
                let file = &build.files[first.head.file as usize].name;
                let message =
                    format!("another policy, in {file}, has the id `{}`", shorten(&policy.id));
                let span = policy.body.get("id").map_or(policy.head, |id| id.span);
                let help = "if one is an old copy, remove it; if both are to run, give each an id of its own";
                build.fail(Code::DuplicateId, span, message, help);
            }
        }
        kept.push(policy);
    }
    kept
}

fn imports(policy: &Declared) -> impl Iterator<Item = &Node> {
    policy.body.get("import").map_or(&[][..], Node::members).iter().map(|member| &member.value)
}

impl<'c> Library<'c> {
    fn new(build: &Build<'c>, policies: Vec<Declared>) -> Self {
        let settings_of =
            |policy: &Declared| build.options.settings_of(build.source_of(policy.head));
        let settings: Vec<_> = policies.iter().map(settings_of).collect();
        let mut given_by_id = HashMap::default();
        let mut by_settings_and_id = HashMap::default();
        let mut by_precedence: Vec<_> = policies.iter().enumerate().collect();
        by_precedence.sort_by_key(|(_, policy)| !policy.in_script);
        for (index, policy) in by_precedence {
            given_by_id.entry(policy.id.clone()).or_insert(index);
            by_settings_and_id.entry((settings[index], policy.id.clone())).or_insert(index);
        }
        Self { given: policies.len(), policies, settings, given_by_id, by_settings_and_id }
    }

    fn push(&mut self, policy: Declared, settings: &'c SourceSettings) {
        self.policies.push(policy);
        self.settings.push(settings);
    }

    /// The policy that `id` names in a text with these settings.
    fn known(&self, id: &Node, settings: &'c SourceSettings) -> Option<usize> {
        let id = id.as_text()?;
        let with_same_settings = self.by_settings_and_id.get(&(settings, id.to_owned()));
        with_same_settings.or(self.given_by_id.get(id)).copied()
    }

    /// The known policies that one imports.
    fn imported_by(&self, importer: usize) -> impl Iterator<Item = usize> {
        imports(&self.policies[importer])
            .filter_map(move |id| self.known(id, self.settings[importer]))
    }

    /// The policies that none imports; and of those that only import each other, the first.
    fn unimported(&self) -> Vec<usize> {
        let sweep = |order: Vec<usize>| {
            let mut is_reached = vec![false; self.policies.len()];
            let starts_anew = |&start: &usize| {
                let is_new = !is_reached[start];
                let mut open = vec![start];
                while let Some(index) = open.pop() {
                    if !std::mem::replace(&mut is_reached[index], true) {
                        open.extend(self.imported_by(index));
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
        build: &mut Build<'c>,
        subscriptions: &'s [Subscription],
    ) -> Vec<Root<'s>> {
        let mut roots = Vec::new();
        let mut seen = HashSet::default();
        for subscription in subscriptions {
            let span = subscription.options.span;
            build.source = build.source_of(span);
            if !build.settings().topics.is_empty() {
                let message =
                    "a topic is set for this script, which subscribes to its topics itself";
                build.fail(Code::BadAttribute, span, message, "change the topic here instead");
            }
            if !seen.insert((&subscription.identity, build.settings())) {
                continue;
            }
            match &subscription.target {
                Target::Named(ids) => {
                    roots.extend(
                        ids.iter()
                            .filter_map(|id| Some((self.find(build, id)?, Some(subscription)))),
                    );
                }
                Target::Own(policy) => {
                    roots.push((self.policies.len(), Some(subscription)));
                    self.push(policy.clone(), build.settings());
                }
            }
        }
        roots
    }

    /// Finds all that the roots import, and gives every policy that takes part.
    fn load_imports(&mut self, build: &mut Build<'c>, roots: &[Root<'_>]) -> HashSet<usize> {
        let mut used = HashSet::default();
        let mut open = roots.iter().map(|root| root.0).collect::<Vec<_>>();
        while let Some(index) = open.pop() {
            if used.insert(index) {
                build.source = build.source_of(self.policies[index].head);
                let ids: Vec<_> = imports(&self.policies[index]).cloned().collect();
                open.extend(ids.iter().filter_map(|id| self.find(build, id)));
            }
        }
        used
    }

    fn find(&mut self, build: &mut Build<'c>, node: &Node) -> Option<usize> {
        let id = node
            .as_text()
            .or_else(|| build.wrong_type(node, "policy", "a policy's id", "\"scale-v2\""))?;
        let settings = build.settings();
        if let Some(index) = self.known(node, settings) {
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
            let key = (settings, policy.id.clone());
            self.by_settings_and_id.entry(key).or_insert(self.policies.len());
            self.push(policy, settings);
        }
        self.known(node, settings).or_else(|| {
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

fn instantiate<'c>(build: &mut Build<'c>, library: &Library<'c>, roots: &[Root<'_>]) -> Vec<usize> {
    let imported: HashSet<_> = (0..library.given)
        .flat_map(|importer| library.imported_by(importer).filter(move |&index| index != importer))
        .collect();
    let mut policy_sources = Vec::new();
    let mut instances = Instances::default();
    let mut texts = String::new();
    let mut earlier = HashMap::<_, Vec<u32>>::default();
    let mut keys = HashMap::default();
    let mut subscribed = Vec::new();
    let mut usages = Vec::new();
    for (&(index, subscription), entry) in roots.iter().zip(0..) {
        let declared = &library.policies[index];
        let mut instance = Instance::of(declared, None);
        instance.needs_destination = !imported.contains(&index) && !build.options.is_for_registry;
        if let Some(Subscription { options, target: Target::Named(_), .. }) = subscription {
            instance.dbms = options.get("dbms").or(instance.dbms);
            instance.table = options.get("table").or(instance.table);
        }
        texts.extend(
            subscription.iter().flat_map(|subscription| subscription.identity.iter().cloned()),
        );
        subscribed.push(subscription.map_or_else(Default::default, |subscription| {
            build.source = build.source_of(subscription.options.span);
            build.variables_in(&subscription.options, true)
        }));
        let count = keys.entry(&declared.id).and_modify(|count| *count += 1).or_insert(1);
        let rivals = earlier.entry(index).or_default();
        build.definitions += rivals.len();
        if build.definitions > limits::DEFINITIONS {
            anylog::too_large(build, declared.head);
            return policy_sources;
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
        build.source = build.source_of(instance.declared.head);
        let members = instance.declared.body.get("import").map_or(&[][..], Node::members);
        let targets = members.iter().map(|member| {
            let imported = library
                .known(&member.value, build.settings())
                .map(|index| &library.policies[index]);
            let index =
                imported.map(|declared| instances.index(Instance::of(declared, Some(&instance))));
            // An id that was not found is reported already.
            (member.key.as_str(), index.unwrap_or_default())
        });
        let targets: Vec<_> = targets.collect();
        let imports = targets.iter().map(|(_, index)| *index).collect();
        let targets = targets.into_iter().collect();
        let declared = instance.declared;
        let mut policy = match declared.kind {
            Kind::Signal => signal::lower(build, declared),
            Kind::EdgeCommons if instance.is_fallback => {
                edgecommons::lower_unmapped(build, declared)
            }
            Kind::EdgeCommons => edgecommons::lower(build, declared, || {
                instances.index(Instance { is_fallback: true, ..instance })
            }),
            _ => anylog::lower(build, instance, &targets),
        };
        replace_topics(build, declared, &mut policy);
        build.program.policies.push(policy);
        usages.push(build.usage(declared, imports));
        policy_sources.push(build.source);
        texts += &name::md5_hex(instance.declared.body.compact().as_bytes());
        build.definitions += 1 + members.len();
        if build.definitions > limits::DEFINITIONS {
            anylog::too_large(build, instance.declared.head);
            return policy_sources;
        }
    }
    texts += &build.fetched_hashes;
    build.program.fingerprint = name::md5_hex(texts.as_bytes());
    if !build.has_errors() {
        build.sign(&usages, subscribed);
    }
    policy_sources
}

/// Gives a policy the topics that are set for its text, if there are any.
fn replace_topics(build: &mut Build<'_>, declared: &Declared, policy: &mut Policy) {
    let filters = &build.settings().topics;
    if filters.is_empty() {
        return;
    }
    if build.program.aggregate.is_some() {
        let message =
            "a topic is set for this policy, whose windows take the messages of every topic";
        return build.fail(Code::BadAttribute, declared.head, message, "use --subscribe instead");
    }
    let parse = |filter: &String| {
        TopicFilter::parse(filter).or_else(|| {
            let message =
                format!("the topic `{}` that is set for this policy is no filter", shorten(filter));
            let help = "`+` and `#` must be whole levels, and `#` the last";
            build.error(Code::BadAttribute, declared.head, message, help)
        })
    };
    let open_gate =
        || Box::new(Gate { topics: Vec::new(), excluded: Vec::new(), decodes: Vec::new() });
    policy.gate.get_or_insert_with(open_gate).topics = filters.iter().filter_map(parse).collect();
}
