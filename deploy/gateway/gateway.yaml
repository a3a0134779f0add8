apiVersion: v1
kind: Namespace
metadata:
  name: sandtree
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandtree
---
# Every sandbox's files are at home here. A pod has only a mirror.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sandtree
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 100Gi }
---
apiVersion: v1
kind: Service
metadata:
  name: sandtree
spec:
  selector: { app.kubernetes.io/name: sandtree }
  ports:
    - { name: https, port: 443, targetPort: https }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sandtree
spec:
  # One gateway serves a state folder.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app.kubernetes.io/name: sandtree }
  template:
    metadata:
      labels: { app.kubernetes.io/name: sandtree }
    spec:
      serviceAccountName: sandtree
      enableServiceLinks: false
      # Keepers outlive whoever starts them. This way the pod's own first process reaps them.
      shareProcessNamespace: true
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        # Any other value has the kubelet change the mode of every file of every sandbox, at each start.
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: gateway
          image: sandtree
          args:
            - serve
            - --listen=0.0.0.0:8443
            - --tls-cert=/tls/tls.crt
            - --tls-key=/tls/tls.key
            - --host=sandtree.sandtree.svc
          env:
            - { name: HOME, value: /home/sandtree }
            - { name: SANDTREE_HOME, value: /data/state }
            - { name: XDG_CONFIG_HOME, value: /config }
          ports:
            - { name: https, containerPort: 8443 }
          startupProbe:
            httpGet: { scheme: HTTPS, port: https, path: /v1/health }
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /v1/health }
            timeoutSeconds: 5
          livenessProbe:
            httpGet: { scheme: HTTPS, port: https, path: /v1/health }
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: { cpu: 500m, memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: config, mountPath: /config/sandtree, readOnly: true }
            - { name: tls, mountPath: /tls, readOnly: true }
            - { name: home, mountPath: /home/sandtree }
            - { name: temporary, mountPath: /tmp }
      volumes:
        - { name: data, persistentVolumeClaim: { claimName: sandtree } }
        - { name: config, configMap: { name: sandtree } }
        - { name: tls, secret: { secretName: sandtree-tls } }
        - { name: home, emptyDir: {} }
        - { name: temporary, emptyDir: {} }
