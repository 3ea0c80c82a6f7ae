name: shop
profile: shop

flags:
  send_anonymous_usage_stats: false

models:
  shop:
    +persist_docs: {relation: true, columns: true}
    marts:
      +grants: {select: [reporting]}
    live:
      +grants: {select: [reporting]}

seeds:
  shop:
    +persist_docs: {relation: true, columns: true}
