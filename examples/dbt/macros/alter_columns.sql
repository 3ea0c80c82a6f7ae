{#
  dbt changes the columns of an incremental model or a snapshot inside its transaction, and several in one statement.
  Viewmill refuses both. These take the place of dbt's macros: they commit, make each change, and begin again.

  This file needs no other. Copy it to your project's macros.
#}

{% macro postgres__alter_relation_add_remove_columns(relation, add_columns, remove_columns) %}
  {% set changes = [] %}
  {% for column in add_columns or [] %}
    {% do changes.append('add column ' ~ column.quoted ~ ' ' ~ column.expanded_data_type) %}
  {% endfor %}
  {% for column in remove_columns or [] %}
    {% do changes.append('drop column ' ~ column.quoted) %}
  {% endfor %}
  {% do alter_between_transactions(relation, changes) %}
{% endmacro %}


{% macro postgres__create_columns(relation, columns) %}
  {% do postgres__alter_relation_add_remove_columns(relation, columns, []) %}
{% endmacro %}


{# dbt's own copies the column and drops the old one, with every view that reads it. #}
{% macro postgres__alter_column_type(relation, column_name, new_column_type) %}
  {% do alter_between_transactions(relation, ['alter column ' ~ adapter.quote(column_name) ~ ' type ' ~ new_column_type]) %}
{% endmacro %}


{% macro alter_between_transactions(relation, changes) %}
  {% if changes %}
    {% do run_query('commit') %}
    {% for change in changes %}
      {% do run_query('alter table ' ~ relation ~ ' ' ~ change) %}
    {% endfor %}
    {% do run_query('begin') %}
  {% endif %}
{% endmacro %}
