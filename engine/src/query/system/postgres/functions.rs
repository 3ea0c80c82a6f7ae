//! The functions of the catalog and of settings. Each gives for what is hidden what it gives for what is not there.

use viewmill_catalog::access::{Principal, Target, UserId};
use viewmill_change::{Code, Error, Result};
use viewmill_plan::catalog::identifier;
use viewmill_sql::{DEFAULT_CATALOG, Guise, Path, Privilege};

use super::kinds::Procedure;
use super::objects::{
    comment_on, namespaces, own_schemas, role_oid, schema_name, schema_oid, spelt,
};
use super::{Class, DECLARED, Enums, principals};
use crate::query::{Assignment, Reader};

/// The text of an array of these.
fn array(items: impl IntoIterator<Item = String>) -> String {
    let quoted = items
        .into_iter()
        .map(|it| format!("\"{}\"", it.replace('\\', "\\\\").replace('"', "\\\"")));
    format!("{{{}}}", Vec::from_iter(quoted).join(","))
}

fn missing(guise: Guise, text: &str) -> Error {
    let (code, kind) = match guise {
        Guise::Class => (Code::UndefinedRelation, "relation"),
        Guise::Namespace => (Code::UndefinedSchema, "schema"),
        Guise::Procedure => (Code::UndefinedFunction, "function"),
        Guise::Role => (Code::UndefinedObject, "role"),
        _ => (Code::UndefinedObject, "type"),
    };
    code.error(format!("{kind} \"{text}\" does not exist"))
}

fn role_name(reader: &Reader, oid: i64) -> Option<String> {
    let user = principals::known(reader).into_iter().find(|user| role_oid(*user) == oid)?;
    reader.catalog().access.name(user).ok().map(String::from)
}

/// The number of what is called `text`, which may be that number itself.
fn number_of(reader: &Reader, guise: Guise, text: &str) -> Option<i64> {
    if let Ok(number) = text.parse::<u32>() {
        return Some(number.into());
    } else if guise == Guise::Type {
        return Enums::of(reader).number(reader, text);
    }
    let path = Path::parse(text).ok()?;
    let name = path.0.last()?;
    match guise {
        Guise::Class => {
            let schema = path.0.iter().nth_back(1).map_or("pg_catalog", String::as_str);
            let built_in = DECLARED.iter().find(|it| it.schema == schema && it.name == name);
            built_in.map(|it| it.oid).or_else(|| Some(Class::named(reader, &path)?.oid))
        }
        Guise::Namespace => namespaces(reader).into_iter().find(|it| it.1 == *name).map(|it| it.0),
        Guise::Role => reader
            .catalog()
            .access
            .find(name)
            .ok()
            .filter(|it| principals::known(reader).contains(it))
            .map(role_oid),
        _ => Procedure::all(reader).find(|it| it.name == *name).map(|it| it.oid),
    }
}

fn name_of(reader: &Reader, guise: Guise, oid: i64) -> String {
    let name = match guise {
        _ if oid == 0 => Some("-".into()),
        Guise::Class => match DECLARED.iter().find(|it| it.oid == oid) {
            Some(table) if table.schema == "pg_catalog" => Some(table.name.into()),
            Some(table) => Some(format!("{}.{}", table.schema, table.name)),
            None => Class::at(reader, oid).map(|it| spelt(&it.name, it.is_visible(reader))),
        },
        Guise::Type => Enums::of(reader).name(reader, oid, -1),
        Guise::Namespace => {
            namespaces(reader).into_iter().find(|it| it.0 == oid).map(|it| identifier(&it.1))
        }
        Guise::Role => role_name(reader, oid).map(|it| identifier(&it)),
        _ => Procedure::all(reader).find(|it| it.oid == oid).map(|it| it.name),
    };
    name.unwrap_or_else(|| oid.to_string())
}

/// The relation that a name or a number means. A name of none is an error, and a number of none is not.
fn class<'a>(reader: &Reader<'a>, text: &str) -> Result<Option<Class<'a>>> {
    Ok(Class::at(
        reader,
        number_of(reader, Guise::Class, text).ok_or_else(|| missing(Guise::Class, text))?,
    ))
}

