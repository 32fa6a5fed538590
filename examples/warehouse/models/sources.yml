sources:
  - name: raw
    schema: main
    tables:
      - name: flights
        config: { meta: { dagster: { asset_key: [flights] } } }
      - name: airlines
        config: { meta: { dagster: { asset_key: [airlines] } } }
