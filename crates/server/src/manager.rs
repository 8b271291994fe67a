//! What the binary holds: it starts the pipeline with the catalog's definitions, and serves the API.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, header};
use millrace_alerts::Desk;
use millrace_catalog::{Catalog, Role, User};
use millrace_pipeline::Pipeline;
use millrace_runtime::control::Admin;
use millrace_runtime::stage::Failure;
use millrace_runtime::{Engine, Registry, World};
use millrace_topics::StoreError;
use parking_lot::Mutex;
use tower::ServiceExt;

use crate::app::{App, Running};
use crate::auth::Peer;
use crate::deploy::Deployment;
use crate::listen::Listener;
use crate::options::{Serving, Settings};
use crate::{api, now, upkeep};

const FIRST_USER: &str = "admin";

pub struct Manager {
    app: Arc<App>,
    /// Built when it is first needed, which for most agents is never.
    router: OnceLock<Router>,
    folder: OnceLock<PathBuf>,
    listener: Mutex<Option<Listener>>,
}

fn refused(why: impl std::fmt::Display) -> StoreError {
    StoreError::Io(std::io::Error::other(why.to_string()))
}

impl Manager {
    /// `registry` has all the stages but the server's own.
    pub fn new(registry: Registry, desk: Desk) -> Self {
        let catalog = Arc::<OnceLock<Catalog>>::default();
        let app = App::new(registry.extension(Arc::new(Serving(catalog.clone()))), desk, catalog);
        Self { app: Arc::new(app), router: OnceLock::new(), folder: OnceLock::new(), listener: Mutex::default() }
    }

    pub fn registry(&self) -> &Registry {
        &self.app.registry
    }

    fn router(&self) -> Router {
        self.router.get_or_init(|| api::router(self.app.clone())).clone()
    }

    /// For a folder in which nothing runs: its accounts and definitions can still be changed.
    pub fn offline(&self, file: Pipeline, folder: &Path) -> Result<(), StoreError> {
        self.open(&file, folder)?;
        let deployment = Deployment::offline(&self.app, file, folder).map_err(refused)?;
        self.app.deployment.get_or_init(|| deployment);
        Ok(())
    }

    /// Lets queries and replays read the topics of a folder in which nothing runs.
    pub fn lend(&self, admin: Admin) {
        self.app.lent.get_or_init(|| admin);
    }

    /// Takes the file's `server`, and finds the catalog.
    fn open(&self, file: &Pipeline, folder: &Path) -> Result<(), StoreError> {
        let settings = Settings::read(file).map_err(|problem| StoreError::Refused(problem.message))?;
        if settings.is_clustered && self.folder.get().is_none() {
            upkeep::move_in(folder, settings.catalog.as_ref()).map_err(refused)?;
        }
        let location = settings.location(self.folder.get_or_init(|| folder.to_owned()));
        match (self.app.catalog.get(), location) {
            (Some(catalog), location) if Some(catalog.location()) != location.as_ref() => {
                return Err(StoreError::Refused("`server.catalog` can change only with a restart".to_owned()));
            }
            (_, location) => {
                location.into_iter().for_each(|location| drop(self.app.catalog.set(Catalog::new(location))))
            }
        }
        settings.tls.as_ref().map(|tls| tls.config()).transpose()?;
        *self.app.settings.write() = settings;
        Ok(())
    }

    /// Opens, moves or closes the port. If the new one cannot be had, the old one stays.
    fn listen(&self) -> Result<(), StoreError> {
        let (wanted, mut listener) = (self.app.settings.read().listen.clone(), self.listener.lock());
        if listener.as_ref().map(|own| &own.address) != wanted.as_ref() {
            let start = |address: &_| Listener::start(address, self.app.clone(), self.router());
            let old = listener
                .take_if(|own| wanted.as_ref().is_some_and(|new| new.port == own.address.port))
                .map(|own| own.address.clone());
            match wanted.as_ref().map(start).transpose() {
                Ok(new) => *listener = new,
                Err(error) => {
                    *listener = listener.take().or_else(|| start(&old?).ok());
                    return Err(refused(format!("server.listen: {error}")));
                }
            }
        }
        Ok(())
    }

