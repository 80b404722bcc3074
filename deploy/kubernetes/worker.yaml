apiVersion: apps/v1
kind: Deployment
metadata:
  name: perdure-worker
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: perdure
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels: *labels
    spec:
      # Longer than --drain.
      terminationGracePeriodSeconds: 135
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Kubernetes allows "procMount: Unmasked" only in a user namespace.
      hostUsers: false
      containers:
        - name: worker
          image: perdure
          args:
            - serve
            - --role=worker
            - --host=0.0.0.0
            - --data=/data
            - --config=/app/config/perdure.yaml
            - --drain=120
          envFrom:
            - configMapRef: { name: perdure-env }
            - secretRef: { name: perdure }
            # The keys of models and tools, which an API has no need of.
            - secretRef: { name: perdure-worker }
          ports:
            - { name: http, containerPort: 7860 }
          # The port opens only after any migration, which gets ten minutes.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          # No traffic hangs on this. It keeps a rollout from replacing workers with ones that cannot work.
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            timeoutSeconds: 5
          # Sandboxes count towards these.
          resources:
            requests: { cpu: '1', memory: 2Gi, ephemeral-storage: 20Gi }
            limits: { memory: 8Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            # bubblewrap makes namespaces and mounts a /proc of its own, which a container's defaults forbid.
            seccompProfile: { type: Unconfined }
            appArmorProfile: { type: Unconfined }
            procMount: Unmasked
          volumeMounts:
            - { name: config, mountPath: /app/config, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: perdure-config } }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: perdure-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: perdure
      app.kubernetes.io/component: worker
