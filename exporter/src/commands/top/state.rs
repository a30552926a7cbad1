//! What the user has chosen to see, and the keys that change it.

use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::figure::Figure;
use super::history::{History, View};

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
    wanted_sort: Option<Figure>,
}

impl State {
    pub fn new(view: View, wanted_sort: Option<Figure>, filter: String) -> Self {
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

    /// The chosen figure if it is measured, or else the best sign of an offender that is.
    pub fn sort(&self, history: &History) -> Figure {
        let measured = sortable(history);
        let mut choices =
            self.wanted_sort
                .into_iter()
                .chain([Figure::Fill, Figure::Llc, Figure::L2, Figure::L1]);
        choices
            .find(|figure| measured.contains(figure))
            .unwrap_or(Figure::Cpu)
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
            KeyCode::Char('h' | 'H') => self.show(View::Threads),
            KeyCode::Char('t') => self.show(View::Targets),
            KeyCode::Char('c') => self.show(View::Containers),
            KeyCode::Tab => self.show(match self.view {
                View::Processes => View::Threads,
                View::Threads => View::Targets,
                View::Targets => View::Containers,
                View::Containers => View::Processes,
            }),
            KeyCode::Char('1') => self.sort_by(Figure::L1, history),
            KeyCode::Char('2') => self.sort_by(Figure::L2, history),
            KeyCode::Char('3') => self.sort_by(Figure::Llc, history),
            KeyCode::Char('f') => self.sort_by(Figure::Fill, history),
            KeyCode::Char('i') => self.sort_by(Figure::Ipc, history),
            KeyCode::Char('s') => self.sort_by(Figure::Stall, history),
            KeyCode::Char('m') => self.sort_by(Figure::Mpki, history),
            KeyCode::Char('w') => self.sort_by(Figure::Wait, history),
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

    fn sort_by(&mut self, figure: Figure, history: &History) {
        if sortable(history).contains(&figure) {
            (self.wanted_sort, self.scroll) = (Some(figure), 0);
        }
    }

    fn shift_sort(&mut self, step: isize, history: &History) {
        let (figures, current) = (sortable(history), self.sort(history));
        let place = figures
            .iter()
            .position(|&figure| figure == current)
            .unwrap_or(0) as isize;
        self.sort_by(
            figures[(place + step).rem_euclid(figures.len() as isize) as usize],
            history,
        );
    }
}

fn sortable(history: &History) -> Vec<Figure> {
    let mut figures = Figure::measured(&history.latest);
    figures.retain(|figure| figure.is_sortable());
    figures
}
