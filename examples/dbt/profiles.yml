shop:
  target: viewmill
  outputs:
    viewmill: &viewmill
      type: postgres
      host: 127.0.0.1
      port: "{{ env_var('DBT_PORT', '6543') | as_number }}"
      user: deployer
      password: "{{ env_var('DBT_ENV_SECRET_PASSWORD') }}"
      dbname: shop
      schema: analytics
      threads: 4
    # The same project on PostgreSQL, to compare.
    postgres:
      <<: *viewmill
      port: "{{ env_var('DBT_PORT', '5432') | as_number }}"
