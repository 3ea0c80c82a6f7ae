seeds:
  - name: countries
    description: Where the shop delivers.
    columns:
      - name: country
        description: The code of ISO 3166.
        data_tests: [unique, not_null]
