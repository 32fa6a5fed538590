select
    airlines.name as airline,
    count(*) as flights,
    count(*) filter (where minutes_late <= 15) as on_time
from {{ ref("arrivals") }}
join {{ source("raw", "airlines") }} as airlines using (carrier)
group by airline
