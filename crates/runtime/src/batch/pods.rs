//! A batch on a cluster. The warden seats its tasks, so the batch only keeps from starting more than there are seats.

use sandtree_backends::site::pod::{Caps, Charter};
use sandtree_batch::USUAL_CAPACITY;
use sandtree_error::{Error, Result};
use sandtree_files::Quiet;
use sandtree_policy::BackendKind;

use super::Batch;
use super::conductor::Pace;

impl Batch<'_> {
    /// With an image that it uses. `None` on any other backend.
    fn pool(&self) -> Result<Option<(Charter, String)>> {
        let policy = &self.spec.policy;
        if policy.backend()?.kind != BackendKind::Kubernetes {
            return Ok(None);
        }
        let site = match self.own(&self.name, None) {
            Some(base) => base.record.view.site,
            None => self.project.system(policy, None, &Quiet)?.site,
        };
        let charter = |site| Charter::new(&self.project.user.host.state, &site, Caps::of(policy));
        Ok(site.map(charter).transpose()?.zip(policy.image().map(Into::into)))
    }

    /// `None` where there is no cap.
    pub(super) fn seats_in_pods(&self, pace: Pace, tell: &dyn Fn(&str)) -> Result<Option<usize>> {
        let Some((charter, image)) = self.pool()? else { return Ok(None) };
        let Caps { capacity, most } = charter.caps;
        if (pace.container_capacity.or(capacity), pace.max_containers.or(most)) != (capacity, most) {
            let message = "a batch on a cluster keeps the container_capacity and max_containers that it was made with";
            return Err(Error::new("usage", message, "leave those flags out; --parallel can be changed"));
        }
        let Some(most) = most.filter(|&most| most > 0) else { return Ok(None) };
        let is_solitary = |task| {
            let limits =
                self.policy_of(task).map(|it| (it.limits(), it.profile() == sandtree_policy::Profile::Cooperative));
            limits.is_ok_and(|(limits, is_open)| is_open || limits.memory.is_some() || limits.cpus.is_some())
        };
        // A pod that cannot be had is each task's own error.
        let shares = || charter.shares_pods(&self.project.user.host.state, &image).unwrap_or(false);
        if (0..self.names.len()).any(is_solitary) || !shares() {
            tell(&format!("may need a pod for each task, so at most {most} run at once"));
            return Ok(Some(most as usize));
        }
        Ok(Some((most * capacity.unwrap_or(USUAL_CAPACITY)) as usize).filter(|&seats| seats > 0))
    }

    /// Gives what ends the pods that nobody uses, and waits until they have gone. The base may be gone by then.
    pub(super) fn drainer(&self) -> impl FnOnce() {
        let pool = self.pool().ok().flatten();
        // What stays goes when it has been idle for long enough, or with its lease.
        || pool.into_iter().for_each(|(charter, _)| drop(charter.drain(&self.project.user.host.state)))
    }
}
