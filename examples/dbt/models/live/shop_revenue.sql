{{ config(materialized='materialized_view' if target.name == 'postgres' else 'materialized_view_in_place') }}

select shop, count(*) as orders, sum(amount)::numeric(14, 2) as revenue
from {{ ref('sales') }}
group by shop
