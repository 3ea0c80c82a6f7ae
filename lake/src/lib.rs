//! Lake tables.
