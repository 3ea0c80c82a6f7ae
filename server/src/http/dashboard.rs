//! The dashboard's files, which are part of the binary.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

use crate::Context;

macro_rules! files {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("../../dashboard/", $name)))),*]
    };
}

pub(super) fn routes() -> Router<Arc<Context>> {
    let files = files!(
        "index.html",
        "style.css",
        "app.js",
        "api.js",
        "chart.js",
        "console.js",
        "dom.js",
        "explorer.js",
        "format.js",
        "graph.js",
        "live.js",
        "refreshes.js",
        "table.js",
        "theme.js",
        "vendor/uPlot.iife.min.js",
        "vendor/uPlot.min.css"
    );
    files.into_iter().fold(Router::new(), |routes, (name, text)| {
        let (path, media_type) = match name.rsplit('.').next() {
            Some("html") => ("/".into(), "text/html; charset=utf-8"),
            Some("css") => (format!("/{name}"), "text/css; charset=utf-8"),
            _ => (format!("/{name}"), "text/javascript; charset=utf-8"),
        };
        routes.route(&path, get(async move || super::typed(media_type, text)))
    })
}
