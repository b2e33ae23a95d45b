# The test fills in the two values, in base64.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.keelson.test}
spec:
  group: keelson.test
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: v1
kind: Secret
metadata: {name: webhook}
data: {certificate.pem: "${certificate}"}
---
apiVersion: v1
kind: Pod
metadata: {name: webhook, labels: {app: webhook}}
spec:
  containers:
    - name: webhook
      image: registry.keelson.test/agnhost:1
      args: [webhook, --tls-cert-file=/tls/certificate.pem, --tls-private-key-file=/tls/certificate.pem, --port=8443]
      volumeMounts: [{name: tls, mountPath: /tls}]
  volumes: [{name: tls, secret: {secretName: webhook}}]
---
apiVersion: v1
kind: Service
metadata: {name: webhook}
spec:
  selector: {app: webhook}
  ports: [{port: 443, targetPort: 8443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: widgets}
webhooks:
  - name: widgets.keelson.test
    admissionReviewVersions: [v1]
    sideEffects: None
    timeoutSeconds: 30
    rules: [{apiGroups: [keelson.test], apiVersions: [v1], resources: [widgets], operations: [CREATE]}]
    clientConfig:
      caBundle: "${ca}"
      service: {namespace: default, name: webhook, path: /custom-resource}
