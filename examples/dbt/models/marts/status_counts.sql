{{ config(materialized='materialized_view', indexes=[{'columns': ['status']}]) }}

select status, count(*) as orders
from {{ source('raw', 'orders') }}
group by 1
