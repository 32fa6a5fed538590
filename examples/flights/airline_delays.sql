select
    airlines.name as airline,
    flights.precip > 0 as wet,
    count(*) as departures,
    count(*) filter (flights.dep_delay > $late_after_minutes) as late
from flights
join airlines using (carrier)
group by airline, wet
order by airline, wet
