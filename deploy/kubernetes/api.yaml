apiVersion: apps/v1
kind: Deployment
metadata:
  name: perdure-api
spec:
  replicas: 2
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels: &labels
      app.kubernetes.io/name: perdure
      app.kubernetes.io/component: api
  template:
    metadata:
      labels: *labels
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: api
          image: perdure
          args: [serve, --role=api, --host=0.0.0.0, --data=/data, --config=/app/config/perdure.yaml]
          envFrom:
            - configMapRef: { name: perdure-env }
            - secretRef: { name: perdure }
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
          # Runs are taken and shown without these two, and an outage of either would take every API away at once.
          readinessProbe:
            httpGet: { path: '/readyz?exclude=temporal,blobs', port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          # Requests still come for a moment after a pod is told to stop.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
          resources:
            requests: { cpu: 250m, memory: 512Mi }
            limits: { memory: 2Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /app/config, readOnly: true }
            - { name: data, mountPath: /data }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: config, configMap: { name: perdure-config } }
        - { name: data, emptyDir: {} }
        - { name: tmp, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: perdure
spec:
  selector:
    app.kubernetes.io/name: perdure
    app.kubernetes.io/component: api
  ports:
    - { name: http, port: 7860, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: perdure-api
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: perdure
      app.kubernetes.io/component: api
