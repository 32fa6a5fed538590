{{ config(materialized="view") }}

select carrier, arr_delay as minutes_late
from {{ source("raw", "flights") }}
where arr_delay is not null
