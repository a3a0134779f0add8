//! What a batch is to do, and the two decisions that it makes: which task is next, and in which container.
//!
//! Nothing here starts a process or touches a file.

mod ending;
mod formats;
mod pool;
mod read;
mod schedule;
mod task;

pub use ending::{Ending, Fault, Status};
pub use pool::{ContainerId, Pool, Seat, USUAL_CAPACITY};
pub use read::{Reader, invalid};
pub use schedule::{Schedule, ancestry};
pub use task::{Settings, Task, TaskFile, Work};
