//! Text from the cluster or a provider, made safe to keep and to show.

use crate::{Flags, Obstacle, Vm};

const MAX_FINALIZERS: usize = 8;
/// The most bytes of one outside message that a record keeps.
const MAX_MESSAGE: usize = 1024;

/// One line for a terminal: control characters, and those that reorder text, are shown as escapes.
pub fn printable(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) {
            line.extend(c.escape_default());
        } else {
            line.push(c);
        }
    }
    line
}

/// The same JSON for a terminal. A serializer escapes only the control characters of ASCII.
pub fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c > '~' && steers(c) {
            safe += &format!("\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}

fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Cuts a message that is too long to be worth keeping.
pub fn clip(text: &mut String) {
    if text.len() > MAX_MESSAGE {
        text.truncate(text.floor_char_boundary(MAX_MESSAGE));
        text.push('…');
    }
}

impl Vm {
    pub(crate) fn clip(&mut self) {
        self.detail.iter_mut().chain(&mut self.changed_by).for_each(clip);
    }
}

impl Flags {
    pub(crate) fn clipped(&self) -> Flags {
        let mut flags = self.clone();
        for annotation in [&mut flags.mark, &mut flags.keep, &mut flags.abandon].into_iter().flatten() {
            clip(&mut annotation.value);
        }
        flags
    }
}

impl Obstacle {
    pub(crate) fn clip(&mut self) {
        match self {
            Obstacle::Terminating { finalizers, .. } => finalizers.truncate(MAX_FINALIZERS),
            Obstacle::Volume { name: text } | Obstacle::Error { message: text } => clip(text),
            Obstacle::Budget { .. } | Obstacle::ProtectedPod { .. } => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_cannot_reach_the_terminal() {
        assert_eq!(printable("a\u{1b}[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
    }

    #[test]
    fn a_long_message_is_cut_between_characters() {
        let mut text = "€".repeat(1000);
        clip(&mut text);
        assert_eq!(text, "€".repeat(341) + "…");
    }
}
