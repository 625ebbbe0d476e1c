//! Picks out the few lines of a response's head that a dialect reads.

use http::{HeaderMap, HeaderName};

use super::dialect::Role;
use super::text::items_of;

const ROWS: usize = 256;

/// Every header that is read. One with no role is read for another's sake.
#[derive(Clone)]
pub(super) struct KnownHeaders([Vec<(HeaderName, Option<Role>)>; ROWS]);

/// Every header of every response is looked up, and its length and ending nearly always tell it apart.
#[inline]
fn row_of(name: &HeaderName) -> usize {
    let name = name.as_str().as_bytes();
    let [a, b] = name
        .last_chunk()
        .copied()
        .unwrap_or([0; 2])
        .map(usize::from);
    (name.len() * 37 + a * 7 + b) % ROWS
}

impl Default for KnownHeaders {
    fn default() -> Self {
        Self([const { Vec::new() }; ROWS])
    }
}

impl KnownHeaders {
    /// Makes `name` known, and gives its role.
    pub(super) fn entry(&mut self, name: &HeaderName) -> &mut Option<Role> {
        let row = &mut self.0[row_of(name)];
        let at = row.iter().position(|it| it.0 == name).unwrap_or_else(|| {
            row.push((name.clone(), None));
            row.len() - 1
        });
        &mut row[at].1
    }

    #[inline]
    pub(super) fn get(&self, name: &HeaderName) -> Option<&Option<Role>> {
        let row = &self.0[row_of(name)];
        row.iter().find(|it| it.0 == name).map(|it| &it.1)
    }

    pub(super) fn roles(&self) -> impl Iterator<Item = &Role> {
        self.0.iter().flatten().filter_map(|it| it.1.as_ref())
    }

    /// `None` if `headers` has none of them.
    #[inline]
    pub(super) fn among<'a>(&'a self, headers: &'a HeaderMap) -> Option<Fields<'a>> {
        const USUAL_LINES: usize = 8;

        let mut lines = Vec::new();
        for (name, value) in headers {
            if let Some(role) = self.get(name) {
                if lines.is_empty() {
                    lines.reserve_exact(USUAL_LINES);
                }
                let (role, value) = (role.as_ref(), value.as_bytes());
                lines.push(Line { name, role, value });
            }
        }
        (!lines.is_empty()).then_some(Fields { headers, lines })
    }
}

struct Line<'a> {
    name: &'a HeaderName,
    role: Option<&'a Role>,
    value: &'a [u8],
}

/// A response's known headers. Searching these is quicker than hashing each name that a quota may use.
pub(super) struct Fields<'a> {
    /// The whole head.
    pub(super) headers: &'a HeaderMap,
    lines: Vec<Line<'a>>,
}

impl<'a> Fields<'a> {
    /// Each header that has a role, once.
    pub(super) fn roles(&self) -> impl Iterator<Item = (&'a HeaderName, &'a Role)> {
        // The lines of one header come together.
        let headers = self.lines.chunk_by(|a, b| a.name == b.name);
        headers.filter_map(|lines| Some((lines[0].name, lines[0].role?)))
    }

    #[inline]
    pub(super) fn lines<'b>(
        &'b self,
        name: &'b HeaderName,
    ) -> impl Iterator<Item = &'a [u8]> + use<'a, 'b> {
        let lines = self.lines.iter();
        lines.filter(move |it| it.name == name).map(|it| it.value)
    }

    /// The comma-separated items on those lines, without parameters or comments.
    #[inline]
    pub(super) fn items<'b>(
        &'b self,
        name: &'b HeaderName,
    ) -> impl Iterator<Item = &'a [u8]> + use<'a, 'b> {
        items_of(self.lines(name))
    }
}
