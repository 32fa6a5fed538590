# Every value that starts with PLANTED- is a secret, and must appear in no plan.
project_id: 11111111-1111-4111-8111-111111111111
send_anonymous_usage_stats: false
default_environment: dev
include_paths: [./orchestrate/*.yml]
hub_url_auth: Bearer PLANTED-hub
env:
  REGION: eu-west-1
  WAREHOUSE_LOGIN: PLANTED-variable
plugins:
  extractors:
  - name: tap-shop
    variant: acme
    executable: bin/singer
    config:
      shop_url: https://${REGION}.shop.invalid/${STAGE}
      mirror: ${MIRROR_HOST}/api
      signature: PLANTED-literal
      oauth:
        client_id: shop-reader
        refresh: PLANTED-nested
      country: no
      start_date: 2024-03-01T00:00:00Z
      price: \$FREE
    select: [orders.*, customers.id, customers.address.city, '!orders.card_number']
    metadata:
      orders: {replication-method: INCREMENTAL, replication-key: updated_at}
    schema:
      orders:
        total: {type: number}
  - name: tap-shop--us
    inherit_from: tap-shop
    env: {REGION: us-east-2}
    config: {page_size: 7}
    select_filter: ['!customers']
  - name: tap-rates
    namespace: tap_rates
    executable: bin/singer
    capabilities: [catalog, discover]
    catalog: catalogs/rates.json
    select: ['!*.*']
    config: {base: EUR}
  mappers:
  - name: map-fields
    namespace: map_fields
    executable: bin/singer
    config: {unused: true}
    mappings:
    - name: hide-emails
      config: {hidden: [email]}
  loaders:
  - name: target-warehouse
    variant: acme
    executable: bin/singer
    config:
      login: ${WAREHOUSE_LOGIN}
      url: postgresql://etl:${DB_PASSWORD}@db.invalid/${STAGE}
  utilities:
  - name: notify
    namespace: notify
    executable: 'true'
    commands: {done: --channel data}
environments:
- name: dev
  env: {STAGE: dev}
- name: prod
  env: {STAGE: prod, TAP_SHOP_API_TOKEN: PLANTED-environment}
  config:
    plugins:
      extractors:
      - name: tap-shop
        config: {page_size: 5000}
