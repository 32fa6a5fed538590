jobs:
- name: shop
  tasks: [tap-shop hide-emails target-warehouse, 'notify:done']
- name: rates
  tasks: [tap-rates target-warehouse]
schedules:
- name: nightly
  interval: '@daily'
  job: shop
  env: {TAP_SHOP_PAGE_SIZE: '42'}
- name: us-hourly
  interval: '@hourly'
  extractor: tap-shop--us
  loader: target-warehouse
  transform: skip
