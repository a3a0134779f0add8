//! The part of a plan that the keeper has [added](crate::Additions).

use sandtree_files::Kind;
use sandtree_policy::folders::SHARED;

use super::Plan;
use super::mounts::{Reader, Source};
use crate::Additions;
use crate::additions::Addition;

impl Plan {
    pub fn add_all(&mut self, Additions { list, network }: Additions) {
        for (inside, addition) in list {
            if matches!(addition, Addition::Folder(_)) || inside.starts_with(SHARED) {
                self.vacate(&inside);
            }
            let source = match addition {
                Addition::Program(host) => {
                    Source::ReadOnly { host: host.to_path_buf(), kind: Kind::File, reader: Reader::User, mask: None }
                }
                Addition::Socket(host) => Source::Socket(host.to_path_buf()),
                Addition::Route(host) => Source::Route(host.to_path_buf()),
                Addition::File(bytes) => Source::File(bytes.0),
                Addition::Folder(files) => Source::Folder(files),
            };
            self.add(&*inside, source);
        }
        self.announce = network;
        self.sort();
    }
}
