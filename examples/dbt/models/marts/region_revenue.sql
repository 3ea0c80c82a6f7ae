{{ config(materialized='materialized_view') }}

select c.region, count(*) as orders, sum(o.amount)::numeric(14, 2) as revenue
from {{ ref('stg_orders') }} as o
join {{ ref('stg_customers') }} as c on c.customer_id = o.customer_id
group by 1
