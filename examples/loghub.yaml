# Rules for ten kinds of log, as they appear in the Loghub collection (github.com/logpai/loghub).
# Try one: millrace parse -c examples/loghub.yaml --table hadoop Hadoop_2k.log
tables:
  android:
    from: logs
    steps:
      - pattern: "{date} {time} {pid} {tid} {level} {component}: {content}"
      - trim: content
  apache:
    from: logs
    steps:
      - pattern: "[{time}] [{level}] {content}"
      - trim: content
  hadoop:
    from: logs
    steps:
      - pattern: "{date} {time} {level} [{process}] {component}: {content}"
      - trim: content
  hdfs:
    from: logs
    steps:
      - pattern: "{date} {time} {pid} {level} {component}: {content}"
      - trim: content
  healthapp:
    from: logs
    steps:
      - pattern: "{time}|{component}|{pid}|{content}"
      - trim: { column: content, side: right }
  hpc:
    from: logs
    steps:
      - pattern: "{logid} {node} {component} {state} {time} {flag} {content}"
      - trim: content
  linux:
    from: logs
    steps:
      - pattern: "{month} {date} {time} {level} {component}: {content}"
      - regex: { column: component, regex: '^(?<component>.*?)(?:\[(?<pid>\d+)\])?$' }
      - trim: content
  openssh:
    from: logs
    steps:
      - pattern: "{date} {day} {time} {component} sshd[{pid}]: {content}"
      - trim: content
  spark:
    from: logs
    steps:
      - pattern: "{date} {time} {level} {component}: {content}"
      - trim: content
  windows:
    from: logs
    steps:
      - pattern: "{date} {time}, {level} {component} {content}"
      - trim: content
