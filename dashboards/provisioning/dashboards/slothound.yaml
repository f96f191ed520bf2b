apiVersion: 1
providers:
  - name: slothound
    folder: slothound
    type: file
    options:
      path: /etc/grafana/slothound
