# Prefect's worker for the pool `gcl-gpu`. It only starts jobs, and needs no GPU itself.
apiVersion: v1
kind: ServiceAccount
metadata: {name: gcl-worker, namespace: gcl}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: gcl-worker, namespace: gcl}
rules:
  - apiGroups: [""]
    resources: [pods, pods/log, pods/status, events]
    verbs: [get, list, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: gcl-worker, namespace: gcl}
subjects: [{kind: ServiceAccount, name: gcl-worker, namespace: gcl}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gcl-worker}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: gcl-worker, namespace: gcl}
spec:
  replicas: 1
  selector:
    matchLabels: {app: gcl-worker}
  template:
    metadata:
      labels: {app: gcl-worker}
    spec:
      serviceAccountName: gcl-worker
      containers:
        - name: worker
          image: prefecthq/prefect:3-python3.14-kubernetes
          command: [prefect, worker, start, --pool, gcl-gpu, --type, kubernetes, --install-policy, never]
          envFrom: [{secretRef: {name: gcl}}]
          env:
            - {name: DO_NOT_TRACK, value: "1"}
            # The role reaches no other namespace, and cannot read the cluster's id.
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_OBSERVER_NAMESPACES, value: gcl}
            - {name: PREFECT_INTEGRATIONS_KUBERNETES_CLUSTER_UID, value: gcl}
          resources:
            requests: {cpu: 100m, memory: 512Mi}
