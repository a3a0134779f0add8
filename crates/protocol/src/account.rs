//! A user of an image, as its own `/etc/passwd` and `/etc/group` have it.

use std::path::Path;

use sandtree_error::{Error, Result};
use sandtree_files::HostPath;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    /// A number that the image does not list has no name and no home.
    pub name: Option<String>,
    pub home: Option<HostPath>,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

fn lines(file: &[u8]) -> impl Iterator<Item = Vec<&str>> {
    file.split(|&byte| byte == b'\n').filter_map(|line| Some(str::from_utf8(line).ok()?.split(':').collect()))
}

/// The highest number stands for "no change".
fn id(text: &str) -> Option<u32> {
    text.parse().ok().filter(|&id| id != u32::MAX)
}

impl Account {
    /// `user` is `NAME[:GROUP]`, either of which may be a number.
    pub fn find(user: &str, passwd: &[u8], groups: &[u8]) -> Result<Self> {
        let unknown = |what: &str, name: &str| {
            let hint = "give a number, or a name that its /etc/passwd or /etc/group has";
            Error::new("user_unknown", format!("the image has no {what} named \"{name}\""), hint)
        };
        let (name, group) = user.split_once(':').unwrap_or((user, ""));
        let listed = lines(passwd).find_map(|fields| match fields[..] {
            [own, _, uid, gid, _, home, ..] if own == name || uid == name => Some(Self {
                name: Some(own.into()),
                home: Some(Path::new(home)).filter(|home| home.is_absolute()).map(Into::into),
                uid: id(uid)?,
                gid: id(gid)?,
                groups: Vec::new(),
            }),
            _ => None,
        });
        let number = id(name).or((name == "root").then_some(0)).map(|uid| Self { uid, ..Self::default() });
        let mut account = listed.or(number).ok_or_else(|| unknown("user", name))?;
        let mut groups = lines(groups).filter(|fields| fields.len() > 3);
        if group.is_empty() {
            let is_member = |fields: &Vec<&str>| fields[3].split(',').any(|it| Some(it) == account.name.as_deref());
            account.groups = groups.filter(is_member).filter_map(|fields| id(fields[2])).collect();
        } else {
            let listed = groups.find(|fields| fields[0] == group).and_then(|fields| id(fields[2]));
            account.gid = listed.or(id(group)).ok_or_else(|| unknown("group", group))?;
        }
        Ok(account)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_numbers_are_read_as_docker_reads_them() {
        let find = |user| Account::find(user, b"bad\napp:x:1000:100::/srv:/bin/sh\n", b"staff:x:50:other,app\n");
        let ids = |user| find(user).map(|account| (account.uid, account.gid, account.groups)).unwrap();
        assert_eq!([ids("app"), ids("1000")], [(1000, 100, vec![50]), (1000, 100, vec![50])]);
        assert_eq!([ids("app:staff"), ids("7:8"), ids("root")], [(1000, 50, vec![]), (7, 8, vec![]), (0, 0, vec![])]);
        for user in ["nobody", "app:nogroup", "4294967295"] {
            assert_eq!(find(user).unwrap_err().code, "user_unknown");
        }
    }
}
