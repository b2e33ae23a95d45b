# nginx finds the application through the name server that charts such as Loki's give it.
apiVersion: v1
kind: ConfigMap
metadata: {name: front, namespace: shop}
data:
  nginx.conf: |
    daemon off;
    pid /tmp/nginx.pid;
    error_log stderr;
    events {}
    http {
      access_log off;
      resolver kube-dns.kube-system.svc.cluster.local.;
      server {
        listen 8080;
        location / {
          set $orders orders.shop.svc.cluster.local;
          proxy_pass http://$orders:8080/cgi-bin$request_uri;
        }
      }
    }
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: front, namespace: shop}
spec:
  selector: {matchLabels: {app: front}}
  template:
    metadata: {labels: {app: front}}
    spec:
      securityContext: {runAsUser: 65534}
      containers:
        - name: nginx
          image: nginx:test
          volumeMounts: [{name: config, mountPath: /etc/nginx}]
      volumes: [{name: config, configMap: {name: front}}]
---
apiVersion: v1
kind: Service
metadata: {name: front, namespace: shop}
spec:
  selector: {app: front}
  ports: [{port: 8080}]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  namespace: shop
  annotations: {cert-manager.io/cluster-issuer: ca}
spec:
  ingressClassName: traefik
  tls: [{hosts: [shop.keelson.test], secretName: shop-tls}]
  rules:
    - host: shop.keelson.test
      http:
        paths: [{path: /, pathType: Prefix, backend: {service: {name: front, port: {number: 8080}}}}]
