{{ config(materialized='view') }}

select c.id as customer_id, c.name, c.country, k.region, c.updated_at
from {{ source('raw', 'customers') }} as c
left join {{ ref('countries') }} as k on k.country = c.country
