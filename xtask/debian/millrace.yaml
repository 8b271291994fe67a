# Sources, tables and alerts can be added here, or in the console. The manual is in /usr/share/doc/millrace.
data_dir: /var/lib/millrace
server: { listen: "127.0.0.1:7420" }
