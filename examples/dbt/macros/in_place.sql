{#
  Two materializations for Viewmill. dbt's own build a new relation and drop the old one, with all that reads it.
  These use CREATE OR REPLACE, so dependent views, sinks and subscribers stay, and get only the rows that differ.

  This file needs no other. Copy it to your project's macros.
#}

{% materialization materialized_view_in_place, adapter='postgres' %}
  {{ return(replace_in_place('materialized_view')) }}
{% endmaterialization %}


{% materialization view_in_place, adapter='postgres' %}
  {{ return(replace_in_place('view')) }}
{% endmaterialization %}


{% macro replace_in_place(type) %}
  {% set relation = this.incorporate(type=type) %}
  {% set existing = load_cached_relation(this) %}
  {% set replacing = existing is not none and existing.type == type %}
  {% set definition = type | replace('_', ' ') ~ ' ' ~ relation ~ ' as\n' ~ sql | trim %}

  {{ run_hooks(pre_hooks, inside_transaction=false) }}
  {{ run_hooks(pre_hooks, inside_transaction=true) }}

  {% if replacing %}
    {% call statement('stored', fetch_result=true) %} show create {{ relation }} {% endcall %}
    {% set unchanged = load_result('stored').table.columns['sql'][0].endswith(definition) %}
    {% set changes = get_materialized_view_configuration_changes(existing, config) if type != 'view' else none %}
    {% set indexes = changes.indexes if changes else [] %}

    {# A replacement cannot be undone, so it is refused inside a transaction. #}
    {% do adapter.commit() %}

    {# An index would keep its column from being dropped. #}
    {% for change in indexes if change.action == 'drop' %}
      {% do run_query(get_drop_index_sql(relation, change.context.name)) %}
    {% endfor %}

    {% if unchanged and not should_full_refresh() %}
      {% do store_raw_result('main', message='UNCHANGED', code='UNCHANGED', rows_affected=-1) %}
    {% else %}
      {% call statement('main', auto_begin=false) %} create or replace {{ definition }} {% endcall %}
    {% endif %}

    {% call statement('begin') %} begin {% endcall %}
    {% for change in indexes if change.action == 'create' %}
      {% do run_query(get_create_index_sql(relation, change.context.as_node_config)) %}
    {% endfor %}
  {% else %}
    {% call statement('main') %}
      {% if existing is not none %} {{ get_drop_sql(existing) }}; {% endif %}
      create {{ definition }}
    {% endcall %}
    {% if existing is not none %} {% do adapter.cache_dropped(existing) %} {% endif %}
    {% if type != 'view' %} {% do create_indexes(relation) %} {% endif %}
  {% endif %}

  {% do apply_grants(relation, config.get('grants'), should_revoke=replacing) %}
  {% do persist_docs(relation, model) %}
  {{ run_hooks(post_hooks, inside_transaction=true) }}
  {% do adapter.commit() %}
  {{ run_hooks(post_hooks, inside_transaction=false) }}

  {{ return({'relations': [relation]}) }}
{% endmacro %}
