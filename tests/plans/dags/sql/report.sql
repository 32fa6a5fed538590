select {{ params.limit }}, '{{ conn.warehouse.login }}'
