# Who did what to which object, and never an object's content. The cluster's own routine is left out.
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: ["system:apiserver"]}
  - {level: None, users: ["keelson:addons"], verbs: [get, list, watch]}
  - {level: Metadata, users: ["keelson:addons"]}
  - {level: None, verbs: [get], nonResourceURLs: ["/api*", "/openapi*", /version, "/healthz*", "/livez*", "/readyz*", /metrics]}
  - {level: Metadata, resources: [{group: "", resources: [secrets]}]}
  - level: None
    verbs: [get, list, watch]
    userGroups: ["system:nodes", "system:serviceaccounts"]
  - level: None
    verbs: [get, list, watch]
    users: ["system:kube-controller-manager", "system:kube-scheduler", "system:kube-proxy", "keelson:dns", "keelson:network", "keelson:steward",
      "system:serviceaccount:kube-system:attachdetach-controller"]
  - level: None
    verbs: [get, update]
    resources: [{group: coordination.k8s.io, resources: [leases]}]
  - level: None
    verbs: [create, patch]
    resources:
      - {group: "", resources: [events]}
      - {group: events.k8s.io}
      - {group: authentication.k8s.io, resources: [tokenreviews]}
      - {group: authorization.k8s.io, resources: [subjectaccessreviews]}
  - level: None
    userGroups: ["system:nodes", "system:serviceaccounts:kube-system"]
    resources: [{group: "", resources: ["*/status"]}, {group: apps, resources: ["*/status"]}]
  - level: Metadata
