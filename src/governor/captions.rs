//! The words by which snapshots and events say whom a limit covers. The governor itself has only hashes,
//! so a call supplies the words when its request turns out to be limited.

use foldhash::HashMap;

use crate::limit::{Breadth, Name, Route, Status, Traits};

/// The most routes that words are kept for, and the most models.
const MOST_KEPT: usize = 4096;

/// A request in words that are safe to show.
#[derive(Debug)]
pub(crate) struct Caption {
    pub(crate) origin: String,
    pub(crate) scope: Name,
    pub(crate) route: String,
    pub(crate) model: Name,
}

/// A scope in words.
#[derive(Debug)]
pub(super) struct Title {
    text: Box<str>,
    /// The length of the start of that which names its origin, or the scope alone if it has none.
    origin: u32,
    /// Whether the text shows all that the scope was made from, so that its hash gives nothing away.
    pub(super) is_whole: bool,
}

#[derive(Debug, Default)]
pub(super) struct Captions {
    routes: HashMap<u32, Box<str>>,
    models: HashMap<u32, Name>,
    accounts: u64,
}

fn keep<T>(words: &mut HashMap<u32, T>, hash: u32, text: T) {
    if words.len() >= MOST_KEPT {
        words.retain(|_, _| rand::random());
    }
    words.insert(hash, text);
}

impl Captions {
    #[inline]
    pub(super) fn knows(&self, traits: &Traits) -> bool {
        let parts = traits.parts();
        self.routes.contains_key(&parts.route)
            && (!traits.names_a_model() || self.models.contains_key(&parts.object))
    }

    pub(super) fn learn(&mut self, traits: &Traits, caption: &Caption) {
        keep(
            &mut self.routes,
            traits.parts().route,
            caption.route.as_str().into(),
        );
        if traits.names_a_model() {
            keep(&mut self.models, traits.parts().object, caption.model);
        }
    }

    /// Accounts that have no name to show are numbered.
    pub(super) fn title(
        &mut self,
        traits: &Traits,
        Caption { origin, scope, .. }: &Caption,
    ) -> Title {
        let mut text = if scope.is_empty() {
            origin.clone()
        } else {
            scope.as_str().to_owned()
        };
        let (origin, is_whole) = (text.len() as u32, !scope.is_empty() && scope.is_whole());
        if traits.account() != 0 && !is_whole {
            self.accounts += 1;
            text = format!("{text} account {}", self.accounts);
        }
        Title {
            text: text.into(),
            origin,
            is_whole,
        }
    }

    /// Whom `status` covers, as in `api.example.com account 2, writes to /v1/charges`.
    pub(super) fn covers(&self, title: Option<&Title>, status: &Status) -> String {
        let (breadth, parts) = (status.breadth, status.sample.parts());
        let whose = match title {
            Some(title) if breadth.is_one_account() => &title.text,
            Some(title) => &title.text[..title.origin as usize],
            None => "an account",
        };
        let route = self.routes.get(&parts.route).map_or("/…", |it| it);
        let kind = if parts.is_write == 1 {
            "writes to"
        } else {
            "reads of"
        };
        let model = self.models.get(&parts.object).map(Name::as_str);
        let section = || Route::of(route).section();
        let what = match model {
            _ if breadth.is_one_url() => format!("{kind} one URL like {route}"),
            Some(model) if breadth.has(Breadth::OBJECT) => format!("model {model}"),
            _ if breadth.has(Breadth::ROUTE | Breadth::OBJECT) => format!("{kind} one {route}"),
            _ if breadth.has(Breadth::OBJECT) => format!("one {}/*", section()),
            _ if breadth.has(Breadth::ROUTE) => format!("{kind} {route}"),
            _ if breadth.has(Breadth::SECTION | Breadth::KIND) => format!("{kind} {}/…", section()),
            _ if breadth.has(Breadth::SECTION) => format!("{}/…", section()),
            _ if breadth.has(Breadth::KIND) => kind.split(' ').take(1).collect(),
            _ => return whose.trim().to_owned(),
        };
        format!("{whose}, {what}")
            .trim_start_matches([',', ' '])
            .to_owned()
    }
}
