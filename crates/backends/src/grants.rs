//! Puts a policy's rules for paths into a view.

use std::path::Path;

use sandtree_error::Result;
use sandtree_files::HostPath;
use sandtree_policy::network::{Secret, SecretSource};
use sandtree_policy::{Policy, Profile, Rule, Stated};

use crate::View;

impl View {
    pub fn apply(&mut self, policy: &Policy) -> Result<()> {
        (self.is_nested, self.is_cooperative) = (policy.is_nested(), policy.profile() == Profile::Cooperative);
        self.hidden.extend(policy.hidden().cloned());
        self.read_only.extend(policy.read_only().cloned());
        self.write_through.extend(policy.write_through().cloned());
        for stated in policy.rules() {
            match &stated.rule {
                Rule::Read(path) | Rule::WriteThrough(path) => self.grant(stated, path)?,
                Rule::HostSocket(path) => self.links.extend(stated.named.clone().map(|named| (named, path.clone()))),
                Rule::Secret(Secret { source: SecretSource::File(file), .. }) => self.hidden.push(file.clone()),
                Rule::Nested(true) if rustix::process::geteuid().is_root() => {
                    let why =
                        "cannot be enforced for root, who could mount a new /proc and set the kernel's values there";
                    return Err(stated.refusal("nested_as_root", why, "start sandtree as an ordinary user"));
                }
                _ => {}
            }
        }
        self.write_through.sort_by(|a, b| (**a).cmp(b));
        self.write_through.dedup_by(|inner, outer| inner.starts_with(outer));
        self.read.sort_by(|a, b| (**a).cmp(b));
        self.read.dedup_by(|inner, outer| inner.starts_with(outer));
        let granted: Vec<HostPath> = self.read.iter().chain(&self.write_through).cloned().collect();
        self.programs.retain(|folder| !granted.iter().any(|top| folder.starts_with(top)));
        self.home_files.retain(|(file, _)| !granted.iter().any(|top| file.under(&self.home).starts_with(top)));
        let named: Vec<&HostPath> =
            self.links.iter().map(|(link, _)| link).filter(|link| **link != self.home).collect();
        self.home_files.retain(|(file, _)| !named.iter().any(|link| file.under(&self.home) == ***link));
        let written = &self.write_through;
        self.toolchains.retain(|toolchain| !written.iter().any(|top| toolchain.folder.starts_with(top)));
        if self.is_cooperative {
            (self.toolchains, self.programs, self.read, self.links, self.home_files) = Default::default();
            self.write_through.retain(|path| path.starts_with(&self.project));
        }
        Ok(())
    }

    fn grant(&mut self, stated: &Stated, path: &HostPath) -> Result<()> {
        if path.metadata().is_ok_and(|found| !found.is_dir() && !found.is_file()) {
            let why = "is a socket, a FIFO or a device, which would reach past the sandbox";
            return Err(stated.refusal("policy_exposes", why, "name a file or a folder"));
        }
        self.links.extend(stated.named.clone().map(|named| (named, path.clone())));
        let holder = self.toolchains.iter().find(|toolchain| path.starts_with(&toolchain.folder));
        if let Rule::WriteThrough(_) = stated.rule {
            return Ok(());
        }
        if holder
            .is_some_and(|holder| holder.credentials.iter().any(|file| path.starts_with(file.under(&holder.folder))))
        {
            let why = "is a toolchain's login, which stays hidden";
            return Err(stated.refusal(
                "policy_conflict",
                why,
                "copy it elsewhere and grant the copy, if that is meant",
            ));
        }
        let is_within = |top: &Path| path.starts_with(top);
        if holder.is_none() && !is_within(&self.project) && !self.write_through.iter().any(|top| is_within(top)) {
            self.read.push(path.clone());
        }
        Ok(())
    }
}
