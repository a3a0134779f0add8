apiVersion: v1
kind: Namespace
metadata:
  name: sandtree-sandboxes
  labels:
    # A shared pod has no seccomp or AppArmor profile, which no other level allows. The policy below takes back the rest.
    # With `restricted` here, each sandbox gets a pod of its own.
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandtree
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: sandtree }
subjects:
  - { kind: ServiceAccount, name: sandtree, namespace: sandtree }
---
# Somewhat above max_containers in gateway/config.toml, for the canary and for sandtree's own short work.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: sandtree
spec:
  hard: { count/pods: "64", count/jobs.batch: "64" }
