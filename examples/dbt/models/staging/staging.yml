models:
  - name: stg_customers
    description: Each customer, with a region.
    columns:
      - name: customer_id
        data_tests: [unique, not_null]
  - name: stg_orders
    description: Each order, as it stands.
    columns:
      - name: customer_id
        description: Who placed it.
        data_tests:
          - relationships:
              arguments: {to: "ref('stg_customers')", field: customer_id}
      - name: status
        description: One of 'placed', 'shipped' and 'returned'.
        data_tests:
          - accepted_values:
              arguments: {values: [placed, shipped, returned]}
