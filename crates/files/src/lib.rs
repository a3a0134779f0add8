//! Paths and contents as bytes, and file access that cannot be led out of the folder it was given.
//!
//! Everything on the host that touches what a sandbox wrote goes through [`Tree`].

mod bytes;
mod copy;
mod digest;
pub mod durable;
pub mod escape;
mod lock;
mod path;
mod progress;
mod remove;
mod stamp;
mod status;
mod tree;

pub use bytes::ByteString;
pub use copy::{copy_contents, copy_file, copy_tree, link_or_copy, next_extent};
pub use digest::{Digest, MAX_PLAIN};
pub use lock::Lock;
pub use path::{HostPath, RelPath};
pub use progress::{Progress, Quiet};
pub use remove::{remove_at, remove_tree, remove_tree_showing};
pub use stamp::Stamp;
pub use status::{Kind, Status};
pub use tree::{Tree, fd_path, list_folder, set_mode};

/// `digits` random hexadecimal digits, at most 32, for names that must not collide.
pub fn random_hex(digits: usize) -> String {
    let mut bytes = [0u8; 16];
    // Without randomness the names are still made unique by their users, who create them exclusively.
    let _ = rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty());
    format!("{:032x}", u128::from_ne_bytes(bytes))[..digits].to_owned()
}

/// Turns "it is not there" into `None`.
pub fn optional<T>(result: Result<T, impl Into<std::io::Error>>) -> std::io::Result<Option<T>> {
    use std::io::ErrorKind::{NotADirectory, NotFound};
    match result.map_err(Into::into) {
        Ok(value) => Ok(Some(value)),
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(None),
        Err(error) => Err(error),
    }
}
