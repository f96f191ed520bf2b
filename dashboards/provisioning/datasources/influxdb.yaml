apiVersion: 1
datasources:
  - name: slothound
    uid: slothound # the dashboards and the alert rule name it
    type: influxdb
    access: proxy
    url: http://influxdb:8086
    isDefault: true
    user: grafana # it may only read
    jsonData:
      dbName: slothound
      httpMode: GET
      timeInterval: 1s
    secureJsonData:
      password: $INFLUXDB_PASSWORD
