# All that the backend `kubernetes` does, in the one namespace of its pods.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandtree
rules:
  - { apiGroups: [""], resources: [pods], verbs: [create, get, list, patch, delete] }
  # A WebSocket starts as a GET, and newer servers ask for `create` too.
  - { apiGroups: [""], resources: [pods/exec], verbs: [get, create] }
  # To say why a pod does not start.
  - { apiGroups: [""], resources: [events], verbs: [list] }
  # Each pod's lease.
  - { apiGroups: [batch], resources: [jobs], verbs: [create, list, patch, delete] }
  # Only for restricted pods.
  - { apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, list] }
