//! Two sides with a relay between them, and a view of folders that shares no code with the crate.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread::{JoinHandle, spawn};
use std::time::Duration;

use rustix::fs::{AtFlags, CWD};

use crate::cache::Cache;
use crate::change::Time;
use crate::content::{Content, Namer};
use crate::far::serve_with;
use crate::{Flow, Folder, Near};

/// A temporary folder that goes whatever the modes in it.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap().keep())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        remove(&self.0);
    }
}

#[derive(Default)]
pub struct Traffic {
    pub bytes: usize,
    /// How often the far side has begun to answer.
    pub round_trips: usize,
    /// The link breaks when `bytes` gets here.
    pub limit: Option<usize>,
    /// Runs before the near side's next bytes are passed on, once there have been this many round trips.
    pub hook: Option<(usize, Box<dyn FnOnce() + Send>)>,
    far_spoke_last: bool,
}

pub struct Rig {
    pub near: Near,
    pub local: PathBuf,
    pub far: PathBuf,
    pub traffic: Arc<Mutex<Traffic>>,
    stream: UnixStream,
    threads: Vec<JoinHandle<()>>,
    pub scratch: Scratch,
}

impl Rig {
    pub fn new() -> Self {
        Self::with(None, u64::MAX, &[])
    }

    /// Each of `more` is a place, and the name of a local folder beside the first.
    pub fn with(cache: Option<&Path>, cap: u64, more: &[(&str, Flow)]) -> Self {
        let scratch = Scratch::new();
        let folder = |&(place, flow): &(&str, Flow)| {
            let local = scratch.0.join("near").join(place);
            fs::create_dir_all(&local).unwrap();
            Folder::new(place, local, flow)
        };
        let folders: Vec<_> = [("work", Flow::Both)].iter().chain(more).map(folder).collect();
        let ((stream, near_end), (far_end, far_stream)) = (pair(), pair());
        let (site, traffic) = (scratch.0.join("site"), Arc::<Mutex<Traffic>>::default());
        let cache = Cache::open(cache.unwrap_or(&scratch.0.join("cache")), cap).unwrap();
        let (local, far) = (folders[0].local.clone(), site.join("work"));
        let threads = vec![
            relay(near_end.try_clone().unwrap(), far_end.try_clone().unwrap(), false, traffic.clone()),
            relay(far_end, near_end, true, traffic.clone()),
            spawn(move || drop(serve_with(far_stream, &site, Some(cache), &Default::default))),
        ];
        Self { near: Near::new(stream.try_clone().unwrap(), folders), local, far, traffic, stream, threads, scratch }
    }

    pub fn round_trips(&self) -> usize {
        self.traffic.lock().unwrap().round_trips
    }

    /// Ends the link, and waits until the far side has returned.
    pub fn hang_up(&mut self) {
        let _ = self.stream.shutdown(Shutdown::Write);
        self.threads.drain(..).for_each(|thread| thread.join().unwrap());
    }

    #[track_caller]
    pub fn assert_equal(&self) {
        assert_eq!(view(&self.local), view(&self.far));
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.hang_up();
    }
}

pub fn pair() -> (UnixStream, UnixStream) {
    let (a, b) = UnixStream::pair().unwrap();
    a.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    (a, b)
}

fn relay(mut from: UnixStream, mut to: UnixStream, from_far: bool, traffic: Arc<Mutex<Traffic>>) -> JoinHandle<()> {
    spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let mut traffic = traffic.lock().unwrap();
            let round_trips = traffic.round_trips;
            if let Some((_, hook)) = traffic.hook.take_if(|(after, _)| !from_far && *after == round_trips) {
                hook();
            }
            let passed = traffic.limit.map_or(length, |limit| length.min(limit - traffic.bytes));
            traffic.bytes += passed;
            traffic.round_trips += usize::from(from_far && !traffic.far_spoke_last);
            traffic.far_spoke_last = from_far;
            drop(traffic);
            if to.write_all(&buffer[..passed]).is_err() || passed < length {
                break;
            }
        }
        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
    })
}

/// For each path: its type and mode, its mtime, and its content or target.
pub type View = BTreeMap<PathBuf, (String, i128, String)>;

pub fn view(root: &Path) -> View {
    let mut view = View::new();
    look(root, Path::new(""), &mut view);
    view
}

fn look(path: &Path, shown: &Path, view: &mut View) {
    let metadata = path.symlink_metadata().unwrap();
    let needed = if metadata.is_dir() { 0o500 } else { 0o400 };
    let shut = metadata.mode() & needed != needed;
    if shut {
        chmod(path, metadata.mode() | needed);
    }
    let content = if metadata.is_dir() {
        names(path).iter().for_each(|name| look(&path.join(name), &shown.join(name), view));
        Some(String::new())
    } else if metadata.is_symlink() {
        Some(format!("{:?}", path.read_link().unwrap()))
    } else {
        metadata.is_file().then(|| blake3::hash(&fs::read(path).unwrap()).to_hex()[..12].into())
    };
    if shut {
        chmod(path, metadata.mode());
    }
    let mtime = i128::from(metadata.mtime()) * Time::SECOND + i128::from(metadata.mtime_nsec());
    view.extend(content.map(|content| (shown.into(), (format!("{:o}", metadata.mode()), mtime, content))));
}

pub fn names(folder: &Path) -> Vec<PathBuf> {
    let mut names: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into()).collect();
    names.sort();
    names
}

pub fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

pub fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}

pub fn mode(path: impl AsRef<Path>) -> u32 {
    path.as_ref().symlink_metadata().unwrap().mode() & 0o7777
}

pub fn chmod(path: impl AsRef<Path>, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

pub fn touch(path: impl AsRef<Path>, nanoseconds: i128) {
    rustix::fs::utimensat(CWD, path.as_ref(), &Time(nanoseconds).as_mtime(), AtFlags::SYMLINK_NOFOLLOW).unwrap();
}

pub fn remove(path: &Path) {
    let Ok(metadata) = path.symlink_metadata() else { return };
    if !metadata.is_dir() {
        return fs::remove_file(path).unwrap();
    }
    chmod(path, 0o700);
    names(path).iter().for_each(|name| remove(&path.join(name)));
    fs::remove_dir(path).unwrap();
}

pub fn content_of(bytes: &[u8]) -> Content {
    let mut namer = Namer::default();
    namer.add(0, bytes);
    namer.finish(bytes.len() as u64)
}