pub(crate) fn look_up(
    reader: &Reader,
    function: &str,
    arguments: &[Option<&str>],
) -> Result<Option<String>> {
    let text = |at: usize| arguments.get(at).copied().flatten().unwrap_or_default();
    let number = |at: usize| text(at).parse::<i64>().unwrap_or(-1);
    let is_true = |at: usize| text(at) == "true";
    let shown = |truth: bool| truth.to_string();
    let guise = |name: &str| Guise::named(name).expect("the binder names one");
    let session = || {
        reader
            .session
            .ok_or_else(|| Code::Unsupported.error(format!("{function} cannot be used here")))
    };
    let numbered = || Class::at(reader, number(0));
    let procedure = || Procedure::all(reader).find(|it| it.oid == number(0));
    Ok(match function {
        "current_setting" if is_true(1) => session()?.setting(text(0)).ok(),
        "current_setting" => Some(session()?.setting(text(0))?),
        "set_config" => {
            let assignment = Assignment {
                name: text(0).into(),
                value: Some(text(1).into()),
                is_local: is_true(2),
            };
            let value = session()?.tried(&assignment)?;
            reader.running.assignments.borrow_mut().push(assignment);
            Some(value)
        }
        "current_schemas" => {
            let implicit = reader
                .search
                .temporary
                .iter()
                .cloned()
                .chain(["pg_catalog".into()])
                .filter(|_| is_true(0));
            Some(array(
                implicit.chain(reader.search.present(reader.catalog()).map(|it| schema_name(&it))),
            ))
        }
        "pg_my_temp_schema" => {
            Some(reader.search.temporary_schema().map_or(0, |it| schema_oid(&it)).to_string())
        }
        "pg_is_other_temp_schema" | "pg_is_in_recovery" | "pg_relation_is_publishable" => {
            Some(shown(false))
        }
        "pg_advisory_unlock_all" => Some(String::new()),
        "pg_encoding_to_char" => Some(if number(0) == 6 { "UTF8" } else { "" }.into()),
        "pg_get_keywords" => Some(array(["qualify", "sink", "subscribe"].map(String::from))),
        "pg_partition_ancestors" => Some(array([])),
        "parse_ident" => Some(array(Path::parse(text(0))?.0)),
        "__number_of" => Some(
            number_of(reader, guise(text(0)), text(1))
                .ok_or_else(|| missing(guise(text(0)), text(1)))?
                .to_string(),
        ),
        "__name_of" => Some(name_of(reader, guise(text(0)), number(1))),
        _ if let Some(kind) = function.strip_prefix("to_") => {
            number_of(reader, guise(kind), text(0)).map(|it| it.to_string())
        }
        "format_type" => {
            let name =
                Enums::of(reader).name(reader, number(0), number(1).try_into().unwrap_or(-1));
            name.or(Some(if number(0) == 0 { "-" } else { "???" }.into()))
        }
        "pg_table_is_visible" => numbered().map(|it| shown(it.is_visible(reader))),
        "pg_type_is_visible" => match Enums::of(reader).at(number(0)) {
            Some((name, _)) => Some(shown(Enums::is_visible(reader, name))),
            None => Enums::of(reader).name(reader, number(0), -1).map(|_| shown(true)),
        },
        "pg_function_is_visible" => {
            procedure().map(|it| {
                let meanings = reader.search.meanings(reader.catalog(), &Path(vec![it.name]));
                shown(it.entry.is_none_or(|entry| {
                    meanings.iter().any(|name| name.schema == entry.name.schema)
                }))
            })
        }
        "pg_get_function_arguments" => procedure().map(|it| it.takes),
        "pg_get_function_result" => procedure().and_then(|it| it.gives),
        "pg_get_userbyid" => {
            role_name(reader, number(0)).or_else(|| Some(format!("unknown (OID={})", text(0))))
        }
        "pg_get_expr" => Some(text(0).into()),
        "pg_get_viewdef" => class(reader, text(0))?.and_then(|it| it.query_text()),
        "pg_get_indexdef" => {
            numbered().filter(|it| it.index.is_some()).and_then(|index| match number(1) {
                ..=0 => index.index_text(is_true(2) && index.is_visible(reader)),
                place => Some(
                    index
                        .attributes()
                        .find(|it| it.number == place)
                        .map(|it| identifier(&it.definition.column.name))
                        .unwrap_or_default(),
                ),
            })
        }
        "pg_get_constraintdef" => Class::constraint_at(reader, number(0)).map(|it| it.text),
        "obj_description" => {
            comment_on(reader, number(0)).filter(|it| ["", it.1].contains(&text(1))).map(|it| it.0)
        }
        "col_description" => numbered().filter(|it| it.index.is_none()).and_then(|class| {
            let subject =
                (Target::Relation(class.id), Some(class.column(number(1))?.column.name.clone()));
            reader.catalog().access.comments.get(&subject).cloned()
        }),
        "pg_table_size" => class(reader, text(0))?
            .filter(|it| reader.catalog().sees_whole(reader.user, it.id))
            .map(|class| {
                let sizes = reader.shared.published.sizes.load();
                sizes
                    .get(&class.id)
                    .filter(|_| class.index.is_none())
                    .map_or(0, |size| size.all_bytes())
                    .to_string()
            }),
        _ if function.starts_with("has_") || function == "pg_has_role" => {
            has(reader, function, &Vec::from_iter((0..arguments.len()).map(text)))?.map(shown)
        }
        // There are no such things.
        _ => None,
    })
}

