//! Keeps the oldest of many things, in memory that does not grow with their number.

use std::cmp::Reverse;
use std::time::Duration;

const MOST: usize = 1000;

pub(crate) struct Oldest<T> {
    kept: Vec<T>,
    count: usize,
    age: fn(&T) -> Duration,
}

impl<T> Oldest<T> {
    pub fn by(age: fn(&T) -> Duration) -> Self {
        Self { kept: Vec::new(), count: 0, age }
    }

    pub fn offer(&mut self, item: T) {
        self.count += 1;
        self.kept.push(item);
        if self.kept.len() == 2 * MOST {
            self.cut();
        }
    }

    /// The oldest first, and how many were offered.
    pub fn finish(mut self) -> (Vec<T>, usize) {
        self.cut();
        (self.kept, self.count)
    }

    fn cut(&mut self) {
        self.kept.sort_by_key(|item| Reverse((self.age)(item)));
        self.kept.truncate(MOST);
    }
}
