# Without this, the right to make pods in the sandboxes' namespace would be as good as root on its nodes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sandtree-sandboxes
spec:
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
  validations:
    - message: a pod may share no namespace with its node, and open no port of it
      expression: >-
        !object.spec.?hostNetwork.orValue(false) && !object.spec.?hostPID.orValue(false) && !object.spec.?hostIPC.orValue(false)
        && variables.containers.all(it, !has(it.ports))
    - message: a pod may have no token, and no volume but empty folders
      expression: >-
        !object.spec.?automountServiceAccountToken.orValue(true) && object.spec.?volumes.orValue([]).all(it, has(it.emptyDir))
    - message: a pod may read no Secret
      expression: >-
        variables.containers.all(it, !has(it.envFrom) && it.?env.orValue([]).all(variable, !has(variable.valueFrom)))
    - message: a pod may not be root, or gain any privilege
      expression: >-
        object.spec.?securityContext.?runAsNonRoot.orValue(false) && !has(object.spec.securityContext.seLinuxOptions)
        && variables.containers.all(it,
          !it.?securityContext.?allowPrivilegeEscalation.orValue(true) && it.securityContext.?runAsNonRoot.orValue(true)
          && !it.securityContext.?privileged.orValue(false) && !has(it.securityContext.seLinuxOptions)
          && it.securityContext.?capabilities.?add.orValue([]).size() == 0)
    - message: a pod may have no user or group but 65532
      expression: >-
        object.spec.?securityContext.?runAsUser.orValue(0) == 65532 && object.spec.securityContext.?runAsGroup.orValue(0) == 65532
        && !has(object.spec.securityContext.supplementalGroups) && !has(object.spec.securityContext.fsGroup)
        && variables.containers.all(it, !it.?securityContext.?runAsUser.hasValue() && !it.?securityContext.?runAsGroup.hasValue())
    - message: a pod may not pass over the scheduler, or push out the system's pods
      expression: >-
        !has(object.spec.nodeName) && !object.spec.?priorityClassName.orValue('').startsWith('system-')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sandtree-sandboxes
spec:
  policyName: sandtree-sandboxes
  validationActions: [Deny]
  matchResources:
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: sandtree-sandboxes }
