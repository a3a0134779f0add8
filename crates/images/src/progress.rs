//! What a pull tells its caller. Everything is told on the caller's thread, in order.

use std::cell::RefCell;

/// A step of a pull. `layer` counts from 1 at the bottom, up to `of`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// `total` is the size of the layer as it travels.
    Started {
        layer: usize,
        of: usize,
        total: u64,
    },
    Bytes {
        layer: usize,
        of: usize,
        done: u64,
        total: u64,
    },
    AlreadyHere {
        layer: usize,
        of: usize,
    },
    Unpacked {
        layer: usize,
        of: usize,
    },
    /// Another process is pulling the same source or layer.
    WaitingForPull,
    /// The registry answered 429.
    RateLimited {
        seconds: u64,
    },
}

pub trait Watcher {
    fn see(&mut self, progress: Progress);
}

impl<F: FnMut(Progress)> Watcher for F {
    fn see(&mut self, progress: Progress) {
        self(progress);
    }
}

/// A watcher that the stages of one download share.
pub struct Report<'a>(RefCell<&'a mut dyn Watcher>);

impl<'a> Report<'a> {
    pub fn new(watcher: &'a mut dyn Watcher) -> Self {
        Self(RefCell::new(watcher))
    }

    pub fn tell(&self, progress: Progress) {
        self.0.borrow_mut().see(progress);
    }
}