/// The user or role that a name or a number means. Only admin may ask about others than its own.
fn principal(reader: &Reader, text: &str) -> Result<UserId> {
    let access = &reader.catalog().access;
    let is_it =
        |(id, own): &(&UserId, &Principal)| own.name == text || role_oid(**id).to_string() == text;
    let found = access.principals.iter().find(is_it).map(|(id, _)| *id);
    found
        .filter(|id| reader.user.is_admin() || access.roles(reader.user).contains(id))
        .ok_or_else(|| missing(Guise::Role, text))
}

/// One of the functions that ask about privileges. The first of its `arguments` may be a user.
fn has(reader: &Reader, function: &str, arguments: &[&str]) -> Result<Option<bool>> {
    let catalog = reader.catalog();
    let own = if function == "has_column_privilege" { 3 } else { 2 };
    let (given, arguments) = arguments.split_at(arguments.len() - own);
    let user = given.first().map_or(Ok(reader.user), |text| principal(reader, text))?;
    let wanted = Vec::from_iter(arguments[own - 1].split(',').map(|it| it.trim().to_uppercase()));
    let asks = |word: &str| wanted.iter().any(|it| it == word);
    let object = arguments[0];
    Ok(match function {
        "pg_has_role" => {
            let is_it = |role: &UserId| {
                catalog.access.name(*role) == Ok(object) || role_oid(*role).to_string() == object
            };
            Some(user.is_admin() || catalog.access.roles(user).iter().any(is_it))
        }
        "has_database_privilege" => {
            let is_ours = ["1", reader.search.shown_catalog(DEFAULT_CATALOG)].contains(&object);
            is_ours
                .then(|| user.is_admin() || ["CONNECT", "TEMP", "TEMPORARY"].into_iter().any(asks))
        }
        "has_schema_privilege" => {
            let listed = namespaces(reader)
                .into_iter()
                .find(|it| it.1 == object || it.0.to_string() == object);
            let (oid, _) = listed.ok_or_else(|| missing(Guise::Namespace, object))?;
            Some(match own_schemas(reader).into_iter().find(|it| schema_oid(it) == oid) {
                Some(schema) if Some(&schema) == reader.search.temporary_schema().as_ref() => true,
                Some(schema) => {
                    asks("USAGE") && catalog.sees_schema(user, &schema)
                        || asks("CREATE") && catalog.may_create(user, &schema)
                }
                None => asks("USAGE"),
            })
        }
        _ => class(reader, object)?.and_then(|class| {
            let rights = catalog.rights(user, class.id);
            let reads = match function {
                "has_any_column_privilege" => rights.reads_any(),
                "has_column_privilege" => {
                    let mut columns = class.attributes();
                    let column = columns.find(|it| {
                        it.definition.column.name == arguments[1]
                            || it.number.to_string() == arguments[1]
                    })?;
                    rights.reads(&column.definition.column.name)
                }
                _ => false,
            };
            let is_granted =
                Privilege::ALL.into_iter().any(|it| asks(&it.to_string()) && rights.has(it));
            Some(
                user.is_admin()
                    || is_granted
                    || asks("SELECT") && reads
                    || asks("TRUNCATE") && rights.has(Privilege::Delete),
            )
        }),
    })
}
