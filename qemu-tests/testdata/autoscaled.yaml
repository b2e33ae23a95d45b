# Its pods are idle until the test gives one of them work. The limit leaves an emulated node time to run.
apiVersion: apps/v1
kind: Deployment
metadata: {name: autoscaled}
spec:
  selector: {matchLabels: {app: autoscaled}}
  template:
    metadata: {labels: {app: autoscaled}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: imported.test/busybox:1
          command: [sleep, "99999"]
          resources: {requests: {cpu: 50m}, limits: {cpu: 200m}}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: autoscaled}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: autoscaled}
  minReplicas: 1
  maxReplicas: 2
  metrics: [{type: Resource, resource: {name: cpu, target: {type: Utilization, averageUtilization: 40}}}]
  # By default it would wait five minutes.
  behavior: {scaleDown: {stabilizationWindowSeconds: 0}}
