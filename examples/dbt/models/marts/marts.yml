models:
  - name: customer_totals
    description: What each customer had spent at the last run.
    columns:
      - name: spent
        description: In euros, with returns.
  - name: order_log
    description: Each state in which a run has found an order.
  - name: latest_orders
    description: The last state in which a run has found each order.
    columns:
      - name: order_id
        description: The order's number.
        data_tests: [unique]
  - name: region_revenue
    description: Revenue by the customer's region.
    columns:
      - name: region
        data_tests: [not_null]
