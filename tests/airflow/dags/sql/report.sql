select 1 -- {{ conn.warehouse.password }}
{% include "sql/footer.sql" %}
