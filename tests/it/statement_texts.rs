//! A statement's text as it is compared and as it is shown.

use viewmill_sql::{canonical_text, without_secrets};

#[test]
fn layout_does_not_change_the_canonical_text() {
    let text = canonical_text("INSERT  INTO \"T\" -- é\n VALUES('It''s',/* b */1);");
    assert_eq!(text, "insert into \"T\" values ( 'It''s' , 1 )");
    assert_ne!(canonical_text("SELECT 'a'' , ''b'"), canonical_text("SELECT 'a', 'b'"));
}

#[test]
fn secrets_are_hidden() {
    for (sql, shown) in [
        ("CREATE USER bob PASSWORD 'x;y'", "CREATE USER bob PASSWORD '***'"),
        ("alter user bob with password hunter-2", "alter user bob with password '***'"),
        ("CREATE USER bob PASWORD $$x$$", "CREATE USER bob PASWORD '***'"),
        ("ALTER USER bob PASSWORD 'it's'", "ALTER USER bob PASSWORD '***'"),
        (
            "CREATE CONNECTION c WITH (\"sasl.password\" = 'x', user = 'é', session_token = y)",
            "CREATE CONNECTION c WITH (\"sasl.password\" = '***', user = 'é', session_token = '***')",
        ),
        (
            "CREATE CONNECTION c WITH (user = 'a, password = 'x')",
            "CREATE CONNECTION c WITH (user = '***'",
        ),
    ] {
        assert_eq!(without_secrets(sql), shown);
    }
}

#[test]
fn other_statements_are_shown_whole() {
    for sql in [
        "SELECT * FROM users WHERE password = 'x'",
        "CREATE USER bob PASSWORD env('BOB')",
        "CREATE TABLE role (password TEXT DEFAULT 'none')",
        "CREATE CONNECTION c WITH (access_key_id = 'a', secret_access_key = env('KEY'))",
    ] {
        assert_eq!(without_secrets(sql), sql);
    }
}