    /// Runs a file's pipeline, with the catalog's definitions. `folder` must be held.
    pub fn start(&self, world: World, file: Pipeline, folder: &Path) -> Result<Arc<Mutex<Engine>>, StoreError> {
        self.open(&file, folder)?;
        if !world.once {
            self.listen()?;
        }
        let (deployment, engine) = Deployment::start(&self.app, &world, file, folder)?;
        self.app.deployment.get_or_init(|| deployment);
        let (admin, engine) = (engine.admin(), Arc::new(Mutex::new(engine)));
        self.app.running.get_or_init(|| Running { engine: engine.clone(), admin, live: world.live });
        self.app.catalog.get().map_or(Ok(()), |_| self.keep())?;
        Ok(engine)
    }

    /// Keeps the catalog up to date from now on, and the pipeline with the catalog.
    fn keep(&self) -> std::io::Result<()> {
        millrace_net::runtime()?.spawn(upkeep::keep(self.app.clone()));
        Ok(())
    }

    /// A link for the first sign-in, as long as nobody has a password.
    pub fn invitation(&self) -> Option<String> {
        let catalog = self.app.catalog.get().filter(|_| self.listener.lock().is_some())?;
        millrace_net::runtime().ok()?.block_on(async {
            let users = catalog.users().await.ok().filter(|users| users.iter().all(|user| user.password.is_empty()))?;
            let first =
                User { name: FIRST_USER.to_owned(), role: Role::Admin, password: String::new(), created: now() };
            if users.iter().all(|user| user.role != Role::Admin) {
                catalog.add_user(&first).await.ok()?;
            }
            self.app.link(&users.iter().find(|user| user.role == Role::Admin).unwrap_or(&first).name).await.ok()
        })
    }

    /// Switches to another file. If that is refused, all stays as it was. Returns whether a port has been opened.
    pub fn reload(&self, file: Pipeline) -> Result<bool, StoreError> {
        let (deployment, folder) =
            self.app.deployment.get().zip(self.folder.get()).ok_or_else(|| refused("nothing is running"))?;
        let (old, had_catalog) = (self.app.settings.read().clone(), self.app.catalog.get().is_some());
        let applied = self.open(&file, folder).and_then(|()| self.listen());
        let applied = applied.and_then(|()| deployment.reload(&self.app, file).map_err(|error| refused(error.error)));
        if self.app.catalog.get().is_some() && !had_catalog {
            self.keep()?;
        }
        let has_opened = old.listen.is_none() && self.listener.lock().is_some();
        if applied.is_err() {
            *self.app.settings.write() = old;
            self.listen().ok();
        }
        applied.map(|()| has_opened)
    }

    /// Calls the API as an admin, for the command line.
    pub fn call(&self, method: &str, path: &str, body: &[u8]) -> Result<(u16, Vec<u8>), Failure> {
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, "application/json");
        let request = request.extension(Peer::Local).body(Body::from(body.to_vec()))?;
        millrace_net::runtime()?.block_on(async {
            let response = self.router().oneshot(request).await?;
            if response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "text/event-stream") {
                return Err("a stream cannot be read this way; use `millrace topic tail --follow`".into());
            }
            Ok((response.status().as_u16(), to_bytes(response.into_body(), usize::MAX).await?.into()))
        })
    }

    /// Closes the port, and takes no more changes. Call it before the engine stops.
    pub fn close(&self) {
        self.listener.lock().take();
        self.app.deployment.get().into_iter().for_each(Deployment::close);
    }

    /// Stores the last counts. Call it once the engine has stopped.
    pub fn finish(&self) {
        let Some((catalog, Ok(runtime))) = self.app.catalog.get().map(|catalog| (catalog, millrace_net::runtime()))
        else {
            return;
        };
        let last = async {
            if let Some(running) = self.app.running.get() {
                self.app.bookkeeper.lock().await.flush(&running.live.meter, catalog).await.ok();
            }
            catalog.close().await;
        };
        runtime.block_on(async { tokio::time::timeout(Duration::from_secs(2), last).await.ok() });
    }
}
