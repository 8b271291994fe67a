//! A YAML file as what runs, together with the catalog and with what an agent is sent.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_alerts::Desk;
use millrace_pipeline::{Entry, Pipeline, Secrets};
use millrace_runtime::{ConfigFile, Loaded, Plan};
#[cfg(feature = "server")]
pub use millrace_server::Manager;

#[cfg(not(feature = "server"))]
pub use self::edge::Manager;
use crate::enrol::Enrolment;
use crate::run::Configuration;
use crate::{folder, say, stages};

pub struct Yaml<'a> {
    file: ConfigFile,
    data_dir: Option<&'a Path>,
    pub manager: Arc<Manager>,
    /// What was last loaded.
    pipeline: Pipeline,
    /// The fingerprint of the `cluster` section that was loaded first, if there was one.
    cluster: Option<Option<String>>,
    enrolment: Enrolment,
}

impl<'a> Yaml<'a> {
    pub fn new(file: ConfigFile, data_dir: Option<&'a Path>) -> Self {
        let desk = Desk::default();
        Self {
            file,
            data_dir,
            manager: Arc::new(Manager::new(stages(desk.clone()), desk)),
            pipeline: Pipeline::default(),
            cluster: None,
            enrolment: Enrolment::default(),
        }
    }

    #[cfg(feature = "server")]
    fn invite(&self) {
        if let Some(link) = self.manager.invitation() {
            say(format_args!("\nSign in with this link, which works once:\n\n    {link}\n\n"));
        }
    }
}

impl Configuration for Yaml<'_> {
    fn describe(&self) -> String {
        self.file.path().display().to_string()
    }

    fn has_changed(&mut self) -> bool {
        self.file.has_changed() || self.enrolment.has_changed()
    }

    fn reread(&mut self) {
        self.file.reread();
    }

    fn load(&mut self) -> Result<(Plan, PathBuf), String> {
        let plan = |pipeline: &Pipeline, problems: &mut _| {
            (Plan::new(pipeline, self.manager.registry(), problems), pipeline.clone())
        };
        let Loaded { value: (plan, mut pipeline), warnings } = self.file.load(Secrets::Read, plan)?;
        say(warnings);
        let cluster = pipeline.cluster.as_ref().map(Entry::fingerprint);
        if *self.cluster.get_or_insert_with(|| cluster.clone()) != cluster {
            return Err("error: `cluster` can change only with a restart\n".to_owned());
        }
        let folder = folder::resolve(self.data_dir, plan.data_dir.as_deref(), &self.file.base());
        let plan = self.enrolment.load(&mut pipeline, &folder, self.manager.registry())?.unwrap_or(plan);
        self.pipeline = pipeline;
        Ok((plan, folder))
    }

    fn attach(&mut self, admin: millrace_runtime::control::Admin, live: millrace_runtime::Live) {
        self.enrolment.attach(admin, live);
    }

    fn applied(&mut self) {
        self.enrolment.applied();
    }

    #[cfg(feature = "kafka")]
    fn store(
        &mut self,
        folder: Arc<dyn millrace_topics::Store>,
        live: &millrace_runtime::Live,
    ) -> anyhow::Result<Arc<dyn millrace_topics::Store>> {
        let Some(entry) = &self.pipeline.cluster else { return Ok(folder) };
        millrace_cluster::join(folder.folder(), (entry, &self.pipeline), live).map_err(anyhow::Error::from_boxed)
    }

    #[cfg(feature = "server")]
    fn start(
        &mut self,
        world: millrace_runtime::World,
        _: Plan,
        folder: &Path,
    ) -> Result<crate::run::Shared, millrace_topics::StoreError> {
        self.manager.start(world, self.pipeline.clone(), folder).inspect(|_| self.invite())
    }

    #[cfg(feature = "server")]
    fn apply(&mut self, _: &crate::run::Shared, _: Plan) -> Result<(), millrace_topics::StoreError> {
        self.manager.reload(self.pipeline.clone()).map(|has_opened| has_opened.then(|| self.invite())).map(drop)
    }

    #[cfg(feature = "server")]
    fn handler(&self, admin: millrace_runtime::control::Admin) -> millrace_runtime::control::Handler {
        use millrace_runtime::control::{Refusal, Reply, Request};
        let manager = self.manager.clone();
        Box::new(move |request, data| match request {
            Request::Api { method, path } => {
                (manager.call(&method, &path, data).map(|(status, body)| (Reply::Api(status), body)))
                    .map_err(|failure| Refusal { misuse: true, message: failure.to_string() })
            }
            other => admin.handle(other, data),
        })
    }

    #[cfg(feature = "server")]
    fn stop(&mut self, engine: &crate::run::Shared) -> Result<(), millrace_topics::StoreError> {
        self.manager.close();
        let stopped = engine.lock().stop();
        self.manager.finish();
        stopped
    }
}

/// The build without a server only refuses one.
#[cfg(not(feature = "server"))]
mod edge {
    use millrace_pipeline::Problem;
    use millrace_runtime::{Extension, Planner, Registry};

    pub struct Manager(Registry);

    struct NoServer;

    impl Extension for NoServer {
        fn plan(&self, planner: &mut Planner<'_, '_>) {
            let refusal = "this build of Millrace has no server; use one with the default features";
            planner
                .pipeline()
                .server
                .iter()
                .for_each(|entry| planner.problems().push(Problem::at(entry.place, refusal)));
        }
    }

    impl Manager {
        pub fn new(registry: Registry, _: millrace_alerts::Desk) -> Self {
            Self(registry.extension(std::sync::Arc::new(NoServer)))
        }

        pub fn registry(&self) -> &Registry {
            &self.0
        }
    }
}
