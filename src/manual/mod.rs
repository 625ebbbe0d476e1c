//! The manual. Read the [`guide`] first, and the rest when you need it.

// A page links to another by a label, which it defines at its foot as the name of that file. Here
// `links.md` comes first and defines each label as a module, and the first definition counts.
macro_rules! pages {
    ($($page:ident),*) => {$(
        #[doc = include_str!("links.md")]
        #[doc = include_str!(concat!("../../docs/", stringify!($page), ".md"))]
        pub mod $page {}
    )*};
}

pages!(
    apis, clients, figures, guarantees, guide, learning, production, redis, server, testing, web
);

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
mod readme {}
