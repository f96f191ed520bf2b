# When nginx gives up on a buffered request and answers 504, does the slot behind it come free?
#
# Needs: nginx on PATH, and a server with /slots on, on this machine. Outputs must last well past the shorter timeout.
name: nginx-timeout
description: Does a slot come free when nginx times a buffered request out?
server: {parallel: 4, ctx_size: 16384}
proxy:
  command: [nginx, -p, "${dir}", -c, "${config}", -e, stderr]
  config_name: nginx.conf
  config: |
    daemon off;
    master_process off;
    pid nginx.pid;
    events { worker_connections 4096; }
    http {
      access_log off;
      client_body_temp_path body;
      proxy_temp_path proxy;
      fastcgi_temp_path fastcgi;
      uwsgi_temp_path uwsgi;
      scgi_temp_path scgi;
      client_max_body_size 16m;
      server {
        listen ${host}:${port};
        location / {
          proxy_pass ${upstream};
          proxy_http_version 1.1;
          proxy_buffering off;
          proxy_read_timeout ${read_timeout};
        }
      }
    }
  settings: {read_timeout: 600s}
workload: {prompt_tokens: 128, output_tokens: 1500}
clients:
  chat: {kind: fast, workload: {output_tokens: 400}}
  backend: {kind: buffered, think_time: 2s}
duration: 30s
sweep:
  proxy.settings.read_timeout: [1s, 600s]
