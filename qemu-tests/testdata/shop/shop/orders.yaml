# The application. /cgi-bin/orders?WORD stores an order, and every request lists all orders.
apiVersion: v1
kind: ConfigMap
metadata: {name: orders, namespace: shop}
data:
  orders: |
    #!/bin/sh -e
    rows=$(psql --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 --set "item=$QUERY_STRING" <<END
    create table if not exists orders (item text primary key);
    insert into orders select :'item' where :'item' <> '' on conflict do nothing;
    select item from orders order by item;
    END
    )
    printf 'Content-Type: text/plain\r\n\r\n%s' "$rows"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: orders, namespace: shop}
spec:
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      containers:
        - name: orders
          image: postgres:test
          command: [httpd, -f, -p, "8080", -h, /srv]
          env:
            - {name: PGHOST, value: database-0.database}
            - {name: PGCONNECT_TIMEOUT, value: "5"}
            - {name: PGPASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}
          volumeMounts: [{name: scripts, mountPath: /srv/cgi-bin}]
      volumes: [{name: scripts, configMap: {name: orders, defaultMode: 0755}}]
---
apiVersion: v1
kind: Service
metadata: {name: orders, namespace: shop}
spec:
  selector: {app: orders}
  ports: [{port: 8080}]
