{{ config(materialized='table', indexes=[{'columns': ['customer_id'], 'unique': true}]) }}

select c.customer_id, c.name, count(o.order_id) as orders, coalesce(sum(o.amount), 0)::numeric(14, 2) as spent
from {{ ref('stg_customers') }} as c
left join {{ ref('stg_orders') }} as o on o.customer_id = c.customer_id
group by 1, 2
