//! Steps are parsed before they run, so that a loop over them touches little memory of its own.

use std::str::{FromStr, SplitWhitespace};
use std::time::Duration;

pub enum Step {
    Set(usize),
    Load(u64),
    Store(u64),
    Stream(u64),
    Random(u64),
    Flush,
    Burn(u64),
    Contend(usize, Duration),
    Pin(usize),
    Sleep(Duration),
    Repeat(u64, Vec<Step>),
    Every(Duration, u32, Vec<Step>),
    For(Duration, Vec<Step>),
    Listen,
}

pub fn parse(text: &str) -> Vec<Step> {
    Words(text.split_whitespace()).steps_until(None)
}

struct Words<'a>(SplitWhitespace<'a>);

impl Words<'_> {
    fn steps_until(&mut self, end: Option<&str>) -> Vec<Step> {
        let mut steps = Vec::new();
        loop {
            let word = self.0.next();
            if word == end {
                return steps;
            }
            steps.push(match word.expect("a `]` is missing") {
                "set" => Step::Set(self.number()),
                "load" => Step::Load(self.number()),
                "store" => Step::Store(self.number()),
                "stream" => Step::Stream(self.number()),
                "random" => Step::Random(self.number()),
                "flush" => Step::Flush,
                "burn" => Step::Burn(self.number()),
                "contend" => Step::Contend(self.number(), self.millis()),
                "pin" => Step::Pin(self.number()),
                "sleep" => Step::Sleep(self.millis()),
                "repeat" => Step::Repeat(self.number(), self.body()),
                "every" => Step::Every(self.millis(), self.number(), self.body()),
                "for" => Step::For(self.millis(), self.body()),
                "listen" => Step::Listen,
                unknown => panic!("unknown step `{unknown}`"),
            });
        }
    }

    fn body(&mut self) -> Vec<Step> {
        assert_eq!(self.0.next(), Some("["), "a loop needs a body");
        self.steps_until(Some("]"))
    }

    fn number<T: FromStr>(&mut self) -> T {
        let word = self.0.next().expect("a step lacks an argument");
        word.parse()
            .unwrap_or_else(|_| panic!("`{word}` is not a number"))
    }

    fn millis(&mut self) -> Duration {
        Duration::from_secs_f64(self.number::<f64>() / 1e3)
    }
}
