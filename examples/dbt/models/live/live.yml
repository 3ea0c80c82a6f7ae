models:
  - name: sales
    description: The orders that were not returned.
    columns:
      - name: amount
        description: In euros.
  - name: shop_revenue
    description: Revenue by shop, for sinks and subscribers.
    columns:
      - name: shop
        data_tests: [unique]
