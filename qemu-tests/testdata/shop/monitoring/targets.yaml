# These have the selectors and the ports that kube-prometheus-stack gives its own by default.
apiVersion: v1
kind: Service
metadata: {name: kube-scheduler, namespace: kube-system, labels: {scrape: https}}
spec:
  clusterIP: None
  selector: {component: kube-scheduler}
  ports: [{name: http-metrics, port: 10259}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-controller-manager, namespace: kube-system, labels: {scrape: https}}
spec:
  clusterIP: None
  selector: {component: kube-controller-manager}
  ports: [{name: http-metrics, port: 10257}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-etcd, namespace: kube-system, labels: {scrape: http}}
spec:
  clusterIP: None
  selector: {component: etcd}
  ports: [{name: http-metrics, port: 2381}]
---
apiVersion: v1
kind: Service
metadata: {name: kube-proxy, namespace: kube-system, labels: {scrape: http}}
spec:
  clusterIP: None
  selector: {k8s-app: kube-proxy}
  ports: [{name: http-metrics, port: 10249}]
---
apiVersion: v1
kind: Service
metadata: {name: coredns, namespace: kube-system, labels: {scrape: http}}
spec:
  clusterIP: None
  selector: {k8s-app: kube-dns}
  ports: [{name: http-metrics, port: 9153}]
