apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: sandtree
resources: [gateway.yaml]
configMapGenerator:
  - name: sandtree
    files: [config.toml]
