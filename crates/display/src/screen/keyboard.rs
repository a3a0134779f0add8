//! Types any character: one that the layout lacks is put on a key that has none.

use sandtree_error::{Error, Result};
use x11rb::connection::Connection;
use x11rb::protocol::xproto::{self, ConnectionExt, Keycode, Keysym};
use x11rb::rust_connection::RustConnection;

use super::{Rest, Screen, gone};
use crate::keys::{Key, chord};

/// How many characters go out at once. A program that is busy keeps few more.
const BURST: usize = 64;

pub struct Keyboard {
    /// Each keysym with its key, and whether it takes Shift. Those that do not come first.
    layout: Vec<(Keysym, Keycode, bool)>,
    /// With what each has been given. The one that was used longest ago is first.
    spare: Vec<(Keysym, Keycode)>,
}

impl Keyboard {
    pub fn read(x: &RustConnection) -> Result<Self> {
        let (first, last) = (x.setup().min_keycode, x.setup().max_keycode);
        let mapping = x.get_keyboard_mapping(first, last - first + 1).map_err(gone)?.reply().map_err(gone)?;
        let keys = || mapping.keysyms.chunks(usize::from(mapping.keysyms_per_keycode).max(1)).zip(first..=last);
        let level = |level: usize| keys().filter_map(move |(all, code)| Some((*all.get(level)?, code, level == 1)));
        // Toolkits drop the first key, which no keyboard has.
        let spare = keys().filter(|(all, code)| all.iter().all(|&it| it == 0) && *code > first).map(|it| (0, it.1));
        // The keys above these are for media, and a browser goes by their numbers.
        let layout = level(0).chain(level(1)).filter(|(keysym, code, _)| *keysym >= 0xff00 || (1..=65).contains(code));
        Ok(Self { layout: layout.collect(), spare: spare.collect() })
    }

    fn find(&self, keysym: Keysym) -> Option<(Keycode, bool)> {
        self.layout.iter().find(|it| it.0 == keysym).map(|it| (it.1, it.2))
    }
}

impl Screen {
    /// Its key, and whether that takes Shift.
    fn key_for(&mut self, keysym: Keysym) -> Result<(Keycode, bool)> {
        if let Some(found) = self.keyboard.find(keysym) {
            return Ok(found);
        }
        let spare = &mut self.keyboard.spare;
        let at = spare.iter().position(|it| it.0 == keysym);
        if spare.is_empty() {
            return Err(Error::new("key_unavailable", "the screen's keyboard has no key to spare", "type ASCII"));
        }
        let (_, code) = spare.remove(at.unwrap_or(0));
        spare.push((keysym, code));
        at.is_none().then(|| self.x.change_keyboard_mapping(1, code, 2, &[keysym; 2])).transpose().map_err(gone)?;
        Ok((code, false))
    }

    /// Gives the keys that are down.
    pub(super) fn hold(&mut self, keys: &[Key]) -> Result<Vec<Keycode>> {
        let shift = chord("shift")?.first().and_then(|key| self.keyboard.find(key.keysym)).map(|it| it.0);
        let mut held = Vec::new();
        for key in keys {
            let (code, is_shifted) = self.key_for(key.keysym)?;
            held.extend(shift.filter(|shift| is_shifted && !held.contains(shift)));
            held.push(code);
        }
        held.iter().try_for_each(|&code| self.fake(xproto::KEY_PRESS_EVENT, code, (0, 0))).map(|()| held)
    }

    pub(super) fn release(&self, held: &[Keycode]) -> Result<()> {
        held.iter().rev().try_for_each(|&code| self.fake(xproto::KEY_RELEASE_EVENT, code, (0, 0)))
    }

    /// A program asks what a key means only when it comes to it. So all the keys of a burst are given their meanings
    /// first, and none gets another until the screen has stopped changing.
    pub(super) fn type_text(&mut self, text: &str, rest: Rest) -> Result<()> {
        let pointer = self.x.query_pointer(self.root).map_err(gone)?.reply().map_err(gone)?;
        if pointer.mask.contains(xproto::KeyButMask::LOCK) {
            self.hold(&chord("CapsLock")?).and_then(|held| self.release(&held))?;
        }
        let keys = Vec::from_iter(text.replace("\r\n", "\n").chars().map(Key::typing));
        let mut left = &keys[..];
        while !left.is_empty() {
            let mut foreign = std::collections::BTreeSet::new();
            let mut fits = |key: &&Key| {
                let has_room = foreign.len() < self.keyboard.spare.len().max(1) || foreign.contains(&key.keysym);
                self.keyboard.find(key.keysym).is_some() || has_room.then(|| foreign.insert(key.keysym)).is_some()
            };
            let (burst, later) = left.split_at(left.iter().take(BURST).take_while(&mut fits).count());
            burst.iter().try_for_each(|key| self.key_for(key.keysym).map(drop))?;
            (!foreign.is_empty()).then(|| self.cursor().and_then(|_| rest(4 * super::TICK))).transpose()?;
            for key in burst {
                self.hold(std::slice::from_ref(key)).and_then(|held| self.release(&held))?;
            }
            self.cursor()?;
            if foreign.is_empty() { rest(super::TICK) } else { self.settle(rest).map(drop) }?;
            left = later;
        }
        Ok(())
    }
}
