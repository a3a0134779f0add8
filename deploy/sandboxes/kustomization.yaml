apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sandtree-sandboxes
resources: [namespace.yaml, role.yaml]
