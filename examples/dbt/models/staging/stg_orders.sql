{{ config(materialized='view') }}

select id as order_id, customer_id, shop, status, amount, updated_at
from {{ source('raw', 'orders') }}
