{{ config(materialized='view' if target.name == 'postgres' else 'view_in_place') }}

select id as order_id, shop, amount
from {{ source('raw', 'orders') }}
where status <> 'returned'
