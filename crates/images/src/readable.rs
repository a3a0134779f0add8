//! Copies of what a layer's own modes hide from its owner, such as an `/etc/shadow` of mode 0000.
//!
//! With them an ordinary user can read all of an image without ever changing a mode in a layer that may be mounted.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::flatten::{copy_entry, copy_times};
use crate::layer::{FILES, Key, READABLE, key, path};
use crate::scratch::Unsynced;

/// Copies each of `shut`, which must still be open, with all below it. Returns the room that this takes.
pub fn copy_shut(layer: &Path, shut: &BTreeMap<Key, u32>, unsynced: &mut Unsynced) -> io::Result<u64> {
    let is_topmost = |name: &&Path| !name.ancestors().skip(1).any(|above| shut.contains_key(key(above)));
    let (mut bytes, mut folders) = (0, Vec::new());
    for top in shut.keys().map(|name| path(name)).filter(is_topmost) {
        fs::create_dir_all(layer.join(READABLE).join(top.parent().unwrap_or(top)))?;
        for above in top.ancestors().skip(1) {
            unsynced.add(File::open(layer.join(READABLE).join(above))?);
        }
        let mut pending = vec![top.to_owned()];
        while let Some(name) = pending.pop() {
            let (from, to) = (layer.join(FILES).join(&name), layer.join(READABLE).join(&name));
            let status = fs::symlink_metadata(&from)?;
            if status.is_dir() {
                fs::create_dir(&to)?;
                unsynced.add(File::open(&to)?);
                for entry in fs::read_dir(&from)? {
                    pending.push(name.join(entry?.file_name()));
                }
                folders.push((status, to));
            } else {
                bytes += copy_entry(&from, &status, &to, unsynced)?;
                finish(&status, &to)?;
            }
        }
    }
    folders.iter().try_for_each(|(status, to)| finish(status, to))?;
    Ok(bytes)
}

fn finish(status: &fs::Metadata, to: &Path) -> io::Result<()> {
    copy_times(status, to)?;
    if status.is_symlink() { Ok(()) } else { fs::set_permissions(to, Permissions::from_mode(status.mode())) }
}
