//! The levels of the samples' topics that tell what their bodies do not.

/// Levels past these are taken together.
const MAX_LEVELS: usize = 16;

#[derive(Default)]
pub struct Topics {
    levels: Vec<Level>,
    pub(super) count: u64,
}

struct Level {
    first: String,
    count: u64,
    varies: bool,
    is_only_here: bool,
}

impl Topics {
    pub fn add(&mut self, topic: &str, payload: &[u8]) {
        self.count += 1;
        let body = String::from_utf8_lossy(payload);
        for (place, text) in topic.splitn(MAX_LEVELS, '/').enumerate() {
            if place == self.levels.len() {
                self.levels.push(Level {
                    first: text.to_owned(),
                    count: 0,
                    varies: false,
                    is_only_here: false,
                });
            }
            let level = &mut self.levels[place];
            level.count += 1;
            level.varies |= level.first != text;
            level.is_only_here = level.is_only_here || !body.contains(&format!("\"{text}\""));
        }
    }

    /// A bring for each such level; or one for all, where topics differ in their length.
    pub(super) fn brings(&self) -> Vec<String> {
        let is_ragged = |level: &Level| level.count < self.count;
        let telling = self
            .levels
            .iter()
            .enumerate()
            .filter(|(_, level)| (level.varies || is_ragged(level)) && level.is_only_here);
        let mut places = telling.map(|(place, _)| place);
        if self.levels.iter().any(is_ragged) || self.levels.len() == MAX_LEVELS {
            return Vec::from_iter(places.next().map(|first| format!("@topic[{first}:]")));
        }
        places.map(|place| format!("@topic[{place}]")).collect()
    }
}
