//! An image that is built from a Dockerfile. It is named by that file's hash, so it is built once for each version.
//!
//! The build's context holds the Dockerfile alone. So no file of the project is in the image, or can make it stale.

use std::fs;
use std::path::Path;

use sandtree_backends::site::Site;
use sandtree_error::{Context, Error, Result};
use sandtree_files::{Digest, Lock, Progress, remove_tree};
use sandtree_policy::{Backend, BackendKind, Limits, Source};

use crate::Project;

fn any_engine() -> Result<Site> {
    let answering = |kind: BackendKind| {
        let mut site = Site::new(Backend { name: kind.name().into(), kind, ..Backend::default() });
        site.study(&Limits::default()).map(|()| site)
    };
    answering(BackendKind::Docker).or_else(|first| {
        answering(BackendKind::Podman).map_err(|second| {
            let message = format!("a Dockerfile needs an engine to build it: {}; {}", first.message, second.message);
            Error::new("backend_failed", message, "start Docker or install Podman, or name an image that is built")
        })
    })
}

impl Project {
    /// Gives the engine that has the image, with its id. That is the sandbox's `own`, where it has one.
    pub(crate) fn build(&self, file: &Path, own: Option<&Site>, progress: &dyn Progress) -> Result<Site> {
        let bytes = crate::policy::read(file, Source::Project)?.ok_or_else(|| {
            let message = format!("there is no Dockerfile at {}", file.display());
            Error::new("image_not_found", message, "check the path; `sandtree init --dockerfile` writes one")
        })?;
        let (mut engine, hash) = (own.cloned().map_or_else(any_engine, Ok)?, Digest::of(&bytes).to_string());
        let (name, action) = (format!("localhost/sandtree-built:{hash:.32}"), || "prepare the build");
        let build = |_| {
            let builds = self.user.host.state.join("builds");
            let context = builds.join("context");
            let _turn = fs::create_dir_all(&builds).and_then(|()| Lock::wait(&builds)).doing(action)?;
            engine.inspect(&name).or_else(|_| {
                progress.tell(&format!("building {} with {}", file.display(), engine.backend.kind.name()));
                remove_tree(&context).and_then(|()| fs::create_dir(&context)).doing(action)?;
                fs::write(context.join("Dockerfile"), &bytes).doing(action)?;
                let hint = "correct the Dockerfile; it cannot COPY the project's files, which the sandbox has anyway";
                engine.build(&context, &name).map_err(|error| Error::new("build_failed", error.message, hint))?;
                engine.inspect(&name)
            })
        };
        engine.image = Some(engine.inspect(&name).or_else(build)?.id.as_str().into());
        Ok(engine)
    }
}
