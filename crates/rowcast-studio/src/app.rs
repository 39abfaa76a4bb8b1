//! All that the studio holds between requests.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rowcast::Plan;
use rowcast::decode::Recorded;
use rowcast::discover::ReadyPolicies;
use rowcast_io::input::Input;
use rowcast_io::live::Broker;
use rowcast_io::{Destination, Error};

use crate::feed::{self, Feed};
use crate::storing::Storing;
use crate::{Choices, Host, Lookout, PolicyFile, Project, ProjectFolder, locked};

/// The project's files are read again when they were last read this long ago.
const FRESH: Duration = Duration::from_millis(800);
const SAMPLE_SETS: usize = 24;

pub struct App {
    pub host: Box<dyn Host>,
    pub folder: ProjectFolder,
    pub choices: Mutex<Choices>,
    pub feed: Arc<Mutex<Feed>>,
    pub link: Mutex<Link>,
    pub storing: Storing,
    /// Whoever writes the project's files holds this.
    pub writing: Mutex<()>,
    /// There was no project file at the start, and it has made none.
    pub lacks_project: AtomicBool,
    loaded: Mutex<Option<(Instant, Arc<Loaded>)>>,
    ready: OnceLock<ReadyPolicies<'static>>,
    sample_sets: Mutex<VecDeque<(String, Arc<SampleSet>)>>,
}

/// The project, as it was last read.
#[derive(Default)]
pub struct Loaded {
    pub project: Project,
    /// Why it cannot be read. It then has what it had before.
    pub problem: Option<String>,
    /// It changes with the policies.
    pub revision: u64,
    /// One for all of its policies; or if they do not compile together, one for each file that does.
    pub plans: Vec<Plan>,
    /// The names of the files with errors.
    pub broken: Vec<String>,
}

/// The broker that is being looked at.
#[derive(Default)]
pub struct Link {
    pub address: Option<String>,
    pub lookout: Option<Lookout>,
    /// Why it has refused.
    pub refusal: Option<Error>,
}

/// Messages that stay as they are while a policy is written.
#[derive(Default)]
pub struct SampleSet {
    /// What a session is given first.
    pub births: Vec<Arc<Recorded>>,
    pub samples: Vec<Arc<Recorded>>,
    /// They are rejects, and are mapped as a replay would.
    pub are_rejects: bool,
}

fn is_same(a: &[PolicyFile], b: &[PolicyFile]) -> bool {
    a.len() == b.len()
        && a.iter()
            .zip(b)
            .all(|(a, b)| a.name == b.name && a.bytes == b.bytes && a.settings == b.settings)
}

impl App {
    pub fn new(host: Box<dyn Host>, choices: Choices) -> Result<Self, Error> {
        let project = host.project(&choices)?;
        let app = Self {
            lacks_project: AtomicBool::new(!host.project_file().exists()),
            folder: ProjectFolder::of(&host.project_file())?,
            host,
            choices: Mutex::new(choices),
            feed: Arc::default(),
            link: Mutex::default(),
            storing: Storing::default(),
            writing: Mutex::default(),
            loaded: Mutex::default(),
            ready: OnceLock::new(),
            sample_sets: Mutex::default(),
        };
        let (paths, reading) = app.host.inputs();
        for input in if paths.is_empty() { Vec::new() } else { Input::list(&paths, &[])? } {
            let name = input
                .path
                .as_deref()
                .and_then(Path::file_name)
                .map(|it| it.to_string_lossy().into_owned());
            let name = name.unwrap_or_else(|| input.name());
            let messages = feed::read(&input, &reading).map_err(|error| {
                Error::new(
                    format!("cannot read {}: {error}", input.name()),
                    error.help().unwrap_or_default(),
                )
            })?;
            messages.into_iter().for_each(|message| locked(&app.feed).add(message, Some(&name)));
        }
        if let Some((broker, filters)) = project.broker {
            app.look_at(broker, &filters)?;
        }
        Ok(app)
    }

    pub fn look_at(&self, broker: Broker, filters: &[String]) -> Result<(), Error> {
        let mut link = locked(&self.link);
        *link = Link::default();
        locked(&self.feed).forget_live();
        let feed = Arc::clone(&self.feed);
        let address = broker.to_string();
        let lookout = Lookout::start(broker, filters, move |message| {
            locked(&feed).add(message.into(), None)
        })?;
        *link = Link { address: Some(address), lookout: Some(lookout), refusal: None };
        Ok(())
    }

    pub fn choices(&self) -> Choices {
        locked(&self.choices).clone()
    }

    pub fn project(&self) -> Arc<Loaded> {
        let known = locked(&self.loaded).clone();
        known
            .filter(|(time, _)| time.elapsed() < FRESH)
            .map_or_else(|| self.reread(), |(_, loaded)| loaded)
    }

    /// Reads the project's files now, and compiles them if they have changed.
    pub fn reread(&self) -> Arc<Loaded> {
        let mut slot = locked(&self.loaded);
        let old = slot.as_ref().map(|(_, old)| Arc::clone(old)).unwrap_or_default();
        let (project, problem) = match self.host.project(&self.choices()) {
            Ok(project) => (project, None),
            Err(error) => (old.project.clone(), Some(crate::api::sentence(&error))),
        };
        let mut loaded = Loaded {
            project,
            problem,
            revision: old.revision,
            plans: old.plans.clone(),
            broken: old.broken.clone(),
        };
        if !is_same(&loaded.project.policies, &old.project.policies) {
            self.compile(&mut loaded);
        }
        Arc::clone(&slot.insert((Instant::now(), Arc::new(loaded))).1)
    }

    fn compile(&self, loaded: &mut Loaded) {
        let files = &loaded.project.policies;
        loaded.revision += 1;
        (loaded.plans, loaded.broken) = match self.host.compile(files, None) {
            Ok(plan) => (vec![plan], Vec::new()),
            Err(error) => {
                let faults = error.diagnostics().iter().filter(|it| it.is_error());
                let broken =
                    faults.filter_map(|it| Some(it.location()?.file().to_owned())).collect();
                (
                    files.chunks(1).filter_map(|file| self.host.compile(file, None).ok()).collect(),
                    broken,
                )
            }
        };
    }

    pub fn ready_policies(&self) -> &ReadyPolicies<'static> {
        let all = || Vec::from_iter(self.host.ready_policies().iter().map(|it| (it.id, it.text)));
        self.ready.get_or_init(|| ReadyPolicies::new(&all()))
    }

    /// The first destination that is a database; or else the first.
    pub fn store(&self) -> Destination {
        let all = self.project().project.destinations.clone();
        all.iter().find(|store| store.is_database()).or(all.first()).cloned().unwrap_or_default()
    }

    pub fn keep_samples(&self, set: SampleSet) -> String {
        let id = uuid::Uuid::new_v4().to_string();
        let mut sets = locked(&self.sample_sets);
        sets.truncate(SAMPLE_SETS - 1);
        sets.push_front((id.clone(), Arc::new(set)));
        id
    }

    /// One that has made way for others is empty.
    pub fn samples(&self, id: &str) -> Arc<SampleSet> {
        let mut sets = locked(&self.sample_sets);
        let found =
            sets.iter().position(|(known, _)| known == id).and_then(|place| sets.remove(place));
        found.map(|found| Arc::clone(&sets.push_front_mut(found).1)).unwrap_or_default()
    }
}
