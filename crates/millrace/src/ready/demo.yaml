tables:
  requests:
    from: web
    time: time
    steps:
      - pattern: '{client} - - [{time}] "{method} {path} {}" {status} {bytes} "{agent}" {seconds}'
      - drop: { column: path, equals: /healthz }
      - save_as:
          - { column: time, type: datetime }
          - client
          - method
          - path
          - { column: status, type: long }
          - { column: bytes, type: long }
          - { column: seconds, type: double }
  checkout_log:
    from: checkout
    time: time
    steps:
      - pattern: "{date} {clock} {level} [{thread}] {logger} - {message}"
      - save_as: [{ column: [date, clock], name: time, type: datetime }, level, thread, logger, message]
  orders:
    from: shop
    time: time
    steps:
      - pattern: "[{time}] [{}] 用户{user}提交订单{order}，金额{amount}元，收货城市：{city}"
      - save_as:
          - { column: time, type: datetime }
          - { column: user, type: long }
          - { column: order, type: long }
          - { column: amount, type: decimal }
          - city
alerts:
  out_of_memory:
    from: checkout
    keywords: [OutOfMemoryError]
    threshold: 5
    window: 1m
    group_by: [host]
    severity: critical
    description: The checkout service is running out of heap.
  server_errors:
    from: requests
    where: { column: status, gte: 500 }
    ratio: 10%
    window: 30s
    description: More than one request in ten fails.
flows:
  traffic:
    sql: |
      SELECT window_start, path, count(*) AS requests, count(*) FILTER (WHERE status >= 500) AS errors,
             round(avg(seconds), 3) AS seconds
      FROM requests
      GROUP BY tumble(_time, INTERVAL '10 seconds'), path
    lateness: 2s
