# For the Compose stack.
apiVersion: 1
providers:
  - name: postrider
    type: file
    options:
      path: /etc/grafana/dashboards
