# Follows an nginx access log, and prints it as typed rows.
# To follow your own, change `paths`, and leave out --once.
sources:
  access:
    type: tail
    paths: ["access.log*"]

tables:
  requests:
    from: access
    time: time
    steps:
      - pattern: '{client} - {user} [{time}] "{method} {path} {protocol}" {status} {bytes} "{referer}" "{agent}"'
      - drop: { column: path, equals: /healthz }
      - save_as:
          - { column: time, type: datetime }
          - method
          - path
          - { column: status, type: long }
          - { column: bytes, type: long }

sinks:
  screen: { type: stdout, from: requests }
