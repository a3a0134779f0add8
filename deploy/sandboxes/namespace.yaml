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
