//! What the user has chosen to see, and the keys that change it.

use cpucache_pmu::Level;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::history::{History, Rate, View};

pub struct State {
    pub view: View,
    pub filter: String,
    pub typing: bool,
    pub paused: bool,
    pub quit: bool,
    /// The first row on the screen.
    pub scroll: usize,
    /// How many rows the screen last had room for.
    pub page: usize,
    wanted_sort: Option<Rate>,
}

impl State {
    pub fn new(view: View, wanted_sort: Option<Rate>, filter: String) -> Self {
        Self {
            view,
            filter,
            typing: false,
            paused: false,
            quit: false,
            scroll: 0,
            page: 1,
            wanted_sort,
        }
    }

    /// The chosen rate if it is measured, or else the farthest cache level that is.
    pub fn sort(&self, history: &History) -> Rate {
        let measured = history.rates();
        let choices = self
            .wanted_sort
            .into_iter()
            .chain(Level::ALL.into_iter().rev().map(Rate::misses));
        choices
            .into_iter()
            .find(|rate| measured.contains(rate))
            .unwrap_or(Rate::Cpu)
    }

    pub fn press(&mut self, key: KeyEvent, history: &History) {
        if key.modifiers.contains(KeyModifiers::CONTROL) {
            self.quit |= key.code == KeyCode::Char('c');
        } else if self.typing {
            self.edit_filter(key.code);
        } else {
            self.command(key.code, history);
        }
    }

    fn edit_filter(&mut self, key: KeyCode) {
        match key {
            KeyCode::Char(character) => self.filter.push(character),
            KeyCode::Backspace => _ = self.filter.pop(),
            KeyCode::Esc => self.filter.clear(),
            _ => {}
        }
        self.typing = !matches!(key, KeyCode::Enter | KeyCode::Esc);
        self.scroll = 0;
    }

    fn command(&mut self, key: KeyCode, history: &History) {
        match key {
            KeyCode::Char('q') => self.quit = true,
            KeyCode::Char(' ') => self.paused = !self.paused,
            KeyCode::Char('/') => self.typing = true,
            KeyCode::Esc => self.filter.clear(),
            KeyCode::Char('p') => self.show(View::Processes),
            KeyCode::Char('t') => self.show(View::Targets),
            KeyCode::Char('c') => self.show(View::Containers),
            KeyCode::Tab => self.show(match self.view {
                View::Processes => View::Targets,
                View::Targets => View::Containers,
                View::Containers => View::Processes,
            }),
            KeyCode::Char('1') => self.sort_by(Rate::L1, history),
            KeyCode::Char('2') => self.sort_by(Rate::L2, history),
            KeyCode::Char('3') => self.sort_by(Rate::Llc, history),
            KeyCode::Left | KeyCode::Char('<') => self.shift_sort(-1, history),
            KeyCode::Right | KeyCode::Char('>') => self.shift_sort(1, history),
            KeyCode::Up | KeyCode::Char('k') => self.scroll = self.scroll.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => self.scroll = self.scroll.saturating_add(1),
            KeyCode::PageUp => self.scroll = self.scroll.saturating_sub(self.page),
            KeyCode::PageDown => self.scroll = self.scroll.saturating_add(self.page),
            KeyCode::Home => self.scroll = 0,
            KeyCode::End => self.scroll = usize::MAX,
            _ => {}
        }
    }

    fn show(&mut self, view: View) {
        (self.view, self.scroll) = (view, 0);
    }

    fn sort_by(&mut self, rate: Rate, history: &History) {
        if history.rates().contains(&rate) {
            (self.wanted_sort, self.scroll) = (Some(rate), 0);
        }
    }

    fn shift_sort(&mut self, step: isize, history: &History) {
        let (rates, current) = (history.rates(), self.sort(history));
        let place = rates.iter().position(|&rate| rate == current).unwrap_or(0) as isize;
        self.sort_by(
            rates[(place + step).rem_euclid(rates.len() as isize) as usize],
            history,
        );
    }
}
